"""Slips in a shot whose time base has breaks, across which the plasma may change in any way."""

import numpy as np

from retrodict.plasma.faults.changes import LEAST, scatter
from retrodict.plasma.faults.evidence import Lines, Mixture, judge, mixture, reshapings
from retrodict.plasma.faults.search import Slip, find_slips
from retrodict.plasma.faults.series import means

_SIDE = 24  # Samples on each side of a break whose means are compared. Fast modes average out.
_CHANCE = 0.03  # That a chord slips in any of the breaks.
_STEADY = 0.25  # In the lines' unit. A break across which no line moves more holds no slip.
_FEWEST = 4


def slips_in_bursts(values: np.ndarray, bursts: list[range], lines: Lines) -> list[Slip]:
    """Every gap that was worth weighing, in the bursts and between them.

    The likeliest slips are undone in `values`.
    """
    slips, chance = [], _CHANCE / max(len(bursts) - 1, 3)
    seen_in: dict[int, range] = {}
    for burst in bursts:
        chords = np.flatnonzero(np.isfinite(values[burst, : lines.chords]).any(axis=0)).tolist()
        earlier = {chord: seen_in[chord] for chord in chords if chord in seen_in}
        seen_in |= dict.fromkeys(chords, burst)
        # A slip in the break would distort the levels by which those in the burst are judged,
        # and those distort the means by which it is judged. So it is weighed before them and after.
        levelled = values[burst]
        for slip in (entering := _entering(values, earlier, burst, lines, chance)):
            levelled[:, slip.chord] -= slip.verdict.size
        found = find_slips(levelled, lines, len(values)) if len(burst) >= _FEWEST else []
        inside = [slip.shifted(burst.start) for slip in found]
        for slip in inside:
            slip.undo(values)
        if any(slip.verdict.size for slip in inside):
            entering = _entering(values, earlier, burst, lines, chance)
        for slip in entering:
            slip.undo(values)
        slips += entering + inside
    return slips


def _entering(
    values: np.ndarray, earlier: dict[int, range], burst: range, lines: Lines, chance: float
) -> list[Slip]:
    """Weigh a slip of each chord since the `earlier` burst in which it last had a reading."""
    slips = []
    for chord, last in earlier.items():
        before = last[np.flatnonzero(np.isfinite(values[last, chord]))[-1]]
        after = burst[np.flatnonzero(np.isfinite(values[burst, chord]))[0]]
        sides = values[last.start : before + 1][-_SIDE:], values[after : burst.stop][:_SIDE]
        if np.nanmax(np.abs(means(sides[1]) - means(sides[0]))) > _STEADY:
            verdict = judge(_level_changes(*sides, lines), chord, lines, chance)
            slips.append(Slip(chord, before, after, (before + after) / 2, verdict))
    return slips


def _level_changes(earlier: np.ndarray, later: np.ndarray, lines: Lines) -> Mixture:
    """The change of the lines' means, and how the plasma may have made it."""
    first, second = means(earlier), means(later)
    unrest = scatter(earlier - first) + scatter(later - second)
    # A mode that is slower than the sides are long moves the means by as much as it moves in them.
    usual = unrest / 4 + np.diag(np.diag(unrest) / min(len(earlier), len(later)) + LEAST**2)
    levels = np.nan_to_num([first, second])
    before, after = np.quantile(np.abs(levels), 0.8, axis=1)
    level = max(before, after, 0.1)
    # Scaling the earlier side down to nothing would take any miscount of its own for plasma.
    scaled = usual + np.outer(levels[0], levels[0]) * min(after / max(before, 0.1), 0.5) ** 2
    shapes, lumps = (level**2 * kind for kind in reshapings(lines))
    profiles = [level**2 * (lines.broad / 2 + share**2 * lines.narrow) for share in (0.07, 0.25)]
    families = [
        (0.3, [usual, 10 * usual, scaled]),
        (0.4, scaled + shapes),
        (0.2, scaled + profiles),
        (0.1, scaled + lumps),
    ]
    return mixture(second - first, families)
