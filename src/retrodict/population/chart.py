"""Coordinates in which a cloud of latent points is most nearly normal."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from retrodict.population.mixture import log_normal
from retrodict.population.weights import moments

_PRECISE = 7.0  # Beyond this z, a quantile cannot tell points apart.


@dataclass(frozen=True)
class Chart:
    """On the axes marked `flat`, the prior's quantile takes the place of z.

    A thin ridge that is straight in uniform parameters is bent in z, where no mixture follows it.
    """

    flat: np.ndarray

    @classmethod
    def choose(cls, z: np.ndarray, weights: np.ndarray) -> Self:
        """The chart in which a normal density fits the points best, by a greedy search."""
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
        return cls(min(ends, key=loss))

    def forward(self, z: np.ndarray) -> np.ndarray:
        y = z.copy()
        y[:, self.flat] = special.ndtr(z[:, self.flat])
        return y

    def back(self, y: np.ndarray) -> np.ndarray:
        """z, which is not finite outside the prior."""
        z = y.copy()
        z[:, self.flat] = special.ndtri(y[:, self.flat])
        return z

    def log_jacobian(self, z: np.ndarray) -> np.ndarray:
        """What turns a log density in the chart into one in z."""
        return log_normal(z[:, self.flat])
