"""Whitening by a dense covariance, at one point or at a batch of points."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from retrodict.problem.arrays import Array, namespace, scipy_module

_BLOCK_VALUES = 2**19


class Whitened(NamedTuple):
    """Residuals (..., m) made independent with unit variance, and the log determinant's half."""

    residual: Array
    log_scale: Array


class Remembered:
    """A factorisation that is not repeated while batch after batch brings the same matrix."""

    def __init__(self, factorise: Callable[[np.ndarray], Any]) -> None:
        self._factorise = factorise
        self._last: tuple[np.ndarray, Any] | None = None

    def __call__(self, matrix: np.ndarray) -> Any:
        last = self._last
        if last is None or not (matrix is last[0] or np.array_equal(matrix, last[0])):
            self._last = last = matrix, self._factorise(matrix)
        return last[1]


def cholesky(matrix: Array) -> Array:
    """The lower factors of (..., m, m). As in JAX, one that does not exist is NaN."""
    try:
        return namespace(matrix).linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return matrix * np.nan if matrix.ndim == 2 else np.stack([cholesky(m) for m in matrix])


def solve(lower: Array, right: Array) -> Array:
    linalg = scipy_module(namespace(lower, right), "linalg")
    return linalg.solve_triangular(lower, right, lower=True, check_finite=False)


def observed_block(matrix: Array, observed: Array) -> Array:
    """Replace the rows and columns of missing data by the identity's, which keeps shapes fixed."""
    return namespace(matrix, observed).where(
        observed[:, None] & observed[None, :], matrix, np.eye(len(observed))
    )


def whiten(residual: Array, factor: Array) -> Whitened:
    """Residuals (m,) or (n, m), by one Cholesky factor or by one for each row."""
    xp = namespace(factor)
    log_scale = xp.log(xp.diagonal(factor, axis1=-2, axis2=-1)).sum(axis=-1)
    if factor.ndim == 2:
        return Whitened(solve(factor, residual.T).T, log_scale)
    # SciPy would loop over the rows, of which there are usually far more than columns.
    white = np.empty(factor.shape[:2])
    for i in range(white.shape[1]):
        known = np.einsum("nj,nj->n", factor[:, i, :i], white[:, :i])
        white[:, i] = (residual[:, i] - known) / factor[:, i, i]
    return Whitened(white, log_scale)


def whiten_together(
    residual: np.ndarray,
    spread: np.ndarray,
    weight: np.ndarray,
    matrix: np.ndarray,
    eigh: Remembered,
) -> Whitened | None:
    """Rows (n, m) of covariance diag(spread) + weight·matrix, by one eigendecomposition.

    That serves if the rows of `spread` differ by a factor, or if they differ by a number and the
    weights (n, 1) are equal. Otherwise the answer is None.
    """
    # Without its level, an even spread is the same in every batch, and so is what is decomposed.
    least = spread[np.argmin(spread[:, 0])]
    if least.min() > 0 and _same(spread, spread[:, :1] * (shape := least / least[0])):
        sd = np.sqrt(shape)
        values, vectors = eigh(matrix / np.outer(sd, sd))
        variances = spread[:, :1] + weight * values
    elif _same(weight, weight[0]) and _same(spread, (excess := spread[:, :1] - least[0]) + least):
        total = weight[0] * matrix + np.diag(least)
        # Only a change of units that is the same for all data leaves the excess a single number.
        sd = np.ones(len(least))
        if np.ptp(np.log(np.diag(total))) > 10:
            return None
        values, vectors = eigh(total)
        variances = excess + values
    else:
        return None
    log_scale = np.log(variances).sum(axis=1) / 2 + np.log(sd).sum()
    return Whitened(residual @ (vectors / sd[:, None]) / np.sqrt(variances), log_scale)


def blocks(rows: int, width: int) -> list[slice]:
    """Slices of `rows` that bound the memory of arrays with `width` values a row."""
    step = max(1, _BLOCK_VALUES // width)
    return [slice(start, start + step) for start in range(0, rows, step)]


def _same(first: np.ndarray, second: np.ndarray) -> bool:
    return bool(np.all(np.abs(first - second) <= 1e-12 * first))
