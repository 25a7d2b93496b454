"""A plasma at one instant, as a function of coefficients, and what follows from its density.

Lengths are in wall radii. Coefficients run along the first axis, and any further axes broadcast
against the points.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

import retrodict.gradient  # noqa: F401  (for 64-bit floats)
from retrodict.problem.arrays import Array

_NODES = 32


class Nodes(NamedTuple):
    """Quadrature nodes along lines; each field is (line, node)."""

    x: np.ndarray
    y: np.ndarray
    z: np.ndarray
    weight: np.ndarray

    @classmethod
    def along(cls, segments: np.ndarray, tilts: ArrayLike = 0.0) -> Self:
        """Nodes for segments (line, end, axis), which cross z = 0 half-way at `tilts` degrees.

        Gauss–Legendre nodes crowd at the ends; an arcsine map spreads them towards the middle,
        where the plasma is.
        """
        nodes, weights = np.polynomial.legendre.leggauss(_NODES)
        stretch = 0.95
        share = (1 + np.arcsin(stretch * nodes) / np.arcsin(stretch)) / 2
        weights = weights / np.sqrt(1 - (stretch * nodes) ** 2)
        start, path = segments[:, 0], segments[:, 1] - segments[:, 0]
        x, y = start.T[..., None] + path.T[..., None] * share
        length = np.hypot(*path.T)
        z = np.outer(length * np.tan(np.radians(tilts)), share - 1 / 2)
        return cls(x, y, z, np.outer(length, weights / weights.sum()))


class Field(ABC):
    """A family of densities. Instances are immutable and hashable."""

    modes: int
    """The highest mode number that is reported."""

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of coefficients."""

    @abstractmethod
    def density(self, coefficients: Array, x: Array, y: Array) -> Array:
        """The density, as if there were no wall."""

    @abstractmethod
    def centre(self, coefficients: Array) -> Array:
        """The origin of the profile and the modes, (2, ...)."""

    def inside(self, coefficients: Array, x: Array, y: Array) -> Array:
        """The density, which is zero beyond the wall."""
        return jnp.where(x * x + y * y > 1 + 1e-6, 0, self.density(coefficients, x, y))

    def integrals(self, coefficients: Array, nodes: Nodes) -> Array:
        """Line integrals (..., line), from coefficients (coefficient, ..., line or 1)."""
        return (self.density(coefficients[..., None], nodes.x, nodes.y) * nodes.weight).sum(-1)

    def inventory(self, coefficients: Array) -> Array:
        """The integral over the vessel's section."""
        x, y, weight = disc(24, 24, coefficients.dtype)
        return (self.density(coefficients[..., None], x, y) * weight).sum(-1)

    @abstractmethod
    def rings(self, coefficients: Array, radius: Array) -> tuple[Array, Array]:
        """The Fourier series n₀·[1 + Σ Re(aₙ·exp(−inθ))] on circles about the centre.

        Gives n₀, (..., radius), and the complex aₙ, (mode, ..., radius).
        """

    def mode_means(self, coefficients: Array) -> tuple[Array, Array]:
        """The means of |aₙ| and of aₙ over the section, weighted by n₀; each (mode, ...)."""
        radius = jnp.linspace(1 / 32, 31 / 32, 16, dtype=coefficients.dtype)
        profile, modes = self.rings(coefficients, radius)
        weight = profile * radius + 1e-30
        modes = modes * (weight / weight.sum(-1, keepdims=True))
        return jnp.sqrt(modes.real**2 + modes.imag**2).sum(-1), modes.sum(-1)


def disc(radii: int, angles: int, dtype: np.dtype) -> np.ndarray:
    """Quadrature over the vessel's section: x, y and weight, (3, node)."""
    nodes, weights = np.polynomial.legendre.leggauss(radii)
    radius = (1 + nodes[:, None]) / 2
    points = radius * np.exp(2j * np.pi * np.arange(angles) / angles)
    weights = np.broadcast_to(np.pi / angles * weights[:, None] * radius, points.shape)
    return np.array([points.real, points.imag, weights], dtype).reshape(3, -1)


@jax.custom_jvp
def softplus(x: Array) -> Array:
    """Faster than `jax.nn.softplus` on a CPU, and as accurate in absolute terms."""
    return jnp.where(x > 30, x, jnp.log(1 + jnp.exp(x)))


softplus.defjvps(lambda change, _, x: change / (1 + jnp.exp(-x)))
