"""Tables in files that a spreadsheet opens."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from retrodict.runtime.folder import atomic


def write_tables(folder: Path, tables: Mapping[str, pd.DataFrame]) -> None:
    """Write each as CSV under its file name. An empty one leaves no file, not even an old one."""
    for name, table in tables.items():
        if table.columns.empty:
            (folder / name).unlink(missing_ok=True)
            continue
        with atomic(folder / name) as temporary:
            temporary.write_text(csv_text(table), encoding="utf-8", errors="replace", newline="")


def csv_text(table: pd.DataFrame) -> str:
    """The table as CSV, without its index, and with nothing that a spreadsheet would run."""
    return table.rename(columns=_inert).map(_inert).to_csv(index=False)


def read_table(path: Path) -> pd.DataFrame:
    """A table of numbers that `write_tables` wrote, under its columns' own names."""
    return pd.read_csv(path).rename(columns=lambda n: n[1:] if _inert(n[1:]) == n else n)


def _inert(cell: Any) -> Any:
    """Keep a spreadsheet from taking text for a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell
