import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import retrodict as rd


def wave(x):
    return np.exp(x[0]) * np.sin(x[1])


def wave_derivatives(x):
    s, c = np.exp(x[0]) * np.sin(x[1]), np.exp(x[0]) * np.cos(x[1])
    return {rd.jacobian: np.array([s, c]), rd.hessian: np.array([[s, c], [c, -s]])}


def check(found, truth, within):
    assert found.converged and found.value.shape == np.shape(truth)
    assert (np.abs(found.value - truth) <= 10 * found.error).all()
    assert np.abs(found.value - truth).max() <= within * np.abs(truth).max()


@pytest.mark.parametrize(
    ("method", "within", "runs"), [(rd.jacobian, 1e-13, 30), (rd.hessian, 1e-11, 50)]
)
def test_a_smooth_function(method, within, runs):
    found = method(wave, [0.8, 1.1], workers=1)
    check(found, wave_derivatives([0.8, 1.1])[method], within)
    assert found.evaluations <= runs and found.rounds <= 6 and found.error.max() < 100 * within


@pytest.mark.parametrize(
    ("fn", "x", "slope"),
    [
        (np.exp, 0.0, 1),
        (np.exp, 1e-17, 1),
        (np.log, 1e-30, 1e30),
        (np.sqrt, 1e40, 5e-21),
        (lambda x: np.sin(1e9 * x), 0.0, 1e9),
        (lambda x: np.sin(1e4 * x), 1.0, 1e4 * np.cos(1e4)),
        (lambda x: np.exp(x / 1e5), 0.0, 1e-5),
        (lambda x: np.exp(-((x - 1e6) ** 2)), 1e6 + 0.5, -np.exp(-0.25)),
    ],
)
def test_steps_find_the_function_s_scale(fn, x, slope):
    check(rd.jacobian(fn, x, workers=1), slope, 1e-9)


@given(
    st.sampled_from([rd.jacobian, rd.hessian]),
    st.lists(st.floats(-2, 2), min_size=2, max_size=2),
    st.lists(
        st.sampled_from([(0, 1), (1, 0), (1e-9, 2), (0.01, 0.02), (5, 5)]), min_size=2, max_size=2
    ),
)
def test_never_steps_outside_the_bounds(method, x, room):
    bounds, points = np.array(x)[:, None] + np.array(room) * [-1, 1], []
    found = method(lambda x: points.append(x) or wave(x), x, bounds, workers=1)
    assert ((bounds[:, 0] <= points) & (points <= bounds[:, 1])).all()
    check(found, wave_derivatives(x)[method], 1e-6)


@pytest.mark.parametrize(("method", "within"), [(rd.jacobian, 30), (rd.hessian, 500)])
@pytest.mark.parametrize("noise", [1e-9, 1e-4])
def test_noise(method, within, noise):
    fn = rd.stochastic(lambda x, rng: wave(x) + rng.normal(0, noise))
    for seed in range(5):
        found = method(fn, [0.8, 1.1], seed=seed, workers=1)
        check(found, wave_derivatives([0.8, 1.1])[method], within * noise)


@pytest.mark.parametrize("digits", [3, 6])
def test_rounded_outputs(digits):
    found = rd.jacobian(lambda x: wave(x).round(digits), [0.8, 1.1], workers=1)
    check(found, wave_derivatives([0.8, 1.1])[rd.jacobian], 30 * 10.0**-digits)


@pytest.mark.parametrize("edge", [1.0, 0.97])
def test_failing_points(edge):
    found = rd.jacobian(lambda x: np.exp(x) if x >= edge else np.nan, 1.0, workers=1)
    check(found, np.e, 1e-10)


def test_outputs_by_names():
    def fn(p):
        return [p["a"] * p["b"][0], p["a"] ** 3, 7]

    x, bounds = {"a": 2, "b": [3, 4]}, {"a": (0, None)}
    found = rd.jacobian(fn, x, bounds, workers=1)
    check(found, [[3, 2, 0], [12, 0, 0], [0, 0, 0]], 1e-13)
    assert found.names == ["a", "b[0]", "b[1]"] and "∂f[0]/∂b[0]" in found.summary()
    second = np.zeros((3, 3, 3))
    second[0, 0, 1], second[0, 1, 0], second[1, 0, 0] = 1, 1, 12
    check(rd.hessian(fn, x, bounds, workers=1), second, 1e-11)


@pytest.mark.parametrize("fn", [abs, np.sign, lambda x: 1.0 if x == 0 else np.nan])
def test_no_derivative_is_reported(fn):
    assert "not resolved" in rd.jacobian(fn, 0.0, workers=1).warnings[0]


def test_a_limit_returns_the_best_so_far(tmp_path):
    found = rd.hessian(wave, [0.8, 1.1], max_evaluations=25, out=tmp_path, workers=1)
    assert "max_evaluations" in found.warnings[0]
    assert found.value[0, 0] == pytest.approx(wave([0.8, 1.1]), rel=1e-6)
    assert json.loads((tmp_path / "result.json").read_text())["value"][0][1] is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": [np.nan, 1]}, "finite"),
        ({"bounds": [(2, 3), (0, 1)]}, "within the bounds"),
        ({"bounds": [(0, 1)] * 3}, "for each of the 2"),
        ({"x": {"a": 1}, "bounds": {"b": (0, 1)}}, "names 'b'"),
        ({"fn": lambda x: np.inf}, "fails there"),
        ({"fn": lambda x: np.ones(1 + (x[0] > 1))}, "same shape"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(rd.InputError, match=message):
        rd.jacobian(**{"fn": wave, "x": [1, 1]} | arguments, workers=1)


def test_workers_give_the_same_answer():
    def fn(x):
        return np.exp(x[0]) * np.sin(x[1])

    with ThreadPoolExecutor(2) as pool:
        alone, shared = (rd.hessian(fn, [0.8, 1.1], workers=workers) for workers in (1, pool))
    assert shared.value.tolist() == alone.value.tolist()
