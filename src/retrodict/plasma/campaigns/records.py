"""One small file for each shot of a campaign, which any process may read while it runs."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from retrodict.runtime.folder import write_text

SHOTS, RECORDS = "shots", "records"
WAITING, DONE, FAILED = "waiting", "done", "failed"


@dataclass(frozen=True)
class Record:
    """How a shot stands.

    Attributes
    ----------
    stamp : of the files that it was made from.
    made : its draws, and whether it was summarised. More of either is more work.
    findings : what the catalogue keeps of a finished shot.
    """

    shot: str
    state: str
    error: str = ""
    stamp: str = ""
    made: dict[str, int] = field(default_factory=dict)
    findings: dict[str, Any] = field(default_factory=dict)

    def write(self, folder: Path) -> None:
        (folder / RECORDS).mkdir(exist_ok=True)
        write_text(record_path(folder, self.shot), json.dumps(asdict(self)))


def record_path(folder: Path, shot: str) -> Path:
    return folder / RECORDS / f"{shot}.json"


def read_record(folder: Path, shot: str) -> Record:
    """A record that is missing or damaged only means that the shot must be looked at again."""
    try:
        return Record(**json.loads(record_path(folder, shot).read_text(encoding="utf-8")))
    except (FileNotFoundError, ValueError, TypeError):
        return Record(shot, WAITING)


def recorded(folder: Path) -> list[str]:
    """The names of the shots that have a record."""
    return sorted(file.stem for file in folder.glob(f"{RECORDS}/[!.]*.json"))
