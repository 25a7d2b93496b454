"""What every instrument has: named channels, a unit and a noise law."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Self, get_args

import numpy as np
from pydantic import BeforeValidator, model_validator

from retrodict.files.schema import Table
from retrodict.plasma.instruments.channel import Channel

_PERSONAL = ("name", "index", "start", "end", "angle")  # No two channels would share these.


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
    """Channels that measure the same quantity. A channel's key given here is their default."""

    kind: ClassVar[str]
    """The name of its table in the machine file."""
    unit: ClassVar[str]
    """The SI unit of its readings."""
    largest: ClassVar[float]
    """No real reading is larger, in `unit`."""
    list_key: ClassVar[str]
    """The key under which its channels are listed."""

    noise: NoiseTerms | None = None

    @property
    @abstractmethod
    def listed(self) -> Sequence[Channel]:
        """Every channel in the machine file, disabled ones included."""

    @property
    def enabled(self) -> tuple[Channel, ...]:
        return tuple(channel for channel in self.listed if channel.enabled)

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the enabled channels."""
        return tuple(channel.name for channel in self.enabled)

    def noise_terms(self) -> np.ndarray | None:
        """Constant, proportional, relative and known terms, (4, channels); None if to be fitted."""
        if self.noise is None:
            return None
        enabled = np.array([channel.enabled for channel in self.listed], dtype=bool)
        return np.array([np.broadcast_to(term, enabled.shape)[enabled] for _, term in self.noise])

    def with_noise_scaled(self, factors: np.ndarray) -> Self:
        """The instrument with each enabled channel's stated noise multiplied by its factor."""
        if self.noise is None or (factors == 1).all():
            return self
        listed = np.ones(len(self.listed))
        listed[[channel.enabled for channel in self.listed]] = factors
        terms = {key: tuple(np.multiply(term, listed).tolist()) for key, term in self.noise}
        return self.model_copy(update={"noise": NoiseTerms(**terms)})

    @model_validator(mode="before")
    @classmethod
    def _share_keys(cls, given: Any) -> Any:
        channel, _ = get_args(cls.model_fields[cls.list_key].annotation)
        keys = [key for key in channel.model_fields if key not in _PERSONAL]
        return cls.hand_down(given, keys, [cls.list_key])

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
