"""One signal: where it is in the shot, and how its numbers become readings."""

from typing import Annotated, ClassVar, Self

import numpy as np
from pydantic import (
    BeforeValidator,
    Field,
    StrictBool,
    StrictFloat,
    StringConstraints,
    field_validator,
    model_validator,
)

from retrodict.files.schema import Table
from retrodict.plasma.units import SECONDS, agreed, conversion, is_among, spelling

CLOCK_KEYS = ("time", "time_unit", "rate")


def check_interval(pair: object) -> object:
    numbers = isinstance(pair, list | tuple) and all(type(end) in (int, float) for end in pair)
    if not (isinstance(pair, list | tuple) and numbers and len(pair) == 2 and pair[0] < pair[1]):
        raise ValueError(f"got {pair!r:.60}. Give two numbers, the smaller first")
    return pair


Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Interval = Annotated[tuple[StrictFloat, StrictFloat], BeforeValidator(check_interval)]


class Channel(Table):
    """A signal of the shot. Its methods raise ValueError with the cause and the remedy."""

    raw_keys: ClassVar[tuple[str, ...]] = (
        *("source", "index", "unit", "scale", "baseline", "saturation", "delay"),
        *CLOCK_KEYS,
    )
    """The keys that describe the shot's file, and not the instrument."""
    units: ClassVar[dict[str, float]] = {}
    """The units a shot may use, each with its size in the instrument's."""

    name: Name
    enabled: StrictBool = True
    source: Name | None = None
    index: int | None = Field(default=None, ge=0, strict=True)
    unit: Name | None = None
    scale: StrictFloat | None = None
    baseline: Interval | None = None
    saturation: Interval | None = None
    delay: StrictFloat = Field(default=0.0, gt=-1e10, lt=1e10)
    time: Name | None = None
    time_unit: Name | None = None
    rate: StrictFloat | None = Field(default=None, ge=1e-6, le=1e15)

    def seconds(self, stated: str) -> float:
        """The size in s of the unit of a time base for which the shot has `stated` one."""
        if spelling(stated):
            conversion(stated, SECONDS)  # `time_unit` must not turn minutes into seconds.
        elif self.time_unit is None:
            raise ValueError(
                "the unit is missing. Give it in the shot, as [s], [ms], [us] or [ns], or as in "
                'time_unit = "s" at the top of the machine file'
            )
        return conversion(agreed(stated, self.time_unit or "", SECONDS, "time_unit"), SECONDS)

    def readings(self, time: np.ndarray, numbers: np.ndarray, stated: str) -> np.ndarray:
        """SI readings from the shot's numbers, for which it has `stated` a unit or not."""
        factor = (self.scale or 1.0) * self.size(self.unit_of(stated))
        return (numbers - self.zero(time, numbers)) * factor

    def unit_of(self, stated: str) -> str:
        """The unit of the numbers once they are scaled."""
        foreign = spelling(stated) and self.units and not is_among(stated, self.units)
        if foreign and self.unit and self.scale is None:
            raise ValueError(
                f"the shot says [{stated}] and the machine file says unit = {self.unit!r}. "
                f"Add `scale` there: the {self.unit} for each {stated}, even if it is 1"
            )
        return agreed(stated, self.unit or "", self.units, "unit")

    def size(self, unit: str) -> float:
        """The size of `unit` in the instrument's."""
        try:
            return conversion(unit, self.units)
        except ValueError as error:
            example = f'unit = "{next(iter(self.units))}"'
            raise ValueError(
                f"{error}. Give it in the shot, or as in {example} for {self.name!r} or its "
                "instrument in the machine file, with `scale` if the signal is raw"
            ) from None

    def zero(self, time: np.ndarray, numbers: np.ndarray) -> float:
        """The number that stands for a reading of 0."""
        return between(time, numbers, self.baseline, "baseline").mean() if self.baseline else 0.0

    @field_validator("time_unit")
    @classmethod
    def _check_time_unit(cls, unit: str | None) -> str | None:
        conversion(unit or "s", SECONDS)
        return unit

    @model_validator(mode="after")
    def _check_signal(self) -> Self:
        if self.scale == 0:
            raise ValueError("scale is 0. To leave the channel out, set enabled = false")
        if self.unit and self.units:
            conversion(self.unit, self.units)
        if self.time and self.rate:
            raise ValueError("`time` and `rate` both give its time base. Keep one")
        return self


def between(
    time: np.ndarray, numbers: np.ndarray, span: tuple[float, float], key: str
) -> np.ndarray:
    """The samples within `span`, which the machine file's `key` gave."""
    inside = numbers[(span[0] <= time) & (time <= span[1]) & np.isfinite(numbers)]
    if not inside.size:
        raise ValueError(
            f"{key} = {list(span)} holds no sample: the signal runs from {time[0]:g} to "
            f"{time[-1]:g} s. Give two times within that, in seconds"
        )
    return inside
