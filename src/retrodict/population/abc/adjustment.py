"""Regression adjustment (Beaumont et al., 2002), and the check that its assumption holds.

Accepted parameters are moved to where they would lie had their summaries been the data's.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.polynomial import hermite_e
from scipy import spatial, special, stats

from retrodict.population.abc.coordinates import whitened
from retrodict.population.abc.discrepancy import FEW
from retrodict.population.mixture import matrix_root
from retrodict.population.weights import moments, normalised, quantile_index

_CHANCES = 0.002, 0.05  # Of taking noise for a slope, and for a curvature.
_CURVED = 3  # The directions in which a curvature is sought.
# The share of a curvature's effect at the data that is applied. All of it would quadruple the
# variance of the mean, for a bias that the check keeps small.
_TRUST = 0.5
_LOCAL = 2.0  # The reach, in the window's sds, of the fit that learns summaries.
_CLEAR = 3.5  # The standard errors at which one of its coefficients counts.
_CORE = 6.0  # The variance of the kernel that picks out a posterior's bulk, beside its own.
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
        if weights @ (squares[:-1] >= squares[-1]) < 0.002:
            return None  # Beyond the cloud a regression would be a guess.
        slopes = (weights * x[:-1].T) @ (z - weights @ z)
        blocks = x, _curvatures(x, slopes / z.std(axis=0), weights)
        columns, sizes, bends, roughs = zip(
            *(_adjusted(y, blocks, weights) for y in z.T), strict=True
        )
        values = np.column_stack(columns)
        metric = axes @ slopes @ np.linalg.inv(_bulk(values, weights)).T
        return cls(values, weights, float(min(size, *sizes)), metric, max(bends), sum(roughs))


def trend(z: np.ndarray, remoteness: np.ndarray, weights: np.ndarray) -> float:
    """How strongly draws from near and far simulations differ. Above 1 it is not chance.

    If the adjustment is right, they share one distribution. This is a smooth test of the centre,
    spread, skew and tails of each parameter, of each whitened one, of the radius, and of the gaps
    between draws, which show a blur within separate modes.
    """
    white = whitened(z, weights).T
    columns = [*z.T, *white[1:], np.square(white).sum(axis=0), _gaps(white.T, weights)]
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


def _gaps(white: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each draw's distance to its fifth nearest among some typical others."""
    typical = np.unique(quantile_index(weights, (np.arange(300) + 0.5) / 300))
    gaps = spatial.KDTree(white[typical]).query(white, k=[5, 6])[0]
    return np.where(np.isin(np.arange(len(white)), typical), gaps[:, 1], gaps[:, 0])


def _bulk(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A root of the covariance, but for what a long, thin tail adds to it."""
    central, loss = weights, 1 + 1 / _CORE
    for _ in range(3):
        squares = np.square(whitened(values, central)).sum(axis=1)
        central = normalised(np.log(weights + 1e-300) - squares / (2 * _CORE * loss))
    return matrix_root(loss * moments(values, central)[1])


def _axes(z: np.ndarray, offsets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Columns that take summaries to uncorrelated ones of unit variance."""
    centred = offsets - weights @ offsets
    basis = np.eye(offsets.shape[1]) if offsets.shape[1] <= FEW else _scores(z, offsets, weights)
    reduced = centred @ basis
    scale = (np.ptp(reduced, axis=0) > 0) / (np.sqrt(weights @ np.square(reduced)) + 1e-300)
    _, values, vectors = np.linalg.svd(np.sqrt(weights)[:, None] * reduced * scale, False)
    kept = values > 1e-6 * values.max(initial=0)
    return basis @ (scale * vectors[kept] / values[kept, None]).T


def _scores(z: np.ndarray, offsets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Columns that take many outputs to one summary for each parameter, its least-squares score.

    Each further regressor would add error. The outputs are regressed on the parameters, which
    needs no importance weights, so that the directions are known far better than the draws.
    """
    # It is the far simulations that raise a principal component clear of the noise.
    _, values, vectors = np.linalg.svd(offsets - offsets.mean(axis=0), False)
    basis = vectors[values > 0.01 * values[0]][: 2 * FEW].T
    white = whitened(z, weights)
    roots = np.exp(-np.square(white).sum(axis=1, keepdims=True) / (4 * _LOCAL**2))
    design, x = roots * np.column_stack([np.ones(len(z)), white]), roots * (offsets @ basis)
    project = np.linalg.pinv(design)
    residuals = x - design @ (project @ x)
    slopes, errors = project[1:] @ x, np.sqrt(np.square(project[1:]) @ np.square(residuals))
    slopes *= (np.abs(slopes) > _CLEAR * errors).any(axis=0)
    noise = residuals.T @ residuals
    noise *= np.square(noise) > _CLEAR**2 * np.square(residuals).T @ np.square(residuals)
    return basis @ np.linalg.pinv(noise) @ slopes.T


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
    # A tail that rests on a few heavy draws unsettles the variance sooner than the mean.
    excess = np.square(scaled) - variance
    return _Column(
        influence @ y + scaled,
        min(
            variance / np.square(influence * residuals).sum(),
            weights @ np.square(excess) / np.square(weights * excess).sum(),
        ),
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
