"""Find the gaps in time across which a chord may have slipped, and weigh each one."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from retrodict.plasma.faults.changes import FAR, Stretch
from retrodict.plasma.faults.evidence import Gap, Lines, Verdict, judge, plasma_changes
from retrodict.plasma.faults.scan import ECHO, PLAIN, SMALLEST, VIEWS, WIDTHS, Ramp, Scan, unscaled
from retrodict.plasma.faults.series import block_means, runs, spans

_SLOW = 16  # Longer ramps are left to traces averaged by _COARSER, where those are long enough.
_COARSER, _FEWEST = 4, 48
_BLOCK, _MARGIN = 160, 48
_BLIND_CHANCES = 0.02, 0.3  # Of a slip and of a change in the plasma, while a chord is missing.


class Slip(NamedTuple):
    """A gap of one chord. The samples `before` and `after` it are good; those between are not."""

    chord: int
    before: int
    after: int
    middle: float
    verdict: Verdict

    def shifted(self, by: int) -> "Slip":
        return Slip(self.chord, self.before + by, self.after + by, self.middle + by, self.verdict)

    def undo(self, values: np.ndarray) -> None:
        """Take the likeliest size off the readings (time, line), in place."""
        if self.verdict.size:
            values[self.after :, self.chord] -= self.verdict.size
            values[self.before + 1 : self.after, self.chord] = np.nan


def find_slips(values: np.ndarray, lines: Lines, total: int) -> list[Slip]:
    """Every gap that was worth weighing in one burst, of a shot of `total` samples.

    The likeliest slips are undone in `values`.
    """
    slips = []
    for chord in range(lines.chords):
        for start, stop in runs(np.isnan(values[:, chord])):
            if stop - start > 2 * FAR and start > 0 and stop < len(values):
                verdict = _weigh(values, chord, lines, _BLIND_CHANCES, (start - 1, stop))
                slips.append(Slip(chord, start - 1, stop, (start + stop - 1) / 2, verdict))
                slips[-1].undo(values)
    for factor, widths in _passes(len(values), lines.whole):
        chance = min(1e-3, 0.2 / -(-total // factor))
        search = _Search(block_means(values, factor), lines, widths, chance)
        for slip in slips:
            search.weighed[:, slip.before // factor : -(-slip.after // factor), slip.chord] = True
        for chord, before, after, middle, verdict in search.slips():
            gap = (before + 1) * factor - 1, after * factor
            slips.append(Slip(chord, *gap, (middle + 0.5) * factor - 0.5, verdict))
            slips[-1].undo(values)
    return slips


def _passes(count: int, whole: bool) -> Iterator[tuple[int, range]]:
    """How many samples to average in each pass, and the widths of the ramps that it weighs.

    Only a whole count tells a slow slip from a drift of the plasma.
    """
    factor, fastest = 1, 1
    while whole and count >= _FEWEST * factor * _COARSER:
        yield factor, range(fastest, _SLOW + 1)
        factor, fastest = factor * _COARSER, _SLOW // _COARSER
    yield factor, range(fastest, 1 + (max(WIDTHS) if factor == 1 else count // factor // 4))


def _weigh(
    values: np.ndarray, chord: int, lines: Lines, chances: tuple[float, float], gap: Gap
) -> Verdict:
    """`chances` are the prior probabilities of the slip, and of a sudden change in the plasma."""
    reach = 80 + 2 * (gap[1] - gap[0])
    first = max(0, min(gap[0] - reach, len(values) - 2 * reach))
    stretch = Stretch(values[first : max(gap[1] + reach, 2 * reach)])
    change = plasma_changes(stretch, (gap[0] - first, gap[1] - first), lines, chances[1])
    return judge(change, chord, lines, chances[0])


class _Search:
    """One pass over the traces, for ramps of some widths."""

    def __init__(self, values: np.ndarray, lines: Lines, widths: range, chance: float) -> None:
        self.values, self.lines, self.widths, self.chance = values, lines, widths, chance
        self.weighed = np.zeros((len(VIEWS), len(values) - 1, lines.chords), dtype=bool)
        """Marks, for each view, the steps that need no further look."""
        self.found: dict[tuple[int, Gap], Slip] = {}

    def slips(self) -> list[Slip]:
        """Weigh each block's ramps in turn, and look again whenever one is undone."""
        length, lines = _BLOCK + 2 * _MARGIN, self.lines
        for first in range(0, max(len(self.values) - 2 * _MARGIN, 1), _BLOCK):
            last = first + length >= len(self.values)
            first = max(0, len(self.values) - length) if last else first
            part, stop = self.values[first : first + length], length - _MARGIN * (not last)
            if not (spans(part) > SMALLEST / 2).any():
                continue
            look = partial(Scan, part, lines.chords, whole=lines.whole, opening=not first)
            scan = look()
            while ramp := scan.first(self.weighed[:, first : first + length - 1], stop):
                if self._examine(ramp._replace(start=first + ramp.start)):
                    scan = look()
        return list(self.found.values())

    def _examine(self, ramp: Ramp) -> bool:
        """Weigh a ramp, and undo it if it is a slip. Returns whether the values have changed."""
        view, chord, start, width = ramp
        gap = _gap_about(self.values[:, chord], start, width)
        echoes = slice(max(start - ECHO, 0), start + width + ECHO)
        if gap is None or width not in self.widths:
            self.weighed[view, echoes, chord] = True
            return False
        self.weighed[view, start : start + width, chord] = True
        if (chord, gap) in self.found:
            return False
        slip = self._fitted(chord, gap, width)
        slipped = bool(slip.verdict.size)
        chords = range(self.lines.chords) if slip.verdict.shared else [chord]
        self.weighed[slice(None) if slipped else view, slip.before : slip.after, chords] = True
        # Other views stay open beside a change of the plasma, which may hide a slip.
        self.weighed[PLAIN, echoes, chord] |= not slipped
        for each in chords:
            self.found[each, gap] = slip._replace(chord=each)
            self.found[each, gap].undo(self.values)
        return slipped

    def _fitted(self, chord: int, gap: Gap, width: int) -> Slip:
        """The slip in a gap, which is widened if the slip spills over it."""
        chances = self.chance, self.chance * width / 10
        weigh = partial(_weigh, self.values, chord, self.lines, chances)
        verdict, whole = weigh(gap), self.lines.whole
        # A broken count may be the steepest piece of an uneven ramp.
        if verdict.size % 1 if whole else verdict.size or verdict.sureness < 0.999:
            wider = _gap_about(self.values[:, chord], gap[0] - 3, gap[1] - gap[0] + 6) or gap
            other = weigh(wider)
            grown = abs(other.size) > (0.8 if whole else 1.2) * abs(verdict.size)
            if grown and not (whole and other.size % 1):
                gap, verdict = wider, other
        if not (whole and verdict.size):
            return Slip(chord, *gap, halfway(self.values, chord, gap), verdict)
        # Part of a ramp can pass for all of it, so narrower gaps only give the time.
        inner, closest = gap, verdict
        while narrower := self._narrowed(chord, inner, verdict.size, weigh):
            inner, closest = narrower
        return Slip(chord, *gap, sum(inner) / 2, max(verdict, closest, key=lambda v: v.sureness))

    def _narrowed(
        self, chord: int, gap: Gap, size: float, weigh: Callable[[Gap], Verdict]
    ) -> tuple[Gap, Verdict] | None:
        """A part of the gap that holds the whole slip. In a collapse, the scan overstates it."""
        before, after = gap
        half = (after - before + 1) // 2
        starts = dict.fromkeys([(before + after - half) // 2, before, after - half])
        for part in (_core(self.values, chord, gap, size), *((at, at + half) for at in starts)):
            if part and part != gap and np.isfinite(self.values[part, chord]).all():
                verdict = weigh(part)
                if verdict.size == size and verdict.sureness > 0.9:
                    return part, verdict
        return None


def _gap_about(trace: np.ndarray, start: int, width: int) -> Gap | None:
    """The good samples on either side of a ramp; None if one side has none nearby."""
    # A ramp's ends are too small to see, but not to bias a reconstruction.
    pad = (width > 1) + width // 5
    before, after = max(start - pad, 0), min(start + width + pad, len(trace) - 1)
    first = max(before - 2 * FAR, 0)
    present = first + np.flatnonzero(np.isfinite(trace[first : after + 2 * FAR + 1]))
    earlier, later = present[present <= before], present[present >= after]
    return (int(earlier[-1]), int(later[0])) if len(earlier) and len(later) else None


def _path(values: np.ndarray, chord: int, gap: Gap) -> np.ndarray:
    """The chord through the gap, less the plasma's scaling."""
    return Stretch(unscaled(values[gap[0] : gap[1] + 1])).filled[:, chord]


def halfway(values: np.ndarray, chord: int, gap: Gap) -> float:
    """When the chord is half way through its own change across the gap."""
    path = _path(values, chord, gap)
    earlier = np.abs(path - path[0]) < np.abs(path - path[-1])
    return gap[0] + max(earlier.sum(), 1) - 0.5


def _core(values: np.ndarray, chord: int, gap: Gap, size: float) -> Gap | None:
    """A much narrower gap that seems to hold the slip."""
    path = _path(values, chord, gap) * np.sign(size)
    for width in range(1, len(path) // 2 + 1):
        held = path[width:] - path[:-width]
        if held.max() > min(abs(size) - 0.25, 0.9 * abs(size)):
            inner = _gap_about(values[:, chord], gap[0] + int(held.argmax()), width)
            return inner if inner and inner[1] - inner[0] < gap[1] - gap[0] else None
    return None
