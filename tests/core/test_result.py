import numpy as np
import pytest
import xarray as xr

from retrodict.errors import InputError
from retrodict.problem.noise import Noise
from retrodict.problem.priors import normal
from retrodict.problem.problem import Problem, differentiable
from retrodict.results.result import Result, load
from retrodict.runtime.folder import RunFolder

PRIOR = {"level": normal(0, 1), "field": normal(0, 1, shape=(2, 2))}


def level_problem():
    model = differentiable(lambda p: p["level"] * np.ones(3))
    return Problem(PRIOR, model=model, data=[1, np.nan, 2], noise=Noise(constant=2))


def prior_draws(problem, length=250, warnings=(), **evidence):
    """A result whose draws are exactly those of the prior."""
    latent = np.random.default_rng(0).standard_normal((4, length, problem.dimension))
    points = [[problem.parameters(z) for z in chain] for chain in latent]
    names = sorted(points[0][0])
    return Result.from_draws(
        {name: np.array([[p[name] for p in chain] for chain in points]) for name in names},
        {"diverging": np.zeros((4, length), dtype=bool)},
        latent=latent,
        problem=problem,
        method="HMC",
        evaluations=12345,
        rounds=7,
        warnings=list(warnings),
        seed=2**70,
        **evidence,
    )


@pytest.fixture(scope="module")
def result():
    return prior_draws(level_problem())


def test_layout_and_table(result):
    assert result.posterior["field"].dims == ("chain", "draw", "field_dim_0", "field_dim_1")
    assert result.converged and result.log_evidence is None
    table = result.diagnostics
    assert list(table.index[:3]) == ["level", "field[0, 0]", "field[0, 1]"]
    assert list(table) == ["mean", "sd", "5%", "50%", "95%", "mcse", "ess", "tail_ess", "rhat"]
    assert np.all(np.abs(table["mean"]) < 4 * table["mcse"])
    assert np.all(np.abs(table["sd"] - 1) < 4 / np.sqrt(2000))
    assert result.summary().startswith("Converged.")


def test_round_trip_through_a_run_folder(result, tmp_path):
    with RunFolder(tmp_path, kind="sample", fingerprint="a", settings={}):
        with pytest.raises(InputError, match="no result yet"):
            load(tmp_path)
        result.save(tmp_path)
    loaded = load(tmp_path)
    loaded.save(tmp_path / "result.nc")
    xr.testing.assert_identical(load(tmp_path / "result.nc").tree, result.tree)
    assert (loaded.seed, loaded.evaluations, loaded.rounds) == (2**70, 12345, 7)
    assert loaded.summary() == result.summary()
    assert loaded.sample_stats["diverging"].dtype == bool


@pytest.mark.parametrize("attached", [True, False])
def test_predictions_have_the_known_spread(result, attached):
    result = result if attached else Result(result.tree)
    clean, noisy = result.predict(noise=False), result.predict()
    assert noisy.dims == ("draw", "y_dim_0") and noisy.shape == (200, 3)
    assert np.isin(clean, result.posterior["level"]).all()
    assert abs(clean.std() - 1) < 4 / np.sqrt(2 * 200)
    assert abs((noisy - clean).std() - 2) < 4 * 2 / np.sqrt(2 * 600)
    assert noisy.equals(result.predict()) and not noisy.equals(result.predict(seed=1))


def test_only_the_model_gives_more_predictions_than_are_stored(result):
    assert len(result.predict(300)) == 300
    with pytest.raises(InputError, match="only 200"):
        Result(result.tree).predict(300)


def test_groups_odd_names_warnings_and_evidence_survive(tmp_path):
    names = ["τ (µs)", "a.b", "posterior", "_x", "1", "z", "mean"]
    problem = Problem(
        dict.fromkeys(names, normal(0, 1)),
        model=dict,
        data=dict.fromkeys(names, 1.0),
        noise=Noise(constant=1),
    )
    warnings = ["R-hat is 1.3 for τ. Run for longer."]
    prior_draws(problem, 5, warnings, log_evidence=-3, log_evidence_error=0.1).save(tmp_path)
    loaded = load(tmp_path)
    assert list(loaded.posterior) == list(loaded.predict()) == names
    assert not loaded.converged and loaded.warnings == warnings
    assert loaded.summary().startswith("Not converged") and "-3.00 ± 0.1" in loaded.summary()


def test_a_long_table_is_abridged_but_shows_the_worst_row():
    problem = Problem({"f": normal(0, 1, shape=400), "g": normal(0, 1)}, log_likelihood=lambda p: 0)
    result = prior_draws(problem, 20)
    result.posterior["f"][0, :, 234] += 10
    lines = result.summary().splitlines()
    assert len(lines) < 15 and {"f[234]", "g"} <= {line.split(" ")[0] for line in lines}
    with pytest.raises(InputError, match="log_likelihood"):
        result.predict()


def test_load_refuses_other_things(tmp_path):
    (tmp_path / "text.nc").write_text("not netCDF")
    xr.Dataset({"a": 1}).to_netcdf(tmp_path / "other.nc", engine="h5netcdf")
    with RunFolder(tmp_path / "shot", kind="plasma", fingerprint="a", settings={}):
        pass
    for name, message in [
        ("absent", "does not exist"),
        (".", "not a run folder"),
        ("text.nc", "cannot be read"),
        ("other.nc", "not a Retrodict result"),
        ("shot", "plasma.load"),
    ]:
        with pytest.raises(InputError, match=message):
            load(tmp_path / name)


@pytest.mark.parametrize("length", [5, 20, 30, 60])
def test_a_summary_fits_in_100_columns(length):
    problem = Problem({"x" * length: normal(-1e-7, 1e-7)}, log_likelihood=lambda p: 0)
    text = prior_draws(problem, 20, ["A long warning. " * 20]).summary()
    assert max(map(len, text.splitlines())) < 100 and "tail_ess" in text and "rhat" in text
