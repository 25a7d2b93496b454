"""From a shot's arrays to each channel's readings in SI, on its own time base."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from retrodict.errors import InputError
from retrodict.plasma.instruments import Channel, Instrument
from retrodict.plasma.machine import Machine
from retrodict.plasma.readers.array import Array, check_size
from retrodict.plasma.readers.contents import Contents, Signal

_LATEST = 1e10  # s. Seconds since 1970 pass.


@dataclass(frozen=True, eq=False)
class Trace:
    """Times in s, strictly increasing, and readings: NaN where missing, and all NaN if dead."""

    time: np.ndarray
    values: np.ndarray

    @property
    def count(self) -> int:
        return int(np.isfinite(self.values).sum())

    def present(self) -> "Trace":
        """Without the missing samples."""
        kept = np.isfinite(self.values)
        return self if kept.all() else Trace(self.time[kept], self.values[kept])

    def sampled(self, time: np.ndarray) -> np.ndarray:
        """Samples at the times that they are nearest to, each used once at most; otherwise NaN."""
        if np.array_equal(time, self.time):
            return self.values
        own, values = self.present(), np.full(len(time), np.nan)
        bounds = np.searchsorted(nearest(time, own.time), np.arange(len(time) + 1))
        rows = np.flatnonzero(np.diff(bounds))
        picked = nearest(own.time, time[rows]).clip(bounds[rows], bounds[rows + 1] - 1)
        near = np.abs(own.time[picked] - time[rows]) <= np.median(np.diff(time))
        values[rows[near]] = own.values[picked[near]]
        return values


def nearest(time: np.ndarray, to: np.ndarray) -> np.ndarray:
    """The index of the time that is nearest to each of `to`."""
    # Just off the middle, so that rounding does not settle the ties of interleaved clocks.
    return np.searchsorted(time[:-1] + 0.499 * np.diff(time), to)


def read_traces(
    contents: Contents, machine: Machine, signals: list[Signal]
) -> tuple[list[Trace], str | None]:
    """A trace for each of the machine's channels, and the unit of emission if it has one."""
    channels = machine.enabled
    needed = {array for signal in signals for array in signal if array}
    check_size(contents.place, sum(array.bytes for array in needed))
    _check_distinct(channels, signals)
    unit = cache(contents.unit)
    traces: list[Trace] = []
    with np.errstate(over="ignore", invalid="ignore"):
        for instrument, span in machine.spans:
            pairs = list(zip(channels[span], signals[span], strict=True))
            raw = [_raw(c, found, unit(found.clock) if found.clock else "") for c, found in pairs]
            for (channel, (array, _)), trace, dead in zip(pairs, raw, _dead(raw), strict=True):
                if dead:
                    traces.append(Trace(trace.time, np.full(len(trace.time), np.nan)))
                else:
                    traces.append(_calibrated(instrument, channel, array, trace, unit(array)))
    if not any(trace.count for trace in traces[: machine.line_count]):
        raise InputError(
            f"{contents.place}: no chord or beam has any reading, so there is nothing to "
            "reconstruct from. Check that the export holds the data."
        )
    if machine.emission is None:
        return traces, None
    cameras = zip(machine.emission.enabled, signals, strict=False)
    return traces, _one_unit({array: c.unit or unit(array) for c, (array, _) in cameras})


def _check_distinct(channels: tuple[Channel, ...], signals: list[Signal]) -> None:
    readers: dict[tuple[Array, int | None], str] = {}
    for channel, (array, _) in zip(channels, signals, strict=True):
        if (first := readers.setdefault((array, channel.index), channel.name)) != channel.name:
            raise array.error(
                f"both {first!r} and {channel.name!r} read it. Give each its own `source`, or "
                "its `index` in a matrix"
            )


def _raw(channel: Channel, signal: Signal, clock_unit: str) -> Trace:
    """The file's numbers for a channel, against seconds."""
    array, clock = signal
    numbers = _vector(array, channel.index, clock)
    if len(numbers) < 2:
        raise array.error(
            f"a shot needs at least 2 rows of readings, and this has {len(numbers)}. "
            "Export a longer stretch"
        )
    if clock is None:
        time = np.arange(len(numbers)) / (channel.rate or 1)
    else:
        time = _vector(clock, channel.index if clock.numbers.squeeze().ndim > 1 else None, None)
        if len(array.axes) == 1 and array.axes == clock.axes and channel.index is None:
            time = time[: len(numbers)]  # netCDF-4 stores only what was written.
        if len(time) != len(numbers):
            raise array.error(
                f"has {len(numbers)} samples, but its time base {'/'.join(clock.path)!r} has "
                f"{len(time)}. Give the name of the right one as `time` in the machine file"
            )
        try:
            size = channel.seconds(clock_unit)
        except ValueError as error:
            raise clock.error(error) from None
        _check_time(clock, time, numbers, size)
        timed = np.isfinite(time)
        time, numbers = time[timed] * size, numbers[timed]
    if channel.saturation:
        low, high = channel.saturation
        numbers = np.where((low < numbers) & (numbers < high), numbers, np.nan)
    return Trace(time - channel.delay, numbers)


def _vector(array: Array, index: int | None, clock: Array | None) -> np.ndarray:
    """An array's one series, or that at `index` among the several of a matrix."""
    numbers = np.atleast_1d(array.numbers.squeeze())
    if numbers.ndim == 1 and not index:
        return numbers
    if numbers.ndim != 2 or index is None:
        raise array.error(
            f"has the shape {array.numbers.shape}. A channel is a vector, or else one row or "
            "column of a matrix, whose `index` from 0 the machine file gives"
        )
    rows = numbers if _time_axis(array, numbers.shape, clock) else numbers.T
    if index >= len(rows):
        raise array.error(f"holds {len(rows)} signals, and index = {index}. Count them from 0")
    return rows[index]


def _time_axis(array: Array, shape: tuple[int, ...], clock: Array | None) -> int:
    if clock and len(array.axes) == 2 and len(clock.axes) == 1 and clock.axes[0] in array.axes:
        return array.axes.index(clock.axes[0])
    if shape[0] == shape[1]:
        raise array.error("is square, so either axis could be time. Save one vector a channel")
    length = clock.numbers.size if clock else 0
    return shape.index(length if length in shape else max(shape))


def _check_time(clock: Array, time: np.ndarray, numbers: np.ndarray, size: float) -> None:
    """A time may be missing only with its reading, as where a short signal is padded."""
    for row in np.flatnonzero(np.isnan(time) & np.isfinite(numbers))[:1]:
        raise clock.error("the time is missing. Fill it in, or delete the row", row)
    for row in np.flatnonzero(np.abs(time) * size > _LATEST)[:1]:
        raise clock.error(f"{time[row] * size:.4g} s is no real time. Check the unit", row)
    rows = np.flatnonzero(np.isfinite(time))
    for stall in np.flatnonzero(np.diff(time[rows] * size) <= 0)[:1]:
        before, now = (f"{value:.12g}" for value in time[rows[stall : stall + 2]])
        cause = f"time runs backwards, from {before} to {now}. Sort the rows, one shot to a file"
        if before == now:
            cause = f"the time {now} repeats. Delete the repeat, or save times with more digits"
        raise clock.error(cause, rows[stall + 1])


def _dead(traces: list[Trace]) -> np.ndarray:
    """Which of one instrument's channels are empty, or flat while another varies, or all zero."""
    low = np.array([np.fmin.reduce(trace.values, initial=np.nan) for trace in traces])
    high = np.array([np.fmax.reduce(trace.values, initial=np.nan) for trace in traces])
    silent = not np.nan_to_num([low, high]).any()
    lone = np.array([len(trace.time) < 2 for trace in traces])
    return np.isnan(low) | lone | ((low == high) & (low < high).any()) | silent


def _calibrated(
    instrument: Instrument, channel: Channel, array: Array, raw: Trace, unit: str
) -> Trace:
    try:
        values = channel.readings(raw.time, raw.values, unit)
    except ValueError as error:
        raise array.error(error) from None
    for row in np.flatnonzero(np.abs(values) > instrument.largest)[:1]:
        cause = (
            f"{values[row]:.4g} {instrument.unit} is no real reading. If it stands for a missing "
            "one, leave the cell empty or write NaN; otherwise check the unit"
        )
        raise array.error(cause, row)
    return replace(raw, values=values)


def _one_unit(units: dict[Array, str]) -> str | None:
    stated = [(array, unit) for array, unit in units.items() if unit]
    for array, unit in stated:
        if unit != stated[0][1]:
            cause = f"its unit differs from [{stated[0][1]}]. Give emission in one unit"
            raise array.error(cause)
    return stated[0][1] if stated else None
