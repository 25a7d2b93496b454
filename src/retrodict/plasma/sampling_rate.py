"""A shot's time base: its breaks, and bringing every channel onto it."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import ndimage

from retrodict.plasma.readers.traces import Trace

_REACH = 10  # Of the low-pass filter, either way, in steps of the slower clock.
_SAME_RATE = 0.95  # A channel with steps longer than this share of the base's is not filtered.
_BREAK = 8  # A step of this many usual intervals separates two runs of samples.


def unbroken(time: np.ndarray) -> list[range]:
    """The runs of samples between breaks in time."""
    steps = np.diff(time)
    usual = ndimage.median_filter(steps, size=9, mode="mirror")
    breaks = np.flatnonzero(steps > _BREAK * usual) + 1
    return [range(*pair) for pair in pairwise([0, *breaks.tolist(), len(time)])]


def bridged(time: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Values (time, channel) with gaps filled by straight lines. Empty channels stay NaN."""
    filled = values.copy()
    for column, present in zip(filled.T, np.isfinite(values).T, strict=True):
        if present.any():
            column[:] = np.interp(time, time[present], column[present])
    return filled


@dataclass(frozen=True, eq=False)
class TimeBase:
    """Every few times of a clock, so that they come no faster than `max_rate`."""

    clock: np.ndarray
    max_rate: float

    @cached_property
    def factor(self) -> int:
        """How many of the clock's times each of these stands for."""
        needed = 0.99 / np.median(np.diff(self.clock)) / self.max_rate
        return max(math.ceil(min(needed, len(self.clock) // 2)), 1)

    @cached_property
    def _runs(self) -> list[np.ndarray]:
        return [self.clock[run.start : run.stop] for run in unbroken(self.clock)]

    @cached_property
    def time(self) -> np.ndarray:
        return np.concatenate([run[:: self.factor] for run in self._runs])

    def ratio(self, trace: Trace) -> float:
        """How many of a trace's samples fall to each time: below 1 for a slow channel."""
        time = trace.present().time
        if len(time) < 2:
            return self.factor
        ratio = np.median(np.diff(self.clock)) / np.median(np.diff(time))
        # Rounded, so that the shots of a campaign share one machine, and its compiled code.
        return self.factor * (1.0 if abs(ratio - 1) < 1 - _SAME_RATE else float(f"{ratio:.3g}"))

    def resampled(self, trace: Trace) -> np.ndarray:
        """A trace at these times: a fast one low-passed, a slow one only where it has a sample."""
        if self.factor == 1 and np.array_equal(trace.time, self.clock):
            return trace.values
        own, step, parts = trace.present(), np.median(np.diff(self.clock)), []
        for run in self._runs:
            # Counted in these times, a clock that changes its rate is even.
            reach = _REACH * self.factor
            knots = np.r_[run[0] - reach * step, run, run[-1] + reach * step]
            counts = np.r_[-reach, : len(run), len(run) - 1 + reach] / self.factor
            near = slice(*np.searchsorted(own.time, knots[[0, -1]]))
            position = np.interp(own.time[near], knots, counts)
            parts.append(_at_integers(position, own.values[near], len(run[:: self.factor])))
        return np.concatenate(parts)


def _at_integers(position: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """A signal at 0, 1 ... count − 1, from samples at `position`; NaN where too few are near."""
    result, wanted = np.full(count, np.nan), np.arange(count)
    if not len(position):
        return result
    step = np.median(np.diff(position)) if len(position) > 1 else 1.0
    step = max(step, np.ptp(position) / (16 * len(position) + 2**20)) or 1.0  # Bounds the memory.
    cells = np.diff(np.searchsorted(position, np.arange(count + 1) - 0.499))
    margin = 0.1 * max(step, 1)
    kept = cells >= max(0.499 / step, 1)
    kept &= (position[0] - margin <= wanted) & (wanted <= position[-1] + margin)
    if kept.any():
        index = np.r_[0, np.maximum(np.round(np.diff(position) / step), 1).cumsum()]
        even = np.interp(np.arange(index[-1] + 1), index, values)
        if step < _SAME_RATE:
            even = _low_passed(even, step)
        # A quintic spline moves a sample by part of a step almost as a band-limited signal would.
        at = np.interp(wanted[kept], position, index)
        result[kept] = ndimage.map_coordinates(even, [at], order=5, mode="mirror")
    return result


def _low_passed(values: np.ndarray, cutoff: float) -> np.ndarray:
    """Without what lies above `cutoff`, a share of the samples' Nyquist frequency."""
    from scipy import signal  # Slow to load, and most shots need no filter.

    reach = round(_REACH / cutoff)
    taps = signal.firwin(2 * reach + 1, cutoff, window=("kaiser", 5.0))
    return signal.oaconvolve(np.pad(values, reach, mode="reflect"), taps, mode="valid")
