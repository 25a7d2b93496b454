"""Coordinates in which a cloud of latent points is most nearly normal."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from retrodict.population.mixture import log_normal
from retrodict.population.weights import moments

_PRECISE = 7.0  # Beyond this z, a quantile cannot tell points apart.
_FAR = 1e3  # A bend throws the rare distant draw beyond any z that could matter.
_DEGREE = 6
_WORTHWHILE = 0.3  # The fall in log volume that earns a bend one more degree.


@dataclass(frozen=True)
class Bend:
    """A polynomial in one axis, which is taken from the others. That keeps volumes."""

    axis: int
    centre: float
    scale: float
    coefficients: np.ndarray

    @classmethod
    def fit(cls, y: np.ndarray, weights: np.ndarray) -> Self | None:
        """The bend that best straightens the points, if any is worth having."""
        mean, covariance = moments(y, weights)
        scales, roots = np.sqrt(covariance.diagonal()), np.sqrt(weights)[:, None]
        if not scales.all() or 1 / np.square(weights).sum() < 10 * (len(mean) + _DEGREE):
            return None
        best, least = None, _log_volume(roots * (y - mean)) - _WORTHWHILE
        for axis in range(len(mean)):
            powers = np.vander((y[:, axis] - mean[axis]) / scales[axis], _DEGREE + 1, True)
            basis, factor = np.linalg.qr(roots * powers)
            rest = roots * (y - mean)
            parts = basis.T @ rest * (np.arange(len(mean)) != axis)
            for terms in range(3, _DEGREE + 2):
                loss = _log_volume(rest - basis[:, :terms] @ parts[:terms])
                if (loss := loss + _WORTHWHILE * (terms - 2)) < least:
                    coefficients = np.linalg.pinv(factor[:terms, :terms]) @ parts[:terms]
                    best, least = cls(axis, mean[axis], scales[axis], coefficients), loss
        return best

    def __call__(self, y: np.ndarray) -> np.ndarray:
        along = (y[:, self.axis] - self.centre) / self.scale
        return np.vander(along, len(self.coefficients), True) @ self.coefficients


@dataclass(frozen=True)
class Chart:
    """No mixture can follow a thin ridge that curves, so a chart straightens it.

    On the axes marked `flat` the prior's quantile takes the place of z, since a ridge that is
    straight in uniform parameters curves in z. Then the `bend`, if any, is taken out.
    """

    flat: np.ndarray
    bend: Bend | None = None

    @classmethod
    def choose(cls, z: np.ndarray, weights: np.ndarray) -> Self:
        flat = _flat_axes(z, weights)
        return cls(flat, Bend.fit(cls(flat).forward(z), weights))

    def forward(self, z: np.ndarray) -> np.ndarray:
        y = z.copy()
        y[:, self.flat] = special.ndtr(z[:, self.flat])
        return y - self.bend(y) if self.bend else y

    def back(self, y: np.ndarray) -> np.ndarray:
        """z, which is not finite outside the prior."""
        z = y + (self.bend(y) if self.bend else 0)
        z[:, self.flat] = special.ndtri(z[:, self.flat])
        return np.where(abs(z) < _FAR, z, np.nan)

    def log_jacobian(self, z: np.ndarray) -> np.ndarray:
        """What turns a log density in the chart into one in z."""
        return log_normal(z[:, self.flat])


def _flat_axes(z: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The choice under which a normal density fits the points best, by a greedy search."""
    dimension = z.shape[1]
    covariance = moments(np.hstack([z, special.ndtr(z)]), weights)[1]
    slopes = -(weights @ z**2 + np.log(2 * np.pi)) / 2
    allowed = abs(z[weights > 0]).max(axis=0) < _PRECISE

    def loss(flat: np.ndarray) -> float:
        axes = np.arange(dimension) + dimension * flat
        return np.linalg.slogdet(covariance[np.ix_(axes, axes)])[1] / 2 - slopes @ flat

    ends = []
    for flat in (allowed & False, allowed):
        for axis in np.flatnonzero(allowed):
            flat = min(flat, flat ^ (np.arange(dimension) == axis), key=loss)
        ends.append(flat)
    return min(ends, key=loss)


def _log_volume(rows: np.ndarray) -> float:
    return np.linalg.slogdet(rows.T @ rows)[1] / 2
