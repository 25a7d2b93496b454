"""The helium study with real LAMMPS: exact answers for a dilute gas, and one short calibration."""

import runpy
import shutil
import tomllib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import integrate
from typer.testing import CliRunner

import retrodict as rd
from retrodict.cli import app

EXAMPLE = Path(__file__).parents[2] / "examples" / "helium"
KT = 0.01380649 * 300  # zJ

pytestmark = pytest.mark.skipif(not shutil.which("lmp"), reason="LAMMPS (lmp) is not on the PATH")


@pytest.fixture(scope="module")
def helium():
    return SimpleNamespace(**runpy.run_path(str(EXAMPLE / "run.py")))


def study(name, **conditions):
    tables = tomllib.loads((EXAMPLE / name).read_text(encoding="utf-8"))
    return tables | {"conditions": tables["conditions"] | conditions}


def ideal(atoms):
    """H = 5/2 (N − 1) kB T, since the centre of mass is at rest."""
    return np.exp(-2.5 * (atoms - 1) / atoms)


@pytest.mark.parametrize(("name", "atoms"), [("study.toml", 64), ("full.toml", 1000)])
def test_without_forces_the_gas_is_ideal(helium, monkeypatch, name, atoms):
    monkeypatch.setenv("OMPI_ALLOW_RUN_AS_ROOT", "1")
    monkeypatch.setenv("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1")
    simulate = helium.simulator(study(name, settle=10, steps=100, every=10))
    factors = simulate({"sigma": 0.2556, "epsilon": 0.0}, seed=0)
    assert len(factors) == 11
    np.testing.assert_allclose(factors, ideal(atoms), rtol=1e-9)


def test_the_excess_enthalpy_follows_the_second_virial_coefficient(helium):
    sigma, epsilon = helium.TRUTH.values()
    simulate = helium.simulator(study("study.toml"))
    runs = [np.log(ideal(64) / simulate(helium.TRUTH, seed)).mean() for seed in range(20)]

    def pair(r):
        """A pair's energy and virial, weighted by its chance."""
        x = (sigma / r) ** 6
        enthalpy = 4 * epsilon * (5 * x**2 - 3 * x) / KT
        return 2 * np.pi * r**2 * enthalpy * np.exp(-4 * epsilon * (x**2 - x) / KT)

    density = 15.625 * 0.101325 / KT
    expected = density * integrate.quad(pair, 0.4 * sigma, 2.5 * sigma)[0]
    error = np.std(runs, ddof=1) / np.sqrt(len(runs))
    assert error < 0.05 * expected
    assert np.mean(runs) == pytest.approx(expected, abs=4 * error)


def test_a_short_calibration_narrows_sigma(helium, tmp_path):
    folder = shutil.copytree(EXAMPLE, tmp_path / "helium", ignore=shutil.ignore_patterns("runs"))
    file, out = folder / "study.toml", tmp_path / "run"
    text = file.read_text(encoding="utf-8").replace("steps = 20000", "steps = 2000")
    text = text.replace("population = 200", "population = 100\ntolerance = 0.5")
    file.write_text(text, encoding="utf-8")
    options = f"--discrepancy=gaussian --workers=1 --ess=10 --out={out}".split()
    outcome = CliRunner().invoke(app, ["run", str(file), *options])
    assert outcome.exit_code == 0, outcome.output

    result, tables = rd.load(out), study("study.toml")
    low, high = result.diagnostics.loc["sigma", ["5%", "95%"]]
    assert 0.1 < low < 0.2556 < high < 0.5
    assert f"| {low:.3f}–{high:.3f} |" in helium.table(tables, {"gaussian": result})
    data = np.loadtxt(folder / "data.txt")
    helium.draw(tables, result, [data], data).savefig(tmp_path / "figure.png")
