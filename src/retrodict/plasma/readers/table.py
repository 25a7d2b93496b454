"""CSV, TSV and their kin."""

from collections.abc import Sequence
from functools import cache, partial
from itertools import chain, islice
from pathlib import Path

import numpy as np

from retrodict.files.table import (
    Column,
    name_key,
    read_header,
    read_numbers,
    split_unit,
    with_unit_row,
)
from retrodict.files.text import open_text
from retrodict.plasma.readers.array import Array
from retrodict.plasma.readers.contents import CLOCKS, DATA

MAX_BYTES = 1_000_000_000


def read(path: Path, sought: Sequence[str]) -> list[Array]:
    """The columns under the row of headings that holds most of the names `sought`."""
    names = ["time", *sought, *(name.rpartition("/")[2] for name in sought)]
    with open_text(path, "shot file", MAX_BYTES) as file:
        header, below = read_header(path, file, [*names, *CLOCKS, *DATA])
    keys = set(map(name_key, names))
    clock = [column for key in CLOCKS for column in header.columns if column.name == key][:1]
    usual = [column for column in header.columns if column.name in keys or column in clock]
    header, below = with_unit_row(header, below, usual)

    @cache
    def parse(columns: tuple[Column, ...]) -> tuple[np.ndarray, np.ndarray]:
        with open_text(path, "shot file", MAX_BYTES) as file:
            rest = islice(file, header.line + len(below), None)
            return read_numbers(header, chain(below, rest), columns)

    # One pass reads the columns that are sure to be needed. Others may well hold text.
    together = tuple(header.columns[column.position] for column in usual)

    def numbers(column: Column) -> tuple[np.ndarray, np.ndarray]:
        columns = together if column in together else (column,)
        values, lines = parse(columns)
        return values[:, columns.index(column)], lines

    def locate(column: Column, row: int | None) -> str:
        return header.place(header.line if row is None else numbers(column)[1][row], column)

    def array(column: Column) -> Array:
        whole = column.name == name_key(column.heading)
        return Array(
            str(path),
            (column.heading if whole else split_unit(column.heading)[0],),
            None,
            np.dtype(float),
            lambda: numbers(column)[0],
            {"units": column.unit},
            locate=partial(locate, column),
        )

    return [array(column) for column in header.columns if column.name]
