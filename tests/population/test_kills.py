"""A study that is killed again and again ends as one that never was."""

import subprocess
import sys
import time

import numpy as np
import pytest

import retrodict as rd

STUDY = """
import sys, time
import numpy as np
import retrodict as rd

def model(p):
    with open("calls", "a") as log:
        log.write(".")
    time.sleep(0.003)
    return p["start"] * np.exp(-p["rate"] * np.arange(5))

prior = {"start": rd.normal(5, 2), "rate": rd.loguniform(0.01, 10), "sigma": rd.halfnormal(1)}
data, noise = [5.1, 3.0, 1.9, 1.2, 0.6], rd.Noise(constant="sigma")
problem = rd.Problem(prior, model=model, data=data, noise=noise)
method = rd.TMCMC(population=32) if sys.argv[1] == "TMCMC" else rd.Emulated()
rd.sample(problem, method=method, ess=20, out=sys.argv[2], workers=int(sys.argv[3]))
"""


@pytest.mark.parametrize("method", ["Emulated", "TMCMC"])
def test_kills_repeat_only_the_runs_in_flight(method, tmp_path):
    def start(out, workers):
        command = [sys.executable, "-c", STUDY, method, out, str(workers)]
        return subprocess.Popen(command, cwd=tmp_path)

    calls, kills = tmp_path / "calls", 3
    assert start("whole", 2).wait() == 0
    whole = rd.load(tmp_path / "whole")
    calls.write_text("")
    for moment in np.sort(np.random.default_rng(0).integers(5, whole.evaluations - 20, kills)):
        with start("killed", 1) as process:
            while calls.stat().st_size < moment and process.poll() is None:
                time.sleep(0.001)
            process.kill()
    assert start("killed", 1).wait() == 0
    killed = rd.load(tmp_path / "killed")
    assert np.array_equal(killed.latent, whole.latent)
    assert killed.log_evidence == whole.log_evidence
    assert calls.stat().st_size <= whole.evaluations + kills
