"""Methods propose; the driver evaluates."""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import numpy as np
from threadpoolctl import threadpool_limits

from retrodict.errors import InputError
from retrodict.runtime.calls import Caller, Request, Run, nan_rows
from retrodict.runtime.folder import RunFolder, fingerprint
from retrodict.runtime.job import Job
from retrodict.runtime.model import Model, declared, is_stochastic, is_vectorized
from retrodict.runtime.status import Reporter, Status

__all__ = ["Driver", "Exhausted", "Request", "Run"]


class Exhausted(Exception):
    """A limit has ended the run. The message says which, and what to do."""


class Driver:
    """A context manager that runs a model for a method."""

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
        self.evaluations = self.rounds = 0
        self.failures: list[tuple[dict[str, Any], str]] = []
        self.path = None if job.out is None else Path(job.out)
        self._model, self._job, self._allow_nan = model, job, allow_nan
        self._kind, self._identity, self._settings = kind, identity, settings
        self._caller: Caller | None = None
        self._state, self._stage = "running", ""

    def __enter__(self) -> Self:
        self._start, job = time.monotonic(), self._job
        with ExitStack() as stack:
            if self.path:
                key = fingerprint(self._identity, job.seed, job.batch)
                stack.enter_context(
                    RunFolder(self.path, kind=self._kind, fingerprint=key, settings=self._settings)
                )
            stack.enter_context(threadpool_limits(1))
            self._reporter = Reporter(self._status, self.path, job.progress)
            stack.callback(self._reporter.close)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, kind: object, *exception: object) -> None:
        self._state = "stopped" if kind else "finished"
        self._stack.close()

    @property
    def allowance(self) -> float:
        return self._job.max_evaluations - self.evaluations

    def evaluate(self, *requests: Request) -> list[list[Run]]:
        size = sum(request.size for request in requests)
        if size > self.allowance:
            raise Exhausted("The run reached max_evaluations. Raise it and run again.")
        if time.monotonic() - self._start > self._job.max_time:
            raise Exhausted("The run reached max_time. Run again to go on.")
        if self._caller is None:
            model = self._model
            if prepare := declared(model, "prepare"):
                model = prepare([*requests[0].parameters, *requests[0].conditions], self.path)
            self._caller = Caller(model, is_vectorized(self._model), is_stochastic(self._model))
        answers = [self._caller(request, math.inf) if request.size else [] for request in requests]
        for request, runs in zip(requests, answers, strict=True):
            for row in [] if self._allow_nan else nan_rows(runs):
                runs[row] = Run(None, None, "The model returned NaN.", runs[row].seconds)
            self.failures += [
                (request.point(i), r.failure) for i, r in enumerate(runs) if r.failure
            ]
        if size and not self.evaluations and len(self.failures) == size:
            raise InputError(f"Every run of the first round failed: {self.failures[0]}")
        self.evaluations += size
        self.rounds += bool(size)
        self._reporter.tell()
        return answers

    def remember(
        self, name: str, compute: Callable[[], dict[str, np.ndarray]]
    ) -> dict[str, np.ndarray]:
        return compute()

    def lent(self, conditions: dict[str, Any]) -> tuple[dict[str, np.ndarray], list[Run]]:
        return {}, []

    def announce(self, stage: str, remaining: int | None = None) -> None:
        self._stage = stage
        self._reporter.tell()

    def _status(self) -> Status:
        counts = self.evaluations, len(self.failures), self.rounds
        return Status(
            self._state, self._stage, *counts, 1, 1.0, time.monotonic() - self._start, None
        )
