"""One request while its runs come in."""

import math

import numpy as np

from retrodict.runtime.calls import Request, Run
from retrodict.runtime.journal import Journal
from retrodict.runtime.records import Records
from retrodict.runtime.tasks import DEATHS, Task

_CALLS, _SMALLEST_CALL, _LARGEST_CALL = 16, 64, 4096
_WAITING = Run(None, None, "The run has not ended.", 0.0)


class Sheet:
    """Holds the `runs` so far, starting from the journal's, and journals the rest as they end.

    `calls` is None for a model that takes one point at a time, and otherwise the rows of each call.
    """

    def __init__(
        self, request: Request, calls: list[np.ndarray] | None, journal: Journal | None
    ) -> None:
        self.request, self.runs = request, [_WAITING] * request.size
        self._journal = journal if request.size else None
        missing = np.ones(request.size, dtype=bool)
        if self._journal:
            self._records = Records(request, calls)
            self.runs = [run or _WAITING for run in self._journal.find(self._records)]
            missing = np.array([run is _WAITING for run in self.runs])
        self.tasks: list[Task]
        if calls is None:
            self.tasks = [Task(self, rows)] if len(rows := missing.nonzero()[0]) else []
        else:
            self.tasks = [Task(self, rows, whole=True) for rows in calls if missing[rows].any()]

    def counts(self) -> tuple[int, int]:
        """How many runs have ended, and how many of them have failed."""
        ended = [run for run in self.runs if run is not _WAITING]
        return len(ended), sum(run.failure is not None for run in ended)

    def take(self, rows: np.ndarray) -> Request:
        return self.request.take(rows)

    def answer(self, rows: np.ndarray, answers: list[Run]) -> None:
        listed = rows.tolist()
        if self._journal:
            self._journal.add(self._records, listed, answers)
        for row, run in zip(listed, answers, strict=True):
            self.runs[row] = run

    def blame(self, row: int) -> None:
        failure = f"The model killed its worker {DEATHS} times: it crashed, or ran out of memory."
        # Any time will do that has it journalled at once.
        self.answer(np.array([row]), [Run(None, None, failure, 1.0)])


def vectorized_calls(size: int) -> list[np.ndarray]:
    """The rows of each call. They follow from the size alone, since answers may depend on them."""
    count = max(min(_CALLS, size // _SMALLEST_CALL), math.ceil(size / _LARGEST_CALL))
    return [np.arange(size * call // count, size * (call + 1) // count) for call in range(count)]
