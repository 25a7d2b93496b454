import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import retrodict as rd
from retrodict.runtime.calls import Caller
from retrodict.runtime.model import is_stochastic, is_vectorized

X = np.array([0.0, 0.4, 1.0, 1.5, 2.5])
DATA = np.array([0.1, np.nan, 1.4, 1.5, 2.0])
SEEN = ~np.isnan(DATA)
COVARIANCE = 0.2 * np.exp(-np.abs(np.subtract.outer(X, X)))
PRIOR = {"slope": rd.normal(1, 1)} | dict.fromkeys(["sigma", "sd", "ell"], rd.lognormal(-1, 1))
Z = np.random.default_rng(0).standard_normal((6, 4))


def line(noise=None, model=lambda p: p["slope"] * X):
    return rd.Problem(PRIOR, model=model, data=DATA, noise=noise or rd.Noise(constant="sigma"))


def run(problem, z, seeds=None):
    model = problem.function
    caller = Caller(model, is_vectorized(model), is_stochastic(model))
    return problem.collect([caller(request) for request in problem.requests(z, seeds)])


@given(
    constant=st.sampled_from([0.3, "sigma"]),
    relative=st.sampled_from([0.0, 0.2]),
    known=st.sampled_from([0.0, X / 5]),
    own=st.booleans(),
    added=st.booleans(),
    smooth=st.sampled_from([None, (0.5, 1.0), ("sd", 1.0), ("sd", "ell")]),
    extra=st.sampled_from([None, X / 9, np.outer(np.arange(6), X) / 9]),
)
def test_batched_likelihoods_match_scipy(constant, relative, known, own, added, smooth, extra):
    problem = line(
        rd.Noise(
            constant=constant,
            relative=relative,
            known=known,
            covariance=COVARIANCE if own else None,
            discrepancy=smooth and rd.ModelDiscrepancy(X, sd=smooth[0], length=smooth[1]),
        )
    )
    values = run(problem, Z).values
    found = problem.log_likelihoods(Z, values, extra, covariance=COVARIANCE if added else None)
    for row, z in enumerate(Z):
        p = problem.parameters(z)
        sd, length = (p.get(term, term) for term in smooth or (0, 1))
        matrix = np.diag(p.get(constant, constant) ** 2 + (relative * values[row]) ** 2 + known**2)
        matrix += own * COVARIANCE + sd**2 * np.exp(-(np.subtract.outer(X, X) ** 2) / 2 / length**2)
        exact = functools.partial(stats.multivariate_normal.logpdf, DATA[SEEN], values[row, SEEN])
        assert problem.log_density(z) + z @ z / 2 == pytest.approx(exact(matrix[SEEN][:, SEEN]))
        assert problem.variances(Z, values)[row, SEEN] == pytest.approx(np.diag(matrix)[SEEN])
        matrix += added * COVARIANCE
        matrix += np.diag(np.broadcast_to(0 if extra is None else extra, values.shape)[row])
        assert found[row] == pytest.approx(exact(matrix[SEEN][:, SEEN]))


def test_a_noise_parameter_may_be_an_array():
    problem = rd.Problem(
        {"level": rd.normal(0, 1), "sigma": rd.lognormal(0, 1, shape=3)},
        model=lambda p: np.full((2, 3), p["level"]),
        data=np.ones((2, 3)),
        noise=rd.Noise(constant="sigma", dof=4),
    )
    exact = 2 * stats.t(4, Z[:, :1], np.exp(Z[:, 1:])).logpdf(1).sum(axis=1)
    np.testing.assert_allclose(problem.log_likelihoods(Z, run(problem, Z).values), exact)
    assert list(problem.model_axes) == [0]


def test_failures_count_only_where_there_is_a_datum():
    answers = iter([X, np.where(SEEN, X, np.nan), np.where(X == 1, np.inf, X), None])
    problem = line(model=lambda p: next(answers) * 1.0)
    found = run(problem, Z[:4])
    assert list(found.failures) == [2, 3] and "inf for data[2]" in found.failures[2]
    likelihoods = problem.log_likelihoods(Z[:4], found.values)
    assert np.isfinite(likelihoods[:2]).all() and np.isneginf(likelihoods[2:]).all()

    answers = iter([-1.0, -np.inf, np.inf, np.nan])
    problem = rd.Problem(PRIOR, log_likelihood=lambda p: next(answers))
    found = run(problem, Z[:4])
    assert list(found.failures) == [2, 3]
    assert list(problem.log_likelihoods(Z[:4], found.values)) == [-1] + [-np.inf] * 3


@pytest.mark.parametrize(
    ("model", "message"), [(lambda p: X[:3], r"shape \(3,\)"), (lambda p: p["sigma"], "shared=")]
)
def test_mistakes_in_a_model_are_not_failures(model, message):
    with pytest.raises(rd.InputError, match=message):
        run(line(model=model), Z)


class Prepared:
    def prepare(self, names, folder):
        return lambda p: p[names[0]] * X

    def __call__(self, p):
        raise AssertionError("The prepared model is the one to call.")


@pytest.mark.parametrize(
    ("model", "reported"),
    [
        (rd.vectorized(lambda p: p["slope"][:, None] * X), 0),
        (rd.stochastic(lambda p, rng: p["slope"] * X + 0 * rng.normal()), 0),
        (Prepared(), 0),
        (lambda p: rd.Estimate(p["slope"] * X, 0.5), 0.5),
        (rd.differentiable(rd.vectorized(lambda p: rd.Estimate(p["slope"][:, None] * X, X))), X),
    ],
)
def test_every_kind_of_model_runs_at_one_point(model, reported):
    problem, same = line(model=model), line(rd.Noise(constant="sigma", known=np.sqrt(reported)))
    np.testing.assert_allclose(problem.predict(Z[0]), same.predict(Z[0]))
    assert problem.log_density(Z[0]) == pytest.approx(same.log_density(Z[0]))
    first, second = (p.simulate(Z[0], np.random.default_rng(0)) for p in (problem, same))
    assert problem.stochastic or np.allclose(first, second)


def test_identity_follows_the_inputs_without_running_the_model():
    def smooth(length):
        return rd.Noise(constant=1, discrepancy=rd.ModelDiscrepancy(X, sd=1, length=length))

    problems = [line(noise, model=lambda p: 1 / 0) for noise in [None, smooth(1), smooth(2)]]
    problems.append(problems[0].with_data(X))
    for distance in [lambda a, b: abs(a - b), lambda a, b: (a - b) ** 2]:
        problems.append(rd.Problem(PRIOR, model=abs, data=DATA, discrepancy=distance))
    assert len({problem.identity() for problem in problems * 2}) == len(problems)


@pytest.mark.parametrize("dof", [None, 6])
def test_information_with_a_discrepancy_is_the_variance_of_the_score(dof):
    noise = rd.Noise(
        constant="sigma", discrepancy=rd.ModelDiscrepancy(X, sd="sd", length="ell"), dof=dof
    )
    problem = line(noise, rd.differentiable(lambda p: p["slope"] * X))
    z, rng, count = np.array([0.2, -0.5, 0.5, 0.7]), np.random.default_rng(0), 3000
    parameters = problem.prior.batch(np.tile(z, (count, 1)))
    sets = problem.observations.draw(parameters, np.tile(1.2 * X, (count, 1)), None, rng)
    scores = jax.jit(jax.vmap(jax.grad(problem.log_density), (None, 0)))(z, sets + 0 * DATA) + z
    products = np.einsum("ni,nj->nij", scores, scores)
    jacobian = np.asarray(jax.jit(jax.jacfwd(problem.information))(z))
    error = products.std(axis=0) / np.sqrt(count)
    assert np.all(np.abs(products.mean(axis=0) - jacobian.T @ jacobian) < 4.5 * error)


def test_a_bare_log_density_is_taken_as_it_is():
    problem = rd.Problem(log_density=lambda p: -jnp.sum(p["x"] ** 4), initial={"x": [1.0, 2.0]})
    assert problem.differentiable and not problem.has_prior
    assert problem.log_density(np.array([1.0, -1.0])) == -17
    with pytest.raises(rd.InputError, match="gradient methods"):
        problem.requests(np.zeros((1, 2)))


def test_explain_names_the_cause():
    def explained(model, z=(0, 0, 0, 0), noise=None):
        return line(noise, model).explain(np.array(z, dtype=float))

    assert "nan for data[0], and is no better for 1 more" in explained(lambda p: np.log(X - 1.2))
    assert "variance 0 for data[0]" in explained(lambda p: X, noise=rd.Noise(relative=0.1))
    assert "sigma = inf" in explained(lambda p: X, z=(0, 1000, 0, 0))
    assert "gradient in slope " in explained(
        rd.differentiable(lambda p: (p["slope"] - 1) ** 0.5 * X)
    )
    assert explained(lambda p: X).endswith("is finite.")
