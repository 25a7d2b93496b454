"""Results in a run folder, in files that a spreadsheet or an editor opens."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from retrodict.cli.outcome import Outcome
from retrodict.errors import InputError
from retrodict.report.runs import REPORT
from retrodict.results.answers import ANSWER, SUMMARY
from retrodict.results.result import Result, load
from retrodict.results.sheets import write_tables
from retrodict.results.store import RESULT_FILE
from retrodict.runtime.folder import write_text


@dataclass(frozen=True)
class _Stored:
    converged: bool
    text: str

    def summary(self) -> str:
        return self.text


def stored(folder: Path) -> Outcome:
    """The result in a run folder of any method."""
    if (folder / RESULT_FILE).exists():
        return load(folder)
    try:
        converged = json.loads((folder / ANSWER).read_text(encoding="utf-8"))["converged"]
        return _Stored(converged, (folder / SUMMARY).read_text(encoding="utf-8").rstrip("\n"))
    except FileNotFoundError:
        raise InputError(
            f"{folder}: the run has no result yet. See `retrodict status`, or run it again."
        ) from None


def export(result: Any, folder: Path) -> list[str]:
    """Write a sampler's tables. Returns the names of all the files that need no Python."""
    if isinstance(result, Result):
        # A run that a limit has cut short leaves an earlier, better result in place.
        _export_draws(load(folder), folder)
    return sorted(
        f.name
        for f in folder.iterdir()
        if f.suffix == ".csv" or f.name in (SUMMARY, ANSWER, REPORT)
    )


def _export_draws(result: Result, folder: Path) -> None:
    draws = result.posterior.sizes["chain"] * result.posterior.sizes["draw"]
    columns = [values.to_numpy().reshape(draws, -1) for values in result.posterior.values()]
    tables = {
        "posterior.csv": pd.DataFrame(np.hstack(columns), columns=result.diagnostics.index),
        "estimates.csv": result.diagnostics.reset_index(names="parameter", allow_duplicates=True),
        "failures.csv": result.failures,
    }
    write_tables(folder, tables)
    write_text(folder / SUMMARY, result.summary() + "\n")
