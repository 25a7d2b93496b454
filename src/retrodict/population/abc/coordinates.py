"""Coordinates in which a regression on summaries may be straighter than in z, and the way back."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from retrodict.population.mixture import matrix_root
from retrodict.population.weights import moments
from retrodict.problem.priors import Priors

Coordinates: TypeAlias = Callable[[np.ndarray], np.ndarray]

_STEP = 1e-6


def plain_coordinates(prior: Priors) -> Coordinates:
    """The parameters as the model sees them, or their logarithms under a log-uniform prior."""

    def values(z: np.ndarray) -> np.ndarray:
        return np.hstack([value.reshape(len(z), -1) for value in prior.batch(z).values()])

    square = values(np.zeros((1, prior.size))).size == prior.size
    return values if square and not prior.has_density else prior.natural


def whitened(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Rows with no mean, and a unit covariance, under the weights."""
    mean, covariance = moments(values, weights)
    return np.linalg.solve(matrix_root(covariance), (values - mean).T).T


def invert(coordinates: Coordinates, wanted: np.ndarray, start: np.ndarray) -> np.ndarray:
    """The z behind each row, by Newton's method. NaN for a row outside the prior's support."""
    z, scale, active = start.copy(), wanted.std(axis=0), np.arange(len(start))
    for _ in range(12):
        here = coordinates(z[active])
        unmet = ~(np.abs(wanted[active] - here) <= 1e-3 * scale).all(axis=1)
        active, here = active[unmet], here[unmet]
        if not len(active):
            break
        moved = [coordinates(z[active] + _STEP * axis) for axis in np.eye(z.shape[1])]
        slopes = np.nan_to_num(np.stack([(m - here) / scale for m in moved], axis=2) / _STEP)
        misses = np.nan_to_num((wanted[active] - here) / scale)
        steps = np.einsum("nij,nj->ni", np.linalg.pinv(slopes), misses)
        steps /= np.maximum(1, np.linalg.norm(steps, axis=1, keepdims=True))
        z[active] = np.clip(z[active] + steps, -8, 8)
    z[active] = np.nan
    return z
