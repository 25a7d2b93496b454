"""The places where tasks can run, and how many fit in them."""

import os
import sys
import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from numbers import Integral
from pathlib import Path
from typing import Any, Self

from retrodict.errors import InputError, check_count

_BATCH_JOBS = 16
_UNKNOWN_SIZE = 256


class WorkerLost(Exception):
    """The worker that held a task has gone."""


@dataclass(frozen=True)
class Needs:
    """What one run takes from its worker. A batch job takes nothing, since it runs elsewhere.

    `start` names a function, as "module:name", that each worker of ours calls with its number on
    its machine before it joins. It returns how many runs that worker takes at once.
    """

    cores: int = 1
    gpus: int = 0
    batch_job: bool = False
    start: str = field(default="", compare=False)

    @classmethod
    def of(cls, resources: Mapping[str, int] | None) -> Self:
        asked = resources or {}
        if asked.get("nodes", 1) > 1:
            return cls(batch_job=True)
        return cls(asked.get("cores", 1), asked.get("gpus", 0))

    def fit(self, cores: int, gpus: int, place: str) -> int:
        """How many runs can go side by side in `place`, which must hold one."""
        if self.cores > cores or self.gpus > gpus:
            raise InputError(
                f"resources: each run asks for {self.cores} cores and {self.gpus} GPUs, and "
                f"{place} has {cores} and {gpus}. Ask for less, or give larger workers."
            )
        return min(cores // self.cores, gpus // self.gpus if self.gpus else cores)


class Pool:
    """Workers behind a `concurrent.futures.Executor`. Subclasses put others behind its futures."""

    on_dask = False

    def __init__(self, executor: Any) -> None:
        self._executor = executor
        self.shares_memory = isinstance(executor, ThreadPoolExecutor)

    def places(self) -> dict[str, int]:
        """The workers there are now, and how many tasks each takes at once."""
        # The standard pools and mpi4py's tell their size. Any other queues what it cannot start.
        sizes = (getattr(self._executor, name, None) for name in ("_max_workers", "num_workers"))
        return {"executor": next(filter(None, sizes), _UNKNOWN_SIZE)}

    def submit(self, place: str, fn: Callable[..., Any], *arguments: Any) -> Future[Any]:
        return self._executor.submit(fn, *arguments)

    def close(self) -> None:
        """End whatever was started for this pool. What the user started stays."""


def check_workers(caller: str, workers: Any) -> None:
    if isinstance(workers, Integral):
        check_count(f"{caller}(workers)", workers, 1)
        return
    # Whoever holds a client has imported Dask already.
    client = getattr(sys.modules.get("distributed"), "Client", ())
    if not (workers is None or isinstance(workers, (str, Executor, client)) or _is_spec(workers)):
        raise InputError(
            f"{caller}(workers): received {workers!r}. Give a count, a Dask client or address, "
            "an rd.Slurm, or a concurrent.futures.Executor."
        )


def open_pool(workers: Any, needs: Needs, folder: Path | None) -> Pool:
    if isinstance(workers, Executor):
        return Pool(workers)
    if _is_spec(workers):
        return workers.open_pool(needs, folder)
    from retrodict.runtime import cluster

    if workers is None or isinstance(workers, Integral):
        return cluster.LocalPool(local_count(workers, needs), needs)
    return cluster.connect(workers, needs)


def local_count(workers: Any, needs: Needs) -> int:
    """How many runs go side by side on this machine, for a count of workers or None."""
    if needs.batch_job:
        return int(workers or _BATCH_JOBS)
    cores = machine_cores()
    if workers is not None and needs.cores > cores:  # A cluster's study, tried on a laptop.
        warnings.warn(
            f"resources: each run asks for {needs.cores} cores, and this machine has {cores}. "
            "Runs will go one at a time, and take longer.",
            stacklevel=1,
        )
        cores = needs.cores
    room = needs.fit(cores, len(visible_gpus()) if needs.gpus else 0, "this machine")
    if workers is None:
        return room
    # More workers than cores suit a model that waits, so a plain count is taken at its word.
    return int(workers if needs == Needs() else min(workers, room))


def machine_cores() -> int:
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def visible_gpus() -> list[str]:
    """The devices that this process may use, as CUDA_VISIBLE_DEVICES names them."""
    if (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [name for name in listed.split(",") if name not in ("", "-1")]
    return [str(number) for number, _ in enumerate(Path("/dev").glob("nvidia[0-9]*"))]


def _is_spec(workers: Any) -> bool:
    return not isinstance(workers, type) and hasattr(workers, "open_pool")
