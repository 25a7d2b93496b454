import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from problems.objectives import OBJECTIVES, rosenbrock

import retrodict as rd


def minimize(fn, bounds, **options):
    return rd.minimize(fn, bounds, workers=1, **options)


def bowl(x):
    return np.sum((x - 0.3) ** 2)


@pytest.mark.parametrize(
    ("name", "most"), [("Rosenbrock", 5000), ("Ellipsoid", 1500), ("Sum of absolute values", 5000)]
)
def test_standard_functions(name, most):
    fn, size, reach = OBJECTIVES[name]
    found = minimize(fn, [(-reach, reach)] * size)
    assert found.converged and found.evaluations < most
    assert found.value < 1e-8 and found.value == fn(found.x)


def test_a_local_minimum_that_a_third_of_searches_find_is_not_the_answer():
    for seed in range(3):
        assert minimize(rosenbrock, [(-5, 5)] * 4, seed=seed).value < 1e-8


def test_restarts_find_the_lowest_of_many_minima():
    fn, size, reach = OBJECTIVES["Rastrigin"]
    assert minimize(fn, [(-reach, reach)] * size, target=1e-8).converged
    doubtful = minimize(fn, [(-reach, reach)] * size, restarts=2)
    assert "there may be a better one" in doubtful.warnings[0]


@given(st.floats(-2, 2), st.floats(-2, 2), st.integers(-20, 20), st.integers(0, 99))
def test_stays_within_the_bounds_at_any_scale_of_value(a, b, power, seed):
    points = []

    def fn(x):
        points.append(x)
        return 10.0**power * ((x[0] - a) ** 2 + 50 * (x[1] - b) ** 2)

    found = minimize(fn, [(-1, 1), (-1, 1)], seed=seed)
    assert found.converged and np.abs(points).max() <= 1
    assert found.x == pytest.approx(np.clip([a, b], -1, 1), abs=1e-5)


def test_names_one_dimension_and_a_start():
    found = minimize(lambda p: abs(p["a"] - 2), {"a": (0, 5)}, start={"a": 4})
    assert found.converged and found.x["a"] == pytest.approx(2)


def test_a_start_finds_a_needle():
    found = minimize(
        lambda x: -np.exp(-1e6 * bowl(x)), [(-5, 5)] * 3, start=[0.301] * 3, restarts=0
    )
    assert found.value == pytest.approx(-1)


def test_a_noisy_value_is_a_mean_and_not_the_luckiest_run():
    found = minimize(rd.stochastic(lambda x, rng: bowl(x) + rng.normal(0, 0.1)), [(-5, 5)] * 3)
    assert found.converged and bowl(found.x) < 0.02
    assert found.error == pytest.approx(0.1 / 24**0.5, rel=0.6)
    assert abs(found.value - bowl(found.x)) < 4 * found.error


def test_a_minimum_at_the_edge_of_a_failing_region():
    found = minimize(lambda x: bowl(x) if x[0] < 0.1 else np.nan, [(-1, 3)] * 2)
    assert found.converged and "runs failed" in found.notes[0]
    assert found.x == pytest.approx([0.1, 0.3], abs=1e-4)


def test_a_flat_function_is_not_converged():
    assert "same value" in minimize(lambda x: 1.0, [(0, 1)] * 2, restarts=1).warnings[0]


def test_seed_zero_repeats_quietly_and_leaves_numpy_alone(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    state = np.random.get_state()[1:3]  # noqa: NPY002
    one, two, other = (minimize(lambda x: abs(x).sum(), [(-1, 2)] * 2, seed=s) for s in (0, 0, 1))
    assert one.x.tolist() == two.x.tolist() != other.x.tolist()
    assert all(map(np.array_equal, state, np.random.get_state()[1:3]))  # noqa: NPY002
    assert capsys.readouterr() == ("", "") and not list(tmp_path.iterdir())


def test_a_vectorized_function_gets_a_generation_at_once():
    sizes = []

    @rd.vectorized
    def fn(x):
        sizes.append(len(x))
        return np.abs(x).sum(axis=1)

    found = minimize(fn, [(-1, 2)] * 2, batch=20, max_evaluations=500)
    assert sizes.count(20) > 10 and len(sizes) == found.rounds
    assert found.evaluations <= 500 and "max_evaluations" in found.warnings[0]


def test_the_folder_holds_the_answer_and_knows_the_function(tmp_path):
    found = minimize(bowl, [(0, 1)] * 2, out=tmp_path)
    assert json.loads((tmp_path / "result.json").read_text())["x"] == found.x.tolist()
    assert (tmp_path / "summary.txt").read_text() == found.summary() + "\n"
    for other in (lambda x: np.sum(x**2), rd.versioned("2")(bowl)):
        with pytest.raises(rd.InputError, match="other inputs"):
            minimize(other, [(0, 1)] * 2, out=tmp_path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"bounds": (0, 1)}, r"Give a list such as"),
        ({"bounds": []}, r"Give a list such as"),
        ({"bounds": [(1, 0)]}, "low bound below"),
        ({"bounds": [(0, None)]}, "finite bounds"),
        ({"bounds": [(0, 1, 2)]}, r"pair \(low, high\)"),
        ({"start": [2]}, "within the bounds"),
        ({"start": [0.1, 0.2]}, "a value for each"),
        ({"fn": lambda x: [1, 2]}, "Return one number"),
        ({"fn": lambda x: 1 / 0}, "ZeroDivisionError"),
        ({"fn": 3}, "Give a function"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(rd.InputError, match=message):
        minimize(**{"fn": bowl, "bounds": [(0, 1)]} | arguments)


@pytest.mark.parametrize("bounds", [{"x0": (-5, 5)}, [(-5, 5)]])
def test_a_program(tmp_path, bounds):
    (template := tmp_path / "input.txt").write_text("{{ x0 }}\n")
    command = ["awk", '{ printf "%.17g\\n", ($1 - 2) * ($1 - 2) }', "input.txt"]
    found = minimize(rd.Program(command, templates=[template]), bounds, restarts=0)
    assert found.value < 1e-12
