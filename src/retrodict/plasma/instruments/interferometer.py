"""The interferometer: line-integrated electron density."""

import math
from typing import ClassVar

import numpy as np
from pydantic import StrictFloat, field_validator

from retrodict.plasma.instruments.channel import between
from retrodict.plasma.instruments.line import Line, LineInstrument
from retrodict.plasma.units import conversion, is_among

ELECTRON_RADIUS = 2.8179403205e-15  # m, CODATA 2022
WAVELENGTHS = (1e-9, 0.1)  # m
_FRINGES = {"rad": 1 / (2 * math.pi), "deg": 1 / 360, "fringes": 1.0}


class Chord(Line):
    """An interferometer's beam. A shot may give its phase rₑλ∫nₑ dl."""

    units: ClassVar[dict[str, float]] = {"m^-2": 1.0, "cm^-2": 1e4} | _FRINGES

    wavelength: StrictFloat | None = None

    @property
    def fringe(self) -> float | None:
        """The ∫nₑ dl that turns the phase by 2π, in m⁻²; None without a wavelength."""
        return self.wavelength and 2 * math.pi / (ELECTRON_RADIUS * self.wavelength)

    def readings(self, time: np.ndarray, numbers: np.ndarray, stated: str) -> np.ndarray:
        unit = self.unit_of(stated)
        if not is_among(unit, _FRINGES):
            return super().readings(time, numbers, stated)
        if self.fringe is None:
            raise ValueError(
                "a phase needs the laser's wavelength. "
                "Add `wavelength`, in metres, to [interferometer] in the machine file"
            )
        turns = numbers * (self.scale or 1.0) * conversion(unit, _FRINGES)
        if self.baseline:  # A phase that idles near ±π wraps to and fro.
            turns -= np.unwrap(between(time, turns, self.baseline, "baseline"), period=1).mean()
        return turns * self.fringe

    @field_validator("wavelength")
    @classmethod
    def _check_wavelength(cls, wavelength: float | None) -> float | None:
        if wavelength is not None and not WAVELENGTHS[0] <= wavelength <= WAVELENGTHS[1]:
            raise ValueError(
                f"{wavelength:g} is not between {WAVELENGTHS[0]} and {WAVELENGTHS[1]} m. "
                "Give it in metres: 433 µm is 433e-6"
            )
        return wavelength


class Interferometer(LineInstrument):
    """Reads ∫nₑ dl, over all of a chord's passes."""

    kind: ClassVar[str] = "interferometer"
    unit: ClassVar[str] = "m^-2"
    largest: ClassVar[float] = 1e26
    list_key: ClassVar[str] = "chords"

    chords: tuple[Chord, ...]

    @property
    def listed(self) -> tuple[Chord, ...]:
        return self.chords

    @property
    def fringes(self) -> np.ndarray:
        """Each enabled chord's fringe in m⁻²; NaN where it has no wavelength."""
        return np.array([chord.fringe for chord in self.chords if chord.enabled], dtype=float)

    @property
    def fringe(self) -> float | None:
        """The fringe that all enabled chords share, if there is one."""
        sizes = {chord.fringe for chord in self.chords if chord.enabled}
        return sizes.pop() if len(sizes) == 1 else None
