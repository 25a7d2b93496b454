"""The machine file: the vessel, its instruments and the prior."""

import math
import os
from itertools import accumulate
from pathlib import Path
from typing import Any, Literal, Self, get_args

import tomli_w
from pydantic import PrivateAttr, StrictFloat, field_validator, model_validator
from pydantic.fields import FieldInfo

from retrodict.files.schema import Table, parse_toml, suggestion, validated
from retrodict.files.table import name_key
from retrodict.files.text import open_text
from retrodict.plasma.instruments import (
    Channel,
    Emission,
    Instrument,
    Interferometer,
    Line,
    LineInstrument,
    Magnetics,
    ShineThrough,
)
from retrodict.plasma.instruments.channel import CLOCK_KEYS, Name
from retrodict.plasma.instruments.line import Point
from retrodict.plasma.overrides import Document, Override, Overrides, shot_number
from retrodict.plasma.settings import PriorSettings

MAX_CHANNELS = 2000
MAX_BYTES = 2_000_000
MAX_WALL_RADIUS = 20.0  # m
# Ends beyond these distances from the axis, in wall radii, betray a mix of units.
FARTHEST_END = 3.0
NEAREST_ENDS = 0.1


class Section(Table):
    """The `[imas]` table: the plane of the section, and the point of it where x = y = 0."""

    plane: Literal["r-z", "r-phi"] | None = None
    origin: Point | None = None


class Machine(Table):
    """A circular vessel of `wall_radius` metres and the instruments that look into it."""

    name: str = "unnamed machine"
    wall_radius: StrictFloat
    # Each instrument's field bears its `kind`. Fringe repair counts on the chords coming first.
    interferometer: Interferometer | None = None
    shine_through: ShineThrough | None = None
    emission: Emission | None = None
    magnetics: Magnetics | None = None
    prior: PriorSettings = PriorSettings()
    time_base: Name | None = None
    """The channel at whose times the shot is reconstructed."""
    imas: Section | None = None

    _overridden: tuple[Document, str, tuple[Override, ...]] | None = PrivateAttr(default=None)

    @property
    def line_instruments(self) -> tuple[LineInstrument, ...]:
        """Those that are present, in the order of their fields above."""
        return tuple(table for _, table in self if isinstance(table, LineInstrument))

    @property
    def instruments(self) -> tuple[Instrument, ...]:
        """The line instruments, then the probes."""
        return self.line_instruments + (() if self.magnetics is None else (self.magnetics,))

    @property
    def enabled(self) -> tuple[Channel, ...]:
        return tuple(channel for instrument in self.instruments for channel in instrument.enabled)

    @property
    def channels(self) -> tuple[str, ...]:
        """The names of the enabled channels, in the order of `instruments`."""
        return tuple(channel.name for channel in self.enabled)

    @property
    def line_count(self) -> int:
        """How many of `channels` are chords and beams. They come first."""
        return sum(len(instrument.names) for instrument in self.line_instruments)

    @property
    def spans(self) -> list[tuple[Instrument, slice]]:
        """Each instrument with its place among `channels`."""
        ends = [0, *accumulate(len(instrument.names) for instrument in self.instruments)]
        return list(zip(self.instruments, map(slice, ends, ends[1:]), strict=True))

    @property
    def field(self) -> tuple[str, str]:
        """The name and unit of what the instruments see."""
        return ("density", "m^-3") if self.emission is None else ("emissivity", "a.u.")

    def for_shot(self, name: str) -> tuple["Machine", list[str]]:
        """The machine as it was for the shot of this name, and notes of the overrides applied."""
        if self._overridden is None:
            return self, []
        document, source, overrides = self._overridden
        number, notes = shot_number(name, source), []
        for override in overrides:
            first, last = override.shots
            if first <= number <= last:
                document = override.applied(document, source)
                notes.append(f"The machine's override for shots {first} to {last} was applied.")
        return validated(Machine, document, f"{source}, for shot {number}"), notes

    def calibrated(self) -> "Machine":
        """The same instruments, for a shot of readings under the channels' own names."""
        raw = {
            instrument.kind: {instrument.list_key: {"__all__": set(instrument.listed[0].raw_keys)}}
            for instrument in self.instruments
        }
        document = self.model_dump(exclude=raw, exclude_none=True)
        return Machine.model_validate(document | {"time_base": None})

    def to_toml(self) -> str:
        """The text of a machine file, without its overrides."""
        return tomli_w.dumps(self.model_dump(exclude_defaults=True))

    @model_validator(mode="before")
    @classmethod
    def _share_keys(cls, given: Any) -> Any:
        kinds = [name for name, field in cls.model_fields.items() if _is_instrument(field)]
        # `machine_of` has taken the overrides away. They are named here for the suggestions.
        return cls.hand_down(given, [*CLOCK_KEYS, "override"], kinds)

    @field_validator("*")
    @classmethod
    def _drop_if_disabled(cls, value: object) -> object:
        return None if isinstance(value, Instrument) and not value.names else value

    @field_validator("wall_radius")
    @classmethod
    def _check_wall(cls, radius: float) -> float:
        if not 0 < radius <= MAX_WALL_RADIUS:
            raise ValueError(
                f"{radius:g} is not between 0 and {MAX_WALL_RADIUS:g} m. Give lengths in metres"
            )
        return radius

    @model_validator(mode="after")
    def _check_instruments(self) -> Self:
        if not self.line_instruments:
            cause = "no instrument has an enabled channel"
            if self.magnetics is not None:
                cause = "magnetic probes alone say nothing of the density"
            raise ValueError(f"{cause}. Add [interferometer], [shine_through] or [emission]")
        if self.emission is not None and len(self.line_instruments) > 1:
            raise ValueError(
                f"[emission] sees emissivity and [{self.line_instruments[0].kind}] sees density, "
                "but a run reconstructs one field. Put them in separate machine files"
            )
        if len(self.channels) > MAX_CHANNELS:
            raise ValueError(
                f"{len(self.channels)} channels are more than the limit of {MAX_CHANNELS}. "
                "Bin neighbouring channels, or disable some"
            )
        return self

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        taken = {"time": "the shot's time column"}
        for instrument in self.instruments:
            for name in instrument.names:
                place = f"{name!r} in [{instrument.kind}]"
                if name_key(name) in taken:
                    raise ValueError(
                        f"{place} duplicates the name of {taken[name_key(name)]} "
                        "(letter case and spaces do not count). Rename it"
                    )
                taken[name_key(name)] = place
        if self.time_base is not None and self.time_base not in self.channels:
            raise ValueError(
                f"time_base = {self.time_base!r} is not an enabled channel. "
                f"{suggestion(self.time_base, self.channels) or 'Name one'}".strip()
            )
        return self

    @model_validator(mode="after")
    def _check_geometry(self) -> Self:
        if math.hypot(*self.prior.centre) >= self.wall_radius:
            raise ValueError(
                f"[prior] centre {list(self.prior.centre)} lies outside the vessel, whose "
                f"wall_radius is {self.wall_radius:g} m. Give it in metres"
            )
        for instrument in self.line_instruments:
            for line in instrument.lines:
                if fault := _misplacement(line, self.wall_radius):
                    raise ValueError(f"[{instrument.kind}] {line.name!r} {fault}")
            reach = max(map(_reach, instrument.lines))
            if reach < NEAREST_ENDS * self.wall_radius:
                raise ValueError(
                    f"every line of [{instrument.kind}] ends within {reach:g} m of the axis, but "
                    f"wall_radius is {self.wall_radius:g} m. Give both in metres"
                )
        return self


def _is_instrument(field: FieldInfo) -> bool:
    return any(Instrument in getattr(kind, "__mro__", ()) for kind in get_args(field.annotation))


def _reach(line: Line) -> float:
    return max(math.hypot(*line.start), math.hypot(*line.end))


def _misplacement(line: Line, wall_radius: float) -> str | None:
    if _reach(line) > FARTHEST_END * wall_radius:
        return (
            f"ends far outside the vessel: {_reach(line):g} m from the axis, where wall_radius is "
            f"{wall_radius:g} m. Give start and end in metres, within {FARTHEST_END:g} wall radii"
        )
    if line.clipped(wall_radius) is None:
        return (
            f"lies outside the vessel: from {list(line.start)} to {list(line.end)} it never comes "
            f"inside wall_radius = {wall_radius:g} m. Correct its ends, or set enabled = false"
        )
    return None


def read_machine(path: str | os.PathLike[str]) -> Machine:
    """Read and check a machine file. Raises InputError if it cannot be used."""
    return machine_of(read_document(path), str(path))


def parse_machine(text: str, source: str = "machine.toml") -> Machine:
    """Check the text of a machine file. `source` names it in the message of an InputError."""
    return machine_of(parse_toml(text, source), source)


def read_document(path: str | os.PathLike[str]) -> Document:
    """A machine file's tables, unchecked."""
    with open_text(Path(path), "machine file", MAX_BYTES) as file:
        return parse_toml(file.read(), str(path))


def machine_of(document: Document, source: str) -> Machine:
    """Check a machine file's tables, and each override, so that none fails deep in a campaign."""
    plain = {key: value for key, value in document.items() if key != "override"}
    machine = validated(Machine, plain, source)
    if "override" in document:
        overrides = validated(Overrides, {"override": document["override"]}, source).override
        for override in overrides:
            place = f"{source}, [[override]] for shots {list(override.shots)}"
            validated(Machine, override.applied(plain, place), place)
        machine._overridden = plain, source, overrides
    return machine
