import subprocess

import numpy as np
import pytest

from retrodict.runtime.driver import Driver, Request
from retrodict.runtime.job import Job


@pytest.fixture
def driver():
    def make(model, allow_nan=False, identity="toy", **job):
        job = Job(caller="toy", **{"workers": 1} | job)
        return Driver(model, job, kind="toy", identity=identity, settings={}, allow_nan=allow_nan)

    return make


@pytest.fixture
def one_round(driver):
    """The runs of a model at some values of `a`, from a driver of their own."""

    def run(model, values, **job):
        a = np.array(values, dtype=float)
        with driver(model, **job) as opened:
            return opened.evaluate(Request({"a": a}, seeds=np.arange(len(a))))[0]

    return run


@pytest.fixture
def hold_clock(monkeypatch, wait_until):
    """Let a program's time-out begin only once `ready(command)`, however slowly it gets there."""
    wait = subprocess.Popen.wait

    def hold(ready):
        def held(process, timeout=None):
            if timeout is not None:
                wait_until(lambda: process.poll() is not None or ready(process.args))
            return wait(process, timeout)

        monkeypatch.setattr(subprocess.Popen, "wait", held)

    return hold
