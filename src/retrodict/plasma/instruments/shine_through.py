"""Shine-through detectors: the part of a neutral beam that crosses the plasma."""

from typing import Any, ClassVar

import numpy as np
from pydantic import Field, StrictFloat

from retrodict.plasma.instruments.line import Line, LineInstrument

_FAINTEST = 1e-4  # Noise takes a transmission to zero and below, where it has no logarithm.


class ShineThrough(LineInstrument):
    """Reads the transmitted fraction exp(−σ∫nₑ dl), with σ the `cross_section` in m²."""

    kind: ClassVar[str] = "shine_through"
    unit: ClassVar[str] = "fraction"
    largest: ClassVar[float] = 500.0
    units: ClassVar[dict[str, float]] = {"fraction": 1.0, "%": 0.01, "": 1.0}

    cross_section: StrictFloat = Field(gt=0)
    beams: tuple[Line, ...]

    @property
    def listed(self) -> tuple[Line, ...]:
        return self.beams

    def reading(self, integral: Any) -> Any:
        return integral.__array_namespace__().exp(-self.cross_section * super().reading(integral))

    def integral(self, reading: np.ndarray) -> np.ndarray:
        return super().integral(-np.log(np.maximum(reading, _FAINTEST)) / self.cross_section)
