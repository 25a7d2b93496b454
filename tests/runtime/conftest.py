import time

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
def wait_until():
    def wait(condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert time.monotonic() < deadline, "it never happened"
            time.sleep(0.002)

    return wait
