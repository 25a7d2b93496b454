"""Scripts that are killed: what they lose, and what they leave running."""

import json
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
import os, sys, time
import numpy as np
import retrodict as rd
from retrodict.runtime.driver import Driver, Request
from retrodict.runtime.job import Job

@rd.stochastic
def model(p, rng):
    with open("calls", "a") as log:
        log.write(".")
    if os.path.getsize("calls") >= float(os.environ.get("HANG_AT", "inf")):
        time.sleep(600)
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
import os, signal, subprocess
import retrodict as rd

signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs ignore it.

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
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()


def descendants(process):
    return [child.pid for child in psutil.Process(process.pid).children(recursive=True)]


def test_twenty_kills_change_nothing_and_repeat_only_runs_in_flight(
    tmp_path, monkeypatch, wait_until, living
):
    (tmp_path / "script.py").write_text(STUDY)
    calls, rng = tmp_path / "calls", np.random.default_rng(1)
    with started(tmp_path, "calm", 1) as process:
        expected = process.stdout.read()
    assert calls.stat().st_size == 160 and b"np.float64" in expected
    calls.write_text("")
    counts = [3 if kill in (5, 14) else 1 for kill in range(20)]
    for workers in counts:
        target = calls.stat().st_size + rng.integers(1, 6)
        monkeypatch.setenv("HANG_AT", str(target + 2))  # However late the kill, work is left.
        with started(tmp_path, "killed", workers) as process:
            wait_until(lambda target=target: calls.stat().st_size >= target)
            time.sleep(rng.uniform(0, 0.015))
            children = descendants(process)
        assert process.returncode == -signal.SIGKILL
        wait_until(lambda children=children: not living(children))
        assert read_status(tmp_path / "killed").state == "stopped"
    monkeypatch.delenv("HANG_AT")
    with started(tmp_path, "killed", 2) as process:
        assert process.stdout.read() == expected
    assert calls.stat().st_size <= 160 + sum(counts)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_nothing_outlives_the_driver(tmp_path, wait_until, living, number):
    (tmp_path / "script.py").write_text(HANGING)
    with started(tmp_path) as process:
        wait_until(lambda: len(list(tmp_path.glob("started-*"))) == 2)
        children = descendants(process)
        assert len(children) >= 7
        os.kill(process.pid, number)
        process.wait()
    wait_until(lambda: not living(children))


def test_a_keeper_stops_though_it_is_asked_where_exceptions_are_dropped():
    script = """
import os, signal
from retrodict.runtime import keeper
os.register_at_fork(after_in_parent=lambda: signal.raise_signal(signal.SIGTERM))
keeper._work = lambda *_: os._exit(0)
keeper.main()
"""
    orders = json.dumps({"environment": {}, "path": sys.path, "count": 1})
    subprocess.run([sys.executable, "-c", script], input=orders, text=True, timeout=240, check=True)
