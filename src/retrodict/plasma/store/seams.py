"""Carry draws from one window to the next.

Windows are sampled apart, and overlap. The later one's draws are reordered to lie close to the
earlier one's, and each draw then moves over at its own time in the overlap. The posterior there is
a mixture whose weight slides from one window to the other, so means and quantiles cross-fade, and
intervals do not narrow as they would if draws were averaged.
"""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xarray as xr

from retrodict.plasma.store.blocks import open_block

_MATCHED_TOGETHER = 128  # Assignment is cubic in the draws, so more are first split.
_STEEPNESS = 4  # A shift of the centre, in wall radii, is like a mode this many times as deep.
_DIRECTION = 10  # How much more it matters that a mode keeps its direction than its phase.


class Span(NamedTuple):
    """A stored window. Times are positions in the shot."""

    block: int
    number: int
    shift: int
    """What to add to a time for its place in the block's arrays."""
    times: range
    core: range
    """The times that it answers for; the rest are its margins."""


def spans_of(block: int, start: int, rows: np.ndarray) -> Iterator[Span]:
    """A block's windows, from its first time and each one's (margin, kept times, all times)."""
    slot = 0
    for number, (margin, kept, count) in enumerate(rows.tolist()):
        first = start - margin
        times, core = range(first, first + count), range(start, start + kept)
        yield Span(block, number, slot - first, times, core)
        slot, start = slot + count, core.stop


def stitch(folder: Path, spans: list[Span], table: xr.Dataset, wall_radius: float) -> xr.Dataset:
    """Add where each draw is found. At a time, a `share` of the draws have left the window
    `earlier` for the next; `order` is (window, draw), and `home` the first fields of its Span."""
    sample, draws = table["sample"].values, table.sizes["draw"]
    # A window that failed must not spoil its neighbour's times. A quick look has no chains to mix.
    sound = table["fits"].values & (table["mixed"].values | bool(table.attrs["approximate"]))
    earlier = np.repeat(np.arange(len(spans)), [len(span.core) for span in spans])
    share, order = np.zeros(len(sample)), [np.arange(draws)]
    for number, (left, right) in enumerate(pairwise(spans)):
        overlap = _overlap(left, right)
        rows = slice(*np.searchsorted(sample, [overlap.start, overlap.stop]))
        if sound[rows].all():
            # A window knows its outermost times least, so few draws use them.
            ramp = np.sin(np.pi / 2 * (np.arange(len(overlap)) + 0.5) / len(overlap)) ** 2
            earlier[rows], share[rows] = number, ramp
        middle = (overlap.start + overlap.stop) // 2
        before, after = (_traits(folder, span, middle, wall_radius) for span in (left, right))
        order.append(continuation(before[order[-1]], after[:draws]))
    return table.assign(
        earlier=("time", earlier),
        share=("time", share),
        order=(("piece", "draw"), np.array(order, np.int16)),
        home=(("piece", "field"), [span[:3] for span in spans]),
    )


def continuation(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """The order that puts `after` (draw, trait) close to `before`. It changes no statistic."""
    from scipy.optimize import linear_sum_assignment  # Slow to import, and readers never need it.

    if len(after) <= _MATCHED_TOGETHER:
        # Of the squared distance, only the cross term depends on the order.
        return linear_sum_assignment((before.mean(0) - before) @ (after - after.mean(0)).T)[1]
    widest = (before.std(axis=0) * after.std(axis=0)).argmax()
    halves = (np.array_split(side[:, widest].argsort(kind="stable"), 2) for side in (before, after))
    order = np.empty(len(after), int)
    for old, new in zip(*halves, strict=True):
        order[old] = new[continuation(before[old], after[new])]
    return order


def _overlap(left: Span, right: Span) -> range:
    """The times that both hold, short of the middle of either, where other seams may begin."""
    seam = right.core.start
    if left.core.stop != seam:  # A block between them is not written yet.
        return range(seam, seam)
    start = max(right.times.start, seam - len(left.core) // 2)
    return range(start, min(left.times.stop, seam + len(right.core) // 2))


def _traits(folder: Path, span: Span, time: int, wall_radius: float) -> np.ndarray:
    """What should carry over a seam, (draw, trait), at the window's nearest time."""
    slot = min(max(time, span.times.start), span.times.stop - 1) + span.shift
    with open_block(folder, span.block) as block:
        names = "centre", "mode_amplitude", "mode_phase", "mode_frequency"
        centre, amplitude, phase, frequency = (block[name][slot] for name in names)
    shapes = np.cos(phase), np.sin(phase), _DIRECTION * np.sign(frequency)
    traits = [centre * _STEEPNESS / wall_radius, *(amplitude * shape for shape in shapes)]
    return np.nan_to_num(np.hstack(traits)).astype(float)
