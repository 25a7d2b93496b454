"""The cell's simulators against answers that owe nothing to a fit."""

import runpy
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy import optimize

import retrodict as rd

EXAMPLE = Path(__file__).parents[2] / "examples" / "red_blood_cell"
sys.path.append(str(EXAMPLE))

import equilibrium  # noqa: E402
import measurements  # noqa: E402
import thermal  # noqa: E402
from equilibrium import OCTANT  # noqa: E402
from membrane import KT, Membrane, energy, totals  # noqa: E402
from mesh import AREA, SPRING_LENGTH, VOLUME, Mesh, profile  # noqa: E402
from thermal import WHOLE  # noqa: E402

TALK, FEDOSOV = Membrane(0.49, 4.86), Membrane(0.45, 1.99)
FORCES = [0, 15, 30, 60, 100, 150, 200]


def unfolded(octant):
    return WHOLE.shape(OCTANT.vertices(octant))


whole_energy = jax.jit(jax.value_and_grad(lambda *setting: energy(*setting, WHOLE)))


def minimum(start, force, membrane, load):
    """The whole cell's shape under a further load, found without symmetry or Newton's method."""

    def loaded(shape):
        value, gradient = map(np.asarray, whole_energy(shape, force, membrane))
        return value - load @ shape, gradient - load

    return optimize.minimize(loaded, start, jac=True, method="CG", options={"gtol": 1e-4}).x


def area_and_volume(vertices):
    triangles = np.hstack([WHOLE.hinges[[0, 1, 2]], WHOLE.hinges[[1, 0, 3]]])  # Each three times.
    a, b, c = vertices.T[triangles]
    area = np.linalg.norm(np.cross(b - a, c - a), axis=1).sum() / 2
    return area / 3, np.linalg.det(np.stack([a, b, c], axis=1)).sum() / 18


def sheet_energy(membrane, deformation):
    """The energy for each vertex of an endless flat network of equilateral triangles."""
    turns = np.arange(6) * np.pi / 3
    ring = SPRING_LENGTH * np.array([np.cos(turns), np.sin(turns), 0 * turns])
    points = np.column_stack([ring, np.zeros(3)])
    hinges = np.array([[6, k, k + 1, (k - 1) % 6] for k in range(3)]).T
    index = np.arange(21).reshape(3, 7)
    sheet = Mesh(points.ravel(), index, np.ones((3, 7)), hinges, np.ones(3), np.zeros(7))
    return float(jax.jit(totals)(sheet.corners((deformation @ points).ravel()), membrane, sheet)[0])


@pytest.mark.parametrize(("membrane", "quoted"), [(TALK, 3.1), (FEDOSOV, 6.1)])
def test_a_sheared_sheet_has_the_formulas_modulus(membrane, quoted):
    shear = np.outer([1e-3, 0, 0], [0, 1, 0])
    up, level, down = (sheet_energy(membrane, np.eye(3) + k * shear) for k in (1, 0, -1))
    measured = (up - 2 * level + down) / 1e-6 / (3**0.5 / 2 * SPRING_LENGTH**2)
    assert measured == pytest.approx(membrane.shear_modulus, rel=1e-4)
    assert measured == pytest.approx(quoted, abs=0.05)


@pytest.mark.parametrize("ratio", [0.6, 1, 1.9])
def test_a_springs_tension(ratio):
    def chain(x):
        return KT / 4.86e-3 * (1 / (4 * (1 - x) ** 2) - 1 / 4 + x)

    springs = TALK._replace(local_area=0.0)
    up, down = (sheet_energy(springs, (ratio + step) * np.eye(3)) for step in (1e-6, -1e-6))
    tension = (up - down) / (2e-6 * 3 * SPRING_LENGTH)
    assert tension == pytest.approx(chain(0.49 * ratio) - chain(0.49) / ratio**2, abs=1e-6)


def test_the_twisted_cell_is_a_tenth_softer_than_the_formula():
    """A shell of revolution that carries the torque T stores T²/(4π·r³·μ) along its meridian.

    The cell's triangles are drawn out along its rim, which makes this its softest shear.
    """
    membrane = FEDOSOV._replace(rigidity=0.01)  # More would move the cell off this profile.
    rest = unfolded(equilibrium.shapes(membrane, [0])[0])
    x, y, z = WHOLE.vertices(rest)
    load = WHOLE.shape(z * np.array([-y, x, 0 * z])) * AREA / len(x)
    compliance = load @ (minimum(rest, 0.0, membrane, 0.02 * load) - rest) / 0.02

    r, h = (np.hypot(x, y).max() * values[::-1] for values in profile())
    ds, r, h = np.hypot(np.diff(r), np.diff(h)), (r[1:] + r[:-1]) / 2, (h[1:] + h[:-1]) / 2
    torque = np.cumsum(2 * np.pi * r**3 * h * ds)
    measured = 2 * np.sum(torque**2 / (2 * np.pi * r**3) * ds) / compliance
    assert measured / membrane.shear_modulus == pytest.approx(0.9, abs=0.02)


@pytest.mark.parametrize("membrane", [TALK, FEDOSOV, Membrane(0.35, 1.5), Membrane(0.6, 15.0)])
def test_area_and_volume_hold_within_one_percent(membrane):
    for shape in equilibrium.shapes(membrane, FORCES):
        assert area_and_volume(OCTANT.vertices(shape)) == pytest.approx((AREA, VOLUME), rel=0.01)


def test_the_derivatives_are_the_energys():
    rng = np.random.default_rng(0)
    shape, move = OCTANT.rest + 0.03 * rng.standard_normal(195), 1e-5 * rng.standard_normal(195)
    setting = np.float64(50), TALK, OCTANT
    gradient, hessian = map(np.asarray, equilibrium.derivatives(shape, *setting))
    ends = shape + move, shape - move
    rise = np.subtract(*(energy(end, *setting) for end in ends))
    change = np.subtract(*(equilibrium.derivatives(end, *setting)[0] for end in ends))
    assert rise / 2 == pytest.approx(gradient @ move, rel=1e-5)
    assert change / 2 == pytest.approx(hessian @ move, abs=1e-8)


def test_a_whole_cell_that_is_shaken_returns_to_the_octants_shape():
    octant = equilibrium.shapes(TALK, FORCES)[-1]
    shaken = unfolded(octant) + 0.003 * np.random.default_rng(0).standard_normal(len(WHOLE.rest))
    whole = WHOLE.vertices(minimum(shaken, 200.0, TALK, 0 * shaken))
    extents = np.ptp(OCTANT.vertices(octant), axis=1)[:2]
    assert thermal.diameters([whole])[0] == pytest.approx(extents, abs=1e-3)


def test_forces_may_repeat_and_come_in_any_order():
    axial = equilibrium.stretch(TALK, FORCES)["axial"]
    again = equilibrium.stretch(TALK, [200, 0, 60, 60])["axial"]
    assert again == pytest.approx(axial[[6, 0, 3, 3]], abs=1e-4)


def test_the_dynamics_has_the_temperature_and_the_variance_of_statistical_mechanics():
    force, frames = np.float64(100), 120
    less, start, more = equilibrium.shapes(TALK, [force - 1, force, force + 1])
    path = thermal.trajectory(TALK, force, start, 0, frames)[20:]

    ground = energy(start, force, TALK, OCTANT)
    heat = [whole_energy(WHOLE.shape(v), 100.0, TALK)[0] - ground for v in path]
    # Equipartition, less four free motions. The steps add 2%, and chance has a sd of 0.5%.
    assert np.mean(heat) == pytest.approx(1.02 * (3 * 492 - 4) * KT / 2, rel=0.02)

    # The variance of the patches' distance is kT times its response to the force.
    response = OCTANT.grip @ (OCTANT.vertices(more) - OCTANT.vertices(less))[0] / 2
    log_ratio = np.log(np.var(path[:, 0] @ WHOLE.grip) / (KT * response))
    assert abs(log_ratio) < 4 * np.sqrt(2 / (len(path) / 2))
    extents = np.ptp(OCTANT.vertices(start), axis=1)[:2]
    assert thermal.diameters(path).mean(axis=0) == pytest.approx(extents, abs=0.05)


def test_the_shipped_table_is_the_labelled_output_of_its_script(tmp_path):
    (tmp_path / "again.csv").write_text(measurements.synthesise())
    shipped, again = map(measurements.read, (measurements.SYNTHETIC, tmp_path / "again.csv"))
    assert measurements.SYNTHETIC.read_text().startswith("# SYNTHETIC")
    assert shipped.to_numpy() == pytest.approx(again.to_numpy(), abs=2e-3)


def test_the_measured_table_is_read(shared_data):
    table = measurements.read(shared_data / "red-blood-cell" / "suresh2005.csv")
    assert table.shape == (13, 5)
    assert (table.filter(like="_sd") > 0).all(axis=None)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("force_pN", "force", "force_pN"),
        ("\n15.0,", "\n-15.0,", "row 2: force_pN must lie"),
        ("\n15.0,", "\nmuch,", "much"),
        ("\n30.0,", "\n30.0,9", "row 3: axial_lo_um and axial_hi_um"),
    ],
)
def test_a_bad_table_is_refused(tmp_path, old, new, message):
    (tmp_path / "bad.csv").write_text(measurements.SYNTHETIC.read_text().replace(old, new))
    with pytest.raises(rd.InputError, match=f"bad.csv.*{message}"):
        measurements.read(tmp_path / "bad.csv")


def test_the_study_recovers_a_stand_in_simulators_parameters(tmp_path, monkeypatch):
    table = measurements.read(measurements.SYNTHETIC)
    axial, transverse = table["axial"].to_numpy(), table["transverse"].to_numpy()

    def still(membrane, forces):
        return {
            "axial": axial + 10 * (membrane.x0 - 0.5),
            "transverse": transverse + membrane.p - 5,
        }

    def moving(membrane, forces, rng):
        value = still(membrane, forces)
        return rd.Estimate(value, dict.fromkeys(value, np.full(len(forces), 0.01)))

    monkeypatch.setattr(equilibrium, "stretch", still)
    monkeypatch.setattr(thermal, "stretch", moving)
    assert runpy.run_path(EXAMPLE / "run.py")["study"](measurements.SYNTHETIC, tmp_path, False, 1)
    for method in "Emulated", "TMCMC":
        found = rd.load(tmp_path / method).diagnostics.loc[["x0", "p"]]
        assert (abs(found["mean"] - [0.5, 5]) < 4 * found["mcse"]).all()
    assert {file.name for file in tmp_path.glob("*.png")} == {"posterior.png", "prediction.png"}
