"""Where in a file some numbers are: a study's data, or a program's output."""

import io
import json
import re
from functools import reduce
from itertools import chain
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np
from pydantic import field_validator, model_validator

from retrodict.errors import InputError
from retrodict.files.schema import Table, suggestion
from retrodict.files.table import (
    Column,
    Header,
    check_commas,
    is_comment,
    number,
    numbered_header,
    read_header,
    read_numbers,
)

MAX_BYTES = 200_000_000

Numbers: TypeAlias = np.ndarray | dict[str, np.ndarray]
Selection: TypeAlias = str | int | tuple[str | int, ...] | None


class Source(Table):
    """A table's `column`, a JSON `key`, a `pattern`'s matches, or else all of a file's numbers.

    A list of columns or keys gives a dict of groups, and a lone number has no axis. A bare string
    stands for the file.
    """

    file: Path | None = None
    column: Selection = None
    key: Selection = None
    pattern: re.Pattern[str] | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, given: Any) -> Any:
        return {"file": given} if isinstance(given, str | Path) else given

    @field_validator("column", "key", mode="before")
    @classmethod
    def _check_selection(cls, given: Any) -> Any:
        parts = given if isinstance(given, list | tuple) else [given]
        if not parts or not all(type(part) in (str, int) and part != "" for part in parts):
            raise ValueError(f"got {given!r:.60}. Give a name, a number, or a list of them")
        return given

    @model_validator(mode="after")
    def _check_choice(self) -> Self:
        if len(given := self.model_fields_set & {"column", "key", "pattern"}) > 1:
            raise ValueError(f"{' and '.join(sorted(given))} exclude each other. Keep one")
        if self.pattern is not None and self.pattern.groups != 1:
            raise ValueError("the pattern needs one pair of round brackets, around the numbers")
        return self

    def parse(self, text: str, path: Path) -> Numbers:
        """The numbers in `text`, with NaN for missing ones. `path` names it in messages."""
        if self.column is not None:
            return _selected(self.column, _columns(text, path, _listed(self.column)))
        if self.pattern is not None:
            if not (matches := list(self.pattern.finditer(text))):
                raise InputError(f"{path}: nothing matches the pattern {self.pattern.pattern}.")
            return _all_numbers("\n".join(match[1] or "" for match in matches), path)
        if self.key is not None or path.suffix.lower() == ".json":
            return _from_json(text, path, self.key)
        return _all_numbers(text, path)


def is_groups(given: Any) -> bool:
    """Whether a table holds a source for each group of data, and is not one source itself."""
    return isinstance(given, dict) and bool(given) and all(type(v) is dict for v in given.values())


def _lone(values: np.ndarray) -> np.ndarray:
    return values.reshape(()) if values.shape == (1,) else values


def _listed(selection: Selection) -> tuple[Any, ...]:
    return selection if isinstance(selection, tuple) else (selection,)


def _selected(selection: Selection, arrays: list[np.ndarray]) -> Numbers:
    if isinstance(selection, tuple):
        return dict(zip(map(str, selection), arrays, strict=True))
    return arrays[0]


def _columns(text: str, path: Path, wanted: tuple[str | int, ...]) -> list[np.ndarray]:
    file, names = io.StringIO(text), list(map(str, wanted))
    if all(isinstance(name, int) for name in wanted):
        header, lines = numbered_header(path, list(file))
    else:
        header, lines = read_header(path, file, names)
    columns = [_find(header, name, names) for name in names]
    values, _ = read_numbers(header, chain(lines, file), columns)
    if not len(values):
        raise header.error("no rows follow the header. Check that the file is whole", header.line)
    return list(map(_lone, values.T))


def _find(header: Header, name: str, names: list[str]) -> Column:
    if (column := header.find(name)) is None:
        guess = "".join(f"Did you mean {near!r}? " for near in header.near(name, names)[:1])
        listing = ", ".join(column.heading for column in header.columns)
        cause = f"there is no column {name!r}. {guess}The columns are {listing:.200}"
        raise header.error(cause, max(header.line, 1))
    return column


def _all_numbers(text: str, path: Path) -> np.ndarray:
    """Every number in reading order, since programs wrap their lines where they please."""
    values = []
    lines = enumerate(map(str.strip, text.split("\n")), 1)
    rows = {count: line for count, line in lines if line and not is_comment(line)}
    # Where only some rows end in a separator, it is no wrapped list, and their last cell is empty.
    is_table = not all(line.endswith((",", ";")) for line in list(rows.values())[:-1])
    for count, line in rows.items():
        for cell in _cells(line if is_table else line.rstrip(",;"), f"{path}, line {count}"):
            if (value := number(cell)) is None:
                raise InputError(
                    f"{path}, line {count}: {cell!r:.40} is not a number. If the text holds more "
                    "than numbers, say where they are with `column`, `key` or `pattern`."
                )
            values.append(value)
    if not values:
        raise InputError(f"{path}: holds no numbers.")
    return _lone(np.array(values))


def _cells(line: str, place: str) -> list[str]:
    if not line.strip(",; \t"):
        return []
    check_commas(line, place)
    # A no-break space marks thousands, and parts nothing.
    cells = re.split(r"\s*;\s*|\s+" if ";" in line else r"\s*,\s*|\s+", line, flags=re.ASCII)
    return [cell[1:-1] if cell[:1] == '"' == cell[1:][-1:] else cell for cell in cells]


def _from_json(text: str, path: Path, selection: Selection) -> Numbers:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON: {error}.") from None
    if selection is None:
        if not isinstance(document, dict):
            return _json_array(document, f"{path}")
        selection = tuple(document)
    places = {str(key): f"{path}, key {key!r}" for key in _listed(selection)}
    arrays = [_json_array(_descend(document, key, at), at) for key, at in places.items()]
    return _selected(selection, arrays)


def _descend(node: Any, key: str, place: str) -> Any:
    """Follow a key whose dots lead into objects, and through lists of them."""
    if isinstance(node, dict) and key in node:
        return node[key]
    if "." in key:
        return reduce(lambda node, step: _descend(node, step, place), key.split("."), node)
    if isinstance(node, list):
        return [_descend(item, key, place) for item in node]
    keys = list(node) if isinstance(node, dict) else []
    listing = f"The keys there are {', '.join(keys):.200}." if keys else ""
    raise InputError(f"{place}: {key!r} is absent. {suggestion(key, keys)}{listing}".strip())


def _json_array(node: Any, place: str) -> np.ndarray:
    try:
        return _lone(np.array(node, dtype=float))
    except (TypeError, ValueError, OverflowError):
        raise InputError(
            f"{place}: got {node!r:.60}. It should be a number or an array of numbers."
        ) from None
