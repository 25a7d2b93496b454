"""A shot's time base: its breaks, and averaging a fast digitiser down."""

import math
from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy import ndimage, signal

from retrodict.plasma.shot import Shot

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


def averaged_down(shot: Shot, max_rate: float) -> tuple[Shot, int]:
    """The shot at no more than `max_rate`, low-passed against aliasing, and the factor."""
    factor = math.ceil(0.99 / np.median(np.diff(shot.time)) / max_rate)
    factor = min(factor, len(shot.time) // 2)
    if factor <= 1:
        return shot, 1
    times, parts = [], []
    for run in unbroken(shot.time):
        time, values = shot.time[run], shot.values[run]
        filled = np.nan_to_num(bridged(time, values))
        slower = (
            signal.resample_poly(filled, 1, factor, axis=0, padtype="reflect")
            if len(run) > 1
            else filled
        )
        present = ndimage.uniform_filter1d(np.isfinite(values).astype(float), factor, axis=0)
        times.append(time[::factor])
        parts.append(np.where(present[::factor] > 0.5, slower, np.nan))
    return replace(shot, time=np.concatenate(times), values=np.concatenate(parts)), factor
