"""How far a run has come, for its caller and for other processes."""

import json
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from retrodict.errors import InputError
from retrodict.runtime.folder import atomic, read_manifest
from retrodict.runtime.lease import is_held

STATUS = "status.json"
_REFRESH_SECONDS = 1.0


@dataclass(frozen=True)
class Status:
    """A black-box run at one moment.

    Parameters
    ----------
    state
        "running", "finished", or "stopped" by a limit, an error or a kill.
    evaluations, failures
        Model runs that have ended, stored ones included, and those of them that failed.
    workers, busy
        The runs that can go side by side, and the share of their time spent in the model.
    elapsed, seconds_left
        Seconds since this process began the run, and a forecast if there is one.
    """

    state: str
    stage: str
    evaluations: int
    failures: int
    rounds: int
    workers: int
    busy: float
    elapsed: float
    seconds_left: float | None

    def describe(self) -> str:
        """The status in one line."""
        parts = [
            f"{_count(self.evaluations, 'run')} in {_count(self.rounds, 'round')}",
            f"{self.failures:,} failed",
            f"{_count(self.workers, 'worker')} {self.busy:.0%} busy",
            f"{duration(self.elapsed)} elapsed",
        ]
        if self.seconds_left is not None:
            parts.append(f"about {duration(self.seconds_left)} left")
        stage = f" ({self.stage})" if self.stage else ""
        return f"{self.state.capitalize()}{stage}: {', '.join(parts)}"


def read_status(folder: str | os.PathLike[str]) -> Status:
    """The latest status in a run folder. A run whose process has died reads as stopped."""
    kind = read_manifest(folder)["kind"]
    held = is_held(Path(folder))  # Asked first, since a run writes its last status and then leaves.
    try:
        status = Status(**json.loads((Path(folder) / STATUS).read_text(encoding="utf-8")))
    except (OSError, ValueError, TypeError) as error:
        raise InputError(
            f"{folder}: this {kind!r} run has no readable {STATUS}. Only runs of a black-box "
            "model keep one."
        ) from error
    if status.state == "running" and not held:
        return replace(status, state="stopped", seconds_left=None)
    return status


class Reporter:
    """Passes on the status when told to, and every second, however long a run takes."""

    def __init__(
        self,
        status: Callable[[], Status],
        folder: Path | None,
        progress: Callable[[Status], None] | None,
    ) -> None:
        self._status, self._folder, self._progress = status, folder, progress
        self._turn = threading.Lock()
        self._closed = threading.Event()
        self._clock = threading.Thread(target=self._tick, name="retrodict-status", daemon=True)
        self._error: BaseException | None = None
        if folder or progress:
            self._write()
            self._clock.start()

    def check(self) -> None:
        """Raise what `progress` raised on the clock's thread."""
        if error := self._error:
            self._error = None
            raise error

    def tell(self) -> None:
        self.check()
        if self._progress:
            with self._turn:
                self._progress(self._status())

    def close(self) -> None:
        self._closed.set()
        if self._clock.is_alive():
            self._clock.join()
        self._write()
        self.tell()

    def _tick(self) -> None:
        while not self._closed.wait(_REFRESH_SECONDS):
            self._write()
            try:
                self.tell()
            except BaseException as error:
                self._error = error

    def _write(self) -> None:
        if self._folder:
            # A network file system may refuse one write and take the next.
            with suppress(OSError), atomic(self._folder / STATUS) as temporary:
                temporary.write_text(json.dumps(asdict(self._status())), encoding="utf-8")


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
