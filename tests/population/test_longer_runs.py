"""Running again in a folder never costs a converged result, and never hides a doubt about it."""

import json
import re

import numpy as np
import pytest

import retrodict as rd
from retrodict.report.runs import folder_report

PRIOR = {"a": rd.normal(0, 1)}
FIT = {"data": 1.0, "noise": rd.Noise(constant=0.5)}
NOISY = rd.vectorized(rd.stochastic(lambda p, rng: rng.normal(p["a"], 0.2)))
BLACK_BOX = rd.Problem(PRIOR, model=rd.vectorized(lambda p: p["a"]), **FIT)
CASES = {
    "Emulated": (BLACK_BOX, rd.Emulated()),
    "TMCMC": (BLACK_BOX, rd.TMCMC(population=128)),
    "ABC": (rd.Problem(PRIOR, model=NOISY, data=1.0, discrepancy="sse"), rd.ABCSubSim()),
    "HMC": (rd.Problem(PRIOR, model=rd.differentiable(lambda p: p["a"]), **FIT), rd.HMC()),
}


@pytest.fixture(autouse=True)
def no_pages(monkeypatch):
    monkeypatch.setattr("retrodict.report.runs.leave_report", lambda *_: None)


@pytest.mark.parametrize("name", CASES)
def test_a_longer_run_that_is_cut_short_leaves_the_converged_result(name, tmp_path):
    problem, method = CASES[name]
    job = {"method": method, "out": tmp_path, "workers": 1}
    first = rd.sample(problem, ess=100, **job)
    assert first.converged
    for limit in ({"max_time": 1e-9}, {"max_evaluations": first.evaluations + 400}):
        with pytest.warns(UserWarning, match="keeps an earlier run's converged result"):
            assert not rd.sample(problem, ess=10_000, **job, **limit).converged
        assert rd.load(tmp_path).converged
        np.testing.assert_array_equal(rd.load(tmp_path).latent, first.latent)
    assert folder_report(tmp_path).settings["Run"]["ess"] == "100"
    longer = rd.sample(problem, ess=1.5 * first.ess, **job)
    assert rd.load(tmp_path).evaluations == longer.evaluations > first.evaluations


def test_a_longer_run_that_finds_a_fault_says_so_and_sets_the_result_aside(tmp_path):
    def model(p):
        calls.append(1)
        return np.nan if len(calls) > good and p["a"] > 1 else p["a"]

    calls, good = [], np.inf
    problem = rd.Problem(PRIOR, model=model, **FIT)
    job = {"method": rd.Laplace(), "out": tmp_path, "workers": 1}
    first = rd.sample(problem, ess=100, **job)
    good = len(calls) + 3
    with pytest.warns(UserWarning, match="found a fault") as warned:
        longer = rd.sample(problem, ess=1000, **job)
    assert rd.load(tmp_path).warnings == longer.warnings != []
    aside = re.search(r"\S+\.nc", str(warned.pop(UserWarning).message))[0]
    np.testing.assert_array_equal(rd.load(tmp_path / aside).latent, first.latent)

    again = rd.sample(problem, ess=100, **job)
    assert again.evaluations == first.evaluations
    assert not again.converged and longer.warnings[0] in again.warnings[0]
    assert rd.load(tmp_path).warnings == longer.warnings


def test_a_limit_on_the_levels_is_no_fault(tmp_path):
    def sample(**settings):
        method = rd.ABCSubSim(population=100, adjust=False, **settings)
        return rd.sample(CASES["ABC"][0], method=method, ess=30, out=tmp_path, workers=1)

    assert sample(tolerance=0.5).converged
    with pytest.warns(UserWarning, match="keeps an earlier run's converged result"):
        assert "max_levels" in sample(tolerance=1e-9, max_levels=3).warnings[0]
    assert rd.load(tmp_path).converged


def test_a_probability_and_its_samples_outlast_a_run_that_is_cut_short(tmp_path):
    def estimate(**aims):
        margin = rd.vectorized(lambda p: 3 - p["a"])
        return rd.failure_probability(margin, PRIOR, out=tmp_path, workers=1, **aims)

    def files():
        return [file.read_text() for file in sorted(tmp_path.glob("*.[ct][sx][vt]"))]

    first, before = estimate(cov=0.2), files()
    with pytest.warns(UserWarning, match="keeps an earlier run's converged result"):
        assert not estimate(cov=0.001, max_evaluations=first.evaluations + 2000).converged
    stored = json.loads((tmp_path / "result.json").read_text())
    assert stored["converged"] and stored["probability"] == first.probability
    assert files() == before != []
