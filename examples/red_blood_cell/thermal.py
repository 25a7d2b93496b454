"""The talk's simulator: the whole cell, moved by dissipative and random forces along its bonds.

The shapes that it visits do not depend on the vertices' mass or on the friction. Both are chosen
to explore them quickly, so its time is not that of a real cell.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from equilibrium import OCTANT, derivatives, shapes
from membrane import KT, Membrane, energy
from mesh import cell
from scipy.spatial.transform import Rotation

import retrodict as rd

WHOLE = cell()
FRICTION = 0.005  # γT·dt/mass. Finite steps leave the cell too warm by about three times this.
STRIDE = 50  # The steps between frames.


def stretch(membrane: Membrane, forces, rng, frames: int = 200) -> rd.Estimate:
    """The diameters' means and variances over time, once the first fifth has passed."""
    series = [
        diameters(trajectory(membrane, force, start, rng.integers(2**32), frames))[frames // 5 :]
        for force, start in zip(forces, shapes(membrane, forces), strict=True)
    ]
    axial, transverse = np.transpose(series)
    return rd.Estimate(
        value={"axial": axial.mean(axis=0), "transverse": transverse.mean(axis=0)},
        variance={"axial": axial.var(axis=0), "transverse": transverse.var(axis=0)},
    )


def trajectory(membrane: Membrane, force, octant: np.ndarray, seed, frames: int) -> np.ndarray:
    """The vertices (frames, 3, vertices) of a cell that starts from an octant's equilibrium."""
    hessian = np.asarray(derivatives(octant, force, membrane, OCTANT)[1])
    mass = np.bincount(OCTANT.index.ravel(), abs(OCTANT.sign).ravel())
    fastest = np.sqrt(np.linalg.eigvalsh(hessian / np.sqrt(np.outer(mass, mass)))[-1])
    start = WHOLE.shape(OCTANT.vertices(octant))
    path = _integrate(start, force, membrane, 0.7 / fastest, jax.random.key(seed), frames)
    if not np.isfinite(path).all():
        raise RuntimeError(f"The dynamics blew up at {force:g} pN.")
    return np.asarray(path)[:, WHOLE.index]


def diameters(path: np.ndarray) -> np.ndarray:
    """The extents (frames, 2) along the cell's own x and y axes, since it slowly turns."""
    rest = WHOLE.vertices(WHOLE.rest).T
    aligned = [Rotation.align_vectors(rest, v.T - v.mean(axis=1))[0].apply(v.T) for v in path]
    return np.ptp(aligned, axis=1)[:, :2]


@partial(jax.jit, static_argnames="frames")
def _integrate(shape, force, membrane: Membrane, dt, key, frames: int):
    """Leimkuhler and Matthews's BAOAB steps, for vertices of unit mass."""

    def step(state, key):
        shape, velocity = state
        velocity -= dt * jax.grad(energy)(shape, force, membrane, WHOLE)
        shape += dt / 2 * velocity
        velocity += _bond_impulses(shape, velocity, key)
        return (shape + dt / 2 * velocity, velocity), None

    def frame(state, key):
        state, _ = jax.lax.scan(step, state, jax.random.split(key, STRIDE))
        return state, state[0]

    # Half of the starting motion will turn into potential energy.
    keys = jax.random.split(key, frames + 1)
    velocity = np.sqrt(2 * KT) * jax.random.normal(keys[0], shape.shape)
    return jax.lax.scan(frame, (shape, velocity), keys[1:])[1]


def _bond_impulses(shape, velocity, key):
    """One step of friction and of the random force 2·√(kT·γT)·dW·e, with dW traceless symmetric.

    That force is 4/3 as strong in variance along a bond e as across it, and so is the friction.
    """
    a, b = WHOLE.index[:, WHOLE.hinges[0]], WHOLE.index[:, WHOLE.hinges[1]]
    bond = shape[a] - shape[b]
    drag = FRICTION * (velocity[b] - velocity[a])
    kick = np.sqrt(2 * KT * FRICTION) * jax.random.normal(key, a.shape, "float32")
    along = (bond * (drag / 3 + (np.sqrt(4 / 3) - 1) * kick)).sum(axis=0) / (bond**2).sum(axis=0)
    impulse = drag + kick + along * bond
    return jnp.zeros_like(shape).at[a].add(impulse).at[b].add(-impulse)
