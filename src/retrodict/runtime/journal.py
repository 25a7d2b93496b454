"""The SQLite file in which a run folder keeps every model run."""

import io
import shutil
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from retrodict.errors import InputError
from retrodict.runtime.calls import Request, Run
from retrodict.runtime.folder import fingerprint, read_manifest
from retrodict.runtime.lease import is_held
from retrodict.runtime.records import PLACE, Records, read_request, read_run, write_output

JOURNAL = "journal.sqlite"

# A run's origin. What was borrowed on a resume is served, but not shown to the method, whose
# replay it would change.
_OWN, _LENT, _LENT_LATE = 0, 1, 2
_SCHEMA = """
BEGIN;
CREATE TABLE IF NOT EXISTS runs (
    key BLOB, setup TEXT, inputs BLOB,
    layout TEXT, output BLOB, failure TEXT, seconds REAL, origin INTEGER);
CREATE INDEX IF NOT EXISTS runs_by_key ON runs (key);
CREATE TABLE IF NOT EXISTS setups (id TEXT PRIMARY KEY, conditions TEXT, description TEXT);
CREATE TABLE IF NOT EXISTS facts (kind TEXT, value TEXT, PRIMARY KEY (kind, value));
CREATE TABLE IF NOT EXISTS remembered (name TEXT PRIMARY KEY, arrays BLOB, after_run INTEGER);
COMMIT;
"""
_RUN = "layout, output, failure, seconds"
_SLOW_SECONDS = 0.002  # A shorter run costs less than a write to disk, so it shares one.
_SAVING_SHARE, _UNSAVED_SECONDS = 0.2, 0.25
_STREAK = 20
_SAMPLES = 3


class Journal:
    """The journal in `folder`, or one in memory. Only the folder's holder may open it."""

    def __init__(self, folder: Path | None) -> None:
        # The lease stands in for file locks, which network file systems get wrong.
        address = f"{(folder / JOURNAL).absolute().as_uri()}?nolock=1" if folder else ":memory:"
        self._db = sqlite3.connect(address, uri=True, check_same_thread=False)
        try:
            self._db.executescript(_SCHEMA)
        except sqlite3.DatabaseError as error:
            self._db.close()
            raise InputError(
                f"{folder}: {JOURNAL} cannot be read ({error}). Restore it, or delete it to make "
                "the runs again."
            ) from error
        self._due = 0.0
        self._inherited = 0
        self._claimed: set[int] = set()
        self._setups: set[str] = set()

    def close(self) -> None:
        with closing(self._db):
            self._db.commit()

    def begin(self) -> None:
        """Start a replay. Failures that may only show a broken set-up are to be tried again."""
        last = self._one("SELECT max(rowid) FROM runs WHERE origin = ? AND failure IS NULL", _OWN)
        streak = self._one(
            "SELECT count(*) FROM runs WHERE rowid > ? AND failure NOT NULL", last or 0
        )
        if last is None or streak >= _STREAK:
            self.forget_failures(after=last or 0)
        self._inherited = self._one("SELECT max(rowid) FROM runs") or 0
        self.note("begun", "")

    def forget_failures(self, after: int = 0) -> None:
        """Drop failures, and whatever was worked out with them in sight."""
        failed = "FROM runs WHERE rowid > ? AND failure NOT NULL"
        first = f"(SELECT min(rowid) {failed})"
        self._db.execute(f"DELETE FROM remembered WHERE after_run >= {first}", [after])
        self._db.execute(f"DELETE {failed}", [after])

    def facts(self, kind: str) -> set[str]:
        return {v for (v,) in self._db.execute("SELECT value FROM facts WHERE kind = ?", [kind])}

    def note(self, kind: str, value: str) -> None:
        self._db.execute("INSERT OR IGNORE INTO facts VALUES (?, ?)", [kind, value])
        self._db.commit()

    def answers(self) -> int:
        """How many outputs the model has given this study."""
        return self._one("SELECT count(*) FROM runs WHERE origin = ? AND failure IS NULL", _OWN)

    def find(self, records: Records) -> list[Run | None]:
        """The stored run for each row of a request, or None."""
        query = f"SELECT rowid, inputs, {_RUN} FROM runs WHERE key = ? ORDER BY rowid"
        stored = [self._db.execute(query, [key]).fetchall() for key in records.keys]
        chosen = [
            next((entry for entry in entries if entry[1] == inputs), None) if entries else None
            for entries, inputs in zip(stored, records.inputs, strict=True)
        ]
        self._claimed.update(e[0] for e in chosen if e and e[0] <= self._inherited)
        # An earlier process's run stands in for a point that differs in its last bits, but only
        # for one: a method that asks for two such points must get what it would with no journal.
        for row, entries in enumerate(stored):
            for entry in entries:
                if (
                    not chosen[row]
                    and entry[0] <= self._inherited
                    and entry[0] not in self._claimed
                ):
                    chosen[row] = entry
                    self._claimed.add(entry[0])
        return [read_run(*entry[2:]) if entry else None for entry in chosen]

    def add(self, records: Records, rows: list[int], runs: list[Run]) -> None:
        if (setup := records.setup) not in self._setups:
            self._setups.add(setup)
            described = setup, records.conditions, records.description()
            self._db.execute("INSERT OR IGNORE INTO setups VALUES (?, ?, ?)", described)
        entries = (
            (records.keys[row], setup, records.inputs[row], *write_output(run), *run[2:], _OWN)
            for row, run in zip(rows, runs, strict=True)
        )
        self._db.executemany("INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?)", entries)
        seconds = [run.seconds for run in runs]
        if max(seconds) > _SLOW_SECONDS or sum(seconds) > 10 * _SLOW_SECONDS:
            self._due = 0.0

    def save(self) -> None:
        """Put what was added on disk: at once if any of it was slow, and otherwise now and then."""
        if (start := time.monotonic()) >= self._due and self._db.in_transaction:
            self._db.commit()
            self._due = start + min((time.monotonic() - start) / _SAVING_SHARE, _UNSAVED_SECONDS)

    def recall(self, name: str) -> dict[str, np.ndarray] | None:
        if (stored := self._one("SELECT arrays FROM remembered WHERE name = ?", name)) is None:
            return None
        with np.load(io.BytesIO(stored), allow_pickle=False) as file:
            names, *arrays = (file[f"arr_{number}"] for number in range(len(file)))
        return dict(zip(names.tolist(), arrays, strict=True))

    def remember(self, name: str, arrays: dict[str, np.ndarray]) -> None:
        file = io.BytesIO()
        np.savez(file, np.array(list(arrays), dtype=str), *arrays.values())
        insert = "INSERT INTO remembered VALUES (?, ?, (SELECT max(rowid) FROM runs))"
        self._db.execute(insert, [name, file.getvalue()])
        self._db.commit()

    def samples(self) -> list[tuple[Request, list[Run]]]:
        """The first, middle and last good calls of the model, to test whether it has changed."""
        good = "FROM runs WHERE failure IS NULL"
        count, samples = self._one(f"SELECT count(*) {good}"), {}
        for offset in np.linspace(0, count - 1, min(count, _SAMPLES), dtype=int).tolist():
            key = self._one(f"SELECT key {good} ORDER BY rowid LIMIT 1 OFFSET ?", offset)
            call, size = key[: -PLACE.size], PLACE.unpack(key[-PLACE.size :])[1]
            span = call + PLACE.pack(0, size), call + PLACE.pack(size, size)
            request, runs = self._read("key BETWEEN ? AND ? GROUP BY key", *span)
            if len(runs) == size:
                samples[call] = request, runs
        return list(samples.values())

    def borrow(self, lender: "Journal", name: str) -> None:
        """Copy in a lender's good runs, so that a resume depends on nothing outside."""
        origin = _LENT_LATE if self.facts("begun") else _LENT
        setups = lender._db.execute("SELECT * FROM setups")
        self._db.executemany("INSERT OR IGNORE INTO setups VALUES (?, ?, ?)", setups)
        self._db.executemany(
            f"INSERT INTO runs SELECT ?1, ?2, ?3, ?4, ?5, ?6, ?7, {origin} "
            "WHERE NOT EXISTS (SELECT 1 FROM runs WHERE key = ?1 AND inputs = ?3)",
            lender._db.execute(
                f"SELECT key, setup, inputs, {_RUN} FROM runs WHERE failure IS NULL"
            ),
        )
        self.note("lender", name)

    def lent(self, conditions: dict[str, Any]) -> tuple[Request, list[Run]]:
        """The borrowed runs under some conditions. Of several sets of names, the commonest."""
        setup = self._one(
            "SELECT setup FROM runs JOIN setups ON setup = id WHERE origin = ? AND conditions = ? "
            "GROUP BY setup ORDER BY count(*) DESC, setup",
            _LENT,
            fingerprint(conditions),
        )
        if setup is None:
            return Request({}), []
        return self._read("origin = ? AND setup = ?", _LENT, setup)

    def _read(self, where: str, *values: object) -> tuple[Request, list[Run]]:
        """Runs of one setup, in an order that does not depend on which of them ended first."""
        query = f"SELECT setup, inputs, {_RUN} FROM runs WHERE {where} ORDER BY key, inputs"
        entries = self._db.execute(query, values).fetchall()
        description = self._one("SELECT description FROM setups WHERE id = ?", entries[0][0])
        request = read_request(description, [entry[1] for entry in entries])
        return request, [read_run(*entry[2:]) for entry in entries]

    def _one(self, query: str, *values: object) -> Any:
        return (self._db.execute(query, values).fetchone() or [None])[0]


@contextmanager
def lender(folder: Path) -> Iterator[Journal]:
    """Another folder's journal. It is a copy, since opening one after a kill writes to it."""
    read_manifest(folder)
    if not (folder / JOURNAL).is_file():
        raise InputError(f"reuse: {folder} holds no runs of a black-box model. Leave it out.")
    if is_held(folder):
        raise InputError(f"reuse: {folder} is in use. Wait for its run to end, or leave it out.")
    with tempfile.TemporaryDirectory(prefix="retrodict-") as scratch:
        for file in folder.glob(f"{JOURNAL}*"):
            shutil.copyfile(file, Path(scratch, file.name))
        with closing(Journal(Path(scratch))) as journal:
            yield journal
