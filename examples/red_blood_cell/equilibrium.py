"""The fast simulator: the shape of least energy at each force, by Newton's method."""

import jax
import jax.numpy as jnp
import numpy as np
from membrane import STIFFNESS, TARGETS, Membrane, energy, totals
from mesh import Mesh, cell
from scipy.linalg import lapack

OCTANT = cell(mirrors="xyz")  # 195 unknowns stand for the whole cell's 1,476.


def stretch(membrane: Membrane, forces, mesh: Mesh = OCTANT) -> dict[str, np.ndarray]:
    """The cell's diameters along and across the pull."""
    extents = np.array([np.ptp(mesh.vertices(s), axis=1) for s in shapes(membrane, forces, mesh)])
    return {"axial": extents[:, 0], "transverse": extents[:, 1]}


def shapes(membrane: Membrane, forces, mesh: Mesh = OCTANT) -> np.ndarray:
    """The shapes (forces, coordinates). Each search starts from those at the lower forces."""
    rising, order = np.unique(np.asarray(forces, float), return_inverse=True)
    pace = np.log(rising + 15)  # The shape changes about evenly with this.
    found: list[np.ndarray] = []
    for i, force in enumerate(rising):
        starts = found[-1:] or [mesh.rest]
        if i > 1:
            slope = (found[-1] - found[-2]) / (pace[i - 1] - pace[i - 2])
            starts.append(found[-1] + slope * (pace[i] - pace[i - 1]))
        start = min(starts, key=lambda shape: float(energy(shape, force, membrane, mesh)))
        found.append(relax(start, force, membrane, mesh))
    return np.array(found)[order]


def relax(shape: np.ndarray, *setting) -> np.ndarray:
    """The nearest minimum of `energy(shape, *setting)`, to about 10⁻⁵ µm."""
    level = float(energy(shape, *setting))
    for _ in range(300):
        gradient, hessian = map(np.asarray, derivatives(shape, *setting))
        step, convex = _downhill(gradient, hessian)
        if convex and abs(step).max() < 1e-3:
            return shape + step
        while not (lower := float(energy(shape + step, *setting))) <= level + 1e-9:
            step /= 2
        shape, level = shape + step, lower
    raise RuntimeError(f"The cell found no equilibrium at {setting[0]:g} pN.")


def _downhill(gradient: np.ndarray, hessian: np.ndarray) -> tuple[np.ndarray, bool]:
    """Newton's step, damped until it leads down, and whether the energy is convex here."""
    # The least damping only holds a whole cell's free motions still.
    for damping in [1e-5, *0.05 * 4.0 ** np.arange(15)]:
        damped = hessian + damping * np.eye(len(hessian))
        _, step, failed = lapack.dposv(damped.T, -gradient, lower=True, overwrite_a=True)
        if not failed and np.isfinite(step).all():
            return step, damping == 1e-5
    raise RuntimeError("A triangle has collapsed: the membrane is too soft for the force.")


@jax.jit
def derivatives(shape, force, membrane: Membrane, mesh: Mesh):
    """The energy's gradient and Hessian.

    A hinge has 12 coordinates, so 12 passes give every hinge's block of the Hessian, where
    jax.hessian would take a pass for each unknown.
    """
    sums, pull_back = jax.vjp(lambda s: totals(mesh.corners(s), membrane, mesh), shape)
    (slopes,) = jax.vmap(pull_back)(jnp.eye(3))
    weights = jnp.append(1, STIFFNESS * (sums[1:] - TARGETS))
    load = jax.grad(lambda s: force * mesh.grip @ mesh.vertices(s)[0])(shape)

    forces = jax.grad(lambda corners: weights @ totals(corners, membrane, mesh))
    index, sign = mesh.index[:, mesh.hinges], mesh.sign[:, mesh.hinges]
    moves = jnp.eye(12).reshape(12, 3, 4, 1) * sign
    blocks = sign * jax.vmap(jax.linearize(forces, mesh.corners(shape))[1])(moves)
    penalties = (slopes[1:].T * STIFFNESS) @ slopes[1:]
    return weights @ slopes - load, penalties.at[index.reshape(12, 1, 1, -1), index].add(blocks)
