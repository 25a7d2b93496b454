"""One queue for many errands, each a series of steps whose jobs may run side by side.

An errand is a generator. It yields a `Step`, and is sent the outcomes of that step's jobs once all
have ended. Errands are begun only as the queue runs low, so thousands may wait in little memory.
"""

import traceback
from collections import deque
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from retrodict.errors import InputError
from retrodict.runtime.dispatch import Dispatcher
from retrodict.runtime.outage import Outage
from retrodict.runtime.pools import Needs
from retrodict.runtime.tasks import DEATHS, Task

Chore: TypeAlias = Callable[[], Any]

_AHEAD = 2  # Jobs kept waiting for each slot, and an errand's worth more, so that no slot idles.
_MISHAPS = 2  # Workers are pre-empted, so a job is not a suspect for having been on one.


class Failure(NamedTuple):
    """The outcome of a job that raised, or that kept killing its worker."""

    message: str


class Step(NamedTuple):
    """Jobs, and what to call with the number and outcome of each as it ends."""

    jobs: Sequence[Chore]
    each: Callable[[int, Any], object] = lambda number, outcome: None


Steps: TypeAlias = Generator[Step, list[Any], None]


@dataclass(eq=False)
class Errand:
    """The steps of one piece of work."""

    steps: Steps
    urgent: bool = False
    starting: bool = field(default=True, init=False)
    ended: bool = field(default=False, init=False)
    waiting: deque[int] = field(default_factory=deque, init=False)

    def advance(self, outcomes: Any = None) -> None:
        """Go on to the next step that has any jobs."""
        try:
            self._step = self.steps.send(outcomes)
        except StopIteration:
            self.ended, self.starting, self._step = True, False, Step(())
            return
        self._outcomes = dict[int, Any]()
        self.waiting.extend(range(len(self._step.jobs)))
        if not self.waiting:
            self.advance([])

    def take(self, rows: np.ndarray) -> list[Chore]:
        return [self._step.jobs[rows.item()]]

    def answer(self, rows: np.ndarray, answers: list[Any]) -> None:
        self._outcomes[rows.item()] = answers[0]
        self._step.each(rows.item(), answers[0])
        if len(self._outcomes) == len(self._step.jobs):
            self.starting = False
            self.advance([outcome for _, outcome in sorted(self._outcomes.items())])

    def blame(self, row: int) -> None:
        cause = f"Its worker died {DEATHS} times, perhaps for want of memory."
        self.answer(np.array([row]), [Failure(cause)])


class Queue:
    """A context manager that serves errands in the order given, urgent ones first."""

    def __init__(self, workers: Any, needs: Needs, folder: Path) -> None:
        self.dispatcher = Dispatcher(_perform, workers, needs, folder)
        self._unbegun: list[Errand] = []
        self._begun: list[Errand] = []
        self._largest = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Let the workers go."""
        self.dispatcher.__exit__()

    def __bool__(self) -> bool:
        """Whether any errand has yet to end."""
        return bool(self._unbegun) or not all(errand.ended for errand in self._begun)

    def add(self, errand: Errand) -> None:
        self._unbegun.append(errand)
        if errand.urgent:
            self.hurry(errand)

    def hurry(self, errand: Errand) -> None:
        """Put an errand, begun or not, ahead of all that are not urgent."""
        errand.urgent = True
        self._unbegun.sort(key=lambda other: not other.urgent)

    def turn(self) -> None:
        """Give jobs to the free workers, and take what comes back in the next moment."""
        self._begun = [errand for errand in self._begun if not errand.ended]
        self.dispatcher.serve(self._next)

    def _next(self) -> Task | None:
        ready = [errand for errand in self._begun if errand.waiting]
        self._largest = max([self._largest, *(len(errand.waiting) for errand in ready)])
        errand = self._begin(ready) or max(ready, key=lambda each: each.urgent, default=None)
        if errand is None or not errand.waiting:
            return None
        return Task(errand, np.array([errand.waiting.popleft()]), whole=True, excused=_MISHAPS)

    def _begin(self, ready: list[Errand]) -> Errand | None:
        """Begin the next errand, if little work stands before it."""
        if not self._unbegun:
            return None
        errand = self._unbegun[0]
        if not errand.urgent and any(other.urgent for other in ready):
            return None
        # An errand at its first step may turn into as many jobs as any other has.
        slots = self.dispatcher.slots
        size = self._largest or slots
        before = (other for other in self._begun if other.urgent >= errand.urgent)
        ahead = sum(size if other.starting else len(other.waiting) for other in before)
        if ahead >= _AHEAD * slots + size:
            return None
        self._begun.append(self._unbegun.pop(0))
        errand.advance()
        return errand


def _perform(jobs: list[Chore], seconds: float) -> list[Any]:
    """On a worker. An outage stops the whole queue; any other failure is the job's outcome."""
    try:
        return [jobs[0]()]
    except Outage:
        raise
    except InputError as error:
        return [Failure(str(error))]
    except Exception:
        return [Failure(traceback.format_exc().rstrip())]
