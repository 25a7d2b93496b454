"""Repair the fringe counts of a set of chords."""

from typing import NamedTuple

import numpy as np

from retrodict.plasma.faults.breaks import slips_in_bursts
from retrodict.plasma.faults.evidence import Lines
from retrodict.plasma.faults.glitches import Flaw, leave_out, spikes
from retrodict.plasma.faults.offsets import TRUSTED, Expectation, Part, settle
from retrodict.plasma.faults.search import halfway

_SPARE = 3


class Jump(NamedTuple):
    """A slip that was taken off a column. `sample` is the first past its middle."""

    column: int
    sample: int
    size: float
    probability: float


def repair(
    values: np.ndarray, bursts: list[range], lines: Lines, expect: Expectation | None = None
) -> tuple[np.ndarray, list[Jump], list[Flaw]]:
    """The offset of each reading (time, chord), the jumps, and the samples to leave out.

    `values` are in the unit of `lines`. Their likeliest slips are undone in place, so that
    `expect` can read them. `bursts` are the runs of rows between breaks in time.
    """
    leave_out(values, spikes(values, bursts))
    slips = slips_in_bursts(values, bursts, lines)
    offsets, jumps, flaws = np.zeros((len(values), lines.chords)), [], []
    for chord in range(lines.chords):
        parts = settle(values, chord, slips, lines, expect)
        for ramp, jump in _jumps(values, parts):
            offsets[ramp.start, chord] += jump.size
            jumps += [jump] if jump.size else []
            flaws += [Flaw(chord, "ramp", ramp, jump.size)] if ramp.stop > ramp.start else []
        flaws += _doubts(parts)
    return offsets.cumsum(axis=0), jumps, flaws


def _jumps(values: np.ndarray, parts: list[Part]) -> list[tuple[slice, Jump]]:
    """A chord's jumps, each with the samples of its ramp. Those that overlap are one."""
    found: list[tuple[slice, Jump]] = []
    for part in filter(lambda part: part.jump, parts):
        chord, before, after, middle, verdict = part.slip
        if after and not verdict.size:
            # Only the levels show this slip, so its gap was not fitted to it.
            before, after = max(before - _SPARE, 0), min(after + _SPARE, len(values) - 1)
            middle = halfway(values, chord, (before, after))
        ramp, jump = (
            slice(before + 1, after),
            Jump(chord, int(middle + 0.5), part.jump, part.probability),
        )
        if found and before < found[-1][0].stop:
            earlier, (_, sample, size, probability) = found.pop()
            ramp = slice(min(earlier.start, ramp.start), after)
            sample = (sample + jump.sample) // 2
            jump = Jump(chord, sample, size + jump.size, probability * jump.probability)
        found.append((ramp, jump))
    return found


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
