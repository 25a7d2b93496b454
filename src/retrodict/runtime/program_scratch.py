"""A folder for each run of a program, of which only some failed ones remain."""

import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from retrodict.runtime.program_process import STDERR, STDOUT

FAILED_BYTES = 10_000_000  # for each kept folder
_LOG_BYTES = 1_000_000
_FIRST_RUNS = 3
_PREFIX = "retrodict-"


def _temporary() -> Path:
    return Path(tempfile.gettempdir(), f"retrodict-failed-{uuid.uuid4().hex[:12]}")


@dataclass(frozen=True)
class Scratch:
    """Runs are made in `place`, or the system's temporary folder; `keep` may go to `failed`."""

    place: Path | None
    keep: int
    failed: Path = field(default_factory=_temporary)

    @contextmanager
    def folder(self) -> Iterator[Path]:
        if self.place is not None:
            self.place.mkdir(parents=True, exist_ok=True)
        # Its clean-up also removes what a program has made read-only.
        with tempfile.TemporaryDirectory("", _PREFIX, self.place, True) as name:
            yield Path(name)

    def save(self, folder: Path) -> Path | None:
        """Move a failed run's folder among the kept, if there is room."""
        if len(self._kept()) >= self.keep:
            return None
        _trim(folder)
        self.failed.mkdir(parents=True, exist_ok=True)
        kept = Path(shutil.move(folder, self.failed / folder.name.removeprefix(_PREFIX)))
        if len(self._kept()) <= self.keep:
            return kept
        shutil.rmtree(kept, ignore_errors=True)  # Another worker has taken the last place.
        return None

    def make_room(self) -> None:
        """Drop the oldest, so that a fresh start can always show why its first runs failed."""
        kept = sorted(self._kept(), key=os.path.getmtime, reverse=True)
        for folder in kept[max(self.keep - _FIRST_RUNS, 0) :]:
            shutil.rmtree(folder, ignore_errors=True)

    def _kept(self) -> list[Path]:
        return list(self.failed.glob("*"))


def _trim(folder: Path) -> None:
    """Cut the logs to their ends, and delete the largest files until the rest fit the cap."""
    logs = folder / STDOUT, folder / STDERR
    for log in logs:
        if log.is_file() and log.stat().st_size > _LOG_BYTES:
            with log.open("rb") as file:
                file.seek(-_LOG_BYTES, os.SEEK_END)
                end = file.read()
            log.write_bytes(end)
    sizes = {path: path.lstat().st_size for path in folder.rglob("*") if path.is_file()}
    excess = sum(sizes.values()) - FAILED_BYTES
    deleted = []
    for path in sorted(sizes.keys() - logs, key=sizes.__getitem__, reverse=True):
        if excess <= 0:
            break
        path.unlink()
        excess -= sizes[path]
        deleted.append(os.fsencode(path.relative_to(folder)))
    if deleted:
        (folder / "deleted-to-save-space.txt").write_bytes(b"\n".join(deleted[:1000]) + b"\n")
