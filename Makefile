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

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/installed-%: .venv/installed
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
