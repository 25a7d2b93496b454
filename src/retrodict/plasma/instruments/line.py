"""Instruments that integrate the field along straight lines."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, Field, StrictFloat, model_validator

from retrodict.plasma.instruments.base import Instrument
from retrodict.plasma.instruments.channel import Channel


def _check_point(point: object) -> object:
    if not isinstance(point, list | tuple) or len(point) != 2:
        raise ValueError(f"got {point!r:.60}. Give two numbers, [x, y] in metres")
    return point


Point = Annotated[tuple[StrictFloat, StrictFloat], BeforeValidator(_check_point)]


class Line(Channel):
    """A line of sight: its ends in the section (m), and its tilt out of that plane (degrees)."""

    start: Point
    end: Point
    tilt: StrictFloat = Field(default=0.0, gt=-90, lt=90)
    passes: int = Field(default=1, ge=1, le=100, strict=True)
    calibration_sd: StrictFloat = Field(default=0.0, ge=0, le=0.5)

    @property
    def weight(self) -> float:
        """What the channel sees for each unit of the in-plane line integral."""
        return self.passes / math.cos(math.radians(self.tilt))

    def clipped(self, wall_radius: float) -> np.ndarray | None:
        """The ends, (2, 2), of the part inside the wall; None if there is no such part."""
        start, length = np.array(self.start), math.dist(self.start, self.end)
        direction = (np.array(self.end) - start) / length
        nearest = -start @ direction
        half = math.sqrt(max(wall_radius**2 - np.sum((start + nearest * direction) ** 2), 0))
        enters, leaves = max(nearest - half, 0), min(nearest + half, length)
        return start + np.outer([enters, leaves], direction) if enters < leaves else None

    @model_validator(mode="after")
    def _check_length(self) -> Self:
        if self.start == self.end:
            raise ValueError(
                f"start and end are both {list(self.start)}, so the line has no length. "
                "Give its two ends"
            )
        return self


class LineInstrument(Instrument):
    """An instrument whose readings are a function of line integrals: by default, linear."""

    @property
    @abstractmethod
    def listed(self) -> Sequence[Line]:
        """Every line in the machine file, disabled ones included."""

    @property
    def lines(self) -> tuple[Line, ...]:
        """The enabled lines."""
        return tuple(line for line in self.listed if line.enabled)

    @property
    def weights(self) -> np.ndarray:
        """Each channel's factor on its in-plane line integral, from tilt, passes and gain."""
        return np.array([line.weight for line in self.lines])

    @property
    def calibration_sds(self) -> np.ndarray:
        """The relative standard deviation of each channel's gain; 0 where it is taken as exact."""
        return np.array([line.calibration_sd for line in self.lines])

    def segments(self, wall_radius: float) -> np.ndarray:
        """The lines clipped to the wall, in m, indexed [channel, start or end, x or y]."""
        return np.array([line.clipped(wall_radius) for line in self.lines])

    def reading(self, integral: Any) -> Any:
        """Readings from in-plane line integrals (..., channels), in NumPy or JAX."""
        xp = integral.__array_namespace__()
        return integral * xp.asarray(self.weights, dtype=xp.result_type(integral, 1.0))

    def integral(self, reading: np.ndarray) -> np.ndarray:
        """In-plane line integrals from readings (..., channels): the inverse of `reading`."""
        return reading / self.weights
