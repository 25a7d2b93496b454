"""A run's work on disk, piece by piece.

A method is sequential seeded code, so it resumes by running again from the start while its pieces
are read instead of computed. No state needs saving, and a resumed run is the uninterrupted one.
"""

import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from retrodict.errors import InputError
from retrodict.runtime.folder import atomic

Arrays = dict[str, np.ndarray]


class Checkpoints:
    """Numbered `.npz` files in `folder`. With no folder, nothing is kept."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder, self._count = folder, 0
        self._unread = sorted(folder.glob("[0-9]*.npz"), reverse=True) if folder else []

    @property
    def ahead(self) -> bool:
        """Whether an earlier run got further than this one has."""
        return bool(self._unread)

    def remember(self, label: str, compute: Callable[[], Arrays]) -> Arrays:
        """The next piece. One with another label shows that the earlier run went another way."""
        if self._folder is None:
            return compute()
        self._count += 1
        file = self._folder / f"{self._count:06d}-{label}.npz"
        if self._unread and self._unread[-1] == file:
            return _read(self._unread.pop())
        while self._unread:
            self._unread.pop(0).unlink()
        arrays = compute()
        self._folder.mkdir(exist_ok=True)
        with atomic(file) as temporary:
            np.savez(temporary, allow_pickle=False, **arrays)
        return arrays


def _read(file: Path) -> Arrays:
    try:
        with np.load(file) as stored:
            return dict(stored)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{file}: cannot be read ({error}). Delete it, and the run resumes from before it."
        ) from error
