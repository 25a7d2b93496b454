"""Readings that one channel's electronics made up: spikes, clipping and frozen values."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from retrodict.plasma.faults.changes import LEAST, Stretch, matched, spread
from retrodict.plasma.faults.search import runs
from retrodict.plasma.sampling_rate import bridged

_SPIKE, _SHARED = 7.0, 3.5  # In local standard deviations.
_LOCAL, _BLOCK = 41, 256
_CLIPPED, _FROZEN = 4, 6  # The fewest equal readings.


class Flaw(NamedTuple):
    """Samples of one column that are left out."""

    column: int
    kind: str
    times: slice
    size: float


def leave_out(values: np.ndarray, flaws: list[Flaw]) -> None:
    for flaw in flaws:
        values[flaw.times, flaw.column] = np.nan


def flat_stretches(values: np.ndarray, empty: float) -> list[Flaw]:
    """Where a noisy channel repeats its extreme, or any one value.

    `empty` is what it reads without plasma. Many signals are clipped there, to no harm.
    """
    bends = spread(np.diff(values, 3, axis=0)) if len(values) >= 4 * _CLIPPED else np.zeros(1)
    if not (bends > 1e-4 * (np.fmax.reduce(values) - np.fmin.reduce(values))).any():
        return []  # A simulation without noise may well be flat.
    flaws = []
    for column, series in enumerate(values.T):
        index = np.flatnonzero(np.isfinite(series))
        flaws += [
            Flaw(column, kind, slice(index[start], index[stop - 1] + 1), series[index[start]])
            for kind, start, stop in (_flats(series[index], empty) if len(index) else ())
        ]
    return flaws


def _flats(trace: np.ndarray, empty: float) -> list[tuple[str, int, int]]:
    tiny, idle = 1e-9 * np.ptp(trace), np.abs(trace - empty) <= 0.05 * np.ptp(trace)
    low, high = (np.abs(trace - rail) <= tiny for rail in (trace.min(), trace.max()))
    repeats = runs((np.abs(np.diff(trace)) <= tiny) & ~(low | high)[1:])
    if len(repeats) > 1 + 0.05 * (~(low | high)).sum():
        return []  # Coarse or held readings repeat everywhere.
    found = [
        ("frozen", start, stop + 1)
        for start, stop in repeats
        if stop + 1 - start >= _FROZEN and not idle[start]
    ]
    for rail in (low & ~high & ~idle, high & ~idle):
        if rail.sum() >= _CLIPPED:
            # Readings between clipped ones are those that noise happened to pull back.
            closed = rail | ndimage.binary_closing(rail, np.ones(9))
            found += [("saturation", *run) for run in runs(closed)]
    return found


def spikes(values: np.ndarray) -> list[Flaw]:
    """Excursions of up to three samples that no other column shares."""
    if len(values) < 16:
        return []
    filled = np.nan_to_num(bridged(np.arange(len(values), dtype=float), values))
    excess = filled - _ranked(filled, 7, 50)
    bends = np.abs(np.diff(filled, 2, axis=0, prepend=filled[1:2], append=filled[-2:-1]))
    # Coarse or clipped traces are mostly flat, and a rare step of theirs is no spike.
    least = 2e-3 * np.ptp(filled - excess, axis=0).max() + np.finfo(float).tiny
    noise = np.maximum(_ranked(bends, _LOCAL, 75) / 2.8, least)
    found = _lone(excess, noise)
    # Fast modes hide spikes from a median, but not from a predictor.
    bulge = np.concatenate([_bulges(values / least / 50, s) for s in range(0, len(values), _BLOCK)])
    bulge *= least * 50
    noise = np.maximum(_ranked(np.abs(bulge), _LOCAL, 75) / 1.15, least)
    found |= _lone(bulge, noise) & (excess * bulge > bulge**2 / 2) & _peaks(bulge)
    found &= np.isfinite(values)
    found[[0, -1]] = False  # There, a fast mode cannot be told from a spike.
    return [
        Flaw(column, "spike", slice(start, stop), max(excess[start:stop, column], key=abs))
        for column in range(values.shape[1])
        for start, stop in runs(found[:, column])
    ]


def _bulges(values: np.ndarray, start: int) -> np.ndarray:
    """How far each sample of a block lies from where those about it put it."""
    first = max(min(start - 16, len(values) - _BLOCK), 0)
    change = Stretch(values[first : start + _BLOCK + 16]).innovations()
    variance = spread(change.surprise) ** 2 + change.blindness + LEAST**2
    bulge = matched(change, change.surprise, variance, np.array([1, -1]))[0]
    return np.pad(bulge[:-1], ((1, 1), (0, 0)))[start - first :][:_BLOCK]


def _peaks(values: np.ndarray) -> np.ndarray:
    return np.abs(values) == ndimage.maximum_filter1d(np.abs(values), 9, axis=0)


def _lone(excess: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Which excesses are large while, within a sample, no other column has one to speak of."""
    size = np.abs(excess)
    notable = ndimage.maximum_filter1d(size * (size > _SHARED * noise), 3, axis=0)
    rival = np.sort(np.pad(notable, ((0, 0), (1, 0))), axis=1)[:, -2:-1]
    return (size > _SPIKE * noise) & (rival < 0.15 * size)


def _ranked(values: np.ndarray, length: int, percentile: int) -> np.ndarray:
    """A running percentile of each column. SciPy's is fast in one dimension only."""
    return np.column_stack(
        [ndimage.percentile_filter(c, percentile, length, mode="mirror") for c in values.T]
    )
