"""The posterior of one instant under the free-form field.

Each blob's height is the softplus of a normal. The unknowns are z = (the blobs, then the noise of
each instrument that does not state it), all standard normal.
"""

import functools
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from retrodict.gradient.compiling import jit_small
from retrodict.gradient.dense import DenseTarget
from retrodict.plasma.blobs import Blobs
from retrodict.plasma.field import softplus
from retrodict.plasma.lines import Measured, columns, nodes_of
from retrodict.plasma.machine import Machine
from retrodict.plasma.watch import in_batches, watched

_HEIGHT, _LATENT_MEAN, _LATENT_SD = 6.0, -1.5, 2.0
_NOISE_SPREAD = 0.2


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Snapshot(DenseTarget):
    """One time's measurements, whose noise holds a first guess where it is to be fitted."""

    measured: Measured

    @property
    def field(self) -> Blobs:
        return Blobs(self.measured.machine.prior.modes)

    @property
    def dimension(self) -> int:
        return self.field.size + len(_unstated(self.measured.machine))

    def heights(self, z: jax.Array) -> jax.Array:
        """The field's coefficients, (..., blob)."""
        latent = _LATENT_MEAN + _LATENT_SD * z[..., : self.field.size].astype(np.float32)
        return _HEIGHT * softplus(latent)

    def predict(self, z: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The readings and their variances, each (1, line)."""
        machine = self.measured.machine
        integrals = jnp.matmul(self.heights(z), _projections(machine), precision="highest")
        predicted = self.measured.read(integrals[None])
        scale = jnp.exp(2 * _NOISE_SPREAD * z[self.field.size :] @ _unstated(machine))
        guess = self.measured.noise[0] ** 2
        return predicted, self.measured.variance(predicted) + (scale - 1) * guess

    def log_density(self, z: jax.Array) -> jax.Array:
        return self.measured.log_likelihood(*self.predict(z)) - z @ z / 2

    def curvature(self, z: jax.Array) -> jax.Array:
        variance, present = self.predict(z)[1][0], ~jnp.isnan(self.measured.data[0])
        mean, spread = (part[0] * present[:, None] for part in jax.jacfwd(self.predict)(z))
        rows = jnp.vstack(
            [mean / jnp.sqrt(variance[:, None]), spread / (2**0.5 * variance[:, None])]
        )
        return rows.T @ rows + jnp.eye(len(z))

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
