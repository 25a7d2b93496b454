"""Emission cameras: soft X-ray, bolometer or visible."""

from typing import ClassVar

from pydantic import Field, StrictFloat

from retrodict.plasma.instruments.line import Line, LineInstrument


class EmissionChord(Line):
    """A camera's line of sight, with its calibration."""

    gain: StrictFloat = Field(default=1.0, gt=0)

    @property
    def weight(self) -> float:
        return self.gain * super().weight

    def size(self, unit: str) -> float:
        return 1.0


class Emission(LineInstrument):
    """Reads gain × ∫ε dl, in whatever unit the shot file uses."""

    kind: ClassVar[str] = "emission"
    unit: ClassVar[str] = "a.u."
    largest: ClassVar[float] = 1e29
    list_key: ClassVar[str] = "chords"

    chords: tuple[EmissionChord, ...]

    @property
    def listed(self) -> tuple[EmissionChord, ...]:
        return self.chords
