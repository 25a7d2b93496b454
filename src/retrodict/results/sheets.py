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
            table.rename(columns=_inert).map(_inert).to_csv(temporary, index=False)


def _inert(cell: Any) -> Any:
    """Keep a spreadsheet from taking text for a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell
