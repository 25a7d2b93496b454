"""Regression adjustment (Beaumont et al., 2002), and the check that its assumption holds.

Accepted parameters are moved to where they would lie had their summaries been the data's.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.polynomial import hermite_e
from scipy import special, stats

from retrodict.population.abc.discrepancy import FEW
from retrodict.population.mixture import matrix_root
from retrodict.population.weights import moments

_CHANCES = 0.002, 0.05  # Of taking noise for a slope, and for a curvature.
_CURVED = 3  # The directions in which a curvature is sought.
# The share of a curvature's effect at the data that is applied. All of it would quadruple the
# variance of the mean, for a bias that the check keeps small.
_TRUST = 0.5
_FALSE_ALARM = 0.02


@dataclass(frozen=True)
class Adjustment:
    """Adjusted `values`, worth `ess` draws once the regression's own error is counted.

    `metric` takes offsets of summaries to the shifts that they cause, in posterior sds. `bend` is
    how far curvature moves the mean, in the same unit and beyond its noise. `roughness` is
    zero for a straight line with a constant spread.
    """

    values: np.ndarray
    weights: np.ndarray
    ess: float
    metric: np.ndarray
    bend: float
    roughness: float

    @classmethod
    def fit(cls, z: np.ndarray, offsets: np.ndarray, weights: np.ndarray) -> Self | None:
        """From summaries less the data's. None if the data lie outside them, or none varies."""
        if not np.isfinite(offsets).all():
            return None
        size, axes = 1 / (weights @ weights), _axes(z, offsets, weights)
        if not axes.shape[1] or size < 5 * (axes.shape[1] + 3):
            return None
        # The last row stands for the data.
        x = (np.vstack([offsets, 0 * offsets[0]]) - weights @ offsets) @ axes
        squares = np.square(x).sum(axis=1)
        if squares[-1] > np.quantile(squares, 0.995):
            return None  # Beyond the cloud a regression would be a guess.
        slopes = (weights * x[:-1].T) @ (z - weights @ z)
        blocks = x, _curvatures(x, slopes / z.std(axis=0), weights)
        columns, sizes, bends, roughs = zip(
            *(_adjusted(y, blocks, weights) for y in z.T), strict=True
        )
        values = np.column_stack(columns)
        metric = axes @ slopes @ np.linalg.inv(matrix_root(moments(values, weights)[1])).T
        return cls(values, weights, float(min(size, *sizes)), metric, max(bends), sum(roughs))


def trend(z: np.ndarray, remoteness: np.ndarray, weights: np.ndarray) -> float:
    """How strongly draws from near and far simulations differ. Above 1 it is not chance.

    If the adjustment is right, they share one distribution. This is a smooth test of the centre,
    spread, skew and tails of each parameter, of each whitened one, and of the radius.
    """
    mean, covariance = moments(z, weights)
    white = np.linalg.solve(matrix_root(covariance), (z - mean).T)
    columns = [*z.T, *white[1:], np.square(white).sum(axis=0)]
    scores = special.ndtri(np.clip([ranks(column, weights) for column in columns], 0.002, 0.998))
    shapes = hermite_e.hermevander(scores.T, 4)[..., 1:].reshape(len(z), -1)
    far = np.log(ranks(remoteness, weights) + 0.1)
    far -= weights @ far
    terms = (weights * far)[:, None] * (shapes - weights @ shapes)
    statistics = np.abs(terms.sum(axis=0)) / np.sqrt(np.square(terms).sum(axis=0) + 1e-24)
    return float(statistics.max() / -special.ndtri(_FALSE_ALARM / (4 * len(statistics))))


def ranks(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Weighted ranks in (0, 1), equal for equal values."""
    index = np.unique(values, return_inverse=True)[1]
    masses = np.bincount(index, weights)
    return (np.cumsum(masses) - masses / 2)[index]


def _axes(z: np.ndarray, offsets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Columns that take summaries to uncorrelated ones of unit variance."""
    centred = offsets - weights @ offsets
    varies, many = np.ptp(offsets, axis=0) > 0, offsets.shape[1] > FEW
    scale = varies / (1.0 if many else np.sqrt(weights @ np.square(centred)) + 1e-300)
    _, values, vectors = np.linalg.svd(np.sqrt(weights)[:, None] * centred * scale, False)
    kept = values > (0.03 if many else 1e-6) * values[0]
    axes = (scale * vectors[kept] / values[kept, None]).T
    if not many:
        return axes
    # Each regressor adds error, so of many only those that bear on the parameters are used.
    axes, z = axes[:, : 2 * FEW], z - weights @ z
    correlations = (weights * (centred @ axes).T) @ z / np.sqrt(weights @ np.square(z))
    return axes[:, np.abs(correlations).max(axis=1) > 3 * np.sqrt(weights @ weights)]


def _curvatures(x: np.ndarray, slopes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Products of the directions that matter most, made orthonormal, and orthogonal to x."""
    main = x @ np.linalg.svd(slopes)[0][:, :_CURVED]
    first, second = np.triu_indices(main.shape[1])
    products = main[:, first] * main[:, second]
    products -= weights @ products[:-1]
    products -= x @ ((weights * x[:-1].T) @ products[:-1])
    _, values, vectors = np.linalg.svd(np.sqrt(weights)[:, None] * products[:-1], False)
    return products @ (vectors[values > 1e-3] / values[values > 1e-3, None]).T


def _supported(y: np.ndarray, blocks: Sequence[np.ndarray], weights: np.ndarray) -> np.ndarray:
    """The blocks of regressors on which y depends by more than chance, side by side.

    Between distant modes, even a slope that is only noise would smear each of them.
    """
    y, kept = y - weights @ y, [blocks[0][:, :0]]
    for block, chance in zip(blocks, _CHANCES, strict=True):
        project = weights * block[:-1].T
        slopes = project @ y
        statistic = np.sum(np.square(slopes) / (np.square(project) @ np.square(y) + 1e-300))
        if not statistic > stats.chi2.isf(chance, len(slopes)):
            break
        y = y - block[:-1] @ slopes
        kept.append(block)
    return np.hstack(kept)


class _Column(NamedTuple):
    values: np.ndarray
    ess: float
    bend: float
    roughness: float


def _adjusted(y: np.ndarray, blocks: Sequence[np.ndarray], weights: np.ndarray) -> _Column:
    """One coordinate, moved and scaled to the data's summaries."""
    x, straight = _supported(y, blocks, weights), blocks[0].shape[1]
    slopes = (weights * (y - weights @ y)) @ x[:-1]
    residuals = y - weights @ y - x[:-1] @ slopes
    residuals /= np.sqrt(np.maximum(1 - weights * (1 + np.square(x[:-1]).sum(axis=1)), 0.25))
    log_factors = _rescaling(np.abs(residuals), blocks, weights)
    scaled = residuals * np.exp(log_factors)
    scaled -= weights @ scaled
    bent = weights * (x[:-1, straight:] @ x[-1, straight:])
    influence = weights * (1 + x[:-1, :straight] @ x[-1, :straight]) + _TRUST * bent
    variance = weights @ np.square(scaled)
    return _Column(
        influence @ y + scaled,
        variance / np.square(influence * residuals).sum(),
        (abs(bent @ y) - np.linalg.norm(bent * residuals)) / np.sqrt(variance),
        np.square(slopes[straight:]).sum() / variance + weights @ np.square(log_factors),
    )


def _rescaling(sizes: np.ndarray, blocks: Sequence[np.ndarray], weights: np.ndarray) -> np.ndarray:
    """The log of the spread at the data over that at each point (Blum and François, 2010)."""
    x = _supported(np.log(sizes + 0.3 * weights @ sizes), blocks, weights)
    slopes = np.zeros(x.shape[1])
    for _ in range(8):
        scaled = weights * sizes * np.exp(-np.clip(x[:-1] @ slopes, -2, 2))
        slopes += scaled @ x[:-1] / scaled.sum()
    return np.clip((x[-1] - x[:-1]) @ slopes, -1.5, 1.5)
