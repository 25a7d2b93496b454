"""The interferometer: line-integrated electron density."""

import math
from typing import ClassVar

from pydantic import StrictFloat, field_validator

from retrodict.plasma.instruments.line import Line, LineInstrument
from retrodict.plasma.units import conversion, spelling

ELECTRON_RADIUS = 2.8179403205e-15  # m, CODATA 2022
LONGEST_WAVELENGTH = 0.1  # m
_RADIANS = {"rad": 1.0, "deg": math.pi / 180, "fringes": 2 * math.pi}


class Interferometer(LineInstrument):
    """Reads ∫nₑ dl. A shot file may give the phase rₑλ∫nₑ dl instead."""

    kind: ClassVar[str] = "interferometer"
    unit: ClassVar[str] = "m^-2"
    largest: ClassVar[float] = 1e26
    units: ClassVar[dict[str, float]] = {"m^-2": 1.0, "cm^-2": 1e4}

    wavelength: StrictFloat | None = None
    chords: tuple[Line, ...]

    @property
    def listed(self) -> tuple[Line, ...]:
        return self.chords

    @property
    def fringe(self) -> float | None:
        """The ∫nₑ dl that turns the phase by 2π, in m⁻²; None without a wavelength."""
        return self.wavelength and 2 * math.pi / (ELECTRON_RADIUS * self.wavelength)

    def to_si(self, unit: str) -> float:
        factor = conversion(unit, self.units | _RADIANS)
        if spelling(unit) not in _RADIANS:
            return factor
        if self.wavelength is None:
            raise ValueError(
                "a phase needs the laser's wavelength. "
                "Add `wavelength`, in metres, to [interferometer] in the machine file"
            )
        return factor / (ELECTRON_RADIUS * self.wavelength)

    @field_validator("wavelength")
    @classmethod
    def _check_wavelength(cls, wavelength: float | None) -> float | None:
        if wavelength is not None and not 0 < wavelength <= LONGEST_WAVELENGTH:
            raise ValueError(
                f"{wavelength:g} is not between 0 and {LONGEST_WAVELENGTH} m. "
                "Give it in metres: 433 µm is 433e-6"
            )
        return wavelength
