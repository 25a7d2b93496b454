"""Failure probabilities against closed forms."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from problems.reliability import FURTHER, LISTED, Case, tail
from scipy import stats

import retrodict as rd
from retrodict.population.mixture import log_normal
from retrodict.population.rare.proposal import Part
from retrodict.population.rare.regions import separate

CASES = LISTED | FURTHER
LINE = Case(lambda a, b: 3 - a, 2, tail(3))


def estimate(case, **options):
    return rd.failure_probability(case.margin, case.prior, workers=1, **options)


def assert_close(answer, probability):
    assert abs(answer.probability / probability - 1) < 5 * answer.cov


@pytest.mark.parametrize("name", CASES)
def test_each_problem_is_right_to_the_cov_asked_for(name):
    answer = estimate(case := CASES[name])
    assert answer.converged
    assert answer.cov <= 0.1
    assert_close(answer, case.probability)
    assert (case.margin(answer.samples) < 0).all()


@pytest.mark.parametrize(("method", "cov"), [("importance", 0.1), ("subset", 0.5)])
def test_the_stated_error_matches_the_scatter(method, cov):
    case = CASES["four-branch"]
    answers = [estimate(case, seed=seed, method=method, cov=cov) for seed in range(30)]
    ratios = np.array([answer.probability for answer in answers]) / case.probability
    scatter = ratios.std(ddof=1)
    assert abs(ratios.mean() - 1) < 4 * scatter / np.sqrt(30)
    assert 0.5 < scatter / np.mean([answer.cov for answer in answers]) < 1.6
    runs = np.mean([answer.evaluations for answer in answers])
    assert method == "subset" or scatter * np.sqrt(runs) < 6.5


def test_the_samples_follow_the_prior_where_it_fails():
    x = estimate(LINE, cov=0.02).samples["x"]
    exact = stats.truncnorm(3, np.inf)
    assert abs(x[:, 0].mean() - exact.mean()) < 5 * exact.std() / np.sqrt(1000)
    assert abs(x[:, 1].std() - 1) < 5 / np.sqrt(2000)


@pytest.mark.parametrize("g", [lambda a, b: 1 + a**2, lambda a, b: 1 + 0 * a, lambda a, b: 30 - a])
def test_an_event_that_is_never_seen_gets_a_bound(g):
    answer = estimate(Case(g, 2, 0))
    assert (answer.probability, answer.converged) == (0, False)
    assert 0 < answer.upper_bound < 0.01
    assert "No failure was seen" in answer.summary()
    assert answer.samples["x"].shape == (0, 2)


def test_certain_failure():
    answer = estimate(Case(lambda a: -1 + 0 * a, 1, 1))
    assert (answer.probability, answer.converged, answer.rounds) == (1, True, 1)


def test_runs_without_a_margin_are_neither_safe_nor_failures():
    case = Case(lambda a, b: np.where(a > 3.2, np.nan, 3 - a), 2, 0)
    unknown = estimate(case)
    assert "gave no margin" in unknown.warnings[0]
    assert_close(unknown, tail(3) - tail(3.2))
    assert unknown.upper_bound > 0.85 * tail(3)
    for meaning, probability in [("safe", tail(3) - tail(3.2)), ("failure", tail(3))]:
        declared = estimate(case, failed_runs=meaning)
        assert declared.converged
        assert_close(declared, probability)


def test_a_model_that_breaks_only_far_out_is_no_cause_for_a_warning():
    answer = estimate(Case(lambda a, b: np.where(np.hypot(a, b) > 6, np.nan, 3 - a), 2, 0))
    assert answer.converged
    assert "gave no margin" in answer.notes[-1]


def test_a_noisy_margin_of_a_scipy_prior():
    margin = rd.vectorized(rd.stochastic(lambda p, rng: 5 - rng.normal(p["a"])))
    answer = rd.failure_probability(margin, {"a": stats.norm()}, workers=1)
    assert_close(answer, tail(5 / np.sqrt(2)))


def test_a_posterior_tail_is_corrected_by_the_likelihood(tmp_path):
    """A normal fitted to this Laplace distribution puts its tail far too low."""
    problem = rd.Problem(
        {"a": rd.uniform(-50, 50)}, log_likelihood=rd.vectorized(lambda p: -abs(p["a"]))
    )
    result = rd.sample(problem, method=rd.TMCMC(), workers=1, out=tmp_path / "posterior")
    rare, common = (rd.vectorized(lambda p, edge=edge: edge - p["a"]) for edge in (7, 0.5))
    exact = rd.failure_probability(rare, result, workers=1, out=tmp_path / "rare")
    assert exact.converged
    assert_close(exact, np.exp(-7) / 2)
    again = rd.failure_probability(rare, result, workers=1, reuse=tmp_path / "rare")
    assert again.probability == exact.probability
    loaded = rd.load(tmp_path / "posterior")
    assert "normal fitted" in rd.failure_probability(rare, loaded, workers=1).warnings[0]
    counted = rd.failure_probability(common, loaded, workers=1)
    assert (counted.method, counted.converged) == ("posterior draws", True)
    assert_close(counted, np.exp(-0.5) / 2)


@pytest.mark.parametrize("limit", [100, 700, 2500])
def test_a_limit_leaves_the_best_so_far(limit, tmp_path):
    answer = estimate(LINE, max_evaluations=limit, out=tmp_path)
    assert answer.evaluations <= limit
    assert "max_evaluations" in answer.summary()
    assert answer.upper_bound > tail(3) / 2
    assert json.loads((tmp_path / "result.json").read_text())["converged"] is False


def test_the_folder_keeps_names_as_text_and_says_where_its_answer_is(tmp_path):
    prior = {"=1+1": rd.normal(0, 1)}
    rd.failure_probability(lambda p: 1 - p["=1+1"], prior, workers=1, out=tmp_path)
    assert list(pd.read_csv(tmp_path / "samples.csv")) == ["'=1+1"]
    with pytest.raises(rd.InputError, match=r"answer is in result\.json"):
        rd.load(tmp_path)


def test_the_folder_holds_the_answer_and_resumes_for_a_smaller_error(tmp_path):
    first = estimate(LINE, out=tmp_path)
    stored = json.loads((tmp_path / "result.json").read_text())
    assert (stored["probability"], stored["levels"][1]) == (first.probability, first.levels[1])
    assert (tmp_path / "summary.txt").read_text() == first.summary() + "\n"
    np.testing.assert_allclose(pd.read_csv(tmp_path / stored["samples"]), first.samples["x"])
    finer = estimate(LINE, cov=0.02, out=tmp_path)
    assert finer.cov <= 0.02
    assert finer.probability == estimate(LINE, cov=0.02).probability


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"margin": 3}, r"\(margin\)"),
        ({"margin": lambda p: p["x"]}, "Return one number"),
        ({"prior": {}}, "prior"),
        ({"cov": 10}, "0.1 is 10%"),
        ({"method": "form"}, "'subset'"),
        ({"failed_runs": "ignore"}, "'safe'"),
        ({"batch": 2}, "20 or more"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(rd.InputError, match=message):
        rd.failure_probability(**{"margin": LINE.margin, "prior": LINE.prior} | options)


@given(st.integers(1, 12), st.integers(0, 1000))
def test_a_proposals_density_is_that_of_its_draws(dimension, seed):
    rng = np.random.default_rng(seed)
    part = Part.fit(0.3 + 1.1 * rng.standard_normal((400, dimension)), np.full(400, 1 / 400), rng)
    z = part.draw(4000, rng)
    weights = np.exp(log_normal(z) - part.log_density(z))
    assert abs(weights.mean() - 1) < 5 * weights.std() / np.sqrt(len(z))


def test_midpoints_tell_regions_apart_in_many_dimensions():
    z = 3 * np.random.default_rng(0).standard_normal((400, 100))
    groups = separate(z[abs(z[:, 0]) > 4], lambda z: abs(z[:, 0]) > 4)
    sides = sorted(float(np.sign(group[:, 0]).mean()) for group in groups)
    assert sides == [-1, 1]
