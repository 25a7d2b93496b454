"""The posterior of one instant under the free-form field.

Each blob's height is the softplus of a normal. The unknowns are z = (a coordinate for each blob,
then a standard normal for the noise of each instrument that does not state it).

The data pin a lit blob and leave a dark one free, which is a funnel in that normal. So a blob's
coordinate is the normal where it is dark, and is stretched by its `sharpness` where it is lit.
"""

import functools
from dataclasses import dataclass
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from retrodict.gradient.compiling import jit_small
from retrodict.gradient.dense import DenseTarget
from retrodict.plasma.blobs import Blobs
from retrodict.plasma.lines import Measured, columns, nodes_of
from retrodict.plasma.machine import Machine
from retrodict.plasma.watch import in_batches, watched

_HEIGHT, _LATENT_MEAN, _LATENT_SD = 6.0, -1.5, 2.0
_NOISE_SPREAD = 0.2


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Snapshot(DenseTarget):
    """One time's measurements, whose noise holds a first guess where it is to be fitted."""

    overshoot: ClassVar[float] = 1.5  # A blob must have time to light up or go dark.

    measured: Measured
    sharpness: np.ndarray
    """(blob,). It sets only the speed."""

    @classmethod
    def of(cls, measured: Measured) -> Self:
        """Stretch each blob by how well the data would know it, were the others fixed."""
        lit = _projections(measured.machine)[:, None]
        change = np.where(np.isnan(measured.data), 0, measured.read(lit) - measured.read(0 * lit))
        information = (change**2 / measured.variance(np.nan_to_num(measured.data))).sum(axis=(1, 2))
        return cls(measured, (1 + _HEIGHT * np.sqrt(information)).astype(np.float32))

    @property
    def field(self) -> Blobs:
        return Blobs(self.measured.machine.prior.modes)

    @property
    def dimension(self) -> int:
        return self.field.size + len(_unstated(self.measured.machine))

    def heights(self, z: jax.Array) -> jax.Array:
        """The field's coefficients, (..., blob)."""
        return _HEIGHT * jax.nn.softplus(self._stretched(z)) / self.sharpness

    def _stretched(self, z: jax.Array) -> jax.Array:
        latent = _LATENT_MEAN + _LATENT_SD * z[..., : self.field.size].astype(np.float32)
        return latent + jnp.log(self.sharpness)

    def _normals(self, z: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The prior's standard normals at z, and their derivatives."""
        level, noise = self.heights(z) / _HEIGHT, z[self.field.size :]
        lit = -jnp.expm1(-level)
        normals = (level + jnp.log(lit) - _LATENT_MEAN) / _LATENT_SD
        slopes = jax.nn.sigmoid(self._stretched(z)) / (self.sharpness * lit)
        return jnp.concatenate([normals, noise]), jnp.concatenate([slopes, jnp.ones_like(noise)])

    def predict(self, z: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The readings and their variances, each (1, line)."""
        machine = self.measured.machine
        integrals = jnp.matmul(self.heights(z), _projections(machine), precision="highest")
        predicted = self.measured.read(integrals[None])
        scale = jnp.exp(2 * _NOISE_SPREAD * z[self.field.size :] @ _unstated(machine))
        guess = self.measured.noise[0] ** 2
        return predicted, self.measured.variance(predicted) + (scale - 1) * guess

    def log_density(self, z: jax.Array) -> jax.Array:
        normals, slopes = self._normals(z)
        prior = jnp.log(slopes).sum() - normals @ normals / 2
        return self.measured.log_likelihood(*self.predict(z)) + prior

    def curvature(self, z: jax.Array) -> jax.Array:
        variance, present = self.predict(z)[1][0], ~jnp.isnan(self.measured.data[0])
        mean, spread = (part[0] * present[:, None] for part in jax.jacfwd(self.predict)(z))
        rows = jnp.vstack(
            [mean / jnp.sqrt(variance[:, None]), spread / (2**0.5 * variance[:, None])]
        )
        return rows.T @ rows + jnp.diag(self._normals(z)[1] ** 2)

    def monitor(self, draws: np.ndarray) -> np.ndarray:
        return in_batches(functools.partial(_watch, self), draws)[:, :, None]


@jit_small
def _watch(snapshot: Snapshot, draws: jax.Array) -> jax.Array:
    return watched(snapshot.field, snapshot.heights(draws).T, np.array([0.0, 0.0, 1.0]))


@functools.lru_cache(maxsize=8)
def _projections(machine: Machine) -> np.ndarray:
    """The line integrals of each blob, (blob, line)."""
    nodes = nodes_of(machine)
    return (Blobs(machine.prior.modes).basis(nodes.x, nodes.y) * nodes.weight).sum(-1)


def _unstated(machine: Machine) -> np.ndarray:
    """For each instrument whose noise is fitted, 1 on its lines: (instrument, line)."""
    parts = columns(machine)
    rows = np.zeros((len(parts), parts[-1][1].stop))
    for row, (_, part) in zip(rows, parts, strict=True):
        row[part] = 1
    return rows[[lines.noise is None for lines, _ in parts]]
