"""The membrane's energy. Units are µm and pN, so energies are in aJ and tensions in µN/m."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from mesh import AREA, SPRING_LENGTH, VOLUME, Mesh

jax.config.update("jax_enable_x64", True)

KT = 1.380649e-5 * 296

# The whole cell's penalties are stiffness·(value − target)²/2, for its area and its volume.
TARGETS = np.array([AREA, VOLUME])
STIFFNESS = 2000 / TARGETS


class Membrane(NamedTuple):
    x0: float  # A spring's rest length over its greatest length.
    p: float  # The persistence length, in nm.
    rigidity: float = 0.24  # In bending.
    local_area: float = 4.2  # The stiffness of each triangle's area.

    @property
    def tension(self):
        """kT/p, the scale of the worm-like chain's pull."""
        return KT / (1e-3 * self.p)

    @property
    def repulsion(self):
        """kp/l0², which cancels the chain's pull at the rest length."""
        return self.tension * (1 / (4 * (1 - self.x0) ** 2) - 1 / 4 + self.x0)

    @property
    def shear_modulus(self):
        """μ0, for a network of equilateral triangles."""
        x0 = self.x0
        chain = self.tension * (x0 / (2 * (1 - x0) ** 3) - 1 / (4 * (1 - x0) ** 2) + 1 / 4)
        return np.sqrt(3) / (4 * SPRING_LENGTH) * (chain + 3 * self.repulsion)


@jax.jit
def energy(shape, force, membrane: Membrane, mesh: Mesh):
    """The energy of a cell whose two patches are pulled apart, each by `force`."""
    sums = totals(mesh.corners(shape), membrane, mesh)
    work = force * mesh.grip @ mesh.vertices(shape)[0]
    return sums[0] + STIFFNESS @ (sums[1:] - TARGETS) ** 2 / 2 - work


def totals(corners, membrane: Membrane, mesh: Mesh):
    """The elastic energy, the area and the volume, each as a sum over the hinges."""
    length, areas, cosine, volume = _measure(corners)
    l0, areas0, _, _ = _measure(mesh.corners(mesh.rest))
    x = membrane.x0 * length / l0
    chain = membrane.tension * l0 / membrane.x0 * x**2 * (3 - 2 * x) / (4 * (1 - x))
    spring = jnp.where(x < 1, chain, jnp.inf) + membrane.repulsion * l0**2 / length
    bending = 2 / np.sqrt(3) * membrane.rigidity * (1 - cosine)
    dilation = sum((now - rest) ** 2 / (2 * rest) for now, rest in zip(areas, areas0, strict=True))
    # Three hinges share each triangle.
    elastic = spring + bending + membrane.local_area * dilation / 3
    return jnp.stack([elastic, sum(areas) / 3, volume / 3]) @ mesh.copies


def _measure(corners):
    """Each hinge's length, two areas, cosine of its bend, and volume down to the origin."""
    a, b, c, d = (corners[:, corner] for corner in range(4))
    left, right = _cross(b - a, c - a), _cross(d - a, b - a)
    length, *norms = (jnp.sqrt(_dot(v, v)) for v in (b - a, left, right))
    cosine = _dot(left, right) / (norms[0] * norms[1])
    return length, [norm / 2 for norm in norms], cosine, (_dot(a, left) + _dot(a, right)) / 6


# Written out by component, which compiles to far faster loops than jnp.cross and jnp.sum do.
def _dot(u, v):
    return u[0] * v[0] + u[1] * v[1] + u[2] * v[2]


def _cross(u, v):
    return [u[i - 2] * v[i - 1] - u[i - 1] * v[i - 2] for i in range(3)]
