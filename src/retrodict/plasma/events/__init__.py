"""What happened in a shot, found from each time's statistics, so that no draws are needed."""

import pandas as pd
import xarray as xr

from retrodict.plasma.events.changes import changes
from retrodict.plasma.events.modes import modes, related
from retrodict.plasma.events.timeline import Event, Timeline
from retrodict.plasma.events.wobbles import wobbles
from retrodict.plasma.machine import Machine

_COLUMNS = {
    "kind": str,
    "mode": int,
    **dict.fromkeys(["start", "stop", "probability", "amplitude", "frequency"], float),
    "ambiguity": str,
}


def find_events(table: xr.Dataset, machine: Machine) -> pd.DataFrame:
    """The events of a whole joined table, in order of their start."""
    line = Timeline(table, machine)
    waves = related(line, wobbles(line, modes(line)))
    rows = [
        (
            *event[:2],
            *line.time[[event.times[0], event.times[-1]]],
            *event[3:6],
            _doubts(line, event),
        )
        for event in [*waves, *changes(line, waves), *_failures(line)]
    ]
    events = pd.DataFrame(rows, columns=list(_COLUMNS)).astype(_COLUMNS)
    return events.sort_values(["start", "mode", "kind"], ignore_index=True)


def _failures(line: Timeline) -> list[Event]:
    masks = {"misfit": ~line["fits"], "unmixed": line.unmixed}
    return [
        Event(kind, 0, times, 1.0)
        for kind, mask in masks.items()
        for times in line.stretches(mask, 0)
    ]


def _doubts(line: Timeline, event: Event) -> str:
    unmixed = event.kind not in ("misfit", "unmixed") and line.unmixed[event.times].mean() > 0.5
    return ", ".join([*event.doubts, *["unmixed chains"] * int(unmixed)])
