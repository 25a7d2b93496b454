"""Finding a channel's signal, time base and unit among a shot's arrays, whatever their format."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from difflib import get_close_matches
from functools import partial
from typing import NamedTuple

import numpy as np

from retrodict.errors import InputError
from retrodict.files.table import name_key, split_unit
from retrodict.plasma.instruments import Channel
from retrodict.plasma.readers.array import Array, check_count
from retrodict.plasma.units import SECONDS

CLOCKS = dict.fromkeys(["time", "times", "t", "timebase", "time_base"], "") | {
    name_key(f"{name}{mark}{unit}"): unit
    for name in ("time", "t")
    for mark in "_/"
    for unit in SECONDS
}
"""The names of a time base, best first, each with the unit that it implies."""
DATA = ("data", "signal", "value", "values")
"""The names of the signal in a group, or in a file, that is named after its channel."""


class Signal(NamedTuple):
    """Where a channel is: its array, and its time base unless the machine gives a rate."""

    array: Array
    clock: Array | None


class Contents:
    """A shot's arrays, each known by every ending of its path."""

    def __init__(self, place: str, arrays: Iterable[Array]) -> None:
        self.place = place
        self.arrays = [part for array in arrays for part in array.fields()]
        self._endings: dict[str, list[Array]] = defaultdict(list)
        self._paths: dict[tuple[str, ...], list[Array]] = defaultdict(list)
        for array in self.arrays:
            self._enter(array)
        for array in self.arrays:
            for row in self._labelled_rows(array):
                self._enter(row)

    def signals(self, channels: Sequence[Channel]) -> list[Signal]:
        """Find every channel, without reading any numbers."""
        found = [self._signal(channel.source or channel.name) for channel in channels]
        missing = [channel for channel, array in zip(channels, found, strict=True) if not array]
        if missing:
            raise self._missing(missing, taken=set(found))
        return [
            Signal(array, None if channel.rate else self._clock(array, channel))
            for channel, array in zip(channels, filter(None, found), strict=True)
        ]

    def spare_clocks(self, signals: Sequence[Signal]) -> list[str]:
        """Notes of unused arrays that look like the time base of a channel beside them."""
        used = {array for signal in signals for array in signal if array}
        homes = {(array.path[:-1], array.shape) for array, _ in signals}
        return [
            f"{'/'.join(array.path)!r:.60} was not used. If it is the time base of some channels, "
            "name it as their `time` in the machine file."
            for array in self.arrays
            if array not in used and (array.path[:-1], array.shape) in homes
            if re.match(r"time|t_|.*_time$", array.path[-1], re.IGNORECASE)
        ][:3]

    def unit(self, array: Array) -> str:
        """The unit in an array's attributes or name, or in a text beside it."""
        *group, name = array.path
        beside = [f"{name}_units", f"{name}_unit", *["units", "unit"] * (name.lower() in DATA)]
        texts = (text for key in beside for text in self._at(group, key) if text.is_text)
        return (
            array.unit
            or (array.shape is not None and split_unit(name)[1])
            or CLOCKS.get(name_key(name))
            or next(("".join(text.strings()).strip() for text in texts), "")
        )

    def _enter(self, array: Array) -> None:
        *group, name = map(name_key, array.path)
        for bare in {name, name if array.shape is None else split_unit(name)[0]}:
            self._paths[(*group, bare)].append(array)
            for start in range(len(group) + 1):
                self._endings["/".join([*group[start:], bare])].append(array)
        check_count(self.place, len(self._paths) // 2)

    def _at(self, group: Sequence[str], name: str) -> list[Array]:
        return self._paths.get(tuple(map(name_key, (*group, name))), [])

    def _outwards(self, array: Array, names: Sequence[str]) -> Iterator[list[Array]]:
        """The arrays of each name beside `array`, then in each of the groups around it."""
        for depth in reversed(range(len(array.path))):
            for name in names:
                found = self._at(array.path[:depth], name)
                if found := [other for other in found if other.file == array.file or not depth]:
                    yield found

    def _labelled_rows(self, array: Array) -> Iterator[Array]:
        """The rows of a matrix, where the coordinate of one axis names them."""
        if len(array.axes) != 2 or array.shape is None or array.dtype.kind not in "iuf":
            return
        for axis in (0, 1):
            for labels, *_ in self._outwards(array, [array.axes[axis]]):
                if labels.is_text and labels.shape == (array.shape[axis],):
                    for index, label in enumerate(labels.strings()):
                        yield replace(
                            array,
                            path=(*array.path, label),
                            shape=(array.shape[1 - axis],),
                            dtype=np.dtype(float),
                            load=partial(array.row, index, axis),
                            attributes={"units": self.unit(array)},
                            axes=(array.axes[1 - axis],),
                        )

    def _named(self, name: str) -> Array | None:
        key = name_key(name).lstrip("/")
        found = self._paths.get(tuple(key.split("/"))) or self._endings.get(key)
        return _only(found) if found else None

    def _signal(self, name: str) -> Array | None:
        named = map(self._named, [name, *(f"{name}/{data}" for data in DATA)])
        return next(filter(None, named), None)

    def _clock(self, array: Array, channel: Channel) -> Array:
        if channel.time:
            beside = next(self._outwards(array, [channel.time]), None)
            if clock := _only(beside) if beside else self._named(channel.time):
                return clock
            raise InputError(
                f"{self.place}: there is no {channel.time!r}, the `time` of {channel.name!r}. "
                f"{self._guess(channel.time, set())}Make the names agree."
            )
        name = array.path[-1]
        own = [f"{name}_time", f"time_{name}", f"{name}_t", f"t_{name}"]
        for found in self._outwards(array, [*own, *CLOCKS]):
            # Where dimensions have names, they tell one instrument's time from another's.
            if not array.axes or set(found[0].axes) <= set(array.axes):
                return _only(found)
        coordinates = [found[0] for found in self._outwards(array, array.axes)]
        if len(coordinates) == 1:
            return coordinates[0]
        raise array.error(
            "there is no time column or array for it. Name one `time`, or give its name as "
            "`time`, or the sampling `rate` in Hz, in the machine file"
        )

    def _guess(self, name: str, taken: set[Array | None]) -> str:
        spare = {key: found[0] for key, found in self._endings.items() if found[0] not in taken}
        near = [spare[key] for key in get_close_matches(name_key(name), spare, n=1)]
        return "".join(f"Is {name!r} the one called {'/'.join(it.path)!r}? " for it in near)

    def _missing(self, channels: list[Channel], taken: set[Array | None]) -> InputError:
        names = [channel.source or channel.name for channel in channels]
        spare = ["/".join(array.path) for array in self.arrays if array not in taken]
        hint = self._guess(names[0], taken) or f"It also holds {_listing(spare) or 'nothing'}. "
        return InputError(
            f"{self.place}: it is missing the machine's channel{'s' * (len(names) > 1)} "
            f"{_listing(names)}. {hint}In the machine file, give the shot's name for it as "
            "`source`, or set `enabled = false`."
        )


def _listing(names: Sequence[str]) -> str:
    more = f" and {len(names) - 8} more" if len(names) > 8 else ""
    return ", ".join(f"{name!r:.60}" for name in names[:8]) + more


def _only(found: list[Array]) -> Array:
    if len(found) > 1:
        raise found[1].error(
            f"a duplicate of {found[0].place().removeprefix(f'{found[1].file}, ')}. Remove or "
            "rename one of them, or give the whole path as `source` in the machine file"
        )
    return found[0]
