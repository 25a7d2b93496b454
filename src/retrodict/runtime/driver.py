"""Methods propose; the driver evaluates, journals and reports.

A method is sequential code that calls `Driver.evaluate`. A resume replays it from the start against
the journal, so it must depend on nothing but its seed, its settings and the answers.
"""

import os
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
from threadpoolctl import threadpool_limits

from retrodict.errors import InputError
from retrodict.runtime.calls import Caller, Request, Run, nan_rows
from retrodict.runtime.dispatch import Dispatcher
from retrodict.runtime.folder import RunFolder, fingerprint
from retrodict.runtime.identity import Identity, identify
from retrodict.runtime.job import Job
from retrodict.runtime.journal import JOURNAL, Journal, lender
from retrodict.runtime.model import Model, declared, is_stochastic, is_vectorized
from retrodict.runtime.pools import Needs, check_workers
from retrodict.runtime.records import agree
from retrodict.runtime.sheet import Sheet, vectorized_calls
from retrodict.runtime.status import Reporter, Status
from retrodict.runtime.tasks import Task

__all__ = ["Driver", "Exhausted", "Request", "Run"]

_TRIES = 3


class Exhausted(Exception):
    """A limit has ended the run. The message says which, and what to do."""


class Driver:
    """A context manager that runs a model for a method. Inside it, BLAS has one thread.

    Parameters
    ----------
    kind, identity, settings
        For the run folder. `identity` covers what fixes the draws beside the model, seed and batch.
    allow_nan
        Whether NaN in an output is left for the caller to judge, and not made a failure.

    Attributes
    ----------
    evaluations, rounds
        The runs and rounds answered so far, from the journal too.
    failures
        The `p` and the message of each failed run.
    cut_short
        Whether a limit has been reached.
    conditions
        The names in any `p` that are conditions.
    misfit
        May be set to say why a run of a round's nth request is of no use, or None if it is. The
        first runs of a model that is `checked_first` must pass it.
    """

    def __init__(
        self,
        model: Model,
        job: Job,
        *,
        kind: str,
        identity: str,
        settings: dict[str, Any],
        allow_nan: bool = False,
    ) -> None:
        check_workers(job.caller, job.workers)
        self.evaluations = self.rounds = 0
        self.failures: list[tuple[dict[str, Any], str]] = []
        self.conditions: set[str] = set()
        self.misfit: Callable[[int, Run], str | None] = lambda request, run: None
        self.path = None if job.out is None else Path(job.out)
        self._model, self._job, self._allow_nan = model, job, allow_nan
        self._kind, self._identity, self._settings = kind, identity, settings
        self._vectorized, self._stochastic = is_vectorized(model), is_stochastic(model)
        self._journal: Journal | None = None
        self._folder: RunFolder | None = None
        self._dispatcher: Dispatcher | None = None
        # The runs and failures before this round, and its sheets: one value, for another thread.
        self._tally: tuple[int, int, list[Sheet]] = 0, 0, []
        self._state, self._stage = "running", ""
        self._expected: int | None = None
        self.cut_short, self._worthless = False, 0

    def __enter__(self) -> Self:
        self._start = time.monotonic()
        self._lease, self._stack = ExitStack(), ExitStack()
        with ExitStack() as on_failure:
            on_failure.push(self._lease)
            on_failure.push(self._stack)
            self._stack.enter_context(threadpool_limits(1))
            if self.path or self._job.reuse:
                self._open(identify(self._model))
            self._reporter = Reporter(self._status, self.path, self._job.progress)
            self._stack.callback(self._reporter.close)
            self._closing = on_failure.pop_all()
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self._state = "stopped" if kind or self.cut_short else "finished"
        with self._closing:
            if self._journal and self._folder:
                with suppress(InputError):  # A program's files may have been edited meanwhile.
                    self._journal.note("state", identify(self._model).state)
                if isinstance(error, InputError) and self._journal.answers() <= self._worthless:
                    self._lease.callback(self._start_afresh, self._folder)

    @property
    def allowance(self) -> float:
        """The runs that `max_evaluations` still allows."""
        return self._job.max_evaluations - self.evaluations

    def evaluate(self, *requests: Request) -> list[list[Run]]:
        """One round: the runs of each request, in order. Raises Exhausted at a limit."""
        size = sum(request.size for request in requests)
        if size > self.allowance:
            runs, limit = "run" if size == 1 else f"{size:,} runs", self._job.max_evaluations
            self.stop(f"The next {runs} would pass max_evaluations={limit:.0f}. Raise it")
        sheets = [self._sheet(request) for request in requests]
        self._tally = self.evaluations, len(self.failures), sheets
        if tasks := [task for sheet in sheets for task in sheet.tasks]:
            dispatcher = self._workers(sheets[0].request)
            if not self.evaluations and declared(self._model, "checked_first"):
                tasks = self._check_first(dispatcher, sheets, tasks)
            dispatcher.run(tasks, self._go_on)
            if self._journal:
                self._journal.save()
        failures = [failure for sheet in sheets for failure in self._judge(sheet)]
        if size and not self.evaluations and len(failures) == size:
            self._refuse("every run of the first round failed", *failures[0])
        self._worthless = 0
        self.failures += failures
        self.evaluations += size
        self.rounds += bool(size)
        self._tally = self.evaluations, len(self.failures), []
        self._reporter.tell()
        return [sheet.runs for sheet in sheets]

    def reject(self, point: dict[str, Any], message: str) -> None:
        """Count as failed a run whose output the caller cannot use."""
        self.failures.append((point, message))
        self._tally = self.evaluations, len(self.failures), []

    def remember(
        self, name: str, compute: Callable[[], dict[str, np.ndarray]]
    ) -> dict[str, np.ndarray]:
        """What `compute` returns. With a run folder, a resume gets it from the journal."""
        if not (self._journal and self.path):
            return compute()
        if (arrays := self._journal.recall(name)) is None:
            self._journal.remember(name, arrays := compute())
        return arrays

    def lent(self, conditions: dict[str, Any]) -> tuple[dict[str, np.ndarray], list[Run]]:
        """The parameters and good runs borrowed through `reuse`, the same on every resume."""
        if not self._journal:
            return {}, []
        request, runs = self._journal.lent(conditions)
        good = np.delete(np.arange(len(runs)), [] if self._allow_nan else nan_rows(runs))
        return request.take(good).parameters, [runs[row] for row in good]

    def announce(self, stage: str, remaining: int | None = None) -> None:
        """Name the stage for the status, with the number of runs still expected."""
        self._stage = stage
        self._expected = None if remaining is None else self.evaluations + remaining
        self._reporter.tell()

    def _open(self, model: Identity) -> None:
        job = self._job

        def check() -> None:
            self._journal = journal = self._stack.enter_context(closing(Journal(self.path)))
            if model.state not in journal.facts("state"):
                self._check_same(journal, f"{self.path}:", "Choose another folder")
                journal.forget_failures()
            if (timeout := repr(declared(self._model, "timeout"))) not in journal.facts("timeout"):
                journal.forget_failures()  # Some may only have needed longer.
            journal.note("timeout", timeout)
            journal.note("code", model.code)
            journal.note("state", model.state)

        if self.path:
            key, former = (
                fingerprint(code, self._identity, job.seed, job.batch)
                for code in (model.code, model.bytecode)
            )
            self._folder = self._lease.enter_context(
                RunFolder(
                    self.path,
                    kind=self._kind,
                    fingerprint=key,
                    formerly=former,
                    settings=self._settings,
                    check=check,
                )
            )
        else:
            check()
        assert self._journal
        self._borrow(self._journal, model)
        self._journal.begin()

    def _borrow(self, journal: Journal, model: Identity) -> None:
        given = self._job.reuse or []
        for folder in map(Path, [given] if isinstance(given, str | os.PathLike) else given):
            name = folder.resolve()
            if str(name) in journal.facts("lender") or (self.path and name == self.path.resolve()):
                continue
            with lender(folder) as other:
                if {model.code, model.bytecode}.isdisjoint(other.facts("code")):
                    raise InputError(
                        f"reuse: {folder} holds the runs of another model (its code, files or "
                        "version differ). Leave it out."
                    )
                if model.state not in other.facts("state"):
                    self._check_same(other, f"reuse: {folder}", "Leave it out")
                journal.borrow(other, str(name))

    def _check_same(self, journal: Journal, place: str, remedy: str) -> None:
        """Something that the model has captured is new. Find out whether its answers are."""
        if not (samples := journal.samples()):
            return
        sheets = [
            Sheet(r, [np.arange(r.size)] if self._vectorized else None, None) for r, _ in samples
        ]
        self._workers(samples[0][0]).run([task for sheet in sheets for task in sheet.tasks])
        for sheet, (_, stored) in zip(sheets, samples, strict=True):
            if not all(map(agree, stored, sheet.runs)):
                raise InputError(
                    f"{place} belongs to a run with other inputs: a value that the model uses has "
                    f"changed, and it no longer gives the stored answers. {remedy}, or undo the "
                    "change."
                )

    def _workers(self, request: Request) -> Dispatcher:
        if self._dispatcher is None:
            model = self._model
            needs = Needs.of(declared(model, "resources"))
            if prepare := declared(model, "prepare"):
                model = prepare([*request.parameters, *request.conditions], self.path)
            caller = Caller(model, self._vectorized, self._stochastic)
            dispatcher = Dispatcher(caller, self._job.workers, needs, self.path)
            self._dispatcher = self._stack.enter_context(dispatcher)
        return self._dispatcher

    def _sheet(self, request: Request) -> Sheet:
        if self._stochastic and request.seeds is None:
            raise InputError(
                f"{self._job.caller}: the model is stochastic, and this method needs the same "
                "answer each time. Give a plain function, with a fixed seed inside."
            )
        self.conditions.update(request.conditions)
        parameters = {name: np.asarray(c, dtype=float) for name, c in request.parameters.items()}
        seeds = np.asarray(request.seeds) if self._stochastic else None
        if not parameters and not self._stochastic:  # Without its seeds it would lose its size.
            seeds = np.zeros(request.size, dtype=int)
        calls = vectorized_calls(request.size) if self._vectorized else None
        return Sheet(Request(parameters, request.conditions, seeds), calls, self._journal)

    def _check_first(
        self, dispatcher: Dispatcher, sheets: list[Sheet], tasks: list[Task]
    ) -> list[Task]:
        """Make runs one at a time until one succeeds. Returns the other tasks."""
        if self._vectorized or (self._journal and self._journal.answers()):
            return tasks
        singles = [replace(t, rows=rows) for t in tasks for rows in np.split(t.rows, len(t.rows))]
        for count, task in enumerate(singles[:_TRIES], 1):
            dispatcher.run([task], self._go_on)
            sheet = cast(Sheet, task.source)
            run = sheet.runs[task.rows[0]]
            if (failure := run.failure or self.misfit(sheets.index(sheet), run)) is None:
                break
            self._worthless += run.failure is None
            if count == _TRIES:
                point = sheet.request.point(task.rows[0])
                self._refuse(f"the model's first {_TRIES} runs all failed", point, failure)
        return singles[count:]

    def _judge(self, sheet: Sheet) -> list[tuple[dict[str, Any], str]]:
        """The sheet's failures. The journal keeps NaN as it came, for studies that allow it."""
        runs = sheet.runs
        for row in [] if self._allow_nan else nan_rows(runs):
            with np.printoptions(threshold=12, precision=4):
                text = f"The model returned NaN: {runs[row].value}"
            runs[row] = Run(None, None, text, runs[row].seconds)
            self._worthless += not self.evaluations
        return [(sheet.request.point(row), r.failure) for row, r in enumerate(runs) if r.failure]

    def _refuse(self, what: str, point: dict[str, Any], failure: str) -> None:
        with np.printoptions(threshold=12):
            values = ", ".join(f"{name} = {value}" for name, value in point.items())
        raise InputError(
            f"{self._job.caller}: {what}. Mend the model or its set-up, and "
            f"run again. At {values}:\n{failure}"
        )

    def _start_afresh(self, folder: RunFolder) -> None:
        (folder.path / JOURNAL).unlink()
        folder.disown()

    def _go_on(self) -> None:
        if self._journal:
            self._journal.save()
        self._reporter.check()
        if time.monotonic() - self._start > self._job.max_time:
            self.stop(f"The run reached max_time={self._job.max_time:g} s. Allow more time")

    def stop(self, advice: str) -> None:
        """End the run at a limit."""
        self.cut_short = True
        again = (
            "and run again to go on" if self.path else "and give `out`, so that a run can resume"
        )
        raise Exhausted(f"{advice}, {again}.")

    def _status(self) -> Status:
        ended, failed, sheets = self._tally
        for counts in map(Sheet.counts, sheets):
            ended, failed = ended + counts[0], failed + counts[1]
        slots, busy, left = 0, 0.0, None
        if workers := self._dispatcher:
            slots, busy = workers.slots, workers.busy
            if self._state == "running" and self._expected is not None and slots:
                work = workers.meter.forecast(max(self._expected - ended, 0))
                left = work and work / (slots * max(busy, 0.1))
        elapsed = time.monotonic() - self._start
        return Status(
            self._state, self._stage, ended, failed, self.rounds, slots, busy, elapsed, left
        )
