"""What goes wrong in an instrument."""

import math
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from retrodict.errors import InputError
from retrodict.plasma.machine import Machine

Kind = Literal["jump", "wrap", "spike", "saturation", "gain", "dead"]


@dataclass(frozen=True)
class Fault:
    """A fault of one channel, from `time` on, in seconds. By default it is there all shot.

    Attributes
    ----------
    kind : "jump" adds `size` fringes, as a ramp over `duration` or else as a step. "wrap" folds
        the phase into ±π. "spike" adds `size` times the channel's largest reading, for `duration`
        or else for one sample. "saturation" clips at `size` times that reading. "gain" multiplies
        by `size`. "dead" reads zero. These three and "wrap" end after any `duration`.
    """

    kind: Kind
    channel: str
    size: float = 1.0
    time: float = -math.inf
    duration: float = 0.0

    def __post_init__(self) -> None:
        if self.kind not in get_args(Kind):
            raise InputError(f"Unknown fault {self.kind!r}. Use {', '.join(get_args(Kind))}.")
        if not (math.isfinite(self.size) and 0 <= self.duration < math.inf):
            raise InputError(f"{self}: give a finite size, and a duration that is 0 or more.")
        if (self.kind in ("jump", "spike") or self.duration) and not math.isfinite(self.time):
            raise InputError(f"{self}: give its time, in seconds.")

    def apply(self, machine: Machine, time: np.ndarray, values: np.ndarray) -> None:
        """Spoil readings (times, channels) in place."""
        if self.channel not in machine.channels:
            raise InputError(
                f"{self}: the machine has no such channel. Use one such as {machine.channels[0]!r}."
            )
        trace, since = values[:, machine.channels.index(self.channel)], time - self.time
        during = (since >= 0) & (since < self.duration if self.duration else True)
        largest = np.abs(trace).max()
        match self.kind:
            case "jump":
                share = np.clip(since / self.duration, 0, 1) if self.duration else since >= 0
                trace += self.size * self._fringe(machine) * share
            case "wrap":
                fringe = self._fringe(machine)
                trace[during] -= fringe * np.round(trace[during] / fringe)
            case "spike":
                trace[np.flatnonzero(during)[: None if self.duration else 1]] += self.size * largest
            case "saturation":
                trace[during] = trace[during].clip(-self.size * largest, self.size * largest)
            case "gain":
                trace[during] *= self.size
            case "dead":
                trace[during] = 0

    def _fringe(self, machine: Machine) -> float:
        chords = machine.interferometer
        fringes = dict(zip(chords.names, chords.fringes, strict=True)) if chords else {}
        if math.isnan(fringe := fringes.get(self.channel, math.nan)):
            raise InputError(
                f"{self}: only an interferometer's chords have fringes, and the machine file must "
                "give its `wavelength`."
            )
        return fringe
