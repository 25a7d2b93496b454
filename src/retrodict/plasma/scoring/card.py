"""A finished scorecard, as its folder holds it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import pandas as pd

from retrodict.display import card, statements
from retrodict.errors import InputError
from retrodict.plasma.scoring import answers, wording
from retrodict.plasma.scoring.cases import Case
from retrodict.plasma.scoring.judge import LEVELS, Score
from retrodict.results.sheets import write_tables
from retrodict.runtime.folder import read_manifest, write_text

_KEYS = "instruments shot question variant "
_COLUMNS = {
    "shots": _KEYS
    + "converged mixed fits false_modes false_events fault_listed error spread bias centre_error "
    + " ".join(f"covered_{level}" for level in LEVELS)
    + " failure",
    "features": _KEYS + "kind mode amplitude frequency outcome reported_frequency reported_start "
    "reported_stop ambiguity ratio_low ratio ratio_high",
    "events": _KEYS + "kind mode real probability amplitude frequency start stop ambiguity",
}


@dataclass(frozen=True, eq=False, repr=False)
class Scorecard:
    """How the debugger did on known plasmas.

    Attributes
    ----------
    shots : a row for each shot and set of instruments.
    features : a row for each mode, wobble, start-up and collapse in them, with its `outcome`.
    events : a row for each event that was reported with confidence, and whether it is `real`.
    """

    folder: Path
    settings: dict[str, Any]
    shots: pd.DataFrame
    features: pd.DataFrame
    events: pd.DataFrame

    @staticmethod
    def write_tables(
        folder: Path, jobs: Sequence[tuple[str, Case]], scores: Sequence[Score]
    ) -> None:
        """Store the score of each set of instruments and case."""
        rows: dict[str, list] = {name: [] for name in _COLUMNS}
        for (instruments, case), score in zip(jobs, scores, strict=True):
            keys = instruments, case.name, case.question, case.variant
            labels = dict(zip(_KEYS.split(), keys, strict=True))
            for name, found in zip(rows, ([score.shot], score.features, score.events), strict=True):
                rows[name] += [row | labels for row in found]
        tables = {f"{n}.csv": pd.DataFrame(rows[n], columns=_COLUMNS[n].split()) for n in rows}
        write_tables(folder, tables)

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        """Open a scorecard's folder. Only its run.json and three tables are needed."""
        folder, manifest = Path(path), read_manifest(path)
        if manifest["kind"] != "scorecard":
            raise InputError(f"{path}: holds a {manifest['kind']!r} run, not a scorecard.")
        files = [folder / f"{name}.csv" for name in _COLUMNS]
        if not all(file.exists() for file in files):
            raise InputError(f"{path}: the scorecard is unfinished. Run it again to resume.")
        kinds = {"mode": "Int64", "real": bool, "ambiguity": str, "failure": str}
        return cls(folder, manifest["settings"], *(pd.read_csv(f, dtype=kinds) for f in files))

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        """The answer to each question, under the stem of its CSV file."""
        return answers.tables(self.shots, self.features, self.events)

    @property
    def failed(self) -> int:
        """The number of shots that could not be reconstructed."""
        return int(self.shots["failure"].notna().sum())

    @property
    def on_target(self) -> bool:
        """Whether every rate that has a target meets it, with all instruments."""
        return answers.on_target(self.tables["rates"])

    def summary(self) -> str:
        """The answers in words, the verdict first."""
        return "\n".join(wording.summarise(self))

    def publish(self) -> Path:
        """Write the answers as tables, as text and as a page, and give the page's path."""
        from retrodict.report.scorecard import page

        write_tables(self.folder, {f"{name}.csv": table for name, table in self.tables.items()})
        for name, text in (("summary.txt", self.summary() + "\n"), ("report.html", page(self))):
            write_text(self.folder / name, text)
        return self.folder / "report.html"

    def __repr__(self) -> str:
        return f"<Scorecard of {self.settings['machine']}: {len(self.shots)} reconstructions>"

    def _repr_html_(self) -> str:
        return card(statements(self.summary()), self.tables["rates"], sound=self.on_target)
