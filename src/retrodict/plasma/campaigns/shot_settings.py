"""The user's own table of each shot's settings, and which of its rows is which shot."""

import csv
import os
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from retrodict.errors import InputError
from retrodict.files.table import name_key
from retrodict.files.text import open_text
from retrodict.plasma.overrides import shot_number

Settings: TypeAlias = str | os.PathLike[str] | pd.DataFrame

MAX_BYTES = 100_000_000
# Without leading zeros or more digits than a float holds, which mark a label.
_NUMBER = r"[-+]?((0|[1-9]\d{0,14})(\.\d*)?|\.\d+)([eE][-+]?\d{1,2})?"


def read_settings(settings: Settings) -> pd.DataFrame:
    """The table, indexed by the text of its `shot` column, or else of its first."""
    if isinstance(settings, pd.DataFrame):
        place, table = "settings", settings.reset_index(drop=settings.index.name is None)
    elif isinstance(settings, str | os.PathLike):
        place, table = os.fspath(settings), _read_text(Path(settings))
    else:
        raise InputError(f"settings: received {settings!r:.60}. Give a CSV file or a DataFrame.")
    table = table.rename(columns=str)
    if table.columns.empty or table.columns.has_duplicates:
        raise InputError(f"{place}: give each column a heading of its own, with `shot` among them.")
    key = next((name for name in table if name_key(name) == "shot"), table.columns[0])
    table = table[table[key].notna()]
    names = table[key].convert_dtypes().astype(str).str.strip()  # So 101.0 is shot 101.
    if names.duplicated().any():
        raise InputError(
            f"{place}: {names[names.duplicated()].iloc[0]!r} is in column {key!r} twice. Give "
            "one row for each shot, named in a column headed `shot`."
        )
    table = table.drop(columns=key).set_index(pd.Index(names, name="shot"))
    return table if isinstance(settings, pd.DataFrame) else table.apply(_numbers_if_all)


def rows_for(shots: Sequence[str], table: pd.DataFrame) -> pd.DataFrame:
    """Each shot's row, found by its name, its file's name or its number; empty if there is none.

    A number is used only where it singles out both the shot and a row that is just that number.
    """
    keys = {key: key for key in table.index}
    keys = {Path(key).stem: key for key in keys if re.search(r"\.[A-Za-z]\w*$", key)} | keys
    numbered = _singled_out({key: int(key) for key in keys if re.fullmatch("[0-9]{1,18}", key)})
    numbers = {}
    for shot in shots:
        with suppress(InputError):
            numbers[shot] = shot_number(shot, "")
    by_number = _singled_out(numbers)
    keys = {by_number[n]: keys[key] for n, key in numbered.items() if n in by_number} | keys
    return table.reindex([keys.get(shot) for shot in shots]).reset_index(drop=True)


def _singled_out(numbers: dict[str, int]) -> dict[int, str]:
    counts = Counter(numbers.values())
    return {number: name for name, number in numbers.items() if counts[number] == 1}


def _read_text(path: Path) -> pd.DataFrame:
    with open_text(path, "table of settings", MAX_BYTES) as file:
        separator = max(",;\t", key=file.readline().count)
        file.seek(0)
        try:
            cells = pd.read_csv(file, sep=separator, header=None, dtype=str, keep_default_na=False)
        except (pd.errors.ParserError, pd.errors.EmptyDataError, csv.Error) as error:
            raise InputError(
                f"{path}: is not a table ({str(error).strip()}). Save it as CSV, with a row of "
                "headings and a row for each shot."
            ) from None
    cells = cells.apply(lambda column: column.str.strip())
    rows = cells[1:].set_axis(cells.iloc[0].tolist(), axis="columns")
    rows = rows.mask(rows == "")
    return rows.loc[:, (rows.columns != "") | rows.notna().any().to_numpy()]


def _numbers_if_all(column: pd.Series) -> pd.Series:
    return pd.to_numeric(column) if column.dropna().str.fullmatch(_NUMBER).all() else column
