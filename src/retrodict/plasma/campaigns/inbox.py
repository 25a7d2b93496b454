"""The shots in a folder, and whether each has been fully written."""

import time
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from retrodict.errors import InputError
from retrodict.plasma.readers import is_shot_file
from retrodict.runtime.folder import MANIFEST, fingerprint

URGENT = "urgent"
MAX_SHOTS = 100_000
SETTLE_SECONDS = 3.0


class Arrival(NamedTuple):
    """A shot as it lies on disk. Its `stamp` changes when any of its files does."""

    name: str
    sources: tuple[Path, ...]
    stamp: str
    urgent: bool


class Inbox:
    """A folder of shots, each a file or a sub-folder, with the urgent ones in `urgent/`.

    `version` joins every stamp: with another, every shot counts as changed.
    """

    def __init__(self, folder: Path, ignored: Collection[Path] = (), version: str = "") -> None:
        if not folder.is_dir():
            raise InputError(
                f"{folder}: is not a folder. Give the folder that holds the shots, or use "
                "`reconstruct` for a single one."
            )
        self.folder, self._version = folder.resolve(), version
        self._ignored = {path.resolve() for path in ignored}
        self._first_seen: dict[Arrival, float] = {}

    def everything(self) -> list[Arrival]:
        """The shots there now, by name. One in `urgent/` stands for any other of its name."""
        return list((self._list(urgent=False) | self._list(urgent=True)).values())

    def look(self, *, urgent_only: bool) -> dict[Arrival, bool]:
        """The shots, and whether each has stayed the same for a while, by this machine's clock."""
        found = self._list(urgent=True).values() if urgent_only else self.everything()
        now = time.monotonic()
        self._first_seen = {shot: self._first_seen.get(shot, now) for shot in found}
        return {shot: now - seen >= SETTLE_SECONDS for shot, seen in self._first_seen.items()}

    def _list(self, *, urgent: bool) -> dict[str, Arrival]:
        folder = self.folder / URGENT if urgent else self.folder
        paths = sorted(folder.iterdir()) if folder.is_dir() else []
        if len(paths) > MAX_SHOTS:
            raise InputError(
                f"{folder}: holds {len(paths):,} entries, and a campaign takes at most "
                f"{MAX_SHOTS:,}. Divide them among several folders."
            )
        named = defaultdict(list)
        for path in filter(self._is_shot, paths):
            named[path.name if path.is_dir() else path.stem].append(path)
        return {
            name: Arrival(name, tuple(sources), self._stamp(sources), urgent)
            for name, sources in named.items()
        }

    def _stamp(self, sources: Collection[Path]) -> str:
        return fingerprint(self._version, repr(_files(sources)))

    def _is_shot(self, path: Path) -> bool:
        if path.name.startswith((".", "~$")) or path in self._ignored:
            return False
        if path.is_dir():
            return path.name != URGENT and not (path / MANIFEST).exists()
        return is_shot_file(path)


def size_of(shot: Arrival) -> int:
    return sum(size for _, size, _ in _files(shot.sources))


def _files(sources: Collection[Path]) -> list[tuple[str, int, int]]:
    """The name, size and modification time of each file."""
    found = []
    for source in sources:
        with suppress(OSError):  # Reading the shot will say what is wrong with it.
            for file in sorted(source.iterdir()) if source.is_dir() else [source]:
                facts = file.stat()
                found.append((file.name, facts.st_size, facts.st_mtime_ns))
    return found
