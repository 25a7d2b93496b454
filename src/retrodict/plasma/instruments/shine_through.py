"""Shine-through detectors: the part of a neutral beam that crosses the plasma."""

from typing import Any, ClassVar

import numpy as np
from pydantic import Field, StrictFloat, field_validator

from retrodict.plasma.instruments.channel import between, check_interval
from retrodict.plasma.instruments.line import Line, LineInstrument
from retrodict.plasma.units import conversion

_FAINTEST = 1e-4  # Noise takes a transmission to zero and below, where it has no logarithm.
_FRACTIONS = (-0.5, 2.0)  # A beam whose median lies beyond these is not given as a fraction.


class Beam(Line):
    """A neutral beam. `reference` is its raw signal with no plasma, or two times that hold it."""

    raw_keys: ClassVar[tuple[str, ...]] = (*Line.raw_keys, "reference")
    units: ClassVar[dict[str, float]] = {"fraction": 1.0, "%": 0.01, "": 1.0}

    reference: StrictFloat | tuple[float, float] | None = None

    def readings(self, time: np.ndarray, numbers: np.ndarray, stated: str) -> np.ndarray:
        if self.reference is None:
            values = super().readings(time, numbers, stated)
        else:
            zero = self.zero(time, numbers)
            values = (numbers - zero) / _full_signal(time, numbers, self.reference, zero)
        if not _FRACTIONS[0] <= (median := np.nanmedian(values)) <= _FRACTIONS[1]:
            raise ValueError(
                f"a transmitted fraction cannot be {median:.3g}, this beam's median. Its unit may "
                "be [%]; a raw signal needs the right `reference` in the machine file"
            )
        return values

    def size(self, unit: str) -> float:
        try:
            return conversion(unit, self.units)
        except ValueError as error:
            raise ValueError(
                f"{error}. For a raw signal, add `reference` to the machine file: the signal "
                "with no plasma, or [start, stop] of a time with the beam on and no plasma"
            ) from None

    @field_validator("reference", mode="before")
    @classmethod
    def _check_reference(cls, given: object) -> object:
        if isinstance(given, list | tuple):
            return check_interval(given)
        if given is not None and type(given) not in (int, float):
            raise ValueError(f"got {given!r:.60}. Give a number, or two times as [start, stop]")
        return given


def _full_signal(
    time: np.ndarray, numbers: np.ndarray, reference: float | tuple[float, float], zero: float
) -> float:
    """What the whole beam adds to the signal."""
    if isinstance(reference, tuple):
        samples = between(time, numbers, reference, "reference") - zero
    else:
        samples = np.array([reference - zero])
    if abs(samples.mean()) <= 3 * samples.std():
        raise ValueError(
            f"the `reference` is {samples.mean():.3g} ± {samples.std():.3g} above the baseline, so "
            "the beam is off or unsteady there. Correct it, or set enabled = false"
        )
    return samples.mean()


class ShineThrough(LineInstrument):
    """Reads the transmitted fraction exp(−σ∫nₑ dl), with σ the `cross_section` in m²."""

    kind: ClassVar[str] = "shine_through"
    unit: ClassVar[str] = "fraction"
    largest: ClassVar[float] = 500.0
    list_key: ClassVar[str] = "beams"

    cross_section: StrictFloat = Field(gt=0)
    beams: tuple[Beam, ...]

    @property
    def listed(self) -> tuple[Beam, ...]:
        return self.beams

    def reading(self, integral: Any) -> Any:
        return integral.__array_namespace__().exp(-self.cross_section * super().reading(integral))

    def integral(self, reading: np.ndarray) -> np.ndarray:
        return super().integral(-np.log(np.maximum(reading, _FAINTEST)) / self.cross_section)
