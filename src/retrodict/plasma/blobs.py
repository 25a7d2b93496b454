"""A free-form density: overlapping Gaussian blobs on a grid, with non-negative heights."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from retrodict.plasma.field import Field, disc
from retrodict.problem.arrays import Array

_AXIS = np.linspace(-0.95, 0.95, 10)
_WIDTH = 0.55 * (_AXIS[1] - _AXIS[0])
_USED = np.argwhere(np.hypot(_AXIS[:, None], _AXIS) < 1.1)


@dataclass(frozen=True)
class Blobs(Field):
    """Its coefficients are the heights. Equal heights give a flat density of that height."""

    modes: int

    @property
    def size(self) -> int:
        return len(_USED)

    def density(self, coefficients: Array, x: Array, y: Array) -> Array:
        along_x, along_y = _shares(x), _shares(y)
        rows: dict[int, Array] = dict.fromkeys(range(len(_AXIS)), 0.0)
        for height, (row, column) in zip(coefficients, _USED, strict=True):
            rows[row] += height * along_y[column]
        return sum(along_x[row] * total for row, total in rows.items()) / (
            sum(along_x) * sum(along_y)
        )

    def centre(self, coefficients: Array) -> Array:
        """The centroid."""
        x, y, weight = disc(16, 32, coefficients.dtype)
        mass = self.basis(x, y) * weight
        moments = np.array([mass.sum(1), mass @ x, mass @ y], coefficients.dtype)
        total, *first = jnp.tensordot(moments, coefficients, 1, precision="highest")
        return jnp.stack(first) / (total + 1e-30)

    def rings(self, coefficients: Array, radius: Array) -> tuple[Array, Array]:
        angle = np.linspace(0, 2 * np.pi, 4 * self.modes + 1, dtype=coefficients.dtype)[:-1]
        x, y = (jnp.outer(radius, wave(angle)).ravel() for wave in (np.cos, np.sin))
        centre_x, centre_y = self.centre(coefficients)[..., None]
        values = self.inside(coefficients[..., None], x + centre_x, y + centre_y)
        values = values.reshape(*coefficients.shape[1:], -1, len(angle))
        phases = np.outer(np.arange(self.modes + 1, dtype=angle.dtype), angle)
        waves = np.vstack([np.cos(phases), 2 * np.sin(phases[1:])]) / len(angle)
        waves[1 : self.modes + 1] *= 2
        series = jnp.moveaxis(jnp.matmul(values, waves.T, precision="highest"), -1, 0)
        return series[0], jax.lax.complex(*jnp.split(series[1:] / (series[0] + 1e-30), 2))

    def basis(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Each blob at unit height, (blob, ...), at fixed points."""
        along_x, along_y = np.array(_shares(x)), np.array(_shares(y))
        return along_x[_USED[:, 0]] * along_y[_USED[:, 1]] / (along_x.sum(0) * along_y.sum(0))


def _shares(x: Array) -> list:
    xp = x.__array_namespace__()
    x = xp.clip(x, -1, 1)
    return [xp.exp(-((x - float(node)) ** 2) / float(2 * _WIDTH**2)) for node in _AXIS]
