"""Pieces of work, and how long they have been taking."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

DEATHS = 3

_TELLING_ROUND = 16


class Source(Protocol):
    """Numbered items to be answered."""

    def take(self, rows: np.ndarray) -> Any:
        """Those items, as the work function takes them."""

    def answer(self, rows: np.ndarray, answers: list[Any]) -> None:
        """Receive their answers."""

    def blame(self, row: int) -> None:
        """Hear that this item killed its worker each time."""


@dataclass(frozen=True)
class Task:
    """Some rows of a source.

    A `whole` task is cut up only if it keeps killing workers. A `suspect` has been on a worker that
    died, and now gets one to itself; only such lone `deaths` count against it. A task is not
    suspected of the first `excused` deaths.
    """

    source: Source
    rows: np.ndarray
    whole: bool = False
    suspect: bool = False
    deaths: int = 0
    excused: int = 0


class Meter:
    """Times items over the last two rounds, apart from the very first, which may compile."""

    def __init__(self) -> None:
        self.seconds, self._count = 0.0, 0
        self._since = self._round = 0, 0.0

    @property
    def pace(self) -> float | None:
        """The mean seconds of an item."""
        count, seconds = self._since
        return (self.seconds - seconds) / (self._count - count) if self._count > count else None

    def forecast(self, items: int) -> float | None:
        """The seconds of work in so many items, from the very first if there is no other."""
        return items * (self.pace or self.seconds / self._count) if self._count else None

    def add(self, count: int, seconds: float) -> None:
        if not self._count:
            self._since = self._round = count, seconds
        self.seconds += seconds
        self._count += count

    def next_round(self) -> None:
        if self._count - self._round[0] >= _TELLING_ROUND:
            self._since, self._round = self._round, (self._count, self.seconds)
