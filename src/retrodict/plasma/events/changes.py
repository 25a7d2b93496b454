"""Sudden growth and collapse, of the plasma or of a mode: large changes within a window."""

from collections.abc import Iterator

import numpy as np
from scipy import special

from retrodict.plasma.events.timeline import Event, Timeline
from retrodict.plasma.settings import SURE

_PLASMA, _MODE = 0.25, 0.5  # The share of its largest size by which each must change.
_ECHOED = 0.25  # The share of the inventory's change that the lines must show too.
_LONGEST = 3  # Windows. The model may fail during a collapse, and then its ends must serve.


def changes(line: Timeline, waves: list[Event]) -> Iterator[Event]:
    """The inventory's changes, and those of the modes that are sure to be among `waves`."""
    trusted = line["fits"] & np.isfinite(line["misfit"])
    if not line.sound.any():
        return
    # A mode's amplitude is relative, and is poorly known while the plasma itself comes or goes.
    steady = line.sound & ~line["free_form"]
    for event in _sudden(line, 0, line["inventory"].astype(float) / line.fullest, trusted, _PLASMA):
        steady[event.times] = False
        # Where the lines are few, two windows may put different plasmas behind the same readings.
        before, after = line.signal[event.times[[0, -1]]]
        if (after - before) * (1 if event.kind == "growth" else -1) > _ECHOED * event.amplitude:
            yield event
    largest: dict[int, float] = {}
    for event in waves:
        # A slow mode 1 comes and goes as the windows share a wobble with the centre.
        distinct = event.mode > 1 or abs(event.frequency) * line.window > 1
        if distinct and event.probability > SURE:
            largest[event.mode] = max(event.amplitude, largest.get(event.mode, 0))
    for mode, size in largest.items():
        amplitude, least = line["mode_amplitude"][..., mode - 1], _MODE * size
        yield from _sudden(line, mode, amplitude, steady, max(least, 2 * line.threshold))


def _sudden(
    line: Timeline, mode: int, quantiles: np.ndarray, trusted: np.ndarray, least: float
) -> Iterator[Event]:
    """Changes by more than `least` in (5%, 50%, 95%) over time. The two ends of a change lie in
    different windows as a rule, so they are taken as independent, and as normal."""
    times = np.flatnonzero(trusted)
    time, (low, median, high) = line.time[times], quantiles[:, times]
    later = np.minimum(np.searchsorted(time, time + line.window), len(time) - 1)
    sd = (high - low) / (2 * special.ndtri(0.95))
    spread = np.hypot(sd, sd[later]) + 1e-12
    near = time[later] - time < _LONGEST * line.window
    for kind, sign in (("growth", 1), ("collapse", -1)):
        chance = near * special.ndtr((sign * (median[later] - median) - least) / spread)
        begins = np.zeros(len(line.time), bool)
        begins[times] = chance > 0.5
        for stretch in line.stretches(begins, 0.5):
            rows = np.searchsorted(times, stretch)
            whole = np.arange(rows[0], later[rows[-1]] + 1)
            ends, size = _rise(sign * median[whole])
            yield Event(kind, mode, times[whole[ends]], chance[rows].max(), size)


def _rise(values: np.ndarray) -> tuple[slice, float]:
    """The largest rise: where it goes from 10% to 90%, and its size."""
    top = (values - np.minimum.accumulate(values)).argmax()
    bottom = values[: top + 1].argmin()
    size = values[top] - values[bottom]
    last = bottom + (values[bottom:] >= values[top] - 0.1 * size).argmax()
    first = last - (values[last::-1] <= values[bottom] + 0.1 * size).argmax()
    return slice(first, last + 1), size
