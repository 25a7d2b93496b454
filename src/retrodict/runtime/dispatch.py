"""Deals tasks out to workers, and works out which task a dead worker died of."""

import math
import threading
import time
import warnings
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, CancelledError, Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple, Self

import cloudpickle
import numpy as np
from threadpoolctl import threadpool_limits

from retrodict.runtime.pools import Needs, Pool, WorkerLost, local_count, open_pool
from retrodict.runtime.shipping import (
    NotLoaded,
    Packer,
    Unsendable,
    Work,
    run_timed,
    unpack_and_run,
)
from retrodict.runtime.tasks import DEATHS, Meter, Task

# All in seconds.
_CHEAP = 0.01  # A shorter run shares its trip to a worker, which costs about as much.
_CHUNK = 0.2  # The work in one such trip.
_SLICE = 0.002  # The work done in this process between looks at the clock and the journal.
_TOO_CHEAP = 0.001  # Left to itself, a shorter run stays in this process.
_WORTH_STARTING = 4.0  # So does less work than this: workers take about half as long to start.
_TRIAL = 0.2  # The work done here first, since one stall would make a cheap run look slow.
_PATIENCE = 2.0  # Workers start beside a first run that lasts longer.
_POLL = 0.1
_LONG_WAIT = 60.0

_TELLING_ROUNDS = 3


class _Flight(NamedTuple):
    task: Task
    place: str
    start: float
    alone: bool


class Dispatcher:
    """A context manager that runs `work` in this process or on `workers`, started when needed."""

    def __init__(self, work: Work, workers: Any, needs: Needs, folder: Path | None = None) -> None:
        self._work, self._workers, self._needs, self._folder = work, workers, needs, folder
        self._here = workers is None or (isinstance(workers, int | np.integer) and workers == 1)
        self._may_spread = self._here and local_count(workers, needs) > 1
        if self._may_spread and needs != Needs():
            self._here = self._may_spread = False
        self._pool: Pool | None = None
        self._places: dict[str, int] = {}
        self._queue: deque[Task] = deque()
        self._supply: Callable[[], Task | None] = lambda: None
        self._flights: dict[Future[Any], _Flight] = {}
        self._landed: SimpleQueue[Future[Any]] = SimpleQueue()
        self.meter, self._advised = Meter(), False
        self._rounds = self._tasks = self._turns = 0
        self._counted = self._staffed = time.monotonic()
        self._capacity, self._own_run = 0.0, math.inf

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._recall()
        if self._pool:
            self._pool.close()
            self._pool = None

    @property
    def slots(self) -> int:
        """How many runs can go side by side."""
        return 1 if self._here else sum(self._places.values())

    @property
    def busy(self) -> float:
        """The share of the workers' time, since each joined, that they have spent working."""
        now = time.monotonic()
        starts = [self._own_run, *(flight.start for flight in list(self._flights.values()))]
        worked = self.meter.seconds + sum(max(now - start, 0) for start in starts)
        return min(1.0, worked / max(self._capacity + (now - self._counted) * self.slots, 1e-9))

    def run(self, tasks: list[Task], go_on: Callable[[], object] = lambda: None) -> None:
        """Answer all the tasks. `go_on` is called before more are begun, and raises to give up."""
        self._queue = deque(tasks)
        self.meter.next_round()
        pieces = self._pieces()
        try:
            while self._queue or self._flights:
                go_on()
                try:
                    self._step(go_on)
                except Unsendable as error:
                    if self._workers is not None:
                        raise
                    warnings.warn(f"{error} Meanwhile it runs in this process.", stacklevel=2)
                    self.__exit__()
                    self._here, self._may_spread = True, False
        finally:
            self._recall()
        self._advise(pieces)

    def serve(self, supply: Callable[[], Task | None]) -> None:
        """One turn of open-ended work on workers. `supply` is asked only when a place is free."""
        self._supply = supply
        self._deal()

    def _advise(self, pieces: int) -> None:
        """Say once if rounds have been too small to fill even half of the workers' turns."""
        if self._advised or not self.slots:
            return
        self._rounds += 1
        self._tasks += pieces
        self._turns += self.slots * math.ceil(pieces / self.slots)
        telling = self._rounds >= _TELLING_ROUNDS and self.meter.seconds > _WORTH_STARTING
        if telling and 2 * self._tasks <= self._turns:
            self._advised = True
            warnings.warn(
                f"Rounds of about {self._tasks / self._rounds:.0f} tasks leave most of the "
                f"{self.slots} workers idle. Use fewer workers or, in the next study, a larger "
                "`batch` (for TMCMC, `population`).",
                stacklevel=2,
            )

    def _step(self, go_on: Callable[[], object]) -> None:
        pace = self.meter.pace
        if self._may_spread and pace and not self._flights:
            if pace < _TOO_CHEAP:
                self._here = True
            elif self._here and self._pieces() > 1:
                work = self.meter.seconds + pace * self._waiting()
                on_trial = self.meter.seconds < _TRIAL
                self._here = self._pool is None and (on_trial or work < _WORTH_STARTING)
        if not self._here:
            self._deal()
        elif self._may_spread and pace is None and self._pieces() > 1:
            self._try_first(go_on)
        else:
            task = self._queue.popleft()
            self._finish(task, *self._run_here(task))

    def _waiting(self) -> int:
        return sum(len(task.rows) for task in self._queue)

    def _pieces(self) -> int:
        return sum(1 if task.whole else len(task.rows) for task in self._queue)

    def _next(self, size: int) -> Task:
        task = self._queue.popleft()
        if task.whole or len(task.rows) <= size:
            return task
        self._queue.appendleft(replace(task, rows=task.rows[size:]))
        return replace(task, rows=task.rows[:size])

    def _run_here(self, task: Task) -> tuple[list[Any], float]:
        # Only so many can start within a slice, and copying the rest each time would be slow.
        items = task.source.take(task.rows if task.whole else task.rows[:2000])
        self._own_run = time.monotonic()
        try:
            if self._needs.cores == 1:
                return run_timed(self._work, items, _SLICE, False)
            with threadpool_limits(self._needs.cores):
                return run_timed(self._work, items, _SLICE, False)
        finally:
            self._own_run = math.inf

    def _try_first(self, go_on: Callable[[], object]) -> None:
        """Time one task here. If it is slow, a thread keeps the other cores busy until it ends."""
        task, ended = self._next(1), threading.Event()

        def spread() -> None:
            if not ended.wait(_PATIENCE):
                self._here = False
                while not ended.is_set():
                    go_on()
                    self._deal(reserved=1)

        with ThreadPoolExecutor(1) as thread:
            helper = thread.submit(spread)
            try:
                outcome = self._run_here(task)
            finally:
                ended.set()
        self._finish(task, *outcome)
        helper.result()

    def _finish(self, task: Task, answers: list[Any], seconds: float) -> None:
        self.meter.add(len(answers), seconds)
        if len(answers) < len(task.rows):
            self._queue.appendleft(replace(task, rows=task.rows[len(answers) :]))
        task.source.answer(task.rows[: len(answers)], answers)

    def _deal(self, reserved: int = 0) -> None:
        """Fill the free places, and take what comes back in the next moment."""
        if self._pool is None:
            if not isinstance(self._workers, ThreadPoolExecutor):
                self._packer = Packer(self._work, self._needs.cores)
            self._pool = open_pool(self._workers, self._needs, self._folder)
            self._places, self._counted = self._pool.places(), time.monotonic()
            self._capacity, self._staffed = self.meter.seconds, self._counted
        elif time.monotonic() - self._counted > _POLL:
            self._count_workers(self._pool)
        try:
            self._fill(reserved)
            with suppress(Empty):
                self._land(self._landed.get(timeout=_POLL))
                while True:
                    self._land(self._landed.get_nowait())
        except BrokenExecutor as error:
            for future in list(self._flights):
                if future.done() and not future.cancelled() and not future.exception():
                    self._land(future)
            raise BrokenExecutor(
                "workers: the executor has lost a process and cannot go on. The run folder, if "
                "there is one, holds every finished run: run again with a new executor, or give a "
                "count of workers, which are replaced when they die."
            ) from error

    def _count_workers(self, pool: Pool) -> None:
        now = time.monotonic()
        self._capacity += (now - self._counted) * self.slots
        self._places, self._counted = pool.places(), now
        for future, flight in list(self._flights.items()):
            if flight.place not in self._places and future.cancel():
                self._land(future)
        if self._places:
            self._staffed = now
        elif now - self._staffed > _LONG_WAIT:
            self._staffed = math.inf
            warnings.warn("There has been no worker for a minute. Still waiting.", stacklevel=2)

    def _fill(self, reserved: int) -> None:
        free = Counter(self._places)
        for flight in self._flights.values():
            free[flight.place] -= self._places.get(flight.place, 0) if flight.alone else 1
        while len(self._flights) + reserved < self.slots and (self._queue or self._draw()):
            suspect = self._queue[0].suspect
            fitting = [p for p, n in self._places.items() if free[p] >= (n if suspect else 1)]
            if not fitting:
                return
            place = max(fitting, key=free.__getitem__)
            self._send(self._next(self._chunk_size()), place, with_function=False)
            free[place] -= self._places[place] if suspect else 1

    def _draw(self) -> bool:
        if task := self._supply():
            self._queue.append(task)
        return task is not None

    def _chunk_size(self) -> int:
        if not (pace := self.meter.pace) or pace > _CHEAP:
            return 1
        # Shrinking shares let workers finish together; the floor keeps each worth its trip.
        share = max(self._waiting() / self.slots, _CHEAP / pace)
        return math.ceil(min(share, _CHUNK / pace))

    def _send(self, task: Task, place: str, *, with_function: bool) -> None:
        assert self._pool
        items = task.source.take(task.rows)
        # A suspect's own tasks stay with it, so that they cannot kill another run's worker.
        on_dask = self._pool.on_dask and not task.deaths
        try:
            if self._pool.shares_memory:
                future = self._pool.submit(place, run_timed, self._work, items, _CHUNK, on_dask)
            else:
                parcel = self._packer.pack(items, with_function=with_function)
                future = self._pool.submit(place, unpack_and_run, parcel, _CHUNK, on_dask)
        except Unsendable:
            self._queue.appendleft(task)
            raise
        alone = task.suspect or self._places.get(place) == 1
        self._flights[future] = _Flight(task, place, time.monotonic(), alone)
        future.add_done_callback(self._landed.put)

    def _land(self, future: Future[Any]) -> None:
        if (flight := self._flights.pop(future, None)) is None:
            return
        try:
            outcome = future.result()
        except (CancelledError, WorkerLost):
            self._retry(flight)
        except NotLoaded:
            self._send(flight.task, flight.place, with_function=True)
        except Unsendable:
            self._queue.appendleft(flight.task)
            raise
        else:
            outcome = cloudpickle.loads(outcome) if isinstance(outcome, bytes) else outcome
            self._finish(flight.task, *outcome)

    def _retry(self, flight: _Flight) -> None:
        task = replace(flight.task, suspect=True, deaths=flight.task.deaths + flight.alone)
        if task.excused:
            self._queue.appendleft(replace(flight.task, excused=task.excused - 1))
        elif task.deaths < DEATHS and (task.whole or len(task.rows) == 1):
            self._queue.appendleft(task)
        elif len(task.rows) == 1:
            task.source.blame(int(task.rows[0]))
        else:
            parts = np.array_split(task.rows, min(len(task.rows), 8))
            self._queue.extendleft(replace(task, rows=rows, deaths=0) for rows in parts)

    def _recall(self) -> None:
        while self._flights:
            future, flight = self._flights.popitem()
            future.cancel()
            self._queue.appendleft(flight.task)
