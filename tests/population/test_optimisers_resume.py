"""Each optimiser and derivative is killed in the middle of a model run, and then resumed."""

import runpy
import signal
import subprocess
import sys

import pytest

SCRIPT = """
import os, signal, sys, time
import numpy as np
import retrodict as rd

def outputs(x):
    with open("runs.log", "a") as log:
        log.write("x")
        if log.tell() == int(os.environ.get("KILL_AT", 0)):
            os.kill(os.getpid(), signal.SIGKILL)
    time.sleep(float(os.environ.get("PAUSE", 0)))
    return x[0] * np.exp(-x[1] * np.arange(3.0))

def misfit(x):
    return np.sum((outputs(x) - [2, 1, 0.6]) ** 2)

def problem():
    return rd.Problem(
        {"x": rd.uniform(0, 3, shape=2)},
        model=lambda p: outputs(p["x"]),
        data=[2, 1, 0.6],
        noise=rd.Noise(constant=0.05),
    )

def answer(method, **job):
    return {
        "minimize": lambda: rd.minimize(misfit, [(0, 3)] * 2, **job).x,
        "most_probable": lambda: rd.most_probable(problem(), **job).parameters["x"],
        "hessian": lambda: rd.hessian(misfit, [1.0, 1.0], **job).value,
        "Laplace": lambda: rd.sample(problem(), method=rd.Laplace(), ess=50, **job).latent,
    }[method]().tolist()

if __name__ == "__main__":
    answer(sys.argv[1], out="run", workers=1)
"""


@pytest.mark.parametrize("method", ["minimize", "most_probable", "hessian", "Laplace"])
def test_survives_a_kill(tmp_path, monkeypatch, method):
    monkeypatch.chdir(tmp_path)
    (script := tmp_path / "study.py").write_text(SCRIPT)
    with monkeypatch.context() as child:
        child.setenv("KILL_AT", "30")
        child.setenv("PAUSE", "0.03")
        assert subprocess.run([sys.executable, script, method]).returncode == -signal.SIGKILL
    answer, log = runpy.run_path(str(script))["answer"], tmp_path / "runs.log"
    resumed, both = answer(method, out="run", workers=1), log.stat().st_size
    assert answer(method, out="whole", workers=1) == resumed
    repeated = both - (log.stat().st_size - both)
    assert 1 <= repeated <= 5
