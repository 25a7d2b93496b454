import subprocess
import sys

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from threadpoolctl import threadpool_limits

from retrodict.errors import InputError
from retrodict.problem import priors
from retrodict.problem.priors import Priors

jax.config.update("jax_enable_x64", True)

BUILT_IN = [
    (priors.uniform(-3, 0), stats.uniform(-3, 3)),
    (priors.loguniform(0.01, 10), stats.loguniform(0.01, 10)),
    (priors.normal(5, 2), stats.norm(5, 2)),
    (priors.lognormal(1, 0.5), stats.lognorm(0.5, scale=np.e)),
    (priors.halfnormal(2), stats.chi(1, scale=2)),
]
FROM_SCIPY = [stats.gamma(0.5), stats.beta(2, 5), stats.cauchy(1, 1e-6), stats.weibull_max(2)]


def exact_quantile(distribution, z):
    tail = special.ndtr(-np.abs(z))
    return np.where(z < 0, distribution.ppf(tail), distribution.isf(tail))


@pytest.mark.parametrize(("prior", "exact"), BUILT_IN + [(d, d) for d in FROM_SCIPY])
def test_values_and_gradients_match_the_distribution(prior, exact):
    joint = Priors({"x": prior})
    z = np.array([-12, -6.1, -2.3, -0.4, 0, 0.7, 3.1, 5.3])
    expected = exact_quantile(exact, z)
    traced = jax.jit(jax.vmap(jax.value_and_grad(lambda z: joint(z[None])["x"])))
    values, slopes = traced(z)
    np.testing.assert_allclose(values, expected, rtol=1e-6)
    np.testing.assert_allclose([joint([point])["x"] for point in z], values, rtol=1e-10)
    np.testing.assert_allclose(slopes[1:], (stats.norm.pdf(z) / exact.pdf(expected))[1:], rtol=1e-4)
    assert np.isfinite(traced(np.linspace(-36, 36, len(z)))).all()


def test_far_upper_tails_keep_their_precision():
    z = np.array([20.0])
    assert priors.uniform(-1, 0)(z) == pytest.approx(-special.ndtr(-20), rel=1e-12, abs=0)
    assert priors.halfnormal(1)(z) == pytest.approx(stats.norm.isf(special.ndtr(-20) / 2))
    assert Priors({"x": stats.expon()})(z)["x"] == pytest.approx(-special.log_ndtr(-20))


BOUNDED = Priors(
    {
        "uniform": priors.uniform(0.1, 0.3),
        "log": priors.loguniform(0.1, 0.3),
        "beta": stats.beta(0.2, 0.2, 0.1, 0.2),
        "triangle": stats.triang(0.3, 0.1, 0.2),
    }
)


@given(z=st.floats(-60, 60), step=st.floats(1e-6, 5))
def test_maps_are_monotone_and_stay_in_bounds(z, step):
    lower, upper = BOUNDED(np.full(4, z)), BOUNDED(np.full(4, z + step))
    assert all(0.1 <= lower[name] <= upper[name] <= 0.1 + 0.2 for name in lower)


def test_shapes_and_order():
    joint = Priors(
        {
            "b": priors.normal([0, 10], 1, shape=(3, 2)),
            "a": stats.norm([1, 2], [3, 4]),
            "radius": priors.transformed(lambda z: (z**2).sum(), 2),
            "c": stats.Normal(mu=1, sigma=2),
        }
    )
    values = joint(np.arange(11) / 2)
    assert joint.size == 11 and list(values) == ["b", "a", "radius", "c"]
    np.testing.assert_allclose(values["b"], [[0, 10.5], [1, 11.5], [2, 12.5]])
    np.testing.assert_allclose(values["a"], [10, 16], rtol=1e-7)
    np.testing.assert_allclose([values["radius"], values["c"]], [36.25, 11], rtol=1e-7)


def covariance_of(prior):
    jacobian = jax.jit(jax.jacfwd(prior))(np.zeros(prior.size))
    return jacobian @ jacobian.T


def test_multivariate_normal_in_mixed_units():
    cov = np.array([[1e30, 0.6e10], [0.6e10, 1e-10]])
    prior = priors.multivariate_normal([1, 2], cov)
    np.testing.assert_allclose(covariance_of(prior), cov)
    np.testing.assert_array_equal(prior(np.zeros(2)), [1, 2])


def test_gaussian_process_is_truncated_but_keeps_its_covariance():
    x = np.linspace(0, 1, 80)
    prior = priors.gaussian_process(x, length=0.2, sd=3, mean=x)
    assert prior.shape == (80,) and prior.size < 15
    expected = 9 * np.exp(-(np.subtract.outer(x, x) ** 2) / 0.08)
    np.testing.assert_allclose(covariance_of(prior), expected, atol=1e-4)
    np.testing.assert_array_equal(prior(np.zeros(prior.size)), x)


def test_gaussian_process_on_a_symmetric_grid_does_not_depend_on_the_thread_count():
    grid = np.indices((20, 20)).reshape(2, -1).T
    values = []
    for threads in (1, 2):
        with threadpool_limits(threads):
            prior = priors.gaussian_process(grid, length=4)
        values.append(prior(np.ones(prior.size)))
    np.testing.assert_array_equal(*values)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: priors.uniform(2, [3, 1]), r"received 1.0 at index \[1\]"),
        (lambda: priors.uniform(0, np.inf), "finite"),
        (lambda: priors.loguniform(0, 1), "above zero"),
        (lambda: priors.normal("0", 1), "real numbers"),
        (lambda: priors.normal([0, 1], [1, 1, 1]), "broadcast"),
        (lambda: priors.halfnormal([1, 1], shape=3), "broadcast"),
        (lambda: priors.halfnormal(1, shape=0), "whole numbers"),
        (lambda: priors.multivariate_normal(0, [[1, 2], [2, 1]]), "negative eigenvalue"),
        (lambda: priors.multivariate_normal(0, [[1, 0.5], [0, 1]]), "symmetric"),
        (lambda: priors.normal(0, 1)(np.zeros(2)), "takes shape"),
        (lambda: Priors({}), "at least one"),
        (lambda: Priors({"x": 3.0}), "not a continuous prior"),
        (lambda: Priors({"x": stats.poisson(3)}), "not a continuous prior"),
        (lambda: Priors({"x": stats.gamma(-1)}), "out of range"),
        (lambda: Priors({"m/s": priors.normal(0, 1)}), "path"),
        (lambda: Priors({"draw": priors.normal(0, 1)}), "dimension"),
    ],
)
def test_bad_input(build, message):
    with pytest.raises(InputError, match=message):
        build()


def test_a_numpy_problem_never_imports_jax():
    script = """
import sys, numpy as np
from retrodict.problem import noise, priors, problem
p = problem.Problem(
    {"a": priors.uniform(0, 1, shape=2), "s": priors.halfnormal(1)},
    model=lambda p: p["a"], data=[0, 1], noise=noise.Noise(constant="s", covariance=np.eye(2)),
)
p.log_density(np.ones(3)), p.simulate(np.ones(3), np.random.default_rng()), p.fingerprint()
sys.exit("jax" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


DENSITIES = [
    (priors.uniform(-1, [2, 3]), stats.uniform(-1, [3, 4])),
    (priors.loguniform(0.1, 50), stats.loguniform(0.1, 50)),
    (priors.normal(1, 2, shape=(2, 2)), stats.norm(1, 2)),
    (priors.lognormal(1, 0.5), stats.lognorm(0.5, scale=np.e)),
    (priors.halfnormal(3), stats.halfnorm(scale=3)),
    (
        priors.multivariate_normal([1, 2], [[2, 1], [1, 3]]),
        stats.multivariate_normal([1, 2], [[2, 1], [1, 3]]),
    ),
    *((same, same) for same in [stats.gamma([2, 3]), stats.beta(2, 5), stats.cauchy(1, 2)]),
]


@pytest.mark.parametrize(("prior", "exact"), DENSITIES)
def test_batches_inverses_and_densities(prior, exact):
    joint = Priors({"x": prior})
    z = np.random.default_rng(0).standard_normal((4000, joint.size))
    values = joint.batch(z)["x"]
    np.testing.assert_allclose(values[7], joint(z[7])["x"])
    np.testing.assert_allclose(joint.invert({"x": values}), z, atol=1e-9)
    assert joint.has_density
    assert joint.log_density(z[7]) == pytest.approx(np.sum(exact.logpdf(values[7])), abs=1e-4)
    np.testing.assert_allclose(joint.log_density(z[:3]), [joint.log_density(row) for row in z[:3]])
    natural = joint.natural(z)
    np.testing.assert_array_equal(natural.argsort(axis=0), z.argsort(axis=0))
    assert np.all(np.abs(natural.mean(axis=0)) < 0.08) and np.all(np.abs(natural.std(0) - 1) < 0.1)


def test_what_has_no_inverse_or_density():
    joint = Priors(
        {
            "a": priors.uniform(0, 1),
            "absent": priors.normal(0, 1),
            "radius": priors.transformed(lambda z: (z**2).sum(), 2),
        }
    )
    np.testing.assert_array_equal(joint.batch(np.ones((2, 4)))["radius"], [2, 2])
    found = joint.invert({"a": np.array([0.5, 1.5]), "radius": np.ones(2)})
    np.testing.assert_array_equal(found, [[0] + [np.nan] * 3, [np.nan] * 4])
    assert not joint.has_density
