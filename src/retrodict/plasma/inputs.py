"""From the user's files to the shot that is reconstructed."""

import math
from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np

from retrodict.errors import InputError
from retrodict.files.schema import suggestion
from retrodict.files.table import name_key
from retrodict.plasma.machine import Machine
from retrodict.plasma.readers import ShotSource
from retrodict.plasma.readers.recording import MachineSource, Recording, read_recording
from retrodict.plasma.readers.traces import Trace, nearest
from retrodict.plasma.shot import Shot

if TYPE_CHECKING:
    from retrodict.plasma.cut import Cutter


def read_inputs(
    shot: ShotSource,
    machine: MachineSource = None,
    *,
    start: float | None = None,
    stop: float | None = None,
    hold_out: Sequence[str] = (),
) -> "Cutter":
    """Read, mend and resample a shot. Bad input is refused before anything slow is imported.

    Parameters
    ----------
    shot
        A file, a folder of files or an xarray Dataset.
    machine
        A machine or its file. An IMAS file needs none.
    start, stop
        The first and last time to keep, in s. Baselines and repairs still use the whole shot.
    hold_out
        Chords or beams to hide from the repairs and the fit.
    """
    recording = read_recording(shot, machine)
    held_out = _held_out(recording, hold_out)
    _stretch(recording.place, recording.time_base, start, stop)

    from retrodict.plasma.cut import Cutter
    from retrodict.plasma.faults import mend
    from retrodict.plasma.rate_notes import other_rates, too_fast
    from retrodict.plasma.sampling_rate import TimeBase

    # Faults are sought among samples as they were taken, since filters would smear a jump.
    taken, setup = Shot.of(recording), recording.machine
    is_hidden = np.isin(taken.channels, held_out)
    taken = replace(taken, values=np.where(is_hidden, np.nan, taken.values), held_out=held_out)
    mended = mend(taken, setup)

    base = TimeBase(recording.time_base, setup.prior.max_rate)
    kept = _stretch(recording.place, base.time, start, stop)
    raw = np.column_stack([base.resampled(trace)[kept] for trace in recording.traces])
    values = np.where(is_hidden, np.nan, raw)
    fringes = dict(enumerate(setup.interferometer.fringes if setup.interferometer else ()))
    traces = list(recording.traces)
    for index, trace in enumerate(traces):
        if not np.array_equal(taken.values[:, index], mended.values[:, index], equal_nan=True):
            traces[index] = _repaired(trace, taken, mended, index, fringes.get(index, 0))
            values[:, index] = base.resampled(traces[index])[kept]
    _check_readings(recording.place, base.time[kept], values[:, : setup.line_count])

    jumps, faults = mended.jumps, mended.faults
    first, last = -math.inf if start is None else start, math.inf if stop is None else stop
    ratios = np.array([base.ratio(trace) for trace in recording.traces])
    readings = replace(
        mended,
        time=base.time[kept],
        values=values,
        raw=raw,
        # A jump before the stretch shifts all of it.
        jumps=jumps[jumps["time"] <= last],
        faults=faults[~((faults["stop"] < first) | (faults["start"] > last))],
        notes=(
            *mended.notes,
            *other_rates(setup, ratios / base.factor),
            *too_fast(setup, traces, ratios, base.time[kept]),
        ),
    )
    return Cutter(readings, _with_noise_for(setup, ratios, base.factor), base.factor)


def _held_out(recording: Recording, names: Sequence[str]) -> tuple[str, ...]:
    machine = recording.machine
    live = [name for name in machine.channels[: machine.line_count] if name not in recording.dead]
    by_key = {name_key(name): name for name in live}
    names = [names] if isinstance(names, str) else list(map(str, names))
    for name in names:
        if name_key(name) not in by_key:
            raise InputError(
                f"hold_out: {name!r} is not a chord or beam with readings in {recording.place}. "
                f"{suggestion(name, live)}Choose among {', '.join(live):.300}."
            )
    chosen = tuple(dict.fromkeys(by_key[name_key(name)] for name in names))
    if len(chosen) == len(live):
        raise InputError("hold_out: that leaves no chord or beam to fit. Hold out fewer.")
    return chosen


def _stretch(place: str, time: np.ndarray, start: float | None, stop: float | None) -> slice:
    for name, value in (("start", start), ("stop", stop)):
        if value is not None and not (isinstance(value, Real) and not math.isnan(value)):
            raise InputError(f"{name}: received {value!r}. Give a time in seconds.")
    first, last = time[0] if start is None else start, time[-1] if stop is None else stop
    slack = 1e-3 * np.diff(time).min()  # A time as typed may differ from the file's by rounding.
    kept = slice(*np.searchsorted(time, [first - slack, last + slack]))
    if len(time[kept]) < 2:
        raise InputError(
            f"{place}: the stretch from {first:g} to {last:g} s holds {len(time[kept])} times, and "
            f"needs at least 2. The shot runs from {time[0]:g} to {time[-1]:g} s."
        )
    return kept


def _check_readings(place: str, time: np.ndarray, lines: np.ndarray) -> None:
    if np.isnan(lines).all():
        raise InputError(
            f"{place}: no chord or beam has a reading to fit from {time[0]:g} to {time[-1]:g} s. "
            "They are missing there, held out, or left out as faulty. Choose another stretch."
        )


def _repaired(trace: Trace, taken: Shot, mended: Shot, index: int, fringe: float) -> Trace:
    """A trace with the changes that were made to the nearest of its samples in `taken`."""
    seen = np.flatnonzero(np.isfinite(taken.values[:, index]))
    rows = seen[nearest(taken.time[seen], trace.time)]
    after = mended.values[rows, index]
    values = trace.values + (after - taken.values[rows, index])
    if fringe > 0:  # A sample that was passed over may lie across a wrap from its neighbour.
        values += fringe * np.round((after - values) / fringe)
    return Trace(trace.time, values)


def _with_noise_for(machine: Machine, ratios: np.ndarray, factor: int) -> Machine:
    """The Cutter takes every reading to average `factor` samples, and each averages its own."""
    scales = np.sqrt(factor / np.maximum(ratios, 1))
    instruments = {
        instrument.kind: instrument.with_noise_scaled(scales[span])
        for instrument, span in machine.spans
    }
    return machine.model_copy(update=instruments)
