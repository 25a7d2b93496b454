"""What every instrument has: named channels, a unit and a noise law."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Annotated, ClassVar, Self

import numpy as np
from pydantic import BeforeValidator, StrictBool, StringConstraints, model_validator

from retrodict.files.schema import Table
from retrodict.plasma.units import conversion


class Channel(Table):
    """One signal, and one column of the shot file."""

    name: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
    enabled: StrictBool = True


def _check_term(term: object) -> object:
    for value in term if isinstance(term, list | tuple) else [term]:
        if type(value) is bool or not (isinstance(value, int | float) and 0 <= value < math.inf):
            raise ValueError(
                f"got {value!r}. Give a number that is 0 or more, or a list of one for each channel"
            )
    return term


Term = Annotated[float | tuple[float, ...], BeforeValidator(_check_term)]


class NoiseTerms(Table):
    """variance = constant² + proportional²·|μ| + relative²·μ² + known², for a reading μ in SI.

    A term is one number, or one for each listed channel, disabled ones included.
    """

    constant: Term = 0.0
    proportional: Term = 0.0
    relative: Term = 0.0
    known: Term = 0.0


class Instrument(Table):
    """Channels that measure the same quantity."""

    kind: ClassVar[str]
    """The name of its table in the machine file."""
    unit: ClassVar[str]
    """The SI unit of its readings."""
    largest: ClassVar[float]
    """No real reading is larger, in `unit`."""
    units: ClassVar[dict[str, float]]
    """The units a shot file may use, each with its size in `unit`."""

    noise: NoiseTerms | None = None

    @property
    @abstractmethod
    def listed(self) -> Sequence[Channel]:
        """Every channel in the machine file, disabled ones included."""

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the enabled channels."""
        return tuple(channel.name for channel in self.listed if channel.enabled)

    def noise_terms(self) -> np.ndarray | None:
        """Constant, proportional, relative and known terms, (4, channels); None if to be fitted."""
        if self.noise is None:
            return None
        enabled = np.array([channel.enabled for channel in self.listed], dtype=bool)
        return np.array([np.broadcast_to(term, enabled.shape)[enabled] for _, term in self.noise])

    def to_si(self, unit: str) -> float:
        """The factor from a column's unit to `self.unit`; ValueError if there is none."""
        return conversion(unit, self.units)

    @model_validator(mode="after")
    def _check_noise(self) -> Self:
        for key, term in self.noise or ():
            if isinstance(term, tuple) and len(term) != len(self.listed):
                raise ValueError(
                    f"noise.{key} has {len(term)} values for {len(self.listed)} channels. "
                    "Give one number, or one for each channel, disabled ones included"
                )
        terms = self.noise_terms()
        if terms is not None and not terms.any(axis=0).all():
            silent = self.names[terms.any(axis=0).argmin()]
            raise ValueError(
                f"every noise term is zero for {silent!r}, and no reading is exact. "
                "Give a positive term, or leave `noise` out to have it fitted"
            )
        return self
