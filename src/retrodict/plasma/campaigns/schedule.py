"""The driver of a campaign: it turns arriving shots into errands, and keeps their records."""

import time
import warnings
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from retrodict.plasma.campaigns import records
from retrodict.plasma.campaigns.inbox import Arrival, Inbox
from retrodict.plasma.campaigns.recipe import Plan, Recipe
from retrodict.plasma.campaigns.records import DONE, FAILED, SHOTS, WAITING, Record
from retrodict.plasma.campaigns.tally import Tally, sampling, what_failed
from retrodict.report.runs import REPORT
from retrodict.runtime.errands import Errand, Failure, Queue, Step, Steps
from retrodict.runtime.status import QueueStatus, Reporter

_LOOK_SECONDS = 0.5
_LOOKING_SHARE = 0.05  # Of the driver's time, however many files there are.
_PUBLISH_SECONDS = 60.0


class Schedule:
    """Serves the shots of an inbox into `folder`, which the caller holds."""

    def __init__(
        self, inbox: Inbox, folder: Path, recipe: Recipe, machine: Any, settings: Any = None
    ) -> None:
        self._inbox, self._folder, self._recipe = inbox, folder, recipe
        self._machine, self._settings = machine, settings
        self._wanted = {
            "ess": int(recipe.ess),
            "summarised": int(recipe.summaries_only),
        }
        self._tally = Tally("shot")
        self._states: dict[str, str] = {}
        self._shots: dict[str, Arrival] = {}
        self._errands: dict[str, Errand] = {}
        self._unread: set[str] = set()
        self._read = self._planned = 0
        self._next_look = self._published = time.monotonic()
        self._arriving = self._stale = False

    def is_done(self, shot: Arrival) -> bool:
        record = records.read_record(self._folder, shot.name)
        needed = self._folder / SHOTS / shot.name / (REPORT if self._recipe.reports else "")
        return (
            (record.state, record.stamp) == (DONE, shot.stamp)
            and all(record.made.get(name, 0) >= least for name, least in self._wanted.items())
            and needed.exists()
        )

    def run(
        self,
        queue: Queue,
        shots: list[Arrival],
        *,
        watch: bool,
        progress: Callable[[QueueStatus], object] | None,
    ) -> None:
        """Serve these shots and any urgent ones that arrive; with `watch`, all, until stopped."""
        self._queue = queue
        for shot in shots:
            self._admit(shot)
        status = partial(self._tally.status, queue)
        with closing(Reporter(status, self._folder, progress)) as self._reporter, self._tally:
            self._look(watch)
            while queue or watch or self._arriving:
                if queue:
                    queue.turn()
                else:
                    time.sleep(_LOOK_SECONDS / 4)
                self._reporter.check()
                if time.monotonic() > self._next_look or not (queue or watch or self._arriving):
                    self._look(watch)
                self._publish_if_due(idle=watch and not queue)

    def _look(self, watch: bool) -> None:
        start = time.monotonic()
        found = self._inbox.look(urgent_only=not watch)
        new = {shot: ready for shot, ready in found.items() if shot != self._shots.get(shot.name)}
        for shot in filter(new.get, new):
            self._admit(shot)
        self._arriving = not all(new.values())
        now = time.monotonic()
        self._next_look = now + min(max(_LOOK_SECONDS, (now - start) / _LOOKING_SHARE), 60)

    def _admit(self, shot: Arrival) -> None:
        self._shots[shot.name] = shot
        if errand := self._errands.get(shot.name):
            if shot.urgent:  # If its files have changed as well, it will see that when it ends.
                self._queue.hurry(errand)
        elif self.is_done(shot):
            self._count(shot.name, DONE)
        else:
            self._record(Record(shot.name, WAITING))
            self._unread.add(shot.name)
            self._errands[shot.name] = Errand(self._steps(shot.name), shot.urgent)
            self._queue.add(self._errands[shot.name])

    def _steps(self, name: str) -> Steps:
        shot, recipe, folder = self._shots[name], self._recipe, self._folder / SHOTS / name
        outcome: Any
        if len(shot.sources) > 1:
            files = " and ".join(source.name for source in shot.sources)
            outcome = Failure(f"{files} give two shots one name. Rename or remove one of them.")
        else:
            [outcome] = yield Step([partial(recipe.read, folder, shot.sources[0], self._machine)])
        self._note_read(name, outcome)
        if isinstance(outcome, Plan):
            outcome = what_failed(outcome, (yield sampling(recipe, folder, outcome, self._sampled)))
        if outcome is None:
            [outcome] = yield Step([partial(recipe.finish, folder)])
        del self._errands[name]
        latest = self._shots[name]
        # It may have failed only because its file was being moved to the urgent ones.
        if latest.stamp != shot.stamp or (latest != shot and isinstance(outcome, Failure)):
            self._admit(latest)
        else:
            self._conclude(shot, outcome)

    def _note_read(self, name: str, plan: Plan | Failure) -> None:
        self._unread.discard(name)
        if isinstance(plan, Plan):
            self._read, self._planned = self._read + 1, self._planned + len(plan.lengths)
            self._tally.queued += len(plan.blocks)
            if plan.superseded:
                _warn(f"{name}: its data have changed. Its old results are in {plan.superseded}.")
        self._tally.unread = len(self._unread) * self._planned / max(self._read, 1)

    def _sampled(self, times: int, failed: bool) -> None:
        self._tally.blocks += 1

    def _conclude(self, shot: Arrival, outcome: dict[str, Any] | Failure) -> None:
        if isinstance(outcome, Failure):
            record = Record(shot.name, FAILED, outcome.message, shot.stamp)
            _warn(f"{shot.name} failed: {outcome.message}")
        else:
            record = Record(shot.name, DONE, "", shot.stamp, self._wanted, outcome)
        self._record(record)
        self._tally.stage = f"last {record.state}: {shot.name}"
        self._reporter.tell()

    def _record(self, record: Record) -> None:
        record.write(self._folder)
        self._count(record.shot, record.state)
        self._stale = True

    def _count(self, name: str, state: str) -> None:
        change = Counter([state])
        change.subtract([self._states.get(name, "")])
        self._states[name] = state
        self._tally.done += change[DONE]
        self._tally.failures += change[FAILED]
        self._tally.total = len(self._states)

    def _publish_if_due(self, *, idle: bool) -> None:
        due = time.monotonic() - self._published > _PUBLISH_SECONDS
        if self._stale and (idle or (due and self._queue)):
            self._stale, self._published = False, float("inf")
            self._queue.add(Errand(self._publishing(), urgent=True))

    def _publishing(self) -> Steps:
        [outcome] = yield Step([partial(self._recipe.publish, self._folder, self._settings)])
        if isinstance(outcome, Failure):
            _warn(f"The catalogue was not brought up to date: {outcome.message}")
        self._published = time.monotonic()


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=2)
