"""Effective sample size and R-hat for many variables at once.

The definitions are those of Vehtari et al. (2021), "Rank-normalization, folding, and
localization", arXiv:1903.08008. Draws have shape (chain, draw, ...) and results have shape (...).

A variable that never changes has the full ESS and an R-hat of 1. One with a non-finite draw, or
with fewer than four draws a chain, has an ESS of 0 and an infinite R-hat: unlike NaN, these fail
a convergence test whichever way it is written.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy import fft, special

from retrodict.errors import InputError

_MIN_DRAWS = 4
_BLOCK_VALUES = 2**17  # Variables are taken in blocks that stay in the processor's cache.
_FALSE_ALARM_RATE = 0.01


def ess(draws: ArrayLike) -> np.ndarray:
    """Rank-normalised bulk effective sample size."""
    return _per_variable(draws, lambda x: [_ess(_Ranking(x).bulk())], unusable=[0.0])[0]


def tail_ess(draws: ArrayLike) -> np.ndarray:
    """The smaller of the effective sample sizes of the 5% and 95% quantiles."""

    def measure(x: np.ndarray) -> list[np.ndarray]:
        quantiles = np.quantile(x, [0.05, 0.95], axis=(1, 2), keepdims=True)
        return [np.minimum(*(_ess(_split(x <= q).astype(np.float32)) for q in quantiles))]

    return _per_variable(draws, measure, unusable=[0.0])[0]


def rhat(draws: ArrayLike) -> np.ndarray:
    """Rank-normalised split R-hat: the larger of the bulk and the folded value."""

    def measure(x: np.ndarray) -> list[np.ndarray]:
        ranking = _Ranking(x)
        return [np.maximum(_rhat(ranking.bulk()), _rhat(ranking.folded()))]

    return _per_variable(draws, measure, unusable=[np.inf])[0]


def ess_and_rhat(draws: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """`ess` and `rhat` for the price of one sort."""

    def measure(x: np.ndarray) -> list[np.ndarray]:
        ranking = _Ranking(x)
        bulk = ranking.bulk()
        return [_ess(bulk), np.maximum(_rhat(bulk), _rhat(ranking.folded()))]

    sizes, ratios = _per_variable(draws, measure, unusable=[0.0, np.inf])
    return sizes, ratios


def rhat_limit(chains: int, ess: float, variables: int) -> float:
    """The R-hat that well-mixed chains stay under 99 times in 100, kept within [1.01, 1.05].

    The means of m half-chains with a joint effective sample size `ess` scatter so that
    R-hat² − 1 is about (m / ess)·χ²/(m − 1), with m − 1 degrees of freedom. Every variable has
    two chances to exceed the limit, bulk and folded.
    """
    halves = 2 * chains
    chi_squared = special.chdtri(halves - 1, _FALSE_ALARM_RATE / (2 * max(variables, 1)))
    excess = halves / max(1.0, ess) * chi_squared / (halves - 1)
    return float(np.clip(np.sqrt(1 + excess), 1.01, 1.05))


def _per_variable(
    draws: ArrayLike, measure: Callable[[np.ndarray], list[np.ndarray]], unusable: list[float]
) -> np.ndarray:
    """Apply `measure` to finite blocks (variable, chain, draw), giving (statistic, ...)."""
    values = np.asarray(draws)
    if values.ndim < 2 or len(values) == 0:
        raise InputError(
            f"draws: received shape {values.shape}, but diagnostics need (chain, draw, ...). "
            "For a single chain, pass draws[None]."
        )
    chains, length, *shape = values.shape
    variables = int(np.prod(shape))
    out = np.repeat(np.array(unusable)[:, None], variables, axis=1)
    if length >= _MIN_DRAWS:
        values = values.reshape(chains, length, variables).transpose(2, 0, 1)
        dtype = np.result_type(values.dtype, np.float32)
        step = max(1, _BLOCK_VALUES // (chains * length))
        for start in range(0, variables, step):
            block = np.ascontiguousarray(values[start : start + step], dtype=dtype)
            finite = np.flatnonzero(np.isfinite(block).all(axis=(1, 2)))
            if finite.size:
                out[:, start + finite] = measure(block[finite])
    return out.reshape(len(unusable), *shape)


def _split(x: np.ndarray) -> np.ndarray:
    """Cut each chain in two, dropping the middle draw of an odd length."""
    half = x.shape[2] // 2
    return np.concatenate([x[:, :, :half], x[:, :, -half:]], axis=1)


class _Ranking:
    """Split chains, sorted once, and their normal scores as (variable, half-chain, draw)."""

    def __init__(self, x: np.ndarray) -> None:
        halves = _split(x)
        self._shape = halves.shape
        rows = halves.reshape(len(x), -1)
        count = rows.shape[1]
        self._row_starts = count * np.arange(len(x))[:, None]
        self._order = rows.argsort(axis=1) + self._row_starts
        self._sorted = rows.take(self._order)
        # Tied values share their mean rank, which is a whole or a half number.
        ranks = np.arange(2, 2 * count + 1) / 2
        self._table = special.ndtri((ranks - 3 / 8) / (count + 1 / 4)).astype(np.float32)

    def bulk(self) -> np.ndarray:
        return self._scores(self._sorted, self._order)

    def folded(self) -> np.ndarray:
        """Scores of the distance from the median."""
        half = self._sorted.shape[1] // 2
        outwards = np.r_[half - 1 : -1 : -1, half : 2 * half]
        median = self._sorted[:, half - 1 : half + 1].mean(axis=1, keepdims=True, dtype=float)
        distance = np.abs(self._sorted.take(outwards, axis=1) - median)
        # These are two ascending runs, which a stable sort merges in linear time.
        merge = distance.argsort(axis=1, kind="stable") + self._row_starts
        return self._scores(distance.take(merge), self._order.take(outwards, axis=1).take(merge))

    def _scores(self, ascending: np.ndarray, origin: np.ndarray) -> np.ndarray:
        """Score each run of equal values, and put the scores back where the values came from."""
        starts_run = np.ones(ascending.shape, dtype=bool)
        np.not_equal(ascending[:, 1:], ascending[:, :-1], out=starts_run[:, 1:])
        starts = np.flatnonzero(starts_run)
        lengths = np.diff(starts, append=ascending.size)
        first = np.broadcast_to(np.arange(ascending.shape[1]), ascending.shape)[starts_run]
        scores = np.empty(ascending.size, dtype=np.float32)
        scores[origin.ravel()] = np.repeat(self._table[2 * first + lengths - 1], lengths)
        return scores.reshape(self._shape)


def _rhat(x: np.ndarray) -> np.ndarray:
    length = x.shape[2]
    within = x.var(axis=2, ddof=1).mean(axis=1, dtype=float)
    between = x.mean(axis=2).var(axis=1, ddof=1, dtype=float)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(_constant(x), 1.0, np.sqrt((length - 1) / length + between / within))


def _ess(x: np.ndarray) -> np.ndarray:
    _, chains, length = x.shape
    means = x.mean(axis=2, keepdims=True)
    padded = fft.next_fast_len(2 * length, real=True)
    spectrum = fft.rfft(x - means, padded)
    power = (spectrum.real**2 + spectrum.imag**2).mean(axis=1, dtype=float)
    autocovariance = fft.irfft(power, padded)[:, :length] / length

    constant = _constant(x)
    within = autocovariance[:, :1] * length / (length - 1)
    total = autocovariance[:, :1] + means.var(axis=1, ddof=1, dtype=float)
    correlation = 1 - (within - autocovariance) / np.where(constant[:, None], 1.0, total)
    correlation[:, 0] = 1

    count = chains * length
    time = np.maximum(_autocorrelation_time(correlation), 1 / np.log10(count))
    return np.where(constant, count, count / time)


def _autocorrelation_time(correlation: np.ndarray) -> np.ndarray:
    """Geyer's initial monotone sequence estimator, on (variable, lag)."""
    count = max(1, (correlation.shape[1] - 1) // 2)
    even = correlation[:, 0 : 2 * count : 2]
    pairs = even + correlation[:, 1 : 2 * count : 2]
    kept = np.logical_and.accumulate(pairs > 0, axis=1)
    kept[:, -1] = False
    monotone = np.minimum.accumulate(pairs, axis=1)
    # Half of the first pair left out lowers the estimate's variance for antithetic chains.
    stop = np.arange(len(pairs)), kept.sum(axis=1)
    remainder = np.where(pairs[stop] >= 0, even[stop], np.maximum(even[stop], 0))
    return 2 * monotone.sum(axis=1, where=kept) - 1 + remainder


def _constant(x: np.ndarray) -> np.ndarray:
    return x.min(axis=(1, 2)) == x.max(axis=(1, 2))
