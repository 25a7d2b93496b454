"""Scripts that are killed: what they lose, and what they leave running."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import numpy as np
import psutil
import pytest

from retrodict.runtime.status import read_status

# The scripts have no `__main__` guard.
STUDY = """
import sys, time
import numpy as np
import retrodict as rd
from retrodict.runtime.driver import Driver, Request
from retrodict.runtime.job import Job

@rd.stochastic
def model(p, rng):
    with open("calls", "a") as log:
        log.write(".")
    time.sleep(0.011)
    if p["a"] > 2.5:
        raise ValueError("too large")
    return (p["a"] - 1) ** 2 + 0.1 * rng.random()

rng, centre = np.random.default_rng(0), 0.0
job = Job(caller="toy", out=sys.argv[1], workers=int(sys.argv[2]))
with Driver(model, job, kind="toy", identity="", settings={}) as driver:
    for _ in range(10):
        a = centre + rng.standard_normal(16)
        (runs,) = driver.evaluate(Request({"a": a}, seeds=rng.integers(2**63, size=16)))
        weights = [0 if run.failure else np.exp(-run.value) for run in runs]
        centre = np.average(a, weights=weights)
print(centre.hex(), driver.evaluations, driver.rounds, [p["a"] for p, _ in driver.failures])
"""
HANGING = """
import os, subprocess
import retrodict as rd

def model(number):
    subprocess.Popen(["sleep", "600"], start_new_session=True)
    subprocess.run(["sh", "-c", f"touch started-{number}; sleep 600"])

def program(number):
    rd.Program(["sh", "-c", f"touch {os.getcwd()}/started-{number}; sleep 600"])({})

rd.map(lambda number: [model, program][number](number), range(2), workers=2)
"""


@contextmanager
def started(folder, *arguments):
    command = [sys.executable, "script.py", *map(str, arguments)]
    # A shell starts its background jobs with SIGINT ignored.
    with subprocess.Popen(
        command,
        cwd=folder,
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def alive(processes):
    def runs(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return any(map(runs, processes))


def test_twenty_kills_change_nothing_and_repeat_only_runs_in_flight(tmp_path, wait_until):
    (tmp_path / "script.py").write_text(STUDY)
    calls, rng = tmp_path / "calls", np.random.default_rng(1)
    with started(tmp_path, "calm", 1) as process:
        expected = process.stdout.read()
    assert calls.stat().st_size == 160 and b"np.float64" in expected
    calls.write_text("")
    counts = [3 if kill in (5, 14) else 1 for kill in range(20)]
    for workers in counts:
        target = calls.stat().st_size + rng.integers(1, 6)
        with started(tmp_path, "killed", workers) as process:
            wait_until(lambda target=target: calls.stat().st_size >= target)
            time.sleep(rng.uniform(0, 0.015))
            children = psutil.Process(process.pid).children(recursive=True)
        assert process.returncode in (-signal.SIGKILL, 0)
        wait_until(lambda children=children: not alive(children))
        if process.returncode == 0:  # A crowded machine let it finish.
            break
        assert read_status(tmp_path / "killed").state != "running"
    with started(tmp_path, "killed", 2) as process:
        assert process.stdout.read() == expected
    assert calls.stat().st_size <= 160 + sum(counts)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_nothing_outlives_the_driver(tmp_path, wait_until, number):
    (tmp_path / "script.py").write_text(HANGING)
    with started(tmp_path) as process:
        wait_until(lambda: len(list(tmp_path.glob("started-*"))) == 2)
        children = psutil.Process(process.pid).children(recursive=True)
        assert len(children) >= 7
        os.kill(process.pid, number)
        process.wait()
    wait_until(lambda: not alive(children))
