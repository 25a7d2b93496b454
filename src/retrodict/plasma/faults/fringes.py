"""Repair the fringe counts of a set of chords."""

from typing import NamedTuple

import numpy as np

from retrodict.plasma.faults.evidence import Lines
from retrodict.plasma.faults.glitches import Flaw, leave_out, spikes
from retrodict.plasma.faults.offsets import TRUSTED, Expectation, Part, settle
from retrodict.plasma.faults.search import block_means, find_slips

MOST_LINES = 48  # Work grows as the cube of the lines weighed together.


class Jump(NamedTuple):
    """A slip that was taken off a column. `sample` is the first past its middle."""

    column: int
    sample: int
    size: float
    probability: float


def repair(
    values: np.ndarray, lines: Lines, expect: Expectation | None = None
) -> tuple[np.ndarray, list[Jump], list[Flaw]]:
    """The offset of each reading (time, chord), the jumps, and the samples to leave out.

    `values` are in the unit of `lines`. Their likeliest slips are undone in place, so that
    `expect` can read them.
    """
    leave_out(values, spikes(values))
    slips = find_slips(values, lines)
    offsets, jumps, flaws = np.zeros((len(values), lines.chords)), [], []
    for chord in range(lines.chords):
        parts = settle(values, chord, slips, lines, expect)
        for part in parts:
            before, after = part.slip.before, part.slip.after
            offsets[before + 1, chord] += part.jump
            if part.jump:
                jumps.append(Jump(chord, (before + after + 1) // 2, part.jump, part.probability))
            if part.jump and after > before + 1:
                flaws.append(Flaw(chord, "ramp", slice(before + 1, after), part.jump))
        flaws += _doubts(parts)
    return offsets.cumsum(axis=0), jumps, flaws


def _doubts(parts: list[Part]) -> list[Flaw]:
    """The runs of parts that are not trusted, with the gaps on both sides of them."""
    flaws: list[Flaw] = []
    for part, following in zip(parts, [*parts[1:], None], strict=True):
        if part.trust < TRUSTED:
            start, trust = part.slip.before + 1, part.trust
            if flaws and flaws[-1].times.stop >= start:
                _, _, times, least = flaws.pop()
                start, trust = times.start, min(trust, least)
            stop = following.slip.after if following else part.times.stop
            flaws.append(Flaw(part.slip.chord, "doubtful", slice(start, stop), trust))
    return flaws


def is_wrapped(values: np.ndarray) -> np.ndarray:
    """Which chords (time, chord), in fringes, have their phase folded into one turn.

    Such a chord spans no more than a fringe and steps across most of it. If no chord spans more,
    those that happen never to cross the fold are wrapped too.
    """
    within = np.fmax.reduce(values) - np.fmin.reduce(values) <= 1.001
    crosses = [
        np.abs(np.diff(trace[np.isfinite(trace)])).max(initial=0) > 0.75 for trace in values.T
    ]
    folded = within & crosses
    return within if within.all() and folded.mean() >= 0.25 else folded & _at_fold(values)


def _at_fold(values: np.ndarray) -> np.ndarray:
    """Which chords keep to the range from −½ to ½, or from 0 to 1."""
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    return (np.maximum(-low, high) <= 0.501) | ((low >= -0.001) & (high <= 1.001))


def unwrap(values: np.ndarray, wrapped: np.ndarray) -> bool:
    """Unwrap these chords in place. Returns whether a dark time fixed their counts.

    If none did, each is given the least count that keeps it from being negative.
    """
    for chord in np.flatnonzero(wrapped):
        present = np.isfinite(values[:, chord])
        values[present, chord] = np.unwrap(values[present, chord], period=1.0)
    means = block_means(values, 4)
    counts = np.floor(np.fmin.reduce(means) + 0.25) * wrapped
    values -= counts
    whole = np.where(wrapped, means.round(), 0)
    dark = np.flatnonzero(np.fmax.reduce(np.abs(means - whole), axis=1) < 0.1)
    darkest = np.nansum(means, axis=1).min()
    dark = dark[np.nansum(means[dark], axis=1) < darkest + 0.25 * values.shape[1]]
    if len(dark):
        values -= np.nan_to_num(whole[dark[0]] - counts)
    return bool(len(dark))
