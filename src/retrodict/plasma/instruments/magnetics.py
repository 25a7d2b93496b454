"""Magnetic probes on the wall."""

from typing import ClassVar

import numpy as np
from pydantic import StrictFloat

from retrodict.plasma.instruments.base import Channel, Instrument


class Probe(Channel):
    """A probe at `angle` degrees, counter-clockwise from the x axis."""

    angle: StrictFloat


class Magnetics(Instrument):
    """Reads an offset for each probe, plus a gain times each mode at the probe's angle."""

    kind: ClassVar[str] = "magnetics"
    unit: ClassVar[str] = "T"
    largest: ClassVar[float] = 100.0
    units: ClassVar[dict[str, float]] = {"T": 1.0, "mT": 1e-3, "µT": 1e-6, "G": 1e-4}

    probes: tuple[Probe, ...]

    @property
    def listed(self) -> tuple[Probe, ...]:
        return self.probes

    @property
    def angles(self) -> np.ndarray:
        """The enabled probes' angles in radians."""
        return np.radians([probe.angle for probe in self.probes if probe.enabled])
