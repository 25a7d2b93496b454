import functools
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from retrodict.errors import InputError
from retrodict.problem.noise import Noise
from retrodict.problem.priors import halfnormal, normal
from retrodict.problem.problem import Problem, differentiable

X = np.arange(3.0)


def build(**changes):
    arguments = {
        "prior": {"slope": normal(0, 1), "sigma": halfnormal(1)},
        "model": lambda p: p["slope"] * X,
        "data": [0.1, 0.9, 2.2],
        "noise": Noise(constant="sigma"),
    }
    return Problem(**arguments | changes)


def test_a_bare_log_likelihood():
    problem = Problem({"x": normal(1, 2)}, log_likelihood=differentiable(lambda p: -(p["x"] ** 2)))
    assert problem.differentiable and not problem.has_residuals and problem.data is None
    assert jax.value_and_grad(problem.log_density)(np.ones(1)) == (-9.5, -13)
    with pytest.raises(InputError, match="needs a model"):
        problem.predict(np.ones(1))


def test_noise_parameters_are_withheld_unless_shared():
    def model(p):
        return p["sigma"] * X

    with pytest.raises(InputError, match=r"shared=\['sigma'\]"):
        build(model=model).predict(np.zeros(2))
    shared = build(model=model, shared=["sigma"])
    np.testing.assert_allclose(shared.predict(np.zeros(2)), 0.67449 * X, rtol=1e-5)


def test_a_plain_model_is_not_run_until_needed():
    calls = []
    problem = build(model=lambda p: calls.append(p) or X)
    assert not problem.differentiable and not calls
    problem.simulate(np.zeros(2), np.random.default_rng(0))
    assert calls == [{"slope": 0}]


def test_the_mark_survives_partial_application():
    model = differentiable(lambda p, x: (p["slope"] * x).at[0].set(7))
    problem = build(model=functools.partial(model, x=X))
    assert problem.differentiable
    np.testing.assert_array_equal(problem.predict(np.ones(2)), [7, 1, 2])


def test_data_is_copied_and_can_be_replaced():
    data = np.ma.array([1.0, 2.0, 3.0], mask=[False, True, False])
    problem = build(data=data)
    data[0] = 5
    other = problem.with_data(X)
    np.testing.assert_array_equal(problem.data, [1, np.nan, 3])
    assert other.log_density(np.ones(2)) == problem.log_density(np.ones(2), X)
    assert other.log_density(np.ones(2)) != problem.log_density(np.ones(2))
    with pytest.raises(InputError, match=r"shape \(2,\)"):
        problem.with_data([1, 2])


def test_fingerprint_follows_every_input():
    x = X.copy()
    problem = build(model=lambda p: p["slope"] * x)
    assert problem.fingerprint() == build().fingerprint()
    x[1] += 1e-6
    variants = [
        build(),
        problem,
        build(data=[0.1, np.nan, 2.2]),
        build(noise=Noise(constant="sigma", dof=4)),
        build(prior={"slope": normal(0, 1), "sigma": halfnormal(1.01)}),
    ]
    assert len({variant.fingerprint() for variant in variants}) == len(variants)


def test_fingerprint_sees_jax_branches_that_probes_miss():
    def capped(cap):
        return build(model=differentiable(jax.jit(lambda p: jnp.minimum(p["slope"] * X, cap))))

    caps = [50.0, 60.0, np.full(3, 50.0), np.full(3, 60.0)]
    assert len({capped(cap).fingerprint() for cap in caps * 2}) == len(caps)


def test_fingerprint_is_the_same_in_another_process():
    script = """
import jax, numpy as np
from retrodict.problem import noise, priors, problem
found = problem.Problem(
    {"f": priors.gaussian_process(np.arange(4), length=2), "s": priors.halfnormal(1)},
    model=problem.differentiable(lambda p: {"a": jax.nn.relu(p["f"]), "b": p["f"][0]}),
    data={"a": np.ones(4), "b": np.nan}, noise=noise.Noise(constant="s"),
).fingerprint()
print(found)
"""
    here = {}
    exec(script, here)
    elsewhere = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert elsewhere.strip() == here["found"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"log_likelihood": lambda p: 0.0}, "either"),
        ({"model": None, "data": None, "noise": None}, "only a prior"),
        ({"noise": None}, "either"),
        ({"noise": 0.1}, "rd.Noise"),
        ({"model": "model.py"}, "Give a function"),
        ({"data": [1, np.inf, 2]}, r"inf at index \[1\]"),
        ({"data": [1j, 0, 0]}, "real numbers"),
        ({"data": []}, "empty"),
        ({"data": {"chain": X}}, "dimension"),
        ({"data": {"a": X}}, "one array"),
        ({"model": lambda p: X[:, None]}, r"shape \(3, 1\)"),
        ({"model": lambda p: 1.0}, r"shape \(\)"),
        ({"model": lambda p: None}, "received None"),
        ({"model": differentiable(lambda p: np.exp(p["slope"]) * X)}, "jax.numpy"),
        ({"shared": ["slope"]}, "only parameters of the noise"),
        ({"prior": {"slope": normal(0, 1), "sigma": normal(0, 1)}}, "positive prior"),
        ({"model": None, "data": None, "noise": None, "log_likelihood": lambda p: X}, "sum"),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(InputError, match=message):
        build(**changes).log_density(np.zeros(2))
