"""HMC against exact posteriors. Tolerances are multiples of the Monte Carlo error."""

from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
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
from retrodict.gradient import verdict
from retrodict.gradient.chains import Goal, run_chains
from retrodict.gradient.dense import DenseTarget
from retrodict.gradient.density import _each
from retrodict.gradient.kernels import Point, leapfrog
from retrodict.gradient.optimise import climb
from retrodict.gradient.sweep import _rotation
from retrodict.gradient.target import FixedFrame, MovingFrame, Target
from retrodict.results.diagnostics import ess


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
def test_an_ill_conditioned_linear_posterior_is_exact_and_cheap(
    linear, seed, linear_posterior, agrees
):
    result = rd.sample(linear, ess=2000, seed=seed)
    assert result.converged
    assert ess(result.posterior["x"].values).min() >= 2000
    assert agrees(result.posterior["x"], *linear_posterior(linear.data))
    assert result.evaluations < 15 * 2000


def test_data_sets_in_one_batch_each_get_their_own_posterior(linear, linear_posterior, agrees):
    datasets = [linear.data, -2 * linear.data, np.where(np.arange(12) % 3, linear.data, np.nan)]
    for data, result in zip(datasets, rd.sample_many(linear, datasets), strict=True):
        assert result.converged
        assert agrees(result.posterior["x"], *linear_posterior(data))


def test_a_fitted_noise_matches_quadrature(agrees):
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
        assert agrees(draws, exact, variance)


def test_a_bare_likelihood_matches_its_conjugate_posterior(agrees):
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
    assert agrees(draws, (2 + counts) / 2, (2 + counts) / 4)


@pytest.mark.parametrize("precondition", ["hessian", "gauss-newton"])
def test_an_ode_solver_without_forward_mode_is_sampled(precondition, agrees):
    times = np.linspace(0, 2, 6)
    problem = rd.Problem(
        prior={"rate": rd.lognormal(0, 0.5)},
        model=rd.differentiable(lambda p: odeint(lambda y, _, k: -k * y, 1.0, times, p["rate"])),
        data=np.exp(-1.3 * times),
        noise=rd.Noise(constant=0.05),
    )
    result = rd.sample(problem, ess=300, method=rd.HMC(starts=2, precondition=precondition))
    rate = np.linspace(0.5, 3, 2001)
    weight = stats.norm.pdf(problem.data, np.exp(-rate[:, None] * times), 0.05).prod(1)
    weight *= stats.lognorm.pdf(rate, 0.5)
    exact = np.average(rate, weights=weight)
    variance = np.average((rate - exact) ** 2, weights=weight)
    assert agrees(result.posterior["rate"], exact, variance)


@pytest.mark.parametrize("seed", range(3))
def test_the_true_frequency_is_found_among_scores_of_peaks(sinusoid, seed):
    result = rd.sample(sinusoid, ess=100, seed=seed)
    assert result.converged
    assert abs(result.posterior["f"].mean() - 7.3) < 4.5 * result.posterior["f"].std() < 0.1


def test_scores_of_peaks_of_one_height_do_not_end_the_search():
    rng = np.random.default_rng(0)
    t = rng.uniform(0, 60, 60)
    problem = rd.Problem(
        prior={
            "f": rd.uniform(0, 18),
            "a": rd.uniform(0, 3),
            "b": rd.uniform(0, 6.3),
            "s": rd.lognormal(-1, 1),
        },
        model=rd.differentiable(lambda p: p["a"] * jnp.sin(p["f"] * t + p["b"])),
        data=np.sin(3.3 * t + 1) + 0.3 * rng.normal(size=60),
        noise=rd.Noise(constant="s"),
    )
    for seed in range(3):
        f = rd.sample(problem, ess=100, seed=seed).posterior["f"]
        assert abs(f.mean() - 3.3) < 4.5 * f.std() < 0.03


def test_an_impossible_region_is_not_a_divergence(agrees):
    positive = rd.differentiable(lambda p: jnp.where(p["x"] > 0, 0.0, -jnp.inf))
    result = rd.sample(rd.Problem({"x": rd.normal(0, 1)}, log_likelihood=positive), ess=1000)
    assert result.converged
    assert agrees(result.posterior["x"], np.sqrt(2 / np.pi), 1 - 2 / np.pi)


def test_a_limit_ends_the_run_and_says_so(linear):
    result = rd.sample(linear, ess=100_000, max_evaluations=5000)
    assert not result.converged
    assert result.evaluations < 6500
    assert "effective sample size" in result.summary()


@pytest.mark.parametrize("option", [{"ess": 0}, {"seed": -1}, {"max_time": "1 h"}, {"method": "x"}])
def test_a_bad_option_is_named(linear, option):
    with pytest.raises(rd.InputError, match=next(iter(option))):
        rd.sample(linear, **option)


def test_a_model_without_gradients_or_finite_values_is_refused():
    prior = {"x": rd.normal(0, 1)}
    with pytest.raises(rd.InputError, match=r"differentiable.*rd\.TMCMC"):
        rd.sample(rd.Problem(prior, log_likelihood=lambda p: -abs(p["x"])), method=rd.HMC())
    nowhere = rd.differentiable(lambda p: jnp.log(-1 - p["x"] ** 2))
    with pytest.raises(rd.InputError, match=r"not finite.*At x = 0.*returns nan"):
        rd.sample(rd.Problem(prior, log_likelihood=nowhere))


def test_a_gradient_that_is_never_finite_names_its_parameter():
    root = rd.differentiable(lambda p: -(p["a"] ** 2) - jnp.sqrt(0 * p["b"]))
    with pytest.raises(rd.InputError, match="gradient in b is not finite"):
        rd.sample(rd.Problem(dict.fromkeys("ab", rd.normal(0, 1)), log_likelihood=root))


@pytest.mark.parametrize("setting", [{"chains": 1}, {"metric": "full"}, {"precondition": None}])
def test_a_bad_setting_is_named(setting):
    with pytest.raises(rd.InputError, match=f"RandomWalk.{next(iter(setting))}"):
        rd.RandomWalk(**setting)


def test_tails_that_mix_slowly_fail_the_verdict():
    draws = np.random.default_rng(0).normal(size=(16, 200))
    for chain in draws:  # The lowest values of each chain come all together.
        chain[:] = chain[np.argsort(chain > -1.7, kind="stable")]
        chain[:] = np.roll(chain, int(1000 * chain[-1]))
    mixing = verdict.Mixing.of({"x": draws})
    calm = SimpleNamespace(acceptance_rate=np.ones((16, 200)))
    assert mixing.ess > 450
    assert "in the tails; x" in verdict.warnings(mixing, calm, False, 450, "HMC")[-1]


def test_a_folder_is_free_for_a_mended_model(linear, tmp_path):
    nowhere = rd.Problem(log_density=lambda p: jnp.log(-1 - p["x"] ** 2), initial={"x": 0.0})
    with pytest.raises(rd.InputError, match="near `initial`"):
        rd.sample(nowhere, out=tmp_path)
    assert rd.sample(linear, out=tmp_path).converged


def test_a_value_that_the_model_reads_may_change_between_runs():
    gain = np.ones(1)
    problem = rd.Problem(
        {"a": rd.normal(0, 1)},
        model=rd.differentiable(lambda p: p["a"] * gain.copy()),
        data=[6.0],
        noise=rd.Noise(constant=1),
    )
    for gain[0] in (1, 3):
        mean, sd = 6 * gain[0] / (1 + gain[0] ** 2), (1 + gain[0] ** 2) ** -0.5
        result = rd.sample(problem)
        assert abs(result.posterior["a"].mean() - mean) < 5 * sd / np.sqrt(result.ess)
        assert rd.most_probable(problem).parameters["a"] == pytest.approx(mean, abs=1e-4)


def test_float32_constants_are_reported_unless_they_are_exact():
    def notes(centre):
        near = rd.differentiable(lambda p: -((p["x"] - centre) ** 2).sum())
        return rd.sample(rd.Problem({"x": rd.normal(0, 1)}, log_likelihood=near)).notes

    assert "float32 arrays, of shape (3,)" in notes(jnp.array([0.1, 0.2, 0.3], np.float32))[0]
    assert not notes(jnp.arange(3, dtype=np.float32))


def test_a_model_that_factorises_matrices_keeps_them_out_of_batched_calls(agrees):
    def log_likelihood(p):
        return -jnp.log(jnp.linalg.cholesky(jnp.exp(p["x"]) * jnp.eye(30)).diagonal()).sum() / 15

    problem = rd.Problem({"x": rd.normal(0, 1)}, log_likelihood=rd.differentiable(log_likelihood))
    program = str(jax.make_jaxpr(partial(_each, problem.log_density))(np.zeros((16, 1))))
    assert ("f64[16,30,30]" in program) == (jax.default_backend() != "cpu")
    assert agrees(rd.sample(problem).posterior["x"], -1, 1)


def test_a_result_opens_in_arviz(linear, tmp_path):
    arviz = pytest.importorskip("arviz")
    result = rd.sample(linear, out=tmp_path)
    opened = arviz.from_netcdf(str(tmp_path / "result.nc"))
    np.testing.assert_allclose(arviz.ess(opened)["x"], result.diagnostics["ess"], rtol=1e-4)
    assert len(arviz.summary(opened)) == 20
    assert opened.sample_stats["diverging"].dtype == bool
    assert opened.posterior_predictive["y"].shape[2:] == opened.observed_data["y"].shape


@given(st.integers(0, 2**32), st.integers(1, 8))
def test_leapfrog_is_reversible_and_exact_for_a_standard_normal(seed, steps):
    rng = np.random.default_rng(seed)
    (white, momentum), step_size = rng.normal(size=(2, 3, 4)), rng.uniform(0.05, 0.4, 3)

    def there(objective):
        return leapfrog(objective, Point(white, *objective(white)), momentum, step_size, steps)

    def skewed(u):
        return (u - np.exp(u)).sum(axis=1), 1 - np.exp(u)

    end, speed, _ = there(skewed)
    back, speed, _ = leapfrog(skewed, end, -speed, step_size, steps)
    np.testing.assert_allclose([back.white, -speed], [white, momentum], atol=1e-8)
    end, speed, _ = there(lambda u: (-(u**2).sum(axis=1) / 2, -u))
    np.testing.assert_allclose(end.white**2 + speed**2, white**2 + momentum**2)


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
def test_held_coordinates_are_exact_unless_the_proposal_ratio_is_wrong(bias, right, agrees):
    target, rng = Funnel(bias), np.random.default_rng(0)
    chains = run_chains(target, np.zeros((8, 4)), Goal(4000, 5000), rng)
    assert agrees(target.monitor(chains.trace.position), 0, 1) == right


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Shifted(DenseTarget):
    """The posterior of z ~ N(0, I) given data = z + N(0, I)."""

    data: np.ndarray

    def log_density(self, z):
        return -(z @ z + (z - self.data) @ (z - self.data)) / 2

    def curvature(self, z):
        return 2 * jnp.eye(len(z))

    def monitor(self, draws):
        return draws


class WithOwnTarget(rd.Problem):
    def hmc_start(self, chains, rng):
        target = Shifted(self.data)
        return target.started([climb(target.quadratic, np.zeros(2))], chains, rng)


def test_a_problems_own_target_serves_many_data_sets_and_resumes(agrees, tmp_path):
    problem = WithOwnTarget(
        {"x": rd.normal(0, 1, shape=2)},
        model=rd.differentiable(lambda p: p["x"]),
        data=[1.0, 2.0],
        noise=rd.Noise(constant=1),
    )
    datasets = np.array([[4.0, -2.0], [0.0, 6.0]])
    for data, result in zip(datasets, rd.sample_many(problem, datasets), strict=True):
        assert result.converged
        assert agrees(result.posterior["x"], data / 2, 0.5)
    assert not rd.sample(problem, max_evaluations=700, out=tmp_path).converged
    np.testing.assert_array_equal(
        rd.sample(problem, out=tmp_path).latent, rd.sample(problem).latent
    )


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


@pytest.mark.parametrize("steepness", [0.01, 100], ids=["free", "capped"])
def test_the_rotation_is_reversible_and_keeps_volume(steepness):
    def log_density(z):
        return -z @ z / 2 - steepness * (z[0] ** 2 - z[1]) ** 2

    def step_and_flip(phase):
        position, momentum = jnp.split(phase, 2)
        state = position, momentum, *jax.value_and_grad(log_density)(position)
        end = _rotation(log_density, None)(state, 0.7)
        return jnp.concatenate([end.position, -end.momentum])

    there, start = jax.jit(step_and_flip), np.array([1.3, -0.4, 0.5, 0.9])
    np.testing.assert_allclose(there(there(start)), start, atol=1e-10)
    assert np.linalg.det(jax.jit(jax.jacfwd(step_and_flip))(start)) == pytest.approx(1)
