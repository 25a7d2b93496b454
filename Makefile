PYTHON ?= python3
BIN := .venv/bin
DEMO := runs/demo

.PHONY: demo test lint benchmarks

demo: .venv/installed
	$(BIN)/retrodict plasma simulate --out $(DEMO)
	$(BIN)/retrodict plasma reconstruct $(DEMO)/shot.csv --machine $(DEMO)/machine.toml --out $(DEMO)/run

test: .venv/installed-test
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmarks: .venv/installed-benchmarks
	$(BIN)/python benchmarks/accuracy.py
	$(BIN)/python benchmarks/window_speed.py
	$(BIN)/python benchmarks/shot_speed.py
	$(BIN)/python benchmarks/fringes.py
	$(BIN)/python benchmarks/seams.py
	$(BIN)/python benchmarks/storage.py
	$(BIN)/python benchmarks/campaign.py workers
	$(BIN)/python benchmarks/campaign.py kills
	$(BIN)/python benchmarks/campaign.py queue
	$(BIN)/python benchmarks/reports.py
	$(BIN)/python benchmarks/interfaces.py
	$(BIN)/python benchmarks/posteriors.py accuracy
	$(BIN)/python benchmarks/posteriors.py speed
	$(BIN)/python benchmarks/calibration.py accuracy
	$(BIN)/python benchmarks/calibration.py peer
	$(BIN)/python benchmarks/calibration.py coverage
	$(BIN)/python benchmarks/workers.py
	$(BIN)/python benchmarks/abc_runs.py
	$(BIN)/python benchmarks/rare_events.py
	$(BIN)/python benchmarks/optimisation.py
	$(BIN)/python benchmarks/derivatives.py
	$(BIN)/python benchmarks/residual_check.py

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/installed-%: .venv/installed
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
