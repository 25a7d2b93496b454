"""What the reader of every format yields: named arrays, whose numbers are read on demand."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from retrodict.errors import InputError

MAX_BYTES = 2_000_000_000  # Of the arrays that a shot needs, as 8-byte numbers.
MAX_ARRAYS = 20_000
_MAX_TEXT_BYTES = 1_000_000
_NETCDF_FILL = 9.969209968386869e36  # What netCDF leaves where nothing was written.
_PACKING = ("_fillvalue", "missing_value", "scale_factor", "add_offset", "_unsigned")


@dataclass(frozen=True, eq=False)
class Array:
    """An array of a file.

    Attributes
    ----------
    path : the groups that hold it, then its name.
    shape : None for a table's column, whose length is not known before it is read.
    attributes : by their names in lower case.
    axes : the names of its dimensions, where the format has them.
    locate : words for the place of the array, or of one row, where the path does not serve.
    """

    file: str
    path: tuple[str, ...]
    shape: tuple[int, ...] | None
    dtype: np.dtype
    load: Callable[[], Any]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    axes: tuple[str, ...] = ()
    locate: Callable[[int | None], str] | None = None

    @property
    def unit(self) -> str:
        stated = self.attributes.get("units", self.attributes.get("unit", ""))
        return "".join(_strings(stated)).strip()

    @property
    def is_text(self) -> bool:
        return self.dtype.kind in "OSUT" and self.bytes <= _MAX_TEXT_BYTES

    @property
    def bytes(self) -> int:
        return math.prod(self.shape or ()) * max(self.dtype.itemsize, 8)

    def place(self, row: int | None = None) -> str:
        if self.locate:
            return self.locate(row)
        sample = "" if row is None else f", sample {row + 1}"
        return f"{self.file}, array {'/'.join(self.path)!r:.100}{sample}"

    def error(self, cause: object, row: int | None = None) -> InputError:
        return InputError(f"{self.place(row)}: {cause}.")

    def strings(self) -> list[str]:
        with readable(self.place()):
            return _strings(self.load())

    @cached_property
    def numbers(self) -> np.ndarray:
        """The values as floats, unpacked by the CF conventions, with NaN for missing ones."""
        if self.dtype.kind not in "iuf":
            kind = "complex numbers" if self.dtype.kind == "c" else f"values of type {self.dtype}"
            raise self.error(f"holds {kind}. Save it as an array of real numbers")
        with readable(self.place()), np.errstate(all="ignore"):
            packed, given = np.asarray(self.load()), self.attributes
            fills = [np.ravel(given.get(key, [])) for key in ("_fillvalue", "missing_value")]
            missing = np.isin(packed, np.hstack(fills).astype(packed.dtype))
            if _strings(given.get("_unsigned", "")) == ["true"]:
                packed = packed.view(packed.dtype.str.replace("i", "u"))
            values = packed.astype(float)
            missing |= values == _NETCDF_FILL
            values *= np.asarray(given.get("scale_factor", 1), float).item()
            values += np.asarray(given.get("add_offset", 0), float).item()
        values[missing | np.isinf(values)] = np.nan
        return values

    def row(self, index: int, axis: int) -> np.ndarray:
        check_size(self.place(), self.bytes)
        return self.numbers.take(index, axis)

    def fields(self) -> list["Array"]:
        """A record array's fields, as if it were a group; any other array itself."""
        return [self._field(name) for name in self.dtype.names or ()] or [self]

    def _field(self, name: str) -> "Array":
        kind = self.dtype[name]
        return replace(
            self,
            path=(*self.path, name),
            shape=(*(self.shape or ()), *kind.shape),
            dtype=kind.base,
            load=lambda: self.load()[name],
            attributes={},
        )


def _strings(value: Any) -> list[str]:
    items = np.ravel(value).tolist()
    return [item.decode(errors="replace") if type(item) is bytes else str(item) for item in items]


def known_attributes(given: Mapping[Any, Any]) -> dict[str, Any]:
    wanted = ("units", "unit", *_PACKING)
    return {key.lower(): given[key] for key in given if str(key).lower() in wanted}


def check_size(place: object, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(
            f"{place}: the signals take {size / 1e6:,.0f} MB in memory, over the limit of "
            f"{MAX_BYTES / 1e6:,.0f} MB. Export a shorter stretch, or fewer channels."
        )


def check_count(place: object, count: int) -> None:
    if count > MAX_ARRAYS:
        raise InputError(
            f"{place}: holds more than the limit of {MAX_ARRAYS:,} arrays or files. "
            "Export one shot on its own."
        )


@contextmanager
def readable(place: object) -> Iterator[None]:
    """Report a library's failure as bad input. On a damaged file they raise all kinds."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"{place}: cannot be read ({error!s:.200}). Check that the file is whole, or export "
            "it again."
        ) from None
