"""The random walk, variational inference and the most probable point, against exact answers."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.stats import norm, t
from scipy import special, stats

import retrodict as rd
from retrodict.gradient.variational import pareto_shape


def correlated(correlation):
    precision = np.linalg.inv([[1, correlation], [correlation, 1]])
    return rd.Problem(
        log_density=lambda p: -p["x"] @ precision @ p["x"] / 2, initial={"x": [1.0, 2.0]}
    )


def test_a_random_walk_adapts_to_an_ill_conditioned_posterior(linear, linear_posterior, agrees):
    result = rd.sample(linear, method=rd.RandomWalk())
    assert result.converged and result.method == "RandomWalk"
    assert agrees(result.posterior["x"], *linear_posterior(linear.data))
    assert float(result.sample_stats["acceptance_rate"].mean()) == pytest.approx(0.24, abs=0.06)


def test_a_random_walk_takes_a_density_with_jumps(agrees):
    steps = rd.differentiable(lambda p: jnp.where(p["x"] > 0.5, np.log(9), 0.0))
    problem = rd.Problem({"x": rd.uniform(0, 1)}, log_likelihood=steps)
    result = rd.sample(problem, ess=2000, method=rd.RandomWalk())
    assert result.converged and agrees(result.posterior["x"] > 0.5, 0.9, 0.09)


def test_full_variational_inference_is_exact_for_a_gaussian(linear, linear_posterior, agrees):
    result = rd.sample(linear, method=rd.Variational())
    assert result.converged
    assert agrees(result.posterior["x"], *linear_posterior(linear.data))


@pytest.mark.parametrize("correlation", [0.0, 0.2, 0.7, 0.99])
def test_a_diagonal_fit_says_when_it_understates(correlation, agrees):
    result = rd.sample(correlated(correlation), method=rd.Variational(covariance="diagonal"))
    assert agrees(result.posterior["x"], 0, 1 - correlation**2)
    assert result.converged == (correlation < 0.5)
    assert result.converged or "understates the uncertainty" in result.warnings[0]


def test_a_full_fit_finds_the_best_gaussian_for_a_skewed_density(agrees):
    mixing = np.array([[1.0, 0.5], [-2.0, 3.0]])
    problem = rd.Problem(
        log_density=lambda p: (4 * mixing @ p["x"] - jnp.exp(mixing @ p["x"])).sum(),
        initial={"x": np.zeros(2)},
    )
    draws = rd.sample(problem, method=rd.Variational()).posterior["x"].values @ mixing.T
    assert agrees(draws, np.log(4) - 1 / 8, 1 / 4)


def test_heavy_tails_and_second_modes_are_reported(square):
    heavy = rd.Problem(log_density=lambda p: t.logpdf(p["x"], 2).sum(), initial={"x": np.ones(5)})
    assert "understates" in rd.sample(heavy, method=rd.Variational()).warnings[0]
    assert "2 modes" in rd.sample(square, method=rd.Variational()).warnings[-1]


@pytest.mark.parametrize("shape", [0.2, 0.9])
def test_the_shape_of_a_pareto_tail_is_recovered(shape):
    weights = stats.genpareto(shape).rvs(100_000, random_state=0)
    assert abs(pareto_shape(weights) - shape) < 4 * (1 + shape) / np.sqrt(3 * 316)


def test_the_most_probable_point_of_a_linear_problem_is_its_mean(linear, linear_posterior):
    found, (mean, variance) = rd.most_probable(linear), linear_posterior(linear.data)
    assert found.converged and len(found.modes) == 1
    assert np.abs((found.parameters["x"] - mean) / np.sqrt(variance)).max() < 1e-4


def test_the_most_probable_point_is_stored_and_reported(linear, tmp_path):
    found = rd.most_probable(linear, out=tmp_path)
    assert (tmp_path / "summary.txt").read_text(encoding="utf-8") == found.summary() + "\n"
    assert (tmp_path / "report.html").exists()
    with pytest.raises(rd.InputError, match="other inputs"):
        rd.most_probable(linear, out=tmp_path, seed=1)


def test_the_peak_is_that_of_the_parameters_unless_the_prior_has_no_density():
    count = rd.differentiable(lambda p: 3 * jnp.log(p["rate"]))
    found = rd.most_probable(rd.Problem({"rate": rd.lognormal(0, 0.5)}, log_likelihood=count))
    assert (found.space, found.parameters["rate"]) == (
        "parameters",
        pytest.approx(np.exp(0.5), 1e-5),
    )
    mapped = rd.transformed(lambda z: jnp.exp(z[0] / 2), 1)
    found = rd.most_probable(rd.Problem({"rate": mapped}, log_likelihood=count))
    assert (found.space, found.parameters["rate"]) == ("z", pytest.approx(np.exp(0.75), 1e-5))


def test_a_peak_on_a_bound_of_the_prior_is_reached():
    rising = rd.differentiable(lambda p: 5 * p["x"])
    found = rd.most_probable(rd.Problem({"x": rd.uniform(0, 1)}, log_likelihood=rising))
    assert found.converged and found.parameters["x"] == pytest.approx(1, abs=1e-5)


def test_modes_are_ordered_by_height_and_weighed_by_mass(square):
    def log_density(p):
        parts = [norm.logpdf(p["x"], *part).sum() for part in [(-3, 0.3), (3, 0.6)]]
        return jnp.logaddexp(np.log(0.2) + parts[0], np.log(0.8) + parts[1])

    modes = rd.most_probable(rd.Problem(log_density=log_density, initial={"x": np.zeros(20)})).modes
    np.testing.assert_allclose([mode.weight for mode in modes], [0.2, 0.8], atol=1e-3)
    np.testing.assert_allclose([mode.parameters["x"][0] for mode in modes], [-3, 3], atol=1e-4)
    weights = [mode.weight for mode in rd.most_probable(square).modes]
    np.testing.assert_allclose(weights, special.expit([0.3, -0.3]), atol=1e-3)


def test_a_density_without_a_peak_or_a_search_cut_short_is_not_called_converged(linear):
    def unbounded(p):
        return norm.logpdf(p["x"], 0, jnp.exp(p["v"])).sum() - jnp.abs(p["v"] - 1) - p["x"] @ p["x"]

    found = rd.most_probable(rd.Problem(log_density=unbounded, initial={"v": 0.0, "x": np.ones(4)}))
    assert "does not vanish" in found.warnings[0]
    assert "limit" in rd.most_probable(linear, max_evaluations=10).warnings[-1]
