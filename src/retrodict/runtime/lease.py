"""Exclusive use of a folder without file locks, which NFS and Lustre do not honour reliably.

A lease is an empty file. Its name gives the process and host, and its modification time is the
heartbeat. A contender first writes its own lease and then looks for others, so two processes can
never both believe that they are alone.
"""

import os
import re
import socket
import threading
import time
import uuid
from contextlib import suppress
from pathlib import Path

from retrodict.errors import InputError

HEARTBEAT_SECONDS = 5.0
STALE_SECONDS = 60.0

_NAME = re.compile(r"\.lease-(?P<pid>\d+)-[0-9a-f]+@(?P<host>.*)")
_held: set[str] = set()


class Lease:
    """Holds an existing folder from construction until `release`, which removes `file`."""

    def __init__(self, folder: Path) -> None:
        refuse_if_in_use(folder)
        self.file = folder / f".lease-{os.getpid()}-{uuid.uuid4().hex[:12]}@{socket.gethostname()}"
        self._released = threading.Event()
        self.file.touch()
        _held.add(self.file.name)
        try:
            for abandoned in refuse_if_in_use(folder, own=self.file):
                abandoned.unlink(missing_ok=True)
        except InputError:
            self.release()
            raise
        threading.Thread(target=self._beat, name="retrodict-lease", daemon=True).start()

    def release(self) -> None:
        self._released.set()
        self.file.unlink(missing_ok=True)
        _held.discard(self.file.name)

    def _beat(self) -> None:
        while not self._released.wait(HEARTBEAT_SECONDS):
            with suppress(OSError):  # A network file system may miss a beat and take the next.
                os.utime(self.file)


def is_lease(path: Path) -> bool:
    return _NAME.fullmatch(path.name) is not None


def is_held(folder: Path) -> bool:
    """Whether a live process holds the folder."""
    holders = ((file, _NAME.fullmatch(file.name)) for file in folder.iterdir())
    return any(_is_live(file, int(h["pid"]), h["host"]) for file, h in holders if h)


def refuse_if_in_use(folder: Path, own: Path | None = None) -> list[Path]:
    """Raise if someone else holds the folder; otherwise return the abandoned leases."""
    abandoned = []
    for file in folder.iterdir():
        if file == own or not (holder := _NAME.fullmatch(file.name)):
            continue
        if _is_live(file, int(holder["pid"]), holder["host"]):
            raise InputError(
                f"{folder}: the run folder is in use by process {holder['pid']} on "
                f"{holder['host']}. Wait for that run to end, or choose another folder. If it "
                f"was killed, the folder is free within {STALE_SECONDS:.0f} s."
            )
        abandoned.append(file)
    return abandoned


def _is_live(file: Path, pid: int, host: str) -> bool:
    try:
        if time.time() - file.stat().st_mtime > STALE_SECONDS:
            return False
        if host == socket.gethostname():
            if pid == os.getpid():  # A restarted container gets the same process number again.
                return file.name in _held
            if os.name == "posix":
                os.kill(pid, 0)  # Signal 0 only asks whether the process exists.
    except (FileNotFoundError, ProcessLookupError):
        return False
    except PermissionError:  # The process exists and belongs to another user.
        return True
    return True
