"""Sweeps of many targets in one call, for a GPU.

Each target is sampled by ordinary sequential code on a thread of its own. The threads meet here,
so a finished target leaves the batch, and a hard one stays for as long as it needs.
"""

import math
import threading
from collections.abc import Hashable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np

from retrodict.gradient.sweep import Tuning, sweeps
from retrodict.gradient.target import Target

_together = jax.jit(jax.vmap(sweeps))


class Batcher:
    """Runs a batch when it is full, or when every member waits.

    Batches are padded to `size`, so a target's draws do not depend on its companions.
    """

    def __init__(self, size: int, device: Any) -> None:
        self._size, self._device = size, device
        self._lock, self._busy = threading.Lock(), 0
        self._waiting: dict[Hashable, list[tuple[list, Future]]] = {}

    @contextmanager
    def member(self) -> Iterator[None]:
        """Within this, the calling thread may `advance`, and the others wait for it."""
        with self._lock:
            self._busy += 1
        try:
            yield
        finally:
            with self._lock:
                self._busy -= 1
            self._run_if_due()

    def advance(self, target: Target, positions: np.ndarray, seed: int, tuning: Tuning) -> tuple:
        leaves, structure = jax.tree.flatten((target, positions, seed, tuning))
        leaves, answer = [np.asarray(leaf) for leaf in leaves], Future[tuple]()
        # A batch takes as many steps as its longest trajectory, so those of a kind go together.
        length = max(1, round(math.log(tuning.length / tuning.step_size, 3) + 0.4))
        kind = structure, length, tuple((leaf.shape, leaf.dtype) for leaf in leaves)
        with self._lock:
            self._waiting.setdefault(kind, []).append((leaves, answer))
            self._busy -= 1
        self._run_if_due()
        return answer.result()

    def _run_if_due(self) -> None:
        with self._lock:
            due = [k for k, v in self._waiting.items() if len(v) >= self._size or not self._busy]
            if not due:
                return
            kind: Any = due[0]
            waiting = self._waiting.pop(kind)
            # Others may have joined between a batch's filling and this look at it.
            if late := waiting[self._size :]:
                self._waiting[kind] = late
            requests, answers = zip(*waiting[: self._size], strict=True)
            self._busy += len(answers)
        try:
            padded = [*requests, *[requests[0]] * (self._size - len(requests))]
            arguments = kind[0].unflatten(map(np.stack, zip(*padded, strict=True)))
            results = jax.device_get(_together(*jax.device_put(arguments, self._device)))
        except BaseException as error:
            for answer in answers:
                answer.set_exception(error)
        else:
            for index, answer in enumerate(answers):
                answer.set_result(jax.tree.map(lambda part, i=index: part[i].copy(), results))
