"""A shot: what each channel read at each time."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from retrodict.plasma.machine import Machine
from retrodict.plasma.readers import ShotSource
from retrodict.plasma.readers.recording import Recording, read_recording

if TYPE_CHECKING:
    import pandas as pd

JUMPS = {"chord": str, "time": float, "fringes": float, "probability": float}
FAULTS = {"channel": str, "kind": str, "start": float, "stop": float, "size": float}


@dataclass(frozen=True, eq=False)
class Shot:
    """The readings of one discharge.

    Attributes
    ----------
    time : (times,) in s, strictly increasing.
    values : (times, channels) in each instrument's SI unit; NaN where missing.
    channels : the names of the columns of `values`, as in `Machine.channels`.
    dead : channels that are empty or flat all shot. Their values are NaN.
    name : the file's name.
    emission_unit : the unit of the emission chords, if the shot states one.
    raw : like `values`, before faults were mended and channels held out. By default, `values`.
    held_out : channels that the fit must predict without seeing. Their values are NaN.
    jumps : the fringe jumps repaired: chord, time, fringes, probability.
    faults : other faults found: channel, kind, start, stop, size.
    notes : sentences on what was chosen or changed in reading it.
    """

    time: np.ndarray
    values: np.ndarray
    channels: tuple[str, ...]
    dead: tuple[str, ...] = ()
    name: str = "shot"
    emission_unit: str | None = None
    raw: np.ndarray = field(default_factory=lambda: np.empty(0))
    held_out: tuple[str, ...] = ()
    jumps: "pd.DataFrame" = field(default_factory=lambda: _no_rows(JUMPS))
    faults: "pd.DataFrame" = field(default_factory=lambda: _no_rows(FAULTS))
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.raw.shape != self.values.shape:
            object.__setattr__(self, "raw", self.values)

    @classmethod
    def of(cls, recording: Recording) -> "Shot":
        """At the times of the leading instrument, each channel's nearest sample, unsmoothed."""
        time, channels = recording.clock, recording.machine.channels
        return cls(
            time,
            np.column_stack([trace.sampled(time) for trace in recording.traces]),
            channels,
            recording.dead,
            recording.name,
            recording.emission_unit,
            notes=recording.notes,
        )


def _no_rows(types: dict[str, type]) -> "pd.DataFrame":
    import pandas as pd  # Too slow to load before the input is known to be good.

    return pd.DataFrame({name: pd.Series(dtype=kind) for name, kind in types.items()})


def read_shot(shot: ShotSource, machine: Machine | None = None) -> Shot:
    """A shot's calibrated readings, neither mended nor averaged. Raises InputError on bad input."""
    return Shot.of(read_recording(shot, machine))
