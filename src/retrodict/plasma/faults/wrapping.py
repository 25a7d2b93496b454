"""Phase that was saved modulo one turn. Values are (time, chord), in fringes."""

import numpy as np

from retrodict.plasma.faults.series import block_means, means, runs, spread

_ALIASED = 0.35  # A step this large may as well have gone the other way round.
_SHORTEST = 8


def is_wrapped(values: np.ndarray, bursts: list[range]) -> np.ndarray:
    """Which chords have their phase folded into one turn.

    Such a chord spans no more than a fringe and steps across most of it. Where no chord spans
    more, those that happen never to cross the fold are wrapped too.
    """
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    narrow = high - low <= 1.001
    centred, raised = np.maximum(-low, high) <= 0.501, (low >= -0.001) & (high <= 1.001)
    crosses = np.any([_crosses(values[burst]) for burst in bursts], axis=0)
    negative = means(values) < -0.15
    folded = (centred.all() and (crosses | negative).any()) or (raised.all() and crosses.any())
    if folded or (narrow.all() and crosses.mean() >= 0.25):
        return narrow
    return crosses & (centred | raised)


def _crosses(values: np.ndarray) -> list[bool]:
    return [(np.abs(np.diff(trace[np.isfinite(trace)])) > 0.75).any() for trace in values.T]


def unwrap(values: np.ndarray, wrapped: np.ndarray) -> list[slice]:
    """Unwrap these chords in place. Returns the stretches whose counts no dark time has fixed.

    There, each chord has the least count that keeps it from being negative. The count is not
    carried across a change too fast to follow, and the samples of that change become NaN.
    """
    for chord in np.flatnonzero(wrapped):
        present = np.isfinite(values[:, chord])
        values[present, chord] = np.unwrap(values[present, chord], period=1.0)
    steps = np.diff(values[:, wrapped], axis=0, prepend=values[:1, wrapped])
    bends = np.diff(steps, axis=0, append=steps[-1:])
    lost = (np.abs(steps) > _ALIASED) | (np.abs(bends) > np.maximum(0.2, 6 * spread(bends)))
    followed = np.zeros(len(values), dtype=bool)
    loose = []
    # One chord's stumble is an ordinary slip, which the others can settle.
    for start, stop in runs(lost.sum(axis=1) < 2):
        if stop - start >= min(_SHORTEST, len(values)):
            followed[start:stop] = True
            loose += [] if _anchor(values[start:stop], wrapped) else [slice(start, stop)]
    values[np.ix_(~followed, wrapped)] = np.nan
    return loose


def _anchor(values: np.ndarray, wrapped: np.ndarray) -> bool:
    """Make the darkest time read zero, if all chords are near a whole count there."""
    levels = block_means(values, 4)
    whole, total = np.where(wrapped, levels.round(), 0), np.nansum(levels, axis=1)
    lowest = np.fmin.reduce(levels)
    dark = np.fmax.reduce(np.abs(levels - whole), axis=1) < 0.1
    dark &= total < total.min() + 0.25 * values.shape[1]
    # If the plasma is then negative, the count was lost on the way.
    dark &= (lowest - whole < -0.15).sum(axis=1) < 2
    counts = whole[dark.argmax()] if dark.any() else np.floor(lowest + 0.25) * wrapped
    values -= np.nan_to_num(counts)
    return bool(dark.any())
