"""ABC against exact posteriors."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from problems.likelihood_free import decay, normal
from scipy import stats

import retrodict as rd
from retrodict.population.abc import discrepancy as abc_discrepancy
from retrodict.population.abc.adjustment import Adjustment, trend

NORMAL = normal()
# Five Monte Carlo errors of a mean at an ESS of 500, in sds. The regression's bias is far less.
LIMIT = 5 / np.sqrt(500)


def noisy(fn):
    return rd.vectorized(rd.stochastic(fn))


def located(prior=None, data=1.0, **options):
    """One observation of `a`, with noise of sd 0.2."""
    options.setdefault("model", noisy(lambda p, rng: rng.normal(p["a"], 0.2)))
    options.setdefault("discrepancy", "sse")
    return rd.Problem({"a": prior or rd.normal(0, 2)}, data=data, **options)


def run(problem, ess=500, seed=0, max_evaluations=np.inf, out=None, **settings):
    options = {"ess": ess, "seed": seed, "max_evaluations": max_evaluations, "out": out}
    return rd.sample(problem, method=rd.ABCSubSim(**settings), workers=1, **options)


def assert_like(draws, exact):
    assert abs(draws.mean() - exact.mean()) < LIMIT * exact.std()
    assert abs(draws.std() / exact.std() - 1) < LIMIT


def adjusted(result):
    return "adjusted by regression" in result.summary()


def hidden(simulated, data):
    return np.linalg.norm(NORMAL.summaries(simulated) - NORMAL.summaries(data))


@pytest.mark.parametrize(
    ("discrepancy", "summarised", "summaries"),
    [
        (lambda x, y: np.abs(x - y) @ [10, 1], True, None),
        ("Gaussian", False, None),
        ("Kullback–Leibler", False, None),
        (hidden, False, None),
        ("SSE", False, NORMAL.summaries),
    ],
)
def test_every_way_of_writing_a_problem_gives_its_posterior(discrepancy, summarised, summaries):
    result = run(NORMAL.problem(discrepancy, summarised), summaries=summaries)
    assert result.converged
    assert adjusted(result)
    assert result.diagnostics["ess"].min() >= 500
    assert np.abs(NORMAL.errors(result.posterior["theta"].values[0])).max() < LIMIT
    assert (np.diff(result.stages["tolerance"]) < 0).all()


def test_it_is_the_default_and_needs_a_third_of_pyabcs_simulations():
    results = [rd.sample(NORMAL.problem(), seed=seed, workers=1) for seed in range(3)]
    assert results[0].method == "ABCSubSim"
    assert np.median([result.evaluations for result in results]) < 13_280 / 3
    for result in results:
        assert result.converged
        assert np.abs(NORMAL.errors(result.posterior["theta"].values[0])).max() < LIMIT


def test_a_long_noisy_curve_loses_nothing_to_its_learnt_summaries():
    case = decay(seed=2)
    result = run(case.problem())
    assert result.converged
    assert np.abs(case.errors(result.posterior["theta"].values[0])).max() < LIMIT


def test_a_given_tolerance_has_its_exact_blur_and_evidence():
    result = run(located(), tolerance=0.25, adjust=False)
    a = np.linspace(-2, 4, 601)
    density = stats.norm.pdf(a, 0, 2) * (stats.norm.cdf(1.5, a, 0.2) - stats.norm.cdf(0.5, a, 0.2))
    assert_like(result.posterior["a"], stats.rv_discrete(values=(a, density / density.sum())))
    exact = np.log(np.diff(stats.norm.cdf([0.5, 1.5], 0, np.sqrt(4.04)))[0])
    assert abs(result.log_evidence - exact) < 4 * result.log_evidence_error < 0.25
    assert result.stages["tolerance"].iloc[-1] == 0.25


def test_adjusted_draws_stay_in_the_support():
    draws = run(located(rd.uniform(0, 5), data=0.05)).posterior["a"]
    assert draws.min() > 0
    assert_like(draws, stats.truncnorm(-0.25, np.inf, 0.05, 0.2))


def test_unequal_modes_are_not_smeared():
    model = noisy(lambda p, rng: rng.normal(p["a"] ** 2, 0.2))
    result = run(located(rd.normal(1, 2), data=4.0, model=model), ess=1000)
    draws = result.posterior["a"].values[0]
    assert result.converged
    assert abs((draws > 0).mean() - 1 / (1 + np.exp(-1))) < LIMIT / 2
    assert_like(draws[draws > 0], stats.norm(2, 0.05))


def test_data_beyond_the_models_reach_are_not_extrapolated_to():
    model = noisy(lambda p, rng: rng.normal(p["a"][:, None], 0.1, (len(p["a"]), 2)))
    result = run(located(data=[0.0, 2.0], model=model), ess=100)
    assert not adjusted(result)
    assert "unable to reproduce" in " ".join(result.notes)


def test_counts_can_be_matched_exactly():
    model = noisy(lambda p, rng: rng.binomial(10, p["a"]))
    result = run(located(rd.uniform(0, 1), data=3, model=model), tolerance=0)
    assert result.converged
    assert_like(result.posterior["a"], stats.beta(4, 8))
    assert abs(result.log_evidence + np.log(11)) < 4 * result.log_evidence_error


def test_a_model_without_noise_gets_the_spread_of_least_squares():
    rng = np.random.default_rng(0)
    design = rng.standard_normal((30, 4))
    data = design @ np.ones(4) + 0.1 * rng.standard_normal(30)
    model = rd.vectorized(lambda p: p["a"] @ design.T)
    result = run(located(rd.uniform(-5, 5, shape=4), data=data, model=model))
    best, misfit = np.linalg.lstsq(design, data)[:2]
    sds = np.sqrt(np.diag(np.linalg.inv(design.T @ design)) * misfit / 26)
    assert result.converged
    for draws, mean, sd in zip(result.posterior["a"].values[0].T, best, sds, strict=True):
        assert_like(draws, stats.norm(mean, sd))
    assert result.predict(10).shape == (10, 30)


def test_a_perfect_fit_and_an_unreachable_tolerance_both_end():
    model = rd.vectorized(lambda p: np.column_stack([p["a"], p["a"]]))
    perfect = run(located(data=[1.0, 1.0], model=model), ess=100)
    assert perfect.converged
    np.testing.assert_allclose(perfect.posterior["a"], 1, atol=1e-3)
    short = run(located(data=[0.0, 2.0], model=model), tolerance=1)
    assert "above the 1 asked for" in short.warnings[0]


def test_failures_inside_the_posterior_are_reported():
    model = noisy(lambda p, rng: np.where(p["a"] > 1.1, np.nan, rng.normal(p["a"], 0.2)))
    result = run(located(model=model))
    assert "fails inside the posterior" in result.warnings[0]
    assert (result.failures["a"] > 1.1).all()
    declared = run(located(model=model, failures="impossible"))
    assert declared.converged
    # The edge is known only to the gap between the simulations on either side of it.
    assert declared.posterior["a"].max() < 1.1 + 0.002
    assert_like(declared.posterior["a"], stats.truncnorm(-np.inf, 0.55, 0.99, 0.2))


def test_experiments_and_missing_data():
    model = noisy(lambda p, rng: rng.normal(p["load"] * p["a"][:, None], 0.2, (len(p["a"]), 2)))
    experiments = {
        "light": rd.Experiment(data=[1.0, np.nan], conditions={"load": 1}),
        "heavy": rd.Experiment(data=[2.0, 2.0], conditions={"load": 2}),
    }
    result = run(located(rd.uniform(-5, 5), data=None, model=model, experiments=experiments))
    assert_like(result.posterior["a"], stats.norm(1, 0.2 / 3))


@pytest.mark.parametrize("limit", [100, 600, 1000, 1500])
def test_a_limit_leaves_the_best_so_far(limit):
    result = run(located(), ess=5000, max_evaluations=limit)
    assert result.evaluations <= limit
    assert "max_evaluations" in result.warnings[0]


def test_more_can_be_asked_of_a_finished_run(tmp_path):
    first = run(located(), ess=300, out=tmp_path)
    more = run(located(), ess=800, out=tmp_path)
    assert first.evaluations < more.evaluations == run(located(), ess=800).evaluations
    assert rd.load(tmp_path).diagnostics["ess"].min() >= 800


@pytest.mark.parametrize(
    ("options", "settings", "message"),
    [
        ({"discrepancy": "wasserstein"}, {}, "kullback_leibler"),
        ({"discrepancy": "gaussian"}, {}, "compares samples"),
        ({"discrepancy": lambda x, y: [1, 2]}, {}, "Return one number"),
        ({"discrepancy": lambda x, y: np.nan}, {}, "finite for 0 of 500"),
        ({"discrepancy": None, "noise": rd.Noise(constant=1)}, {}, "has no discrepancy"),
        ({"data": [1.0, 2.0]}, {}, "has shape"),
        ({}, {"tolerance": -1}, r"\(tolerance\)"),
        ({}, {"summaries": "mean"}, r"\(summaries\)"),
        ({}, {"population": 5}, r"\(population\)"),
    ],
)
def test_bad_input(options, settings, message):
    with pytest.raises(rd.InputError, match=message):
        run(located(**options), **settings)


@given(st.sampled_from(["gaussian", "quantile", "kullback_leibler"]), st.integers(0, 1000))
def test_a_discrepancy_is_zero_for_the_data_in_any_order_and_grows_with_a_shift(name, seed):
    rng = np.random.default_rng(seed)
    data, measure = rng.normal(10, 1, 40), getattr(abc_discrepancy, name)
    values = [measure(rng.permutation(data) + shift, data) for shift in (0, 0.5, 3)]
    assert values[0] < 1e-9 < values[1] < values[2]


def test_the_kullback_leibler_setting_matches_that_of_normals():
    x = stats.norm.ppf((np.arange(2000) + 0.5) / 2000)
    # Kernels widen both densities by the bandwidth.
    exact = 0.5 / (1 + (1.06 * 200**-0.2) ** 2)
    assert abc_discrepancy.kullback_leibler(x + 1, x) == pytest.approx(exact, rel=0.03)


def test_a_thin_tail_does_not_widen_the_window_and_lowers_the_ess_if_its_draws_are_heavy():
    rng = np.random.default_rng(0)
    offsets, z = rng.standard_normal((2, 4000, 1))
    z[:20] += 10
    weights = np.where(np.arange(4000) < 20, 10, 1) / 4180
    adjustment = Adjustment.fit(z + 5 * offsets, offsets, weights)
    # The tail makes the sd 2.4, but a unit offset still moves a draw by 5 of the bulk's sds.
    assert abs(adjustment.metric.item()) == pytest.approx(5, rel=0.3)
    assert adjustment.ess < 1 / (weights @ weights) / 4


def test_the_check_sees_a_spread_that_grows_with_the_distance():
    rng = np.random.default_rng(0)
    z, distance, weights = rng.standard_normal((600, 2)), rng.random(600), np.full(600, 1 / 600)
    assert trend(z, distance, weights) < 1 < trend(z * (1 + distance[:, None]), distance, weights)
