"""Resuming from a run folder, and lending its runs."""

import shutil
import tempfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import retrodict as rd
from retrodict.runtime.calls import Run
from retrodict.runtime.driver import Request
from retrodict.runtime.records import read_run, write_output


def logged(calls, scale=2.0):
    def model(p):
        calls.append(float(p["a"]))
        return scale * p["a"] + 0 / int(p["a"] != -1)

    return model


def values(runs):
    return [None if run.failure else run.value.tolist() for run in runs]


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@given(arrays(float, array_shapes(min_dims=0, min_side=0)), st.booleans(), st.booleans())
def test_outputs_come_back_bit_for_bit(array, grouped, with_variance):
    value = {"z": array.T, "a": np.array(1.0)} if grouped else array.T
    run = Run(value, value if with_variance else None, None, 0.5)
    np.testing.assert_equal(tuple(read_run(*write_output(run), None, 0.5)), tuple(run))


def test_a_resume_repeats_nothing_not_even_failures(one_round, tmp_path):
    calls = []
    first = one_round(logged(calls), [1, -1, 2], out=tmp_path)
    again = one_round(logged(calls), [1, -1, 2, 3], out=tmp_path)
    assert calls == [1, -1, 2, 3] and values(again) == [2, None, 4, 6]
    assert again[1].failure == first[1].failure


def test_conditions_and_seeds_tell_runs_apart(driver, tmp_path):
    model = rd.stochastic(lambda p, rng: rd.Estimate(rng.random() + np.sum(p["load"]), 0.5))
    requests = [
        Request({"a": np.zeros(2)}, {"load": load}, np.array([seed, 2**63 + 1], dtype=np.uint64))
        for load in (1, np.array([1.0, 2.0]))
        for seed in (0, 1)
    ]
    with driver(model) as plain:
        expected = [values(plain.evaluate(request)[0]) for request in requests]
    for _ in range(2):
        with driver(model, out=tmp_path) as opened:
            answers = [opened.evaluate(request)[0] for request in requests]
        assert list(map(values, answers)) == expected and answers[0][0].variance == 0.5


def test_last_bits_neither_lose_a_run_nor_merge_two(driver, one_round, tmp_path):
    calls, close = [], np.nextafter(1.25, 2)
    one_round(logged(calls), [1.25], out=tmp_path)
    assert values(one_round(logged(calls), [close], out=tmp_path)) == [2.5]
    assert values(one_round(logged(calls), [close, 1.25], out=tmp_path)) == [2 * close, 2.5]
    assert calls == [1.25, close]


def test_a_vectorized_model_gets_the_same_calls_on_a_resume(one_round, tmp_path):
    sizes, fuse = [], tmp_path / "fuse"

    @rd.vectorized
    @rd.stochastic
    def model(p, rng):
        if p["a"][0] > 100 and fuse.exists():
            raise KeyboardInterrupt
        sizes.append(len(p["a"]))
        return rng.random(len(p["a"])) + p["a"].mean()

    fuse.touch()
    with pytest.raises(KeyboardInterrupt):
        one_round(model, range(256), out=tmp_path / "run")
    fuse.unlink()
    resumed = one_round(model, range(256), out=tmp_path / "run")
    assert sizes == [64] * 4 and values(resumed) == values(one_round(model, range(256)))


def test_a_model_that_counts_its_calls_resumes(one_round, tmp_path):
    count = 0

    def model(p):
        nonlocal count
        count += 1
        return p["a"]

    one_round(model, range(10), out=tmp_path)
    one_round(model, range(10), out=tmp_path)
    assert count == 10
    count = 0
    one_round(model, range(10), out=tmp_path)
    assert count == 0
    count = 100
    one_round(model, range(10), out=tmp_path)
    assert count == 103


@pytest.mark.parametrize("declare", [lambda fn: fn, rd.vectorized])
def test_a_changed_model_is_refused_and_the_folder_untouched(one_round, tmp_path, declare):
    config = {"scale": 2.0, "label": "first"}
    model = declare(rd.stochastic(lambda p, rng: config["scale"] * rng.random(p["a"].shape)))
    one_round(model, range(130), out=tmp_path)
    config["label"] = "second"
    one_round(model, range(130), out=tmp_path)
    before, config["scale"] = contents(tmp_path), 2.000001
    for changed in (model, rd.versioned("2")(model)):
        with pytest.raises(rd.InputError, match="other inputs"):
            one_round(changed, range(130), out=tmp_path)
        with pytest.raises(rd.InputError, match=r"reuse: .* Leave it out"):
            one_round(changed, range(130), reuse=tmp_path)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("broken", [lambda p: p["b"], lambda p: np.nan])
def test_a_folder_whose_first_round_failed_takes_the_mended_model(one_round, tmp_path, broken):
    with pytest.raises(rd.InputError, match="every run"):
        one_round(broken, range(3), out=tmp_path)
    assert values(one_round(logged([]), range(3), out=tmp_path)) == [0, 2, 4]


def test_failures_from_a_lost_licence_are_tried_again(driver, tmp_path):
    licence = tmp_path / "licence"

    def study():
        with driver(lambda p: float(licence.read_text()), out=tmp_path / "run") as opened:
            opened.evaluate(Request({"a": np.arange(5.0)}))
            yield
            opened.evaluate(Request({"a": np.arange(5.0, 35.0)}))
            yield opened.remember("count", lambda: {"n": np.array(len(opened.failures))})["n"]

    licence.write_text("1")
    next(first := study())
    licence.unlink()
    assert list(first) == [30]
    licence.write_text("1")
    assert list(study()) == [None, 0]


def test_a_broken_set_up_never_costs_the_stored_runs(one_round, tmp_path):
    calls = []
    one_round(logged(calls), [1, 2], out=tmp_path)
    with pytest.raises(rd.InputError, match="every run"):
        one_round(logged(calls), [-1], out=tmp_path)
    one_round(logged(calls), [1, 2], out=tmp_path)
    assert calls == [1, 2, -1]


def test_what_is_remembered_is_computed_once(driver, tmp_path):
    for number in (1, 2):
        with driver(logged([]), out=tmp_path) as opened:
            stored = opened.remember("fit", lambda n=number: {"file": np.full((2, 2), n)})
        assert stored["file"].tolist() == [[1, 1], [1, 1]]


def test_borrowed_runs_are_served_and_stay_the_same_on_a_resume(driver, one_round, tmp_path):
    calls, old, later, new = [], tmp_path / "old", tmp_path / "later", tmp_path / "new"
    one_round(logged(calls), [1, -1, 2], out=old)
    one_round(logged(calls), [7], out=later)
    before = contents(old)

    def study(points, **job):
        with driver(logged(calls), identity="new data", **job) as opened:
            opened.evaluate(Request({"a": np.array(points)}))
            assert opened.lent({"load": 1}) == ({}, [])
            parameters, runs = opened.lent({})
        assert values(runs) == (2 * parameters["a"]).tolist()
        return parameters["a"].tolist()

    lent = study([2, 3], out=new, reuse=old)
    assert sorted(lent) == [1, 2] and study([1], reuse=str(old)) == lent
    assert contents(old) == before
    shutil.rmtree(old)
    assert study([2, 3, 7], out=new, reuse=[old, later]) == lent
    assert calls == [1, -1, 2, 7, 3]


def test_bad_folders_are_named(one_round, tmp_path):
    with tempfile.TemporaryDirectory() as empty, pytest.raises(rd.InputError, match="not a run"):
        one_round(logged([]), [1], reuse=empty)
    one_round(logged([]), [1], out=tmp_path)
    (tmp_path / "journal.sqlite").write_text("damaged " * 100)
    with pytest.raises(rd.InputError, match=r"journal\.sqlite cannot be read"):
        one_round(logged([]), [1], out=tmp_path)
