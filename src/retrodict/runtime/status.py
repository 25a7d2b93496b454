"""How far a run has come, for its caller and for other processes."""

import json
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Generic, TypeVar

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
        runs = f"{_count(self.evaluations, 'run')} in {_count(self.rounds, 'round')}"
        return _line(self, runs)


@dataclass(frozen=True)
class QueueStatus:
    """A plasma reconstruction or campaign at one moment. Other fields are as in `Status`.

    Parameters
    ----------
    done, failures, total
        Counts of the `unit`, "time" or "shot", with those of earlier processes.
    blocks
        The blocks that this process has had sampled.
    """

    state: str
    stage: str
    unit: str
    done: int
    failures: int
    total: int
    blocks: int
    workers: int
    busy: float
    elapsed: float
    seconds_left: float | None

    def describe(self) -> str:
        """The status in one line."""
        return _line(self, f"{self.done:,} of {_count(self.total, self.unit)} done")


AnyStatus = TypeVar("AnyStatus", Status, QueueStatus)


def _line(status: Status | QueueStatus, work: str) -> str:
    parts = [
        work,
        f"{status.failures:,} failed",
        f"{_count(status.workers, 'worker')} {status.busy:.0%} busy",
        f"{duration(status.elapsed)} elapsed",
    ]
    if status.seconds_left is not None:
        parts.append(f"about {duration(status.seconds_left)} left")
    stage = f" ({status.stage})" if status.stage else ""
    return f"{status.state.capitalize()}{stage}: {', '.join(parts)}"


def read_status(folder: str | os.PathLike[str]) -> Status | QueueStatus:
    """The latest status in a run folder. A run whose process has died reads as stopped."""
    kind = read_manifest(folder)["kind"]
    held = is_held(Path(folder))  # Asked first, since a run writes its last status and then leaves.
    try:
        fields = json.loads((Path(folder) / STATUS).read_text(encoding="utf-8"))
        status = QueueStatus(**fields) if "unit" in fields else Status(**fields)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(
            f"{folder}: this {kind!r} run has no readable {STATUS}. Only runs of a black-box "
            "model, reconstructions and campaigns keep one."
        ) from error
    if status.state == "running" and not held:
        return replace(status, state="stopped", seconds_left=None)
    return status


class Reporter(Generic[AnyStatus]):
    """Passes on the status when told to, and every second, however long a run takes."""

    def __init__(
        self,
        status: Callable[[], AnyStatus],
        folder: Path | None,
        progress: Callable[[AnyStatus], object] | None,
    ) -> None:
        self._status: Callable[[], AnyStatus] = status
        self._progress: Callable[[AnyStatus], object] | None = progress
        self._folder = folder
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
