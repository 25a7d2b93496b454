"""IMAS interferometer data, as IMAS-Python and the Access Layer write it to netCDF and HDF5."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from retrodict.plasma.machine import MAX_CHANNELS
from retrodict.plasma.readers.array import Array, check_size

_UNSET = -9e40  # IMAS's empty float
_UNSET_INTEGER = -999_999_999
_DATA = "channel.n_e_line.data"


def _node(array: Array) -> str:
    """An array's name in netCDF's spelling. HDF5 spells it channel[]&n_e_line&data_SHAPE."""
    return re.sub(r"(\[\])?&", ".", array.path[-1]).replace("_SHAPE", ":shape")


class Ids:
    """One occurrence of the `interferometer` structure."""

    def __init__(self, data: Array, arrays: Sequence[Array]) -> None:
        self.file, self.group = data.file, data.path[:-1]
        self.arrays = [a for a in arrays if (a.file, a.path[:-1]) == (self.file, self.group)]
        self._nodes = {_node(array): array for array in self.arrays}
        if data.shape is None or len(data.shape) != 2 or not 0 < data.shape[0] <= MAX_CHANNELS:
            raise data.error(
                f"has the shape {data.shape}. Give 1 to {MAX_CHANNELS} channels a row each"
            )
        self.count, self._length = data.shape
        self.names = self._names()

    @classmethod
    def among(cls, arrays: Sequence[Array]) -> "Ids | None":
        """The first occurrence that holds line densities, if the arrays hold any."""
        for array in arrays:
            if _node(array) == _DATA:
                return cls(array, arrays)
        return None

    def signals(self) -> list[Array]:
        """For each channel, a group of its `data` and `time`."""
        return [
            Array(self.file, (name, part), (self._length,), np.dtype(float), partial(load, k), unit)
            for k, name in enumerate(self.names)
            for part, load, unit in (
                ("data", self._data, {"units": "m^-2"}),
                ("time", self._time, {"units": "s"}),
            )
        ]

    def points(self) -> np.ndarray:
        """The lines of sight: [channel, first to third point, r or phi or z]; NaN where unset."""
        nodes = [
            [f"channel.line_of_sight.{which}_point.{axis}" for axis in ("r", "phi", "z")]
            for which in ("first", "second", "third")
        ]
        return np.array([[self._rows(node)[:, 0] for node in row] for row in nodes]).transpose(
            2, 0, 1
        )

    def wavelengths(self) -> list[float | None]:
        """Each channel's wavelength. A two-colour one has no single size of fringe."""
        rows = [row[row > 0] for row in self._rows("channel.wavelength.value")]
        return [float(row[0]) if len(row) == 1 else None for row in rows]

    def _names(self) -> list[str]:
        for node in ("channel.name", "channel.identifier"):
            array = self._nodes.get(node)
            names = [name.strip() for name in array.strings()] if array and array.is_text else []
            if len(set(names) - {""}) == len(names) == self.count:
                return names
        return [f"channel{count}" for count in range(1, self.count + 1)]

    def _rows(self, node: str, only: Any = slice(None)) -> np.ndarray:
        """A node's values, (channel, at least 1), with NaN for padding and for unset ones."""
        if (array := self._nodes.get(node)) is None or 0 in (array.shape or (0,)):
            return np.full((self.count, 1), np.nan)[only]
        check_size(array.place(), array.bytes)
        if len(array.numbers) != self.count:
            raise array.error(f"has the shape {array.shape}, for {self.count} channels")
        rows = array.numbers.reshape(self.count, -1)[only]
        padding = np.arange(rows.shape[-1]) >= self._rows(f"{node}:shape", only)[..., :1]
        return np.where(padding | np.isin(rows, (_UNSET, _UNSET_INTEGER)), np.nan, rows)

    def _data(self, channel: int) -> np.ndarray:
        data = self._rows(_DATA, channel)
        timed = self._rows("channel.n_e_line.validity_timed", channel)[: len(data)]
        data[np.flatnonzero(timed < 0)] = np.nan
        return data * np.nan if self._rows("channel.n_e_line.validity", channel)[0] < 0 else data

    def _time(self, channel: int) -> np.ndarray:
        mode = self._nodes.get("ids_properties.homogeneous_time")
        if mode and mode.shape == () and mode.numbers == 1 and "time" in self._nodes:
            check_size(self.file, self._nodes["time"].bytes)
            return self._nodes["time"].numbers
        return self._rows("channel.n_e_line.time", channel)
