"""The creep simulator against exact answers that owe nothing to a fit."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "subcellular_elements"
KT = 1.380649e-23 * 298 * 1e18  # pN µm


@pytest.fixture(scope="module")
def cell():
    return SimpleNamespace(**runpy.run_path(str(EXAMPLE / "cell.py")))


def energy(x, r0, shape, kappa):
    """The talk's potential, as it is printed."""
    i, j = np.triu_indices(x.shape[1], 1)
    r = np.linalg.norm(x[:, i] - x[:, j], axis=0)
    power = 2 * (1 - r**2 / (shape * r0) ** 2)
    pairs = kappa * r0**2 / 32 * (np.exp(2 * power) - 2 * np.exp(power)) * shape**3
    return pairs[r < 2.5 * r0].sum()


def test_the_scaling_gives_the_talks_constants(cell):
    r0, kappa, eta = cell.scaled(1000, stiffness=5.0, viscosity=5.0)
    assert r0 == pytest.approx(1.8094, abs=1e-4)
    assert kappa * r0**2 / 32 * 1e3 == pytest.approx(47_318.5, rel=1e-4)  # zJ
    assert cell.STEP * eta / kappa == pytest.approx(1e-3)


@pytest.mark.parametrize("shape", [0.9, 1.15])
def test_the_forces_are_the_potentials_slope(cell, shape):
    rng, constants = np.random.default_rng(0), (2.0, shape, 300.0)
    x = 2 * cell.packing(5, 12) + rng.normal(0, 0.1, (3, 60))
    forces = np.asarray(cell.forces(x, *constants))
    for direction in rng.standard_normal((5, 3, 60)):
        ahead, behind = (energy(x + h * direction, *constants) for h in (1e-7, -1e-7))
        assert (forces * direction).sum() == pytest.approx((behind - ahead) / 2e-7, abs=0.05)


def unloaded(cell, x, rng, steps):
    """The positions after some steps with no plates, and the variance that diffusion would give."""
    r0, kappa, eta = cell.scaled(60, stiffness=5.0, viscosity=8.0)
    normals, free = rng.standard_normal((steps, 3, 60)), np.ones(60, bool)
    moved, _ = cell.advance(r0 * x, normals, free, ~free, 0.0, r0, 1.0, kappa, eta)
    return np.asarray(moved) - r0 * x, 2 * KT / eta * steps * cell.STEP * eta / kappa


def test_lone_elements_diffuse_at_kt_over_eta(cell):
    rng, apart = np.random.default_rng(0), 3 * cell.packing(5, 12)
    moves, variances = zip(*(unloaded(cell, apart, rng, 50) for _ in range(200)), strict=True)
    ratio = np.mean(np.square(moves)) / variances[0]
    assert ratio == pytest.approx(1, abs=4 * np.sqrt(2 / np.size(moves)))


def test_a_whole_cell_diffuses_at_kt_over_its_viscosity(cell):
    rng, packed = np.random.default_rng(1), cell.packing(5, 12)
    moves, variances = zip(*(unloaded(cell, packed, rng, 50) for _ in range(400)), strict=True)
    centres = np.mean(moves, axis=2)
    ratio = np.mean(np.square(centres)) / (variances[0] / 60)
    assert ratio == pytest.approx(1, abs=4 * np.sqrt(2 / centres.size))


def test_a_pair_creeps_as_a_spring_beside_a_dashpot(cell):
    # One bond along z, stiff enough to be linear, and slow beside the time between readings.
    shape, stiffness, viscosity = 1.002, 200.0, 200.0
    r0, kappa, eta = cell.scaled(2, stiffness, viscosity)
    pair = np.array([[0.0, 0.0], [0.0, 0.0], [0.0, 1.0]])
    still = SimpleNamespace(standard_normal=lambda size, dtype: np.zeros(size, dtype))
    found = cell.creep(pair, still, shape, stiffness, viscosity)
    final = 15 * r0**2 * np.sqrt(3) / 2 / (kappa * shape) / (shape * r0)
    expected = final * -np.expm1(-cell.TIMES * kappa * shape / eta)
    assert found["swelling"] == pytest.approx(shape - 1, rel=0.02)
    # Euler's error is half a step's share of the relaxation time, and the bond softens a little.
    np.testing.assert_allclose(found["strain"], expected, rtol=cell.STEP / 2 + 0.02)
