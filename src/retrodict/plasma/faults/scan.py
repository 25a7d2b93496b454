"""Look through a stretch of traces for steps and ramps, and say which to weigh first."""

from typing import NamedTuple

import numpy as np
from scipy import stats

from retrodict.plasma.faults.changes import FLANK, LEAST, Stretch, covariance, matched
from retrodict.plasma.faults.series import spread

WIDTHS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
VIEWS = UNSHARED, PLAIN, UNSCALED = range(3)  # Each shows slips that another hides.
SMALLEST = 0.45  # In the lines' unit.
ECHO = 2 * FLANK  # A change rings through the filter for this many samples.
_STRIKING = 4.5


class Ramp(NamedTuple):
    view: int
    chord: int
    start: int
    width: int


class Scan:
    """Every straight ramp in some traces (time, line), over (view, width, start, chord)."""

    def __init__(self, values: np.ndarray, chords: int, *, whole: bool, opening: bool) -> None:
        fits = _fits(values)
        if opening:  # A shot's first samples have no past to be predicted from, but a future.
            backwards = _fits(values[::-1])
            backwards[0] *= -1
            for index, width in enumerate(WIDTHS):
                starts = np.arange(min(ECHO, len(values) // 2 - width))
                fits[:, :, index, starts] = backwards[:, :, index, len(values) - 1 - width - starts]
        size, error, moved = np.abs(fits[0, ..., :chords]), *fits[1:, ..., :chords]
        score = size / error
        # The filter sees mostly a long ramp's corners. Between them, the trace must move.
        solid = (moved > 0.4) | (np.array(WIDTHS) < FLANK)[:, None, None]
        worth = solid & (score > _STRIKING) & (size > SMALLEST)
        if whole:
            broken = (size - np.maximum(size.round(), 1)) / error
            score = np.sqrt(score**2 - np.minimum(broken**2, score**2 / 20))
        # What one chord does alone comes before what many do.
        unrest = np.sort(score, axis=3)[..., (chords - 1) // 2, None]
        self._rank = worth * score / np.sqrt(1 + unrest**2 / 4)
        if not whole:  # Only its size marks such a slip.
            self._rank *= size * np.clip(moved, 0.1, 1)
        self._evident = np.abs(moved - 1) < 0.25

    def first(self, weighed: np.ndarray, stop: int) -> Ramp | None:
        """The ramp to weigh next, of those that start before `stop` and avoid the `weighed` steps.

        It is the earliest that outranks all that it could be an echo of. Time order matters,
        because a slip distorts the levels by which later changes are judged.
        """
        if not self._rank.any():
            return None
        starts = np.arange(self._rank.shape[2])
        marks = np.pad(weighed, ((0, 0), (1, max(WIDTHS)), (0, 0))).cumsum(axis=1)
        fresh = np.stack([marks[:, starts + width] == marks[:, starts] for width in WIDTHS], axis=1)
        rank = self._rank * fresh
        best = rank.max(axis=(0, 3))
        index, height = best.argmax(axis=0), best.max(axis=0)
        stops = starts + np.take(WIDTHS, index)
        near = np.maximum(starts - stops[:, None], starts[:, None] - stops) < ECHO
        # A ramp that is evident in the trace is hardly the echo of a later one.
        evident = (rank * self._evident).max(axis=(0, 1, 3)) == height
        rivals = near * height * np.where(evident[:, None] & (starts > stops[:, None]), 0.2, 1)
        peaks = np.flatnonzero((height > 0) & (height >= rivals.max(axis=1)) & (starts < stop))
        if not len(peaks):
            return None
        at = int(peaks[0])
        view, chord = divmod(int(rank[:, index[at], at].argmax()), rank.shape[3])
        return Ramp(view, chord, at, WIDTHS[index[at]])


def _fits(values: np.ndarray) -> np.ndarray:
    """Each ramp's size, its error, and the share of the size by which the trace plainly moves."""
    fits = []
    for stretch in map(Stretch, (_unshared(values), values, unscaled(values))):
        change = stretch.innovations()
        variance = spread(change.surprise) ** 2 + change.blindness + LEAST**2
        trace = np.pad(stretch.filled, ((0, max(WIDTHS)), (0, 0)), mode="edge")
        for width in WIDTHS:
            size, error = matched(change, variance, np.full(width, 1 / width))
            moved = (trace[width:] - trace[:-width])[: len(size)]
            fits.append((size, error, moved * size / (size**2 + LEAST**2)))
    return np.swapaxes(fits, 0, 1).reshape(3, len(VIEWS), len(WIDTHS), -1, values.shape[1])


def _unshared(values: np.ndarray) -> np.ndarray:
    """Each line less what the others predict of it, in their usual steps and their largest."""
    stretch = Stretch(values)
    common = stats.trim_mean(stretch.steps, 0.25, axis=1) + 1e-12
    ratios = stretch.steps / common[:, None]
    profile = np.quantile(ratios, 0.5, axis=0, weights=common**2, method="inverted_cdf")
    usual = covariance(np.where(stretch.guessed, np.nan, stretch.steps))
    # A line that is often missing is no witness for the others.
    absence = np.diag(np.mean(stretch.distance**2, axis=0) * stretch.pace**2)
    precision = np.linalg.inv(usual + absence + np.outer(profile, profile) * np.max(common**2))
    return np.where(np.isnan(values), np.nan, stretch.filled @ precision / np.diag(precision))


def unscaled(values: np.ndarray) -> np.ndarray:
    """Each line less its share of any step by which most of the bright ones grow or shrink."""
    stretch = Stretch(values)
    level = stretch.filled[:-1]
    ratios, weights = stretch.steps * level / (level**2 + 0.01), np.sqrt(np.abs(level)) + LEAST
    rate = np.quantile(ratios, 0.5, axis=1, weights=weights, method="inverted_cdf")
    scaling = rate[:, None] * level
    scaling *= np.median(np.abs(scaling), axis=1, keepdims=True) > 5 * LEAST
    return values - np.pad(scaling, ((1, 0), (0, 0))).cumsum(axis=0)
