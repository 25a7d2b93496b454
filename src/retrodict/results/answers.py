"""What answers other than draws share: a verdict in words, and their files in a run folder."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any
from warnings import warn

import numpy as np
import pandas as pd

from retrodict.runtime.folder import write_text

SUMMARY, ANSWER = "summary.txt", "result.json"

_MAX_ROWS = 30


def verdict(warnings: Sequence[str], notes: Sequence[str] = ()) -> list[str]:
    """The first lines of a summary."""
    first = "Not converged: do not rely on these numbers." if warnings else "Converged."
    return [first, *(f"- {sentence}" for sentence in [*warnings, *notes])]


def remarks(on_bounds: Iterable[str], failures: Sequence[tuple[Any, str]]) -> list[str]:
    """Notes on an optimum's values that lie on a bound, and on the runs that failed."""
    notes = [f"On a bound: {names}."] if (names := ", ".join(on_bounds)) else []
    if failures:
        cause = failures[0][1].splitlines()[0]
        notes.append(f"{len(failures):,} runs failed and were avoided. The first: {cause}")
    return notes


def labels(name: str, shape: tuple[int, ...]) -> list[str]:
    """A label such as rate or x[2] for each element of an array, in flat order."""
    return [f"{name}{list(index)}" if index else name for index in np.ndindex(shape)]


def scalars(values: Mapping[str, Any]) -> dict[str, Any]:
    """Every element of named arrays, under its label."""
    return {
        label: element
        for name, value in values.items()
        for label, element in zip(
            labels(name, np.shape(value)), np.ravel(value).tolist(), strict=True
        )
    }


def columns(rows: Sequence[Sequence[str]], remainder: str) -> list[str]:
    """Aligned lines of text. Those that are too many to show are said to be in `remainder`."""
    shown, hidden = rows[:_MAX_ROWS], len(rows) - _MAX_ROWS
    widths = [max(map(len, column)) for column in zip(*shown, strict=True)]
    lines = ["  ".join([r[0].ljust(widths[0]), *map(str.rjust, r[1:], widths[1:])]) for r in shown]
    return lines + [f"... and {hidden} more rows in {remainder}."] * (hidden > 0)


def rows(values: Mapping[str, np.ndarray]) -> pd.DataFrame:
    """Named arrays (row, ...) as a table, with a column for each element under its label."""
    return pd.DataFrame(
        {
            label: array[:, *index]
            for name, array in values.items()
            for label, index in zip(
                labels(name, array.shape[1:]), np.ndindex(array.shape[1:]), strict=True
            )
        }
    )


def fields(answer: Any, **extra: Any) -> dict[str, Any]:
    """A dataclass's fields and its verdict, in the types that JSON has."""
    return _plain({"converged": answer.converged, **extra, **asdict(answer)})


def yields(answer: Any, folder: Path, cut_short: bool) -> bool:
    """Whether a limit has left this answer worse than the converged one in the folder."""
    if answer.converged or not cut_short or not (file := folder / ANSWER).exists():
        return False
    if converged := json.loads(file.read_text(encoding="utf-8"))["converged"]:
        say_kept(folder, "converged result")
    return converged


def say_kept(folder: Path, what: str) -> None:
    warn(
        f"{folder}: keeps an earlier run's {what}. Its files and report show that, and not the "
        "result of this run.",
        stacklevel=2,
    )


def store(answer: Any, folder: Path | None, cut_short: bool = False, **extra: Any) -> None:
    """Write a dataclass's fields to result.json, and its summary to summary.txt."""
    if folder is None or yields(answer, folder, cut_short):
        return
    texts = {ANSWER: json.dumps(fields(answer, **extra), indent=2), SUMMARY: answer.summary()}
    for name, text in texts.items():
        write_text(folder / name, text + "\n")


def _plain(value: Any) -> Any:
    """Lists for arrays, and None for the NaN and infinities that JSON lacks."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {name: _plain(part) for name, part in value.items()}
    if isinstance(value, list):
        return [_plain(part) for part in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
