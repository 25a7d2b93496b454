"""A campaign's machine file, which may be edited while the campaign runs."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from retrodict.errors import InputError
from retrodict.plasma.campaigns.inbox import Arrival
from retrodict.plasma.machine import machine_of, read_document
from retrodict.runtime.folder import atomic, fingerprint

_MAY_BE_IMAS = (".h5", ".hdf5", ".nc", "")


@dataclass(frozen=True)
class Copy:
    """A path that opens the campaign's copy of a file, and goes by the original's in messages."""

    path: Path
    original: str

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        return self.original


class MachineFile:
    """The file as it was when read, or none.

    Attributes
    ----------
    fixed, overrides : fingerprints of what holds for every shot, and of what holds for some.
    """

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._document = read_document(path) if path else {}
        self._text = path.read_bytes() if path else b""
        common = {key: value for key, value in self._document.items() if key != "override"}
        self.fixed, self.overrides = map(_digest, (common, self._document.get("override")))

    def check(self, shots: Sequence[Arrival]) -> None:
        """Refuse a file that would fail every shot. IMAS shots may bring the chords it lacks."""
        table = self._document.get("interferometer")
        suffixes = {source.suffix.lower() for shot in shots for source in shot.sources}
        may_be_imas = not shots or not suffixes.isdisjoint(_MAY_BE_IMAS)
        if may_be_imas and not (isinstance(table, dict) and "chords" in table):
            return
        if self._path is None:
            raise InputError("machine: only IMAS shots carry their geometry. Give a machine file.")
        machine_of(self._document, str(self._path))

    def copied_to(self, folder: Path) -> Copy | None:
        if self._path is None:
            return None
        with atomic(folder / "machine.toml") as temporary:
            temporary.write_bytes(self._text)
        return Copy(folder / "machine.toml", str(self._path))


def _digest(tables: object) -> str:
    return fingerprint(json.dumps(tables, sort_keys=True, default=str))
