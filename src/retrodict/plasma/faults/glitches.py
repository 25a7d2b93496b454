"""Readings that one channel's electronics made up: spikes, clipping and frozen values."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from retrodict.plasma.faults.changes import LEAST, Stretch, matched
from retrodict.plasma.faults.series import block_means, runs, spans, spread
from retrodict.plasma.sampling_rate import bridged

_SPIKE, _SHARED = 7.0, 3.5  # In local standard deviations.
_SHORTEST, _LOCAL, _BLOCK = 16, 41, 256
_FROZEN = 6  # The fewest equal readings.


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
    bends = spread(np.diff(values, 3, axis=0)) if len(values) >= _SHORTEST else np.zeros(1)
    if not (bends > 1e-4 * spans(values)).any():
        return []  # A simulation without noise may well be flat.
    flaws = []
    for column, series in enumerate(values.T):
        index = np.flatnonzero(np.isfinite(series))
        flaws += [
            Flaw(column, kind, slice(index[start], index[stop - 1] + 1), series[index[start]])
            for kind, start, stop in (_flats(series[index], empty) if len(index) else ())
        ]
    return flaws + _dropouts(np.abs(values - empty))


def _dropouts(signal: np.ndarray) -> list[Flaw]:
    """Where one channel falls to nothing at once, or comes back so, while the others go on."""
    total, peak = np.nansum(signal, axis=1), np.nanmax(block_means(signal, 4))
    flaws = []
    for column, trace in enumerate(signal.T):
        for start, stop in runs((np.diff(trace) == 0) & (trace[1:] < 0.02 * peak)):
            for lit, out in ((start - 1, start), (stop + 1, stop)):
                sudden = 0 <= lit < len(trace) and trace[lit] > 0.1 * peak
                if sudden and total[out] > 0.8 * (total[lit] - trace[lit]) > 0.2 * peak:
                    flaws.append(Flaw(column, "dropout", slice(start, stop + 1), trace[lit]))
                    break
    return flaws


def _flats(trace: np.ndarray, empty: float) -> list[tuple[str, int, int]]:
    steps = np.round((trace - trace.min()) / (1e-9 * np.ptp(trace) or 1.0))
    _, level, counts = np.unique(steps, return_inverse=True, return_counts=True)
    idle, inner = np.abs(trace - empty) <= 0.05 * np.ptp(trace), counts[1:-1]
    found = []
    # A rail holds many more readings than the level beside it. A few coarse levels show nothing.
    if len(counts) >= 8 or set(inner) == {1}:
        for end, beside in ((0, 1), (len(counts) - 1, -2)):
            if counts[end] > 3 * counts[beside] and not idle[level == end].any():
                # Readings between clipped ones are those that noise happened to pull back.
                closed = (level == end) | ndimage.binary_closing(level == end, np.ones(9))
                found += [("saturation", *run) for run in runs(closed)]
    repeats = runs((np.diff(level) == 0) & (level[1:] > 0) & (level[1:] < len(counts) - 1))
    if len(repeats) <= 0.05 * len(inner):  # Coarse or held readings repeat everywhere.
        frozen = [run for run in repeats if run[1] + 1 - run[0] >= _FROZEN and not idle[run[0]]]
        found += [("frozen", start, stop + 1) for start, stop in frozen]
    return found


def spikes(values: np.ndarray, bursts: list[range]) -> list[Flaw]:
    """Excursions of up to three samples that no other column shares."""
    if len(values) < _SHORTEST:
        return []
    found, excess = _spiky(values)
    for burst in bursts:
        # All bursts together show the noise better, but one may be more restless than the rest.
        if _SHORTEST <= len(burst) < len(values) and found[burst].any():
            found[burst] &= _spiky(values[burst])[0]
        found[burst[:3]] = found[burst[-3:]] = False  # There, a fast mode passes for a spike.
    return [
        Flaw(column, "spike", slice(start, stop), max(excess[start:stop, column], key=abs))
        for column in range(values.shape[1])
        for start, stop in runs(found[:, column])
    ]


def _spiky(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which readings look like spikes, and every reading's excess over the running median."""
    filled = np.nan_to_num(bridged(np.arange(len(values), dtype=float), values))
    excess = filled - _ranked(filled, 7, 50)
    bends = np.abs(np.diff(filled, 2, axis=0, prepend=filled[1:2], append=filled[-2:-1]))
    # Coarse or clipped traces are mostly flat, and a rare step of theirs is no spike.
    floor = 2e-3 * np.ptp(filled - excess, axis=0).max() or 1.0
    least = np.maximum(np.min(bends, axis=0, where=bends > 1e-6 * floor, initial=np.inf) / 3, floor)
    bridge = ndimage.maximum_filter1d(np.isnan(values), 3, axis=0)
    noise = np.maximum(_upper_quartile(bends, bridge) / 2.8, least)
    found = _lone(excess, noise, bends)
    # Fast modes hide spikes from a median, but not from a predictor.
    unit = floor / LEAST
    scaled = values / unit
    bulge = unit * np.concatenate([_bulges(scaled, at) for at in range(0, len(values), _BLOCK)])
    bulge, bridge = np.nan_to_num(bulge), bridge | np.isnan(bulge)
    noise = np.maximum(_upper_quartile(np.abs(bulge), bridge) / 1.15, least)
    found |= _lone(bulge, noise, 0 * bends) & (excess * bulge > bulge**2 / 2) & _peaks(bulge)
    return found & np.isfinite(values), excess


def _bulges(values: np.ndarray, start: int) -> np.ndarray:
    """How far each sample of a block lies from where those about it put it; NaN beside a step."""
    first = max(min(start - 16, len(values) - _BLOCK), 0)
    change = Stretch(values[first : start + _BLOCK + 16]).innovations()
    variance = spread(change.surprise) ** 2 + change.blindness + LEAST**2
    (bulge, error), step = (matched(change, variance, np.array(kind)) for kind in ([1, -1], [1]))
    # The edge of a step looks like half a spike.
    rival = ndimage.maximum_filter1d(np.abs(step[0] / step[1]), 3, axis=0)
    bulge = np.where((rival < _SHARED) | (np.abs(bulge / error) > rival), bulge, np.nan)
    return np.pad(bulge[:-1], ((1, 1), (0, 0)))[start - first :][:_BLOCK]


def _peaks(values: np.ndarray) -> np.ndarray:
    return np.abs(values) == ndimage.maximum_filter1d(np.abs(values), 9, axis=0)


def _lone(excess: np.ndarray, noise: np.ndarray, bends: np.ndarray) -> np.ndarray:
    """Which excesses are large while, within a sample, no other column does much."""
    size = np.abs(excess)
    stir = np.maximum(size, bends / 2.5)
    notable = ndimage.maximum_filter1d(stir * (stir > _SHARED * noise), 3, axis=0)
    rival = np.sort(np.pad(notable, ((0, 0), (1, 0))), axis=1)[:, -2:-1]
    return (size > _SPIKE * noise) & (rival < 0.15 * size)


def _upper_quartile(sizes: np.ndarray, bridge: np.ndarray) -> np.ndarray:
    """The running one. Bridges over missing readings are smooth, so they count as usual noise."""
    usual = np.nan_to_num(1.15 * spread(np.where(bridge, np.nan, sizes)), nan=np.inf)
    return _ranked(np.where(bridge, usual, sizes), _LOCAL, 75)


def _ranked(values: np.ndarray, length: int, percentile: int) -> np.ndarray:
    """A running percentile of each column. SciPy's is fast in one dimension only."""
    return np.column_stack(
        [ndimage.percentile_filter(c, percentile, length, mode="mirror") for c in values.T]
    )
