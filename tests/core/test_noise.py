import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from retrodict.errors import InputError
from retrodict.problem.noise import Noise, variance
from retrodict.problem.priors import lognormal, normal
from retrodict.problem.problem import Problem, differentiable

X = np.array([-1.0, 0.5, 1.0, 2.0])
DATA = np.array([-0.7, np.nan, 1.4, 1.5])
SEEN = ~np.isnan(DATA)
COVARIANCE = 0.2 * np.exp(-np.abs(np.subtract.outer(X, X)))
Z = np.array([0.3, -0.4])
KINDS = pytest.mark.parametrize(
    ("covariance", "dof"), [(None, None), (None, 5), (COVARIANCE, None), (COVARIANCE, 5)]
)


def line(noise, data=DATA):
    prior = {"slope": normal(1, 1), "sigma": lognormal(-1, 1)}
    return Problem(prior, model=differentiable(lambda p: p["slope"] * X), data=data, noise=noise)


def full_noise(covariance, dof):
    terms = {"constant": "sigma", "proportional": 0.2, "relative": 0.3, "known": [0.1, 0.2, 0, 0.3]}
    return Noise(**terms, covariance=covariance, dof=dof)


def test_variance_law():
    assert variance(-2.0, 1.0, 3.0, 5.0, 7.0) == 1 + 18 + 100 + 49


@KINDS
def test_log_density_matches_scipy_with_missing_data(covariance, dof):
    problem = line(full_noise(covariance, dof))
    mean = 1.3 * X
    spread = np.exp(-2.8) + 0.04 * abs(mean) + 0.09 * mean**2 + np.array([0.01, 0.04, 0, 0.09])

    def exact(data):
        seen = ~np.isnan(data)
        if covariance is None:
            unit = stats.norm if dof is None else stats.t(dof)
            return (unit.logpdf((data - mean) / spread**0.5) - np.log(spread) / 2)[seen].sum()
        matrix = (covariance + np.diag(spread))[np.ix_(seen, seen)]
        return stats.multivariate_t(mean[seen], matrix, df=dof or np.inf).logpdf(data[seen])

    assert problem.log_density(Z) == pytest.approx(exact(DATA) - Z @ Z / 2)
    sets = np.array([DATA, DATA[::-1], X, np.full(4, np.nan)])
    batched = jax.jit(jax.vmap(jax.value_and_grad(problem.log_density), (None, 0)))
    values, gradients = batched(Z, sets)
    np.testing.assert_allclose(values + Z @ Z / 2, [*map(exact, sets[:3]), 0], atol=1e-12)
    assert np.isfinite(gradients).all()
    np.testing.assert_allclose(gradients[3], -Z)


@KINDS
def test_information_is_the_variance_of_the_score_of_simulated_data(covariance, dof):
    problem = line(full_noise(covariance, dof))
    rng = np.random.default_rng(0)
    mean = np.asarray(problem.predict(Z))
    sets = np.where(SEEN, [problem.add_noise(mean, Z, rng) for _ in range(6000)], np.nan)
    scores = np.asarray(jax.jit(jax.vmap(jax.grad(problem.log_density), (None, 0)))(Z, sets)) + Z
    products = scores[:, :, None] * scores[:, None, :]
    jacobian = np.asarray(jax.jit(jax.jacfwd(problem.information))(Z, DATA))
    error = products.std(axis=0) / np.sqrt(len(sets))
    assert np.all(np.abs(products.mean(axis=0) - jacobian.T @ jacobian) < 4 * error)
    assert not jacobian[~np.tile(SEEN, 2)].any()


def test_fixed_noise_gives_only_whitened_residuals():
    problem = line(Noise(known=[0.5, np.nan, 0.25, 1.0]))
    expected = np.nan_to_num((DATA - 1.3 * X) / [0.5, 1, 0.25, 1])
    np.testing.assert_allclose(jax.jit(problem.information)(Z), expected)
    assert np.isfinite(jax.jit(jax.grad(problem.log_density))(Z)).all()


def test_groups_have_their_own_noise():
    problem = Problem(
        {"level": normal(0, 1), "sigma": lognormal(0, 1)},
        model=lambda p: {"b": jnp.full(2, p["level"]), "a": p["level"]},
        data={"a": 1.0, "b": [0.0, 2.0]},
        noise=Noise(constant={"a": "sigma"}, covariance={"b": 4 * np.eye(2)}, dof={"a": 3}),
    )
    expected = stats.t(3, 0.3, np.exp(-0.4)).logpdf(1) + stats.norm(0.3, 2).logpdf([0, 2]).sum()
    assert jax.jit(problem.log_density)(Z) == pytest.approx(expected - Z @ Z / 2)
    assert jax.eval_shape(problem.information, Z).shape == (4,)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "no term"),
        ({"constant": -1}, "negative"),
        ({"constant": 0}, "needs some noise"),
        ({"known": [1, 1, 0, 1]}, r"index \[2\]"),
        ({"known": [np.nan, 1, 1, 1]}, "not missing"),
        ({"known": np.ones((4, 1))}, "broadcast"),
        ({"constant": "sigam"}, "'sigam'.*'sigma'"),
        ({"constant": {"probe": 1}}, "no groups"),
        ({"constant": 1, "dof": 0}, "above zero"),
        ({"covariance": np.eye(3)}, "for 4 data"),
        ({"covariance": np.ones((4, 4))}, "singular"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(InputError, match=message):
        line(Noise(**arguments))
