"""The process that keeps one machine's Dask workers, with its orders on standard input.

It forks the workers, so that Dask is imported once, replaces those that die, and ends them and all
that they started when its parent goes. It runs no model, so nothing can keep it from noticing.
"""

import asyncio
import ctypes
import gc
import itertools
import json
import logging
import os
import pkgutil
import signal
import sys
import tempfile
import time
import traceback
from contextlib import suppress
from importlib import import_module
from multiprocessing.reduction import ForkingPickler
from types import FunctionType
from typing import Any, NoReturn

import cloudpickle
import psutil

from retrodict.runtime.pools import visible_gpus

_COULD_NOT_JOIN = 117
_JOIN_SECONDS = 60
_GRACE_SECONDS = 8
_PR_SET_CHILD_SUBREAPER = 36


def main() -> None:
    orders = json.load(sys.stdin)
    parent = orders.get("parent", os.getppid())
    os.environ.update(orders["environment"])  # Before NumPy is imported, which reads it once.
    sys.path[:] = orders["path"]
    if sys.platform == "linux":  # Adopt what a dead worker leaves behind, to be able to end it.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    for module in ("numpy.random", "retrodict.runtime.calls", "retrodict.runtime.cluster"):
        import_module(module)
    gc.freeze()  # Or each worker's collector would copy all the pages that they share.

    # An exception would be dropped if the signal came within a finaliser or a fork's hook.
    stops: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: stops.append(number))
    slots: dict[int, int] = {}
    with tempfile.TemporaryDirectory(prefix="retrodict-workers-") as scratch:
        try:
            while not stops and os.getppid() == parent:
                _keep(slots, orders, scratch)
        finally:
            _end(list(slots), spare=set())


def _keep(slots: dict[int, int], orders: dict[str, Any], scratch: str) -> None:
    """Fill the empty slots, which are listed by process, and clear up after one death."""
    for slot in set(range(orders["count"])) - set(slots.values()):
        if not (pid := os.fork()):
            _work(orders, slot, scratch)
        slots[pid] = slot
    pid, status = os.waitpid(-1, os.WNOHANG)
    if pid in slots:
        del slots[pid]
        if os.waitstatus_to_exitcode(status) == _COULD_NOT_JOIN:
            sys.exit(f"A worker could not join the scheduler at {orders['address']}.")
        _end([pid], spare=set(slots))
    elif not pid:
        time.sleep(0.05)


def _end(workers: list[int], spare: set[int]) -> None:
    """End some workers, and every process that does not belong to the workers in `spare`."""
    others = _descendants(spare)
    for pid in workers:
        with suppress(OSError):
            os.killpg(pid, signal.SIGKILL)
    # A launcher needs a moment to end its ranks, and a program's guard to cancel its batch job.
    for number in (signal.SIGTERM, signal.SIGKILL):
        for process in (others := others + _descendants(spare)):
            with suppress(psutil.Error):
                process.send_signal(number)
        deadline = time.monotonic() + _GRACE_SECONDS
        while any(map(_is_running, others)) and time.monotonic() < deadline:
            time.sleep(0.01)


def _descendants(spare: set[int]) -> list[psutil.Process]:
    found = []
    for child in psutil.Process().children():
        with suppress(OSError, psutil.NoSuchProcess):
            if child.pid not in spare and os.getsid(child.pid) not in spare:
                found += [child, *child.children(recursive=True)]
    return found


def _is_running(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def _work(orders: dict[str, Any], slot: int, scratch: str) -> NoReturn:
    try:
        import numpy as np

        os.setsid()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        np.random.seed()  # noqa: NPY002  A fork would give every worker the same stream.
        if each := orders["gpus"]:
            share = itertools.islice(visible_gpus(), slot * each, (slot + 1) * each)
            os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(share)
        ForkingPickler.reducer_override = _by_value  # type: ignore[method-assign]
        threads = pkgutil.resolve_name(orders["start"])(slot) if orders["start"] else 1
        asyncio.run(_serve(orders, scratch, threads))
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(_COULD_NOT_JOIN)


def _by_value(self: object, obj: Any) -> Any:
    """Let a model's `multiprocessing` pass on functions that came here without their module."""
    if isinstance(obj, FunctionType) and "__spec__" not in obj.__globals__:
        return cloudpickle.loads, (cloudpickle.dumps(obj),)
    return NotImplemented


async def _serve(orders: dict[str, Any], scratch: str, threads: int) -> None:
    import dask
    from distributed import Worker
    from distributed.comm import get_address_host
    from distributed.utils import get_ip

    from retrodict.runtime.cluster import SETTINGS, NoHTTP, security

    class Kept(NoHTTP, Worker):
        joined = False

        async def close(self, *arguments: Any, **keywords: Any) -> Any:
            if self.joined:  # Dask would wait for the model, whose answer nobody can receive.
                os.killpg(0, signal.SIGKILL)
            return await super().close(*arguments, **keywords)

    dask.config.set(SETTINGS)
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    worker = await Kept(
        orders["address"],
        host=get_ip(get_address_host(orders["address"])),
        protocol="tls",
        security=security(orders["certificate"], orders["key"]),
        name=f"{os.environ.get('SLURM_JOB_ID', '')}-{os.getpid()}",
        nthreads=threads,
        memory_limit=0,
        local_directory=scratch,
        death_timeout=_JOIN_SECONDS,
    )
    worker.joined = True
    await worker.finished()


if __name__ == "__main__":
    main()
