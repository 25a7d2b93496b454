"""Magnetic probes on the wall."""

from typing import ClassVar, Literal

import numpy as np
from pydantic import StrictFloat

from retrodict.plasma.instruments.base import Instrument
from retrodict.plasma.instruments.channel import Channel
from retrodict.plasma.units import is_among

_TESLAS = {"T": 1.0, "mT": 1e-3, "µT": 1e-6, "G": 1e-4, "kG": 0.1}
_RATES = {f"{unit}/s": size for unit, size in _TESLAS.items()}


class Probe(Channel):
    """A probe at `angle` degrees, counter-clockwise from the x axis."""

    raw_keys: ClassVar[tuple[str, ...]] = (*Channel.raw_keys, "reads")
    units: ClassVar[dict[str, float]] = _TESLAS | _RATES

    angle: StrictFloat
    reads: Literal["B", "dB/dt"] | None = None

    def readings(self, time: np.ndarray, numbers: np.ndarray, stated: str) -> np.ndarray:
        values, unit = super().readings(time, numbers, stated), self.unit_of(stated)
        is_rate = is_among(unit, _RATES)
        if self.reads and is_rate != (self.reads == "dB/dt"):
            raise ValueError(
                f"reads = {self.reads!r} does not go with the unit [{unit}]. "
                "B is in the likes of [T], and dB/dt in the likes of [T/s]"
            )
        return _integrated(time, values) if is_rate else values


def _integrated(time: np.ndarray, rate: np.ndarray) -> np.ndarray:
    """The trapezoid rule, which shifts no phase. Its constant joins the probe's offset."""
    present = np.isfinite(rate)
    areas = np.diff(time[present]) * (rate[present][1:] + rate[present][:-1]) / 2
    field = np.full(len(time), np.nan)
    field[present] = np.cumulative_sum(areas, include_initial=True)
    return field


class Magnetics(Instrument):
    """Reads an offset for each probe, plus a gain times each mode at the probe's angle."""

    kind: ClassVar[str] = "magnetics"
    unit: ClassVar[str] = "T"
    largest: ClassVar[float] = 100.0
    list_key: ClassVar[str] = "probes"

    probes: tuple[Probe, ...]

    @property
    def listed(self) -> tuple[Probe, ...]:
        return self.probes

    @property
    def angles(self) -> np.ndarray:
        """The enabled probes' angles in radians."""
        return np.radians([probe.angle for probe in self.probes if probe.enabled])
