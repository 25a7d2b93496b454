"""Run any function on the workers, also from inside a model."""

import builtins
import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import cloudpickle
import numpy as np
from threadpoolctl import threadpool_limits

from retrodict.errors import InputError
from retrodict.runtime.dispatch import Dispatcher
from retrodict.runtime.model import declared
from retrodict.runtime.pools import Needs, check_workers
from retrodict.runtime.shipping import Packer, Work, may_submit, unpack_and_run
from retrodict.runtime.tasks import DEATHS, Task

Item = TypeVar("Item")
Answer = TypeVar("Answer")

_TASKS_PER_WORKER = 8


def map(fn: Callable[[Item], Answer], items: Iterable[Item], workers: Any = None) -> list[Answer]:
    """`[fn(item) for item in items]`, computed on `workers`, which is as in `rd.sample`.

    An exception in `fn` is raised here. Inside a model or another `map`, `workers` is ignored: the
    tasks join the Dask workers already at work, and on any others they run in turn.
    """
    if not callable(fn):
        raise InputError(f"map(fn): received a {type(fn).__name__}. Give a function.")
    check_workers("map", workers)
    listed, work = list(items), partial(_apply, fn)
    needs = Needs.of(declared(fn, "resources"))
    if not listed or may_submit.get() is False:
        return list(builtins.map(fn, listed))
    if may_submit.get():
        return _from_a_worker(work, listed, needs)
    source = _Items(listed, [None] * len(listed))
    with threadpool_limits(1), Dispatcher(work, workers, needs) as dispatcher:
        dispatcher.run([Task(source, np.arange(len(listed)))])
    return source.answers


@dataclass
class _Items:
    items: list[Any]
    answers: list[Any]

    def take(self, rows: np.ndarray) -> list[Any]:
        return [self.items[row] for row in rows.tolist()]

    def answer(self, rows: np.ndarray, answers: list[Any]) -> None:
        for row, answer in zip(rows.tolist(), answers, strict=True):
            self.answers[row] = answer

    def blame(self, row: int) -> None:
        raise RuntimeError(
            f"map: item {row} ({self.items[row]!r:.200}) killed its worker {DEATHS} times."
        )


def _apply(fn: Callable[[Any], Any], items: list[Any], seconds: float) -> list[Any]:
    answers, deadline = [], time.perf_counter() + seconds
    for item in items:
        answers.append(fn(item))
        if time.perf_counter() > deadline:
            break
    return answers


def _from_a_worker(work: Work, items: list[Any], needs: Needs) -> list[Any]:
    from distributed import worker_client

    packer = Packer(work, needs.cores)
    # The waiting task gives up its thread, so workers that all wait can still run what they await.
    with worker_client() as client:
        size = math.ceil(len(items) / (_TASKS_PER_WORKER * max(len(client.nthreads()), 1)))
        parcels = [
            packer.pack(items[start : start + size], with_function=True)
            for start in range(0, len(items), size)
        ]
        tasks = [client.submit(unpack_and_run, p, math.inf, True, pure=False) for p in parcels]
        return [answer for done in client.gather(tasks) for answer in cloudpickle.loads(done)[0]]
