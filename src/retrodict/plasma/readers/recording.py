"""A shot as it was recorded, and the machine as it was for that shot."""

import os
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from retrodict.errors import InputError
from retrodict.plasma.machine import Machine, machine_of, read_document
from retrodict.plasma.readers import Files, ShotSource
from retrodict.plasma.readers.array import check_size
from retrodict.plasma.readers.contents import Contents
from retrodict.plasma.readers.imas import Ids
from retrodict.plasma.readers.section import with_geometry
from retrodict.plasma.readers.traces import Trace, read_traces

MachineSource: TypeAlias = str | os.PathLike[str] | Machine | None


@dataclass(frozen=True, eq=False)
class Recording:
    """A trace for each of `machine.channels`. `place` names the shot in messages."""

    machine: Machine
    traces: list[Trace]
    place: str
    name: str
    emission_unit: str | None
    notes: tuple[str, ...]

    @property
    def dead(self) -> tuple[str, ...]:
        pairs = zip(self.machine.channels, self.traces, strict=True)
        return tuple(name for name, trace in pairs if not trace.count)

    @cached_property
    def clock(self) -> np.ndarray:
        """The times of the longest live channel of the first instrument that has one."""
        live = ([t for t in self.traces[span] if t.count] for _, span in self.machine.spans)
        traces = next(filter(None, live))
        time = max((trace.time for trace in traces), key=len)
        # In a table shared with faster instruments, most rows hold none of its readings.
        filled = [np.isfinite(t.values) for t in traces if np.array_equal(t.time, time)]
        own = time[np.any(filled, axis=0)]
        is_sparse = len(own) > 1 and np.median(np.diff(own)) > 1.5 * np.median(np.diff(time))
        return own if is_sparse else time

    @cached_property
    def time_base(self) -> np.ndarray:
        """The times at which to reconstruct, before any averaging."""
        if (name := self.machine.time_base) is None or name in self.dead:
            return self.clock
        return self.traces[self.machine.channels.index(name)].time


def read_recording(shot: ShotSource, machine: MachineSource) -> Recording:
    """Read and check a shot. An IMAS file supplies the chords that `machine` does not list."""
    with ExitStack() as stack:
        files = Files(shot, stack)
        arrays = files.arrays
        if ids := Ids.among(arrays):
            replaced = set(ids.arrays)
            arrays = [*ids.signals(), *(array for array in arrays if array not in replaced)]
        setup, notes = _machine(machine, ids, files.place)
        setup, overridden = setup.for_shot(files.stem)
        sought = [name for c in setup.enabled for name in (c.source or c.name, c.time) if name]
        contents = Contents(files.place, [*arrays, *files.columns(sought)])
        signals = contents.signals(setup.enabled)
        traces, unit = read_traces(contents, setup, signals)
    notes += overridden + contents.spare_clocks(signals)
    recording = Recording(setup, traces, files.place, files.name, unit, tuple(notes))
    _check_clocks(recording)
    return recording


def _machine(given: MachineSource, ids: Ids | None, place: str) -> tuple[Machine, list[str]]:
    if isinstance(given, Machine):
        return given, []
    if given is None and ids is None:
        raise InputError(
            f"{place}: a machine file is needed. Only an IMAS interferometer file, with "
            "channel/n_e_line/data, carries its own geometry. Give one as `machine`."
        )
    document, source = ({}, place) if given is None else (read_document(given), str(given))
    notes: list[str] = []
    table = document.get("interferometer", {})
    if ids and isinstance(table, dict) and "chords" not in table:
        document, notes = with_geometry(ids, document, source)
    return machine_of(document, source), notes


def _check_clocks(recording: Recording) -> None:
    for clock in (recording.clock, recording.time_base):
        check_size(recording.place, clock.nbytes * len(recording.traces))
        for name, trace in zip(recording.machine.channels, recording.traces, strict=True):
            if trace.count and (trace.time[0] > clock[-1] or trace.time[-1] < clock[0]):
                raise InputError(
                    f"{recording.place}: {name!r} runs from {trace.time[0]:g} to "
                    f"{trace.time[-1]:g} s, and misses the shot's time base, from {clock[0]:g} to "
                    f"{clock[-1]:g} s. Check its `time_unit` and `delay`, or set enabled = false."
                )
