"""A shot's statistics over time, and the times at which they can be believed."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import xarray as xr

from retrodict.plasma.machine import Machine

_DARK = 0.05  # Below this share of the shot's largest inventory, there is no plasma.
_FAINT = 3  # Nor is there where no line's fit is this many times its noise.
_FEW_LINES = 5  # A mode's shape has as many complex terms, so any n fits what these lines read.


class Event(NamedTuple):
    kind: str
    mode: int
    times: np.ndarray
    """The positions at which it is seen, in order."""
    probability: float
    amplitude: float = np.nan
    frequency: float = np.nan
    doubts: tuple[str, ...] = ()

    def overlaps(self, other: "Event") -> bool:
        return bool(self.times[0] <= other.times[-1] and other.times[0] <= self.times[-1])

    def doubted(self, **doubts: object) -> "Event":
        """With those of the named ambiguities that hold."""
        names = (name.replace("_", " ") for name, holds in doubts.items() if holds)
        return self._replace(doubts=tuple(dict.fromkeys([*self.doubts, *names])))


@dataclass(frozen=True, eq=False)
class Timeline:
    table: xr.Dataset
    machine: Machine

    def __getitem__(self, name: str) -> np.ndarray:
        return self.table.variables[name].values

    @property
    def time(self) -> np.ndarray:
        return self["time"]

    @property
    def threshold(self) -> float:
        return self.machine.prior.event_threshold

    @property
    def interval(self) -> float:
        return self.table.attrs["interval"]

    @property
    def highest(self) -> float:
        """The highest frequency that is sought."""
        return min(0.5 / self.interval, self.machine.prior.max_frequency or np.inf)

    @property
    def folding(self) -> float:
        """The frequency above which waves are aliased. Averaging down removes those below it."""
        return 0.5 / self.interval * self.table.attrs["averaged"]

    @property
    def window(self) -> float:
        """The length of a full window, in s."""
        return self.machine.prior.window * self.interval

    @functools.cached_property
    def lit(self) -> np.ndarray:
        """Where there is a plasma."""
        lines = self.machine.line_instruments
        empty = np.concatenate([part.reading(np.zeros(len(part.names))) for part in lines])
        fit, noise, observed = (self[n][:, : len(empty)] for n in ("fit", "noise", "observed"))
        seen = ((np.abs(fit - empty) > _FAINT * noise) & np.isfinite(observed)).any(axis=1)
        return seen & (self["inventory"][1] > _DARK * self.fullest)

    @functools.cached_property
    def fullest(self) -> float:
        """The largest inventory that the data vouch for: where they fit, and bound it highest."""
        return float(self["inventory"][1, self._peak])

    @functools.cached_property
    def signal(self) -> np.ndarray:
        """The sum of the live lines' fitted integrals, over its value at the `fullest` time."""
        spans = zip(self.machine.line_instruments, self.machine.spans, strict=False)
        integrals = np.hstack([lines.integral(self["fit"][:, span]) for lines, (_, span) in spans])
        total = integrals @ np.isfinite(self["observed"][:, : integrals.shape[1]]).any(axis=0)
        return total / total[self._peak]

    @property
    def _peak(self) -> int:
        return int((self["inventory"][0] * self["fits"]).argmax())

    @functools.cached_property
    def sound(self) -> np.ndarray:
        """Where there is a plasma, and the model fits it."""
        return self.lit & self["fits"]

    @functools.cached_property
    def unmixed(self) -> np.ndarray:
        """Where chains were run, and did not mix."""
        return ~self["mixed"] & (not self.table.attrs["approximate"])

    def stretches(self, mask: np.ndarray, gap: float) -> list[np.ndarray]:
        """The mask's positions, split at gaps longer than `gap` windows and at breaks in time."""
        times = np.flatnonzero(mask)
        steps = np.diff(self.time[times])
        apart = steps > np.where(np.diff(times) > 1, gap, max(gap, 1)) * self.window
        return np.split(times, np.flatnonzero(apart) + 1) if len(times) else []

    def unnumbered(self, times: np.ndarray) -> bool:
        """Whether there are too few lines to tell one mode number from another, and no probes."""
        read = np.isfinite(self["observed"][times]).any(axis=0)
        lines, probes = np.split(read, [self.machine.line_count])
        return bool(lines.sum() <= _FEW_LINES and not probes.any())

    def unplaced(self, times: np.ndarray) -> bool:
        """Whether the lines place the plasma far better across themselves than along."""
        covariance = np.median(self["centroid_covariance"][times], axis=0)
        least, most = np.sqrt(np.maximum(np.linalg.eigvalsh(covariance), 0))
        return bool(most > 5 * least and most * self["steepness"][times].mean() > self.threshold)
