"""The run folder: one run's manifest and files, written atomically by one process at a time."""

import hashlib
import json
import os
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import numpy as np

from retrodict.errors import InputError
from retrodict.runtime.lease import Lease, is_lease

FORMAT = 1
MANIFEST = "run.json"
_PARTIAL = ".partial-"


class RunFolder:
    """A context manager that creates or resumes a run folder and holds it while open.

    A folder resumes if its `kind` and `fingerprint` match, so the fingerprint must cover
    everything that makes earlier work unusable. `settings` may differ and replace the stored ones;
    those are then in `previous_settings`, which is None for a new folder. `check` is called once
    the folder is held and before anything is written, and may refuse it by raising. A folder
    whose fingerprint is `formerly`, as an earlier version made it, resumes too.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        kind: str,
        fingerprint: str,
        settings: dict[str, Any],
        formerly: str | None = None,
        check: Callable[[], None] = lambda: None,
    ) -> None:
        self.path, self._formerly, self._check = Path(path), formerly, check
        self.previous_settings: dict[str, Any] | None = None
        self._manifest = {
            "format": FORMAT,
            "kind": kind,
            "fingerprint": fingerprint,
            "settings": settings,
            "version": version("retrodict"),
        }

    def __enter__(self) -> Self:
        try:
            self._stored_settings()
            self.path.mkdir(parents=True, exist_ok=True)
            self.lease = Lease(self.path)
        except OSError as error:
            raise InputError(
                f"{self.path}: cannot be used as a run folder ({error.strerror}). "
                "Choose a place that you can write to."
            ) from error
        with ExitStack() as on_failure:
            on_failure.callback(self.lease.release)
            self.claim()  # Another process may have come and gone since the first look.
            on_failure.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self.lease.release()

    def claim(self) -> None:
        """Check the folder and mark it as this run's. Enough by itself inside a held folder."""
        text = json.dumps(self._manifest, indent=2, default=_plain) + "\n"
        self.previous_settings = self._stored_settings()
        self._check()
        for leftover in self.path.rglob(f"{_PARTIAL}*"):
            leftover.unlink(missing_ok=True)
        write_text(self.path / MANIFEST, text)

    def disown(self) -> None:
        """Open the folder to any inputs, since it holds no work and the user will mend them."""
        manifest = read_manifest(self.path) | {"fingerprint": None}
        write_text(self.path / MANIFEST, json.dumps(manifest, indent=2) + "\n")

    def _stored_settings(self) -> dict[str, Any] | None:
        """The settings of the run to resume, or None if there is none. Refuses anything else."""
        if not self.path.exists():
            return None
        if not self.path.is_dir():
            raise InputError(f"{self.path}: is a file, not a folder. Choose another name.")
        names = sorted(
            entry.name
            for entry in self.path.iterdir()
            if not is_lease(entry) and not entry.name.startswith(_PARTIAL)
        )
        if not names:
            return None
        if MANIFEST not in names:
            raise InputError(
                f"{self.path}: is not a run folder, and is not empty (it holds {names[0]!r}). "
                "Choose a new or empty folder."
            )
        stored = read_manifest(self.path)
        if stored["fingerprint"] is None:
            return None
        if stored["kind"] != self._manifest["kind"]:
            raise InputError(
                f"{self.path}: holds a {stored['kind']!r} run, not a {self._manifest['kind']!r} "
                "run. Choose another folder, or delete this one to start again."
            )
        if stored["fingerprint"] not in (self._manifest["fingerprint"], self._formerly):
            raise InputError(
                f"{self.path}: belongs to a run with other inputs (its data, model, prior or "
                "fixed settings differ). Choose another folder, or delete this one to start again."
            )
        return stored["settings"]


def read_manifest(path: str | os.PathLike[str]) -> dict[str, Any]:
    """A run folder's `format`, `kind`, `fingerprint`, `settings` and package `version`."""
    file = Path(path) / MANIFEST
    remedy = "Give a folder that Retrodict wrote, or a new one for a new run."
    try:
        manifest = json.loads(file.read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise InputError(
            f"{path}: is not a run folder: {MANIFEST} cannot be read ({cause}). {remedy}"
        ) from error
    found = manifest.get("format") if isinstance(manifest, dict) else None
    if isinstance(found, int) and found > FORMAT:
        raise InputError(
            f"{path}: has format {found}, and this version of Retrodict reads up to format "
            f"{FORMAT}. Upgrade Retrodict."
        )
    if found != FORMAT or not {"kind", "fingerprint", "settings"} <= manifest.keys():
        raise InputError(f"{path}: is not a run folder: {MANIFEST} is not Retrodict's. {remedy}")
    return manifest


@contextmanager
def atomic(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path, with the same suffix, that replaces `path` if the block succeeds."""
    target = Path(path)
    temporary = target.with_name(f"{_PARTIAL}{uuid.uuid4().hex[:12]}-{target.name}")
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def write_text(path: str | os.PathLike[str], text: str) -> None:
    """Write a text file whole or not at all."""
    with atomic(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def fingerprint(*parts: object) -> str:
    """A hash of nested dicts, lists, strings, bytes, numbers, arrays and None.

    It is the same in every process, and does not depend on the order of a dict's keys.
    """
    digest = hashlib.sha256()
    for chunk in _encode(parts):
        digest.update(len(chunk).to_bytes(8, "little"))
        digest.update(chunk)
    return digest.hexdigest()


def _encode(part: object) -> Iterator[bytes]:
    if isinstance(part, np.generic):
        part = part.item()
    if part is None or isinstance(part, str | bytes | int | float | complex):
        yield f"{part!r}".encode()
    elif isinstance(part, Mapping):
        yield f"dict {len(part)}".encode()
        for key in sorted(part, key=repr):
            yield from _encode((key, part[key]))
    elif isinstance(part, list | tuple):
        yield f"list {len(part)}".encode()
        for item in part:
            yield from _encode(item)
    elif hasattr(part, "__array__") and not (array := np.asarray(part)).dtype.hasobject:
        if array.dtype.kind == "f":  # NaN has many bit patterns.
            array = np.where(np.isnan(array), np.nan, array)
        yield f"array {array.dtype.str} {array.shape}".encode()
        yield array.tobytes()
    else:
        raise TypeError(f"Cannot fingerprint a {type(part).__name__}; pass its plain contents.")


def _plain(value: Any) -> Any:
    """What JSON should store for a path or a NumPy value."""
    return os.fspath(value) if isinstance(value, os.PathLike) else value.tolist()
