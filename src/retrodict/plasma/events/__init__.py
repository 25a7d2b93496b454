"""What happened in a shot, found from each time's statistics, so that no draws are needed."""

import pandas as pd
import xarray as xr

from retrodict.plasma.events.changes import changes
from retrodict.plasma.events.modes import modes, related
from retrodict.plasma.events.timeline import Event, Timeline
from retrodict.plasma.events.wobbles import wobbles
from retrodict.plasma.machine import Machine

COLUMNS = {
    "kind": str,
    "mode": int,
    **dict.fromkeys(["start", "stop", "probability", "amplitude", "frequency"], float),
    "ambiguity": str,
}


def find_events(table: xr.Dataset, machine: Machine) -> pd.DataFrame:
    """The events of a whole joined table, in order of their start."""
    line = Timeline(table, machine)
    waves = related(line, wobbles(line, modes(line)))
    rows = [_row(line, event) for event in [*waves, *changes(line, waves), *_failures(line)]]
    events = pd.DataFrame(rows, columns=list(COLUMNS)).astype(COLUMNS)
    return events.sort_values(["start", "mode", "kind"], ignore_index=True)


def _failures(line: Timeline) -> list[Event]:
    masks = {"misfit": ~line["fits"], "unmixed": line.unmixed}
    return [
        Event(kind, 0, times, 1.0)
        for kind, mask in masks.items()
        for times in line.stretches(mask, 0)
    ]


def _row(line: Timeline, event: Event) -> dict[str, object]:
    if event.kind not in ("misfit", "unmixed"):
        event = event.doubted(unmixed_chains=line.unmixed[event.times].mean() > 0.5)
    start, stop = line.time[event.times[[0, -1]]]
    return event._asdict() | {"start": start, "stop": stop, "ambiguity": ", ".join(event.doubts)}
