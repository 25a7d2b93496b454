"""Named columns of numbers from a delimited text file, as people and spreadsheets save it."""

import csv
import math
import re
import unicodedata
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from itertools import chain, islice
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from retrodict.errors import InputError
from retrodict.files.schema import suggestion

HEADER_WITHIN = 1000  # lines
_BLOCK_CELLS = 100_000
_SEPARATORS = ",;\t|"
_MISSING = dict.fromkeys(["", "na", "n/a", "#n/a", "null", "none", "-"], "nan")
_HEADING = re.compile(r"(.*)(?:\[([^\[\]]*)\]|\(([^()]*)\))", re.DOTALL)
_COMMENT = re.compile(r"\s*#(?![A-Z/0]+[!?]|N/A)")  # A spreadsheet's #DIV/0! is a cell.
# A comma that cannot be a thousands separator.
_DECIMAL_COMMA = re.compile(r",(?![0-9]{3}$)|^-?(0|[0-9]{4,}),", re.MULTILINE)


class NoHeader(InputError):
    """The file names none of the columns sought."""


def name_key(name: str) -> str:
    """The form in which names are compared: without letter case or spaces."""
    return unicodedata.normalize("NFC", "".join(name.split()).casefold())


def split_unit(heading: str) -> tuple[str, str]:
    """The name and the unit in `name [unit]` or `name (unit)`."""
    match = _HEADING.fullmatch(heading)
    return (match[1].strip(), (match[2] or match[3] or "").strip()) if match else (heading, "")


class Column(NamedTuple):
    """A column's position from 0, its heading, and the name and unit in that heading."""

    position: int
    heading: str
    name: str
    unit: str


@dataclass(frozen=True)
class Header:
    """The row of headings: its line from 1, its separator, and its columns."""

    path: Path
    line: int
    separator: str
    columns: tuple[Column, ...]

    def place(self, line: int, column: Column | None = None) -> str:
        """The file, the line and the column, in words."""
        cell = f", column {column.position + 1} ({column.heading!r:.60})" if column else ""
        return f"{self.path}, line {line}{cell}"

    def error(self, cause: str, line: int, column: Column | None = None) -> InputError:
        return InputError(f"{self.place(line, column)}: {cause}.")

    def find(self, name: str) -> Column | None:
        """The one column of this name, if there is any."""
        key = name_key(name)
        found = [column for column in self.columns if column.name == key]
        if len(found) > 1:
            cause = f"a duplicate of column {found[0].position + 1}. Remove or rename one of them"
            raise self.error(cause, self.line, found[1])
        return found[0] if found else None

    def near(self, name: str, taken: Iterable[str]) -> list[str]:
        """Headings that resemble `name`, among the columns not named in `taken`."""
        keys = set(map(name_key, taken))
        spare = {column.name: column.heading for column in self.columns if column.name not in keys}
        return [spare[key] for key in get_close_matches(name_key(name), spare)]


def read_header(path: Path, file: Iterator[str], names: Sequence[str]) -> tuple[Header, list[str]]:
    """Find the row that holds most of `names`. Also returns the lines read beyond it."""
    keys = set(map(name_key, names))
    lines = list(islice(file, HEADER_WITHIN))
    best, highest = None, (0, False)
    named = [line if any(map(name_key(line).__contains__, keys)) else "" for line in lines]
    for header in _candidates(path, named, keys):
        if not (found := [column for column in header.columns if column.name in keys]):
            continue
        # A title or a comment may hold a name too, but has no numbers under it.
        rank = len({column.name for column in found}), _heads_numbers(header, found, lines)
        if rank > highest and (rank[1] or header.separator != " "):
            best, highest = header, rank
        if highest == (len(keys), True):
            break
    if best is None:
        cause = "no row of headings was found" if "".join(lines).strip() else "the file is empty"
        seen = [c.heading for header in _candidates(path, lines[:20], keys) for c in header.columns]
        raise NoHeader(
            f"{path}: {cause}. One of the first {HEADER_WITHIN} lines should name the columns "
            f"({_some(names)}), separated by commas, semicolons or tabs. "
            f"{suggestion(names[0], seen)}".strip()
        )
    return best, lines[best.line :]


def with_unit_row(
    header: Header, below: list[str], columns: Sequence[Column]
) -> tuple[Header, list[str]]:
    """The header with the units in the row under it, if that is what `columns` hold there."""
    cells = _split(below[0], header.separator) if below else []
    units = [cell.strip("[]() ") for cell in cells] + [""] * len(header.columns)
    under = {number(units[column.position]) for column in columns}
    # A unit may be written "1", or be left out.
    is_units = None in under and all(cell in (None, 1) or math.isnan(cell or 0) for cell in under)
    if not is_units or is_comment(below[0]) or any(column.unit for column in columns):
        return header, below
    named = (column._replace(unit=units[column.position]) for column in header.columns)
    return replace(header, columns=tuple(named)), ["\n", *below[1:]]


def numbered_header(path: Path, lines: Sequence[str]) -> tuple[Header, Sequence[str]]:
    """Columns named 1, 2 and so on, and the lines from the first that holds a number."""
    for skipped, line in enumerate(lines):
        separator = next((mark for mark in ";\t|," if mark in line), " ")
        cells = _split(line, separator)
        if cells and not is_comment(line) and any(c and number(c) is not None for c in cells):
            if separator == ",":
                check_commas(line, f"{path}, line {skipped + 1}")
            rows = (row for row in islice(lines, skipped + 1, None) if not is_comment(row))
            below = next(filter(None, (_split(row, separator) for row in rows)), [])
            if _is_heading(cells, below):
                raise InputError(
                    f"{path}, line {skipped + 1}: {line.strip()!r:.40} holds both words and "
                    "numbers, above a row of numbers. Put # before it if it is not data."
                )
            width = max(len(cells), min(len(below), line.count(separator) + 1))
            columns = (Column(k, str(k + 1), str(k + 1), "") for k in range(width))
            return Header(path, skipped, separator, tuple(columns)), lines[skipped:]
    raise InputError(f"{path}: holds no row of numbers. Check that it is the right file.")


def check_commas(line: str, place: str) -> None:
    """Refuse the likes of "1 2,5", which is two numbers or three."""
    if ";" in line or "." in line or not re.search(r"\d,\d", line):
        return
    cells = map(str.split, line.replace('"', "").split(","))
    if any(len(words) > 1 and None not in map(number, words) for words in cells):
        raise InputError(
            f"{place}: the commas in {line.strip()!r:.40} could mark decimals or part the numbers. "
            "Write decimal points, or part the numbers with semicolons."
        )


def _is_heading(cells: list[str], below: list[str]) -> bool:
    """Whether a row has a word where the next has a number, as a title with a date has."""
    pairs = zip(cells, below, strict=False)
    return any(number(a) is None and b and number(b) is not None for a, b in pairs)


def is_comment(line: str) -> bool:
    return _COMMENT.match(line) is not None


def _candidates(path: Path, lines: list[str], keys: set[str]) -> Iterator[Header]:
    for count, line in enumerate(lines, 1):
        # A lone column has no separator, and its commas are decimal.
        separators = [mark for mark in _SEPARATORS if mark in line] or [";", " "]
        for separator in separators:
            yield Header(path, count, separator, _columns(line, separator, keys))


def _heads_numbers(header: Header, columns: list[Column], lines: list[str]) -> bool:
    below = (
        _split(line, header.separator) for line in lines[header.line :] if not is_comment(line)
    )
    cells = next(filter(None, below), [])
    under = [cells[column.position] for column in columns if column.position < len(cells)]
    return bool(under) and len(cells) <= len(header.columns) and None not in map(number, under)


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (", ..." if len(names) > 3 else "")


def _split(line: str, separator: str) -> list[str]:
    """A line's cells, without the empty ones at its end."""
    try:
        (cells,) = csv.reader([line], delimiter=separator, skipinitialspace=True)
    except csv.Error:
        return []
    while cells and not cells[-1].strip():
        cells.pop()
    return [cell.strip() for cell in cells]


def _columns(line: str, separator: str, keys: set[str]) -> tuple[Column, ...]:
    if separator == " ":  # Neither a comment's mark nor a unit is a column.
        line = re.sub(r" +(?=[\[(])", "", line.lstrip("# "))
    columns = []
    for position, cell in enumerate(_split(line, separator)):
        heading = cell if name_key(cell) in keys else cell.lstrip("# ")
        name, unit = (heading, "") if name_key(heading) in keys else split_unit(heading)
        columns.append(Column(position, heading, name_key(name), unit))
    return tuple(columns)


def read_numbers(
    header: Header, lines: Iterable[str], columns: Sequence[Column]
) -> tuple[np.ndarray, np.ndarray]:
    """The `columns` of the lines below the header, and the line that each row came from.

    Missing cells are NaN. The text is parsed in blocks, so memory follows the numbers alone.
    """
    rows = _rows(header, lines, columns)
    values, places = [np.empty((0, len(columns)))], [np.empty(0, dtype=int)]
    marks: dict[str, tuple[int, Column, str]] = {}
    comma_is_decimal = False
    while block := list(islice(rows, _BLOCK_CELLS // len(columns) + 1)):
        text = "\n".join(chain.from_iterable(map(itemgetter(1), block)))
        for mark in ".,":
            if mark not in marks and mark in text:
                marks[mark] = next(at for at in _cells(block, columns) if mark in at[2])
        if "," in marks and not comma_is_decimal:
            comma_is_decimal = bool(_DECIMAL_COMMA.search(text))
        values.append(_parse(header, block, columns, text))
        places.append(np.array([line for line, _ in block]))
    if "," in marks and ("." in marks or not comma_is_decimal):
        line, column, cell = marks[","]
        cause = f"the comma in {cell!r} could mark decimals or thousands"
        if "." in marks:
            cause = f"{cell!r} has a comma, but line {marks['.'][0]} has a point in {marks['.'][2]}"
        remedy = "Write every number with a decimal point and no thousands separator"
        raise header.error(f"{cause}. {remedy}", line, column)
    return np.concatenate(values), np.concatenate(places)


_Row = tuple[int, list[str]]


def _cells(block: list[_Row], columns: Sequence[Column]) -> Iterator[tuple[int, Column, str]]:
    for line, cells in block:
        for column, cell in zip(columns, cells, strict=True):
            yield line, column, cell


def _rows(header: Header, lines: Iterable[str], columns: Sequence[Column]) -> Iterator[_Row]:
    """Each row's line number and wanted cells, without comments and empty rows."""
    ended = True

    def uncommented() -> Iterator[str]:
        nonlocal ended
        for line in lines:
            ended = line.endswith("\n")
            yield "" if is_comment(line) else line

    reader = csv.reader(
        uncommented(), delimiter=header.separator, skipinitialspace=True, strict=True
    )
    positions, width = [column.position for column in columns], len(header.columns)
    last = next((column for column in columns if column.position == width - 1), None)
    above: deque[str] = deque(maxlen=100)
    line = header.line
    try:
        for row in reader:
            line = header.line + reader.line_num
            if not any(map(str.strip, row)):
                continue
            if len(row) < width or any(map(str.strip, row[width:])):
                raise header.error(_ragged(len(row), width), line)
            if last and not ended and len(row) == width and _looks_cut(row[-1], above):
                cause = (
                    f"the file stops at {row[-1]!r}, which looks cut short. Delete this line, "
                    "or end it with a line break if it is complete"
                )
                raise header.error(cause, line, last)
            above.append(row[width - 1])
            yield line, [row[position].strip() for position in positions]
    except csv.Error as error:
        cause = f"the row cannot be split into cells ({error}). Check its quotation marks"
        raise header.error(cause, line + 1) from None


def _ragged(count: int, width: int) -> str:
    cause = f"the header has {width} cells and this row has {count}"
    if count < width:
        return f"{cause}, so it is cut short or is not data. Complete the row, or delete it"
    return f"{cause}. Remove the extra cells; decimal commas need semicolons between the cells"


def _looks_cut(cell: str, above: Iterable[str]) -> bool:
    """Whether a file's final cell has lost digits or an exponent, judging by those above it."""
    sizes = {
        _plain(text.strip()).lstrip("-"): abs(value)
        for text in above
        if (value := number(text.strip())) is not None and math.isfinite(value)
    }
    value, digits = number(cell.strip()), _plain(cell.strip()).lstrip("-")
    if not sizes or value is None or not math.isfinite(value):
        return False
    return (
        len(digits) < min(map(len, sizes))
        or len(digits.partition("e")[2]) < min(len(text.partition("e")[2]) for text in sizes)
        or abs(value) > 100 * max(sizes.values()) > 0
    )


def _plain(text: str) -> str:
    """Numbers respelt without decimal commas, Fortran exponents or typographic minus signs."""
    return text.lower().replace(",", ".").replace("d", "e").replace("−", "-").replace("–", "-")


def _parse(header: Header, block: list[_Row], columns: Sequence[Column], text: str) -> np.ndarray:
    """The numbers of a block, from `text`, which holds its cells one to a line."""
    cells = _plain(text).split("\n")
    try:
        numbers = np.fromiter(map(float, map(_MISSING.get, cells, cells)), dtype=float)
        return numbers.reshape(len(block), len(columns))
    except ValueError:
        line, column, cell = next(at for at in _cells(block, columns) if number(at[2]) is None)
        cause = (
            f"{cell!r:.40} is not a number. Write a plain number, leave the cell empty if the "
            "sample is missing, or delete the row if it is not data"
        )
        raise header.error(cause, line, column) from None


def number(cell: str) -> float | None:
    """A cell's value: NaN if it is missing, and None if it is not a number."""
    try:
        return float(_MISSING.get(_plain(cell), _plain(cell)))
    except ValueError:
        return None
