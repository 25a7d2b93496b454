"""Killed runs resume to the answer of runs that were left alone."""

import signal
import subprocess
import sys

import pytest

SCRIPT = """
import os, signal, sys, time
import retrodict as rd

def count(p):
    with open("calls", "a") as log:
        log.write("." * len(p["a"]))
    if os.path.exists("doomed") and os.path.getsize("calls") > 1200:
        os.kill(os.getpid(), signal.SIGKILL)
    if os.path.exists("doomed"):
        time.sleep(0.025)  # Quicker calls are saved by the clock, and not one by one.

@rd.vectorized
@rd.stochastic
def model(p, rng):
    count(p)
    return rng.normal(3 - p["a"], 0.1)

def abc(**options):
    problem = rd.Problem(prior, model=model, data=2.0, discrepancy="sse")
    result = rd.sample(problem, ess=800, **options)
    return float(result.posterior["a"].mean()), result.evaluations

def rare(**options):
    answer = rd.failure_probability(model, prior, **options)
    return answer.probability, answer.evaluations

prior, method = {"a": rd.normal(0, 1)}, globals()[sys.argv[1]]
resumed = method(out="run", workers=1)
print(os.path.getsize("calls") - resumed[1], resumed == method(workers=1))
"""


@pytest.mark.parametrize("method", ["abc", "rare"])
def test_a_killed_run_resumes_to_the_same_answer(method, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "doomed").touch()
    command = [sys.executable, "script.py", method]
    assert subprocess.run(command, cwd=tmp_path, check=False).returncode == -signal.SIGKILL
    (tmp_path / "doomed").unlink()
    repeated, same = subprocess.check_output(command, cwd=tmp_path, text=True).split()
    assert same == "True"
    assert 0 < int(repeated) < 128  # One call.
