"""HMC against exact posteriors. Tolerances are multiples of the Monte Carlo error."""

from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.experimental.ode import odeint
from scipy import stats

import retrodict as rd
from retrodict.gradient.chains import Goal, run_chains
from retrodict.gradient.optimise import climb
from retrodict.gradient.target import FixedFrame, MovingFrame, Target
from retrodict.results.diagnostics import ess

SIGMAS = 4.5
DESIGN = np.random.default_rng(0).normal(size=(12, 20)) * np.geomspace(0.1, 100, 20)
DATA = DESIGN @ np.random.default_rng(1).normal(size=20)


def z_scores(draws, mean, variance):
    """The errors of the first and second moments, in Monte Carlo standard errors."""
    draws = np.asarray(draws)
    moments = [(draws, mean), ((draws - mean) ** 2, variance)]
    errors = [(x.mean((0, 1)) - exact) / (x.std((0, 1)) / np.sqrt(ess(x))) for x, exact in moments]
    return np.abs(errors)


def linear_posterior(data):
    rows = DESIGN[np.isfinite(data)]
    covariance = np.linalg.inv(np.eye(20) + rows.T @ rows / 0.25)
    return covariance @ rows.T @ data[np.isfinite(data)] / 0.25, np.diag(covariance)


@pytest.fixture(scope="module")
def linear():
    return rd.Problem(
        prior={"x": rd.normal(0, 1, shape=20)},
        model=rd.differentiable(lambda p: DESIGN @ p["x"]),
        data=DATA,
        noise=rd.Noise(constant=0.5),
    )


@pytest.fixture(scope="module")
def sinusoid():
    rng = np.random.default_rng(0)
    t = rng.uniform(0, 30, 60)
    return rd.Problem(
        prior={"f": rd.uniform(0, 18), "a": rd.normal(0, 2), "b": rd.normal(0, 2)},
        model=rd.differentiable(
            lambda p: p["a"] * jnp.sin(p["f"] * t) + p["b"] * jnp.cos(p["f"] * t)
        ),
        data=np.sin(7.3 * t + 1) + 0.3 * rng.normal(size=60),
        noise=rd.Noise(constant=0.3),
    )


@pytest.mark.parametrize("seed", range(3))
def test_an_ill_conditioned_linear_posterior_is_exact_and_cheap(linear, seed):
    result = rd.sample(linear, ess=2000, seed=seed)
    assert result.converged
    assert ess(result.posterior["x"].values).min() >= 2000
    assert z_scores(result.posterior["x"], *linear_posterior(DATA)).max() < SIGMAS
    assert result.evaluations < 15 * 2000


def test_data_sets_in_one_batch_each_get_their_own_posterior(linear):
    datasets = [DATA, -2 * DATA, np.where(np.arange(12) % 3, DATA, np.nan)]
    for data, result in zip(datasets, rd.sample_many(linear, datasets), strict=True):
        assert result.converged
        assert z_scores(result.posterior["x"], *linear_posterior(data)).max() < SIGMAS


def test_a_fitted_noise_matches_quadrature():
    data = np.array([1.2, 0.4, 2.9, 1.7, 0.8])
    problem = rd.Problem(
        prior={"mean": rd.normal(0, 3), "sd": rd.loguniform(0.1, 10)},
        model=rd.differentiable(lambda p: jnp.full(5, p["mean"])),
        data=data,
        noise=rd.Noise(constant="sd"),
    )
    result = rd.sample(problem, ess=3000)
    mean, log_sd = np.meshgrid(np.linspace(-12, 12, 801), np.linspace(*np.log([0.1, 10]), 401))
    weight = stats.norm.pdf(data[:, None, None], mean, np.exp(log_sd)).prod(0)
    weight *= stats.norm.pdf(mean, 0, 3)
    for grid, draws in ((mean, result.posterior["mean"]), (log_sd, np.log(result.posterior["sd"]))):
        exact = np.average(grid, weights=weight)
        variance = np.average((grid - exact) ** 2, weights=weight)
        assert z_scores(draws, exact, variance).max() < SIGMAS


def test_a_bare_likelihood_matches_its_conjugate_posterior():
    counts = np.array([0, 3, 40])
    problem = rd.Problem(
        prior={f"rate{i}": stats.gamma(2) for i in range(3)},
        log_likelihood=rd.differentiable(
            lambda p: sum(k * jnp.log(p[f"rate{i}"]) - p[f"rate{i}"] for i, k in enumerate(counts))
        ),
    )
    result = rd.sample(problem, ess=2000)
    assert result.converged
    draws = np.stack([result.posterior[f"rate{i}"] for i in range(3)], axis=-1)
    assert z_scores(draws, (2 + counts) / 2, (2 + counts) / 4).max() < SIGMAS


def test_an_ode_solver_without_forward_mode_is_sampled():
    times = np.linspace(0, 2, 6)
    problem = rd.Problem(
        prior={"rate": rd.lognormal(0, 0.5)},
        model=rd.differentiable(lambda p: odeint(lambda y, _, k: -k * y, 1.0, times, p["rate"])),
        data=np.exp(-1.3 * times),
        noise=rd.Noise(constant=0.05),
    )
    result = rd.sample(problem, ess=300, method=rd.HMC(starts=2))
    rate = np.linspace(0.5, 3, 2001)
    weight = stats.norm.pdf(problem.data, np.exp(-rate[:, None] * times), 0.05).prod(1)
    weight *= stats.lognorm.pdf(rate, 0.5)
    exact = np.average(rate, weights=weight)
    variance = np.average((rate - exact) ** 2, weights=weight)
    assert z_scores(result.posterior["rate"], exact, variance).max() < SIGMAS


def test_separate_modes_are_not_called_converged():
    problem = rd.Problem(
        prior={"x": rd.normal(0.3, 2)},
        model=rd.differentiable(lambda p: p["x"][None] ** 2),
        data=np.array([4.0]),
        noise=rd.Noise(constant=0.05),
    )
    result = rd.sample(problem, method=rd.HMC(max_draws=300))
    assert not result.converged
    assert "chains disagree" in result.summary()


@pytest.mark.parametrize("seed", range(3))
def test_the_true_frequency_is_found_among_scores_of_peaks(sinusoid, seed):
    result = rd.sample(sinusoid, ess=100, seed=seed)
    assert result.converged
    assert abs(result.posterior["f"].mean() - 7.3) < SIGMAS * result.posterior["f"].std() < 0.1


def test_an_impossible_region_is_not_a_divergence():
    positive = rd.differentiable(lambda p: jnp.where(p["x"] > 0, 0.0, -jnp.inf))
    result = rd.sample(rd.Problem({"x": rd.normal(0, 1)}, log_likelihood=positive), ess=1000)
    assert result.converged
    assert z_scores(result.posterior["x"], np.sqrt(2 / np.pi), 1 - 2 / np.pi).max() < SIGMAS


def test_asking_less_of_a_run_that_fell_short_keeps_its_draws(linear, tmp_path):
    short = rd.sample(linear, ess=100_000, max_evaluations=20_000, out=tmp_path)
    assert not short.converged
    assert rd.sample(linear, ess=100, out=tmp_path).converged
    np.testing.assert_array_equal(rd.load(tmp_path).latent, short.latent)


def test_a_limit_ends_the_run_and_says_so(linear):
    result = rd.sample(linear, ess=100_000, max_evaluations=5000)
    assert not result.converged
    assert result.evaluations < 6500
    assert "effective sample size" in result.summary()


def test_a_run_folder_repeats_resumes_and_refuses_other_inputs(linear, tmp_path):
    first = rd.sample(linear, ess=100, seed=3, out=tmp_path)
    np.testing.assert_array_equal(first.latent, rd.sample(linear, ess=100, seed=3).latent)
    written = (tmp_path / "result.nc").stat().st_mtime_ns
    rd.sample(linear, ess=100, seed=3, out=tmp_path)
    rd.sample(linear, ess=9000, seed=3, out=tmp_path, max_evaluations=10)
    assert (tmp_path / "result.nc").stat().st_mtime_ns == written
    rd.sample(linear, ess=1500, seed=3, out=tmp_path)
    assert ess(rd.load(tmp_path).posterior["x"].values).min() >= 1500
    with pytest.raises(rd.InputError, match="other inputs"):
        rd.sample(linear.with_data(DATA + 1), seed=3, out=tmp_path)


@pytest.mark.parametrize("option", [{"ess": 0}, {"seed": -1}, {"max_time": "1 h"}, {"method": "x"}])
def test_a_bad_option_is_named(linear, option):
    with pytest.raises(rd.InputError, match=next(iter(option))):
        rd.sample(linear, **option)


def test_a_model_without_gradients_or_finite_values_is_refused():
    prior = {"x": rd.normal(0, 1)}
    with pytest.raises(rd.InputError, match="differentiable"):
        rd.sample(rd.Problem(prior, log_likelihood=lambda p: -abs(p["x"])))
    nowhere = rd.differentiable(lambda p: jnp.log(-1 - p["x"] ** 2))
    with pytest.raises(rd.InputError, match="not finite"):
        rd.sample(rd.Problem(prior, log_likelihood=nowhere))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Funnel(Target):
    """v ~ N(0, 1) is held, and x ~ N(0, e^(2v)), under a frame that is somewhat wrong."""

    moves: ClassVar[int] = 1
    held: ClassVar[int] = 1
    bias: float

    def log_density(self, z):
        return -(z[0] ** 2) / 2 - 3 * z[0] - (z[1:] ** 2).sum() / jnp.exp(2 * z[0]) / 2

    def frame(self, held):
        return MovingFrame.of(jnp.exp(-1.7 * held[0]) * jnp.eye(3), jnp.full(3, 0.1))

    def propose(self, key, held):
        new = 0.5 + 1.5 * jax.random.normal(key, (1,))
        log_q = jax.scipy.stats.norm.logpdf(jnp.r_[held, new], 0.5, 1.5)
        return new, (log_q[0] - log_q[1]) * (1 - self.bias)

    def refit(self, draws):
        return self

    def monitor(self, draws):
        return np.concatenate([draws[..., :1], draws[..., 1:] / np.exp(draws[..., :1])], axis=-1)


@pytest.mark.parametrize(("bias", "right"), [(0.0, True), (1.0, False)])
def test_held_coordinates_are_exact_unless_the_proposal_ratio_is_wrong(bias, right):
    target, rng = Funnel(bias), np.random.default_rng(0)
    (chains,) = run_chains([target], [np.zeros((8, 4))], Goal(4000, 5000), rng)
    assert (z_scores(target.monitor(chains.trace.position), 0, 1).max() < SIGMAS) == right


@given(st.integers(0, 2**32))
def test_frames_invert_and_agree(seed):
    rng = np.random.default_rng(seed)
    root, mean, white = rng.normal(size=(4, 4)), rng.normal(size=4), rng.normal(size=4)
    precision = root @ root.T + np.eye(4)
    fixed, moving = FixedFrame.of(precision, mean), MovingFrame.of(precision, precision @ mean)
    np.testing.assert_allclose(fixed.position(white), moving.position(white), atol=1e-9)
    for frame in (fixed, moving):
        np.testing.assert_allclose(frame.whiten(frame.position(white)), white, atol=1e-9)


@given(st.floats(-3, 3), st.floats(-3, 3))
def test_levenberg_marquardt_climbs_a_curved_ridge(x, y):
    def quadratic(z):
        residuals = np.array([100 * (z[1] - z[0] ** 2), 10 * (z[0] - 1)])
        jacobian = np.array([[-200 * z[0], 100], [10, 0]])
        return -residuals @ residuals / 2, -jacobian.T @ residuals, jacobian.T @ jacobian

    assert climb(quadratic, np.array([x, y])).distance(np.ones(2)) < 0.3
