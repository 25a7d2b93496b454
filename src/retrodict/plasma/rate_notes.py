"""Notes on channels that are not sampled at the time base's rate, and on what it cannot show."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from retrodict.plasma.machine import Machine
from retrodict.plasma.readers.traces import Trace
from retrodict.plasma.sampling_rate import unbroken
from retrodict.plasma.units import kilohertz

_PIECE = 64  # The length of one spectrum, in steps of the time base.
_AROUND = 33  # The frequencies about a peak whose median is its background.
_STRIKING = 100  # A peak over its background. A wave as large as the noise nearly does this.
_SHARE = 0.003  # A peak's least part of the piece's power, which passes over faint pickup.


class _Peak(NamedTuple):
    channel: int
    start: float
    stop: float
    frequency: float
    prominence: float


def other_rates(machine: Machine, ratios: np.ndarray) -> list[str]:
    """What became of the channels whose rate, over the time base's, is not 1."""
    groups = defaultdict(list)
    for name, ratio in zip(machine.channels, ratios, strict=True):
        if ratio > 1:
            fate = "faster than the time base, and averaged down to it; `time_base` sets that"
            groups[f"{ratio:.3g} times {fate}"].append(name)
        elif ratio < 1:
            fate = "slower than the time base, and not filled in"
            groups[f"{1 / ratio:.3g} times {fate}"].append(name)
    return [f"{_first_of(names)}: sampled {fate}." for fate, names in groups.items()]


def too_fast(
    machine: Machine, traces: list[Trace], ratios: np.ndarray, time: np.ndarray
) -> list[str]:
    """The strongest wave, if any, that each instrument's own samples show and these times cannot.

    `ratios` are each trace's samples for one of the times.
    """
    rate = 1 / np.median(np.diff(time))
    waves: dict[float, list[_Peak]] = defaultdict(list)
    for _, span in machine.spans:
        fast = [index for index in range(span.start, span.stop) if ratios[index] > 1]
        if peaks := [peak for index in fast for peak in _peaks(traces[index], index, time, rate)]:
            strongest = max(peaks, key=lambda peak: peak.prominence).frequency
            same = (known for known in waves if abs(known - strongest) < 2 * rate / _PIECE)
            waves[next(same, strongest)] += peaks
    folds = bool((ratios[: machine.line_count] <= 1).any())
    return [_wave(machine, frequency, peaks, rate, folds) for frequency, peaks in waves.items()]


def _wave(machine: Machine, frequency: float, peaks: list[_Peak], rate: float, folds: bool) -> str:
    names = list(dict.fromkeys(machine.channels[peak.channel] for peak in peaks))
    start, stop = min(peak.start for peak in peaks), max(peak.stop for peak in peaks)
    alias = kilohertz(abs(frequency - rate * round(frequency / rate)))
    fate = f"Lines at that rate fold it to {alias}, so an event there may be its alias"
    if not folds:
        fate = "It is filtered out, and so is missing from the events"
    return (
        f"{_first_of(names)}: an oscillation near {kilohertz(frequency)}, between "
        f"{1e3 * start:.6g} and {1e3 * stop:.6g} ms, is too fast for the time base, whose rate "
        f"shows up to {kilohertz(rate / 2)}. {fate}. `time_base` and [prior] max_rate set that."
    )


def _first_of(names: list[str]) -> str:
    return names[0] + f" and {len(names) - 1} more" * (len(names) > 1)


def _peaks(trace: Trace, channel: int, within: np.ndarray, rate: float) -> list[_Peak]:
    """The pieces of a trace whose spectrum has a sharp peak above half this rate.

    Noise, turbulence and sudden changes have broad spectra, and so they raise the background too.
    """
    from scipy import signal  # Slow to load, and most shots have no faster samples.

    kept = slice(*np.searchsorted(trace.time, within[[0, -1]]))
    own = Trace(trace.time[kept], trace.values[kept]).present()
    if len(own.time) < 2 * _AROUND:
        return []
    step, longest = np.median(np.diff(own.time)), max(map(len, unbroken(own.time)))
    length = min(round(_PIECE / (rate * step)), longest)
    if length < 2 * _AROUND:
        return []
    time, values = (sliding_window_view(x, length)[:: length // 2] for x in (own.time, own.values))
    even = np.abs((time[:, -1] - time[:, 0]) / (step * (length - 1)) - 1) < 0.05
    if not even.any():
        return []
    frequency, power = signal.periodogram(values[even], 1 / step, "hann", detrend="linear")
    peak = (power * (frequency > rate / 2)).argmax(axis=1)
    pieces, first = np.arange(len(power)), np.clip(peak - _AROUND // 2, 0, len(frequency) - _AROUND)
    height, about = power[pieces, peak], sliding_window_view(power, _AROUND, axis=1)[pieces, first]
    background = np.median(about, axis=1) + 1e-12 * np.mean(own.values**2) * step
    # The skirt of a wave just below the limit is no peak.
    found = (height > _STRIKING * background) & (height > power[pieces, peak - 1])
    found &= height > _SHARE * power.sum(axis=1)
    ends = time[:, [0, -1]][even][found].T
    sizes = frequency[peak[found]], height[found] / background[found]
    return [_Peak(channel, *row) for row in zip(*ends, *sizes, strict=True)]
