"""What the magnetic probes say of each mode's frequency.

A probe reads a slow offset plus Σₙ Re(bₙ(t)·exp(i(2πfₙt − nθ))). The complex envelope bₙ holds the
unknown gain, and is integrated out, as are the offsets and the noise. What remains is a
distribution for each signed frequency fₙ; the chords alone set the amplitudes.
"""

import functools
from typing import NamedTuple

import numpy as np

from retrodict.plasma.window import ORDERS, legendre, position

_UNRELATED = 0.01  # The chance that the probes' strongest line is not the density's mode.
_ROUGHNESS = np.array([0.06, 0.3])  # Ratios of an envelope's successive Legendre amplitudes.
_POWERS = 10.0 ** np.arange(-3, 8)  # Envelope variances, over the noise's.


class ProbeFit(NamedTuple):
    probability: np.ndarray
    """(mode, frequency): each row sums to 1. It may go beyond the modes of the density."""
    frequencies: np.ndarray
    predicted: np.ndarray
    """(time, probe): the readings of the most probable lines."""
    noise: np.ndarray
    """(time, probe): the stated noise, or else the scatter about those readings."""

    def cdf(self, modes: int) -> np.ndarray:
        """(mode, edge): the probability below each edge of the frequencies' bins."""
        total = np.pad(np.cumsum(self.probability[:modes], axis=1), ((0, 0), (1, 0)))
        return total / total[:, -1:]

    def sees(self, speed: float, width: float) -> np.ndarray:
        """Which modes have a line within `width` of this speed, in either direction."""
        near = np.abs(np.abs(self.frequencies) - speed) < width
        return (self.probability[:, near].sum(axis=1) > 0.9) & (near.mean() < 0.5)


def fit_probes(
    values: np.ndarray,
    noise: np.ndarray,
    pattern: np.ndarray,
    time: np.ndarray,
    frequencies: np.ndarray,
) -> ProbeFit:
    """Weigh `frequencies` by readings (time, probe), whose `noise` is NaN if it is not stated.

    `pattern` is exp(−inθ), (probe, mode).
    """
    modes = pattern.shape[1]
    probability = np.full((modes, len(frequencies)), 1 / len(frequencies))
    trend = legendre(position(time))[:2].T
    harmonics = _harmonics(values - _trends(values, trend), pattern)
    seen = np.isfinite(harmonics).all(axis=1)
    lines = np.zeros((len(time), modes), complex)
    if seen.sum() > ORDERS + 2:
        grid = (tuple(part.tolist()) for part in (time.astype(np.float32), seen, frequencies))
        detrend, design, visible, gains, axes = _envelopes(*grid)
        # The variance of a harmonic, were the live probes evenly spaced.
        floor = 4 * np.nansum(noise**2) * len(time) / np.isfinite(values).sum() ** 2
        series = (detrend @ harmonics[seen]).T
        live = np.flatnonzero(series.any(axis=1))
        along = ((series[live].conj() @ visible) @ axes).conj()
        for mode, *weighed in zip(live, *_weigh(series[live], along, gains, floor), strict=True):
            probability[mode], best, weights = weighed
            lines[:, mode] = design[best] @ axes[best] @ weights
    waves = (lines @ pattern.T).real
    predicted = waves + _trends(values - waves, trend)
    scatter = np.ma.masked_invalid(values - predicted).std()
    return ProbeFit(
        probability, frequencies, predicted, np.where(np.isnan(noise), scatter or np.nan, noise)
    )


@functools.lru_cache(maxsize=4)
def _envelopes(time: tuple, seen: tuple, frequencies: tuple) -> tuple[np.ndarray, ...]:
    """What follows from the clock alone, and so is the same for most windows of a shot.

    Gives the projection that removes trends, the lines' design (roughness, frequency, time, order),
    what the projection leaves of it, and that part's eigenvalues and axes.
    """
    basis, rows = legendre(position(np.array(time))).T, np.array(seen)
    detrend = np.eye(rows.sum()) - basis[rows, :2] @ np.linalg.pinv(basis[rows, :2])
    carriers = np.exp(2j * np.pi * np.outer(frequencies, time))
    envelopes = basis * _ROUGHNESS[:, None, None] ** np.arange(ORDERS)
    design = carriers[None, :, :, None] * envelopes[:, None]
    visible = detrend @ design[:, :, rows]
    return detrend, design, visible, *np.linalg.eigh(visible.conj().swapaxes(2, 3) @ visible)


def _weigh(
    series: np.ndarray, along: np.ndarray, gains: np.ndarray, floor: float
) -> tuple[np.ndarray, list[tuple], list[np.ndarray]]:
    """For each series: the frequencies' probabilities, the best (roughness, frequency), and its
    envelope.

    `along`, (roughness, frequency, series, order), and `gains` are the series' components and the
    eigenvalues of each envelope's design.
    """
    count = series.shape[1] - 2
    growth = 1 + np.maximum(gains, 0)[..., None] * _POWERS
    shrunk = _POWERS / growth
    energy = (np.abs(series) ** 2).sum(axis=1, keepdims=True)
    left = np.maximum(energy - (along.real**2 + along.imag**2) @ shrunk, 1e-10 * energy)
    evidence = -np.log(growth.prod(axis=2))[:, :, None] - count * np.log(
        np.maximum(left, count * floor)
    )
    evidence -= np.minimum(left / floor, count) if floor else 0
    evidence = np.ascontiguousarray(evidence.transpose(2, 3, 0, 1))  # (series, power, ...)
    marginal = np.exp(evidence - evidence.max(axis=(1, 2, 3), keepdims=True)).sum(axis=(1, 2))
    probability = (1 - _UNRELATED) * marginal / marginal.sum(axis=1, keepdims=True)
    best = [np.unravel_index(one.argmax(), one.shape) for one in evidence]
    weights = [shrunk[r, f, :, power] * along[r, f, i] for i, (power, r, f) in enumerate(best)]
    return probability + _UNRELATED / marginal.shape[1], [cell[1:] for cell in best], weights


def _trends(values: np.ndarray, trend: np.ndarray) -> np.ndarray:
    """Each probe's straight line through the samples it has; NaN for a probe with none."""
    present = np.isfinite(values)
    weights = np.linalg.pinv(present.T[:, :, None] * trend) @ np.nan_to_num(values).T[:, :, None]
    return np.where(present.any(axis=0), trend @ weights[:, :, 0].T, np.nan)


def _harmonics(values: np.ndarray, pattern: np.ndarray) -> np.ndarray:
    """Least-squares complex amplitudes (time, mode); NaN where most live probes are missing.

    Where the probes cannot tell two harmonics apart, both get a share of the signal.
    """
    present = np.isfinite(values)
    design = np.hstack([pattern.real, -pattern.imag, np.ones((len(pattern), 1))])
    inverse = np.linalg.pinv(present[:, :, None] * design, rcond=0.02)
    parts = (inverse @ np.nan_to_num(values)[:, :, None])[:, :-1, 0]
    real, imaginary = np.split(parts, 2, axis=1)
    enough = present.sum(axis=1) > present.any(axis=0).sum() / 2
    return np.where(enough[:, None], real + 1j * imaginary, np.nan)
