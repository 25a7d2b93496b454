"""`retrodict run` with each method, against exact answers."""

import csv
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from scipy import stats

import retrodict as rd

MODELS = """
import numpy as np
import retrodict as rd

@rd.vectorized
def line(p):
    return p["=1+1"][:, None] * np.array([1.0, 2.0])

@rd.differentiable
def smooth_line(p):
    return p["=1+1"] * np.array([1.0, 2.0])

@rd.vectorized
def noisy_line(p, rng):
    return line(p) + 0.5 * rng.standard_normal((len(p["=1+1"]), 2))

noisy_line = rd.stochastic(noisy_line)
margin = rd.vectorized(lambda p: 3 - p["x"])
bowl = rd.vectorized(lambda p: (p["x"] - 1) ** 2 + 2)
"""
LINE = """
data = [1.0, 2.5]
noise = { constant = 0.5 }
prior = { "=1+1" = { normal = [0, 1] } }
[model]
python = "model.py:line"
[run]
workers = 1
"""
MEAN, SD = 24 / 21, 21**-0.5
PROGRAM = """
prior = { x = { normal = [0, 1] } }
[model]
command = ["sh", "model.sh", "{{ x }}"]
returns = "log_likelihood"
"""


def write(study, script=""):
    Path("study").mkdir(exist_ok=True)
    for name, text in {"model.py": MODELS, "model.sh": script, "my.toml": study}.items():
        Path("study", name).write_text(text)
    return "study/my.toml"


@pytest.mark.parametrize(
    ("settings", "model"),
    [
        ("", "line"),
        ('method = "tmcmc"\npopulation = 256', "line"),
        ('method = "laplace"', "line"),
        ('method = "hmc"', "smooth_line"),
        ('method = "abc-subsim"\ndiscrepancy = "sum_of_squares"', "noisy_line"),
    ],
)
def test_a_sampler_writes_the_posterior(invoke, settings, model):
    study = LINE.replace(":line", f":{model}") + settings
    if model == "noisy_line":
        study = study.replace("noise = { constant = 0.5 }", "")
    result = invoke("run", write(study), "--ess", 200)
    assert result.exit_code == 0, result.output
    with Path("study/runs/my/posterior.csv").open() as file:
        header, *rows = csv.reader(file)
    draws = np.array(rows, dtype=float).ravel()
    assert header == ["'=1+1"]
    assert abs(draws.mean() - MEAN) < 4 * SD / 200**0.5
    assert abs(draws.std() / SD - 1) < 4 / 400**0.5
    np.testing.assert_array_equal(draws, np.ravel(rd.load("study/runs/my").posterior["=1+1"]))
    assert invoke("report", "study/runs/my").stdout == result.stdout


@pytest.mark.parametrize(
    ("model", "settings", "key", "expected", "tolerance"),
    [
        ("margin", 'method = "failure-probability"', "probability", stats.norm.sf(3), 0.4),
        ("margin", 'method = "subset"\ncov = 0.15', "probability", stats.norm.sf(3), 0.6),
        ("bowl", 'method = "minimize"\nbounds = { x = [-3, 3] }', "value", 2, 1e-8),
        ("bowl", 'method = "jacobian"', "value", [-2], 1e-8),
        ("bowl", 'method = "hessian"\nx = { x = 5 }', "value", [[2]], 1e-6),
    ],
)
def test_other_methods_write_their_answer(invoke, model, settings, key, expected, tolerance):
    study = f'prior.x.normal = [0, 1]\nmodel.python = "model.py:{model}"\n[run]\n{settings}'
    result = invoke("run", write(study), "--out", "out", "--workers", 1)
    assert result.exit_code == 0, result.output
    answer = json.loads(Path("out/result.json").read_text())
    np.testing.assert_allclose(answer[key], expected, rtol=tolerance)
    assert invoke("report", "out").stdout == result.stdout


@pytest.mark.parametrize("model", ["line", "smooth_line"])
def test_the_most_probable_value(invoke, model):
    result = invoke("run", write(LINE.replace(":line", f":{model}") + 'method = "most-probable"'))
    assert result.exit_code == 0, result.output
    peak = json.loads(Path("study/runs/my/result.json").read_text())["modes"][0]["parameters"]
    assert peak == {"=1+1": pytest.approx(MEAN, rel=1e-4)}
    assert invoke("report", "study/runs/my").stdout == result.stdout


def test_a_program_is_minimised_within_its_priors_range(invoke):
    study = PROGRAM.replace("normal = [0, 1]", "uniform = [2, 5]") + '[run]\nmethod = "minimize"'
    result = invoke("run", write(study + "\ntarget = 2.01", 'echo "$1"'), "--workers", 1)
    assert result.exit_code == 0, result.output
    assert 2 <= json.loads(Path("study/runs/my/result.json").read_text())["x"]["x"] <= 2.01


def test_a_limit_gives_status_3_and_the_run_resumes(invoke):
    study = LINE + 'method = "tmcmc"\npopulation = 256\n'
    assert invoke("run", write(study + "max_evaluations = 300"), "--out", "a").exit_code == 3
    assert invoke("status", "a").stdout.startswith("Stopped")
    assert invoke("report", "a").exit_code == 3
    resumed, fresh = (invoke("run", write(study), "--out", out) for out in "ab")
    assert (resumed.exit_code, resumed.stdout) == (0, fresh.stdout)
    assert resumed.stderr.count("Finished") == 1 and "\x1b" not in resumed.stderr
    assert invoke("run", write(study), "--out", "a", "--seed", 1).exit_code == 2
    assert invoke("run", write(study), "--out", "c", "--reuse", "a").stdout == fresh.stdout


def test_the_command_line_overrides_the_discrepancy(invoke):
    study = LINE.replace("noise = { constant = 0.5 }", "") + 'discrepancy = "sum_of_squares"'
    result = invoke("run", write(study), "--discrepancy", "nearest")
    assert result.exit_code == 2
    assert "received 'nearest'" in result.output
    result = invoke("run", "tmcmc.par", "--discrepancy", "kl")
    assert result.exit_code == 2
    assert "takes no --discrepancy" in result.output


def test_a_dry_run_makes_one_run_and_no_folder(invoke, tmp_path):
    study = write(PROGRAM + '[run]\nmethod = "tmcmc"', f'echo "$1" >>{tmp_path}/calls; echo -7')
    result = invoke("run", study, "--dry-run", "--workers", 8)
    assert result.exit_code == 0
    assert all(part in result.stdout for part in ("x = 0", "-7", "41,000 runs", "8 at a time"))
    assert Path("calls").read_text() == "0\n"
    assert not Path("study/runs").exists()
    assert "one number" in invoke("run", write(PROGRAM, "echo 1 2"), "--dry-run").stderr


@pytest.mark.parametrize("options", [["--dry-run"], ["--workers", 1]])
def test_a_broken_program_is_shown_at_once(invoke, tmp_path, options):
    script = f"echo >>{tmp_path}/calls; echo 'no licence' >&2; exit 9"
    result = invoke("run", write(PROGRAM, script), *options)
    assert result.exit_code == 2
    assert "exit status 9" in result.stderr and "\n  no licence\n" in result.stderr
    assert len(Path("calls").read_text()) <= 3


def test_failures_are_listed(invoke):
    script = "case $1 in -1.*) exit 5;; esac; echo 0"
    study = PROGRAM + 'failures = "impossible"\n[run]\nmethod = "tmcmc"\npopulation = 64'
    assert invoke("run", write(study, script), "--ess", 20, "--workers", 1).exit_code == 0
    failures = pd.read_csv("study/runs/my/failures.csv")
    assert failures["x"].between(-2, -1).all()
    assert failures["failure"].str.contains("exit status 5").all()


@pytest.mark.parametrize(("number", "workers"), [(signal.SIGINT, "1"), (signal.SIGTERM, "2")])
def test_a_signal_stops_the_run_and_its_programs(tmp_path, living, number, workers):
    study = write(PROGRAM, f"echo $$ >{tmp_path}/pid; exec sleep 300")
    # Tests run in the background ignore SIGINT, and their child would inherit that.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    command = [sys.executable, "-m", "retrodict", "run", study, "--workers", workers]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        signal.signal(signal.SIGINT, handler)
        while not (Path("pid").exists() and Path("pid").read_text()):
            assert process.poll() is None
            time.sleep(0.05)
        family = psutil.Process(process.pid).children(recursive=True)
        os.kill(process.pid, number)
        assert "same command to resume" in process.stderr.read()
    assert process.returncode == 128 + number
    assert not living(member.pid for member in family)
    assert not list(Path("study/runs/my").glob(".lease*"))


@pytest.mark.skipif(not shutil.which("awk"), reason="needs awk")
def test_the_example_recovers_what_made_its_data(invoke):
    study = Path(__file__).parents[2] / "examples" / "cooling" / "study.toml"
    assert invoke("run", study, "--out", "out", "--ess", 100, "--workers", 1).exit_code == 0
    estimates = pd.read_csv("out/estimates.csv", index_col="parameter")
    errors = (estimates["mean"] - [12, 0.65, 2]) / estimates["sd"]
    assert (errors.abs() < 3).all()
    assert (estimates["sd"] < [0.4, 0.02, 0.5]).all()


@pytest.mark.skipif(os.name != "posix", reason="sends a POSIX signal")
@pytest.mark.parametrize("answer", ["pass", "raise ImportError('initialization failed')"])
def test_a_signal_that_the_users_code_swallows_or_disguises_still_stops_the_run(answer):
    Path("model.py").write_text(
        "import signal, time\ntry:\n    signal.raise_signal(signal.SIGTERM)\n"
        f"except:\n    {answer}\n"
        "for _ in range(600):\n    time.sleep(0.1)\n"
    )
    Path("study.toml").write_text('[model]\npython = "model.py:f"')
    command = [sys.executable, "-m", "retrodict", "run", "study.toml"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 143 and "same command to resume" in done.stderr


def test_a_faulty_study_is_refused_before_any_method_is_imported():
    Path("study.toml").write_text('data = "absent.csv"\n[model]\ncommand = ["true"]')
    command = [sys.executable, "-X", "importtime", "-m", "retrodict", "run", "study.toml"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2 and "absent.csv: cannot read" in done.stderr
    assert not re.search(r"\| +(pandas|scipy|jax|distributed)\n", done.stderr)
