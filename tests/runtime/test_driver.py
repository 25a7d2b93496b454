"""What a method is told, in this process."""

import functools
import subprocess
import sys
import threading

import numpy as np
import pytest

import retrodict as rd
from retrodict.runtime.driver import Exhausted, Request
from retrodict.runtime.model import ModelFailure, is_stochastic, is_vectorized
from retrodict.runtime.status import read_status


def identity(p):
    return p["a"]


def points(count):
    return Request({"a": np.arange(float(count))})


def test_each_call_has_its_own_p_and_each_output_is_copied(driver):
    buffer, seen = np.zeros(2), []

    def model(p):
        seen.append(type(p["a"]))
        p["v"] += p["a"]
        p["load"] *= 2
        buffer[:] = p["v"] + p["load"]
        return buffer

    request = Request({"a": np.arange(3), "v": np.ones((3, 2))}, {"load": np.array([1.0, 2.0])})
    with driver(model) as opened:
        (runs,) = opened.evaluate(request)
    assert [run.value.tolist() for run in runs] == [[3, 5], [4, 6], [5, 7]]
    assert seen == [np.float64] * 3
    assert (request.parameters["v"] == 1).all() and request.conditions["load"].tolist() == [1, 2]


def test_declarations_combine_and_leave_the_function_alone():
    model = functools.partial(rd.versioned("2")(rd.vectorized(rd.stochastic(identity))))
    assert is_vectorized(model) and is_stochastic(model)
    assert not is_vectorized(identity) and not is_stochastic(identity)
    with pytest.raises(rd.InputError, match="Give a label"):
        rd.versioned(identity)


def test_a_stochastic_model_draws_from_its_seed(one_round):
    runs = one_round(rd.stochastic(lambda p, rng: rng.random()), [0, 0, 0])
    assert [run.value for run in runs] == [np.random.default_rng(s).random() for s in range(3)]


def test_failures_are_recorded_with_their_parameters(driver):
    def model(p):
        if p["a"] == 1:
            raise ZeroDivisionError("too stiff")
        if p["a"] == 2:
            raise ModelFailure("It diverged.")
        if p["a"] == 3:
            sys.exit(3)
        return {0: 1.0, 4: [1, np.nan], 5: None, 6: -np.inf}[p["a"]]

    with driver(model) as opened:
        (runs,) = opened.evaluate(points(7))
    assert [run.value for run in runs] == [1, None, None, None, None, None, -np.inf]
    assert [p["a"] for p, _ in opened.failures] == [1, 2, 3, 4, 5]
    texts = [text for _, text in opened.failures]
    assert texts[0].startswith("ZeroDivisionError: too stiff") and __file__ in texts[0]
    assert texts[1] == "It diverged."
    assert "SystemExit" in texts[2] and "NaN" in texts[3] and "returned None" in texts[4]


def test_nan_can_be_left_to_the_caller(one_round):
    (run,) = one_round(lambda p: [1, np.nan], [0], allow_nan=True)
    assert run.failure is None and np.isnan(run.value[1])


def test_an_exception_in_a_batch_is_narrowed_to_its_points(one_round):
    @rd.vectorized
    def model(p):
        if np.isin(p["a"], [7, 150]).any():
            raise ValueError("singular")
        return {"y": 2 * p["a"]}

    runs = one_round(model, range(200))
    assert [row for row, run in enumerate(runs) if run.failure] == [7, 150]
    assert all(run.value["y"] == 2 * row for row, run in enumerate(runs) if not run.failure)


def test_a_users_mistake_is_raised_not_recorded(one_round):
    with pytest.raises(rd.InputError, match="one row for each point"):
        one_round(rd.vectorized(lambda p: np.zeros(5)), range(3))
    with pytest.raises(rd.InputError, match="not shaped like its value"):
        one_round(lambda p: rd.Estimate([1, 2], [1, 2, 3]), [0])
    with pytest.raises(rd.InputError, match=r"(?s)every run.*a = 4.0.*KeyError: 'b'.*Traceback"):
        one_round(lambda p: p["b"], [4, 5])


@pytest.mark.parametrize("workers", [0, 2.5, True, [1], rd.Slurm])
def test_bad_workers_are_refused(driver, workers):
    with pytest.raises(rd.InputError, match=r"toy\(workers\)"):
        driver(identity, workers=workers)


def test_a_model_that_is_checked_first_stops_after_three_failures(one_round, tmp_path):
    class Broken:
        checked_first, calls, prepared = True, 0, None

        def prepare(self, names, folder):
            self.prepared = names, folder
            return self

        def __call__(self, p):
            self.calls += 1
            raise ModelFailure("No licence.")

    with pytest.raises(rd.InputError, match=r"(?s)first 3 runs.*No licence"):
        one_round(model := Broken(), range(50), out=tmp_path)
    assert (model.calls, model.prepared) == (3, (["a"], tmp_path))


def test_limits_end_a_run_and_leave_it_stopped(driver, tmp_path):
    with driver(identity, max_evaluations=10, out=tmp_path) as opened:
        opened.evaluate(points(4), points(2))
        with pytest.raises(Exhausted, match="max_evaluations=10"):
            opened.evaluate(points(5))
        assert (opened.evaluations, opened.rounds, opened.allowance) == (6, 1, 4)
    assert read_status(tmp_path).state == "stopped"
    with driver(identity, max_time=1e-9, out=tmp_path) as opened:
        assert len(opened.evaluate(points(4))[0]) == 4  # A replay takes none of the model's time.
        with pytest.raises(Exhausted, match="max_time"):
            opened.evaluate(points(5))


def test_the_status_is_refreshed_during_a_long_run(driver, tmp_path, wait_until):
    def model(p):
        if p["a"] == 1:
            threading.Event().wait(0.01)
        if p["a"] == 2:
            wait_until(lambda: read_status(tmp_path).evaluations == 2)
            during.append(read_status(tmp_path))
        return 1 / int(p["a"])

    during, told = [], []
    with driver(model, out=tmp_path, progress=told.append) as opened:
        opened.announce("exploring", remaining=10)
        opened.evaluate(points(3))
    (status,) = during
    assert (status.state, status.stage, status.failures) == ("running", "exploring", 1)
    assert status.seconds_left > 0 and 0 < status.busy <= 1
    assert told[-1].state == read_status(tmp_path).state == "finished"
    assert told[-1].describe().startswith("Finished (exploring): 3 runs in 1 round, 1 failed")


def test_a_cheap_model_imports_neither_dask_nor_jax():
    code = (
        "import sys, retrodict as rd\n"
        "assert rd.map(lambda x: x + 1, range(1000)) == list(range(1, 1001))\n"
        "import retrodict.runtime.driver\n"
        "assert not {'dask', 'distributed', 'jax'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
