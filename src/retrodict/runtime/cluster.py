"""Workers on Dask: the user's cluster, or one of ours that accepts no one else."""

import asyncio
import json
import logging
import os
import subprocess
import sys
import warnings
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack
from typing import Any

import dask
from distributed import Client, KilledWorker, Scheduler, Security, SpecCluster

from retrodict.errors import InputError
from retrodict.runtime.pools import Needs, Pool, WorkerLost, visible_gpus
from retrodict.runtime.shipping import environment

KEEPER = "retrodict.runtime.keeper"
SETTINGS = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    # Dask's watch on itself would take a hundredth of a core for each worker.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "60s",
    "distributed.admin.tick.cycle": "60s",
    "distributed.admin.system-monitor.interval": "60s",
    "distributed.worker.memory.monitor-interval": "60s",
    "distributed.scheduler.active-memory-manager.start": False,
    # Compiled code may hold the interpreter for hours, and so silence a healthy worker's heartbeat.
    "distributed.scheduler.worker-ttl": None,
}


class NoHTTP:
    """Even with no dashboard, a Dask server would answer plain HTTP from anyone."""

    def start_http_server(self, *arguments: Any, **keywords: Any) -> None:
        pass


class _Scheduler(NoHTTP, Scheduler):
    pass


class DaskPool(Pool):
    """A client's workers.

    Each task is pinned to its worker. So we know exactly which runs a dead worker held, which
    Dask's own retries would hide, and need no resources to be declared on the workers.
    """

    on_dask, shares_memory = True, False

    def __init__(self, client: Any, needs: Needs, stack: ExitStack) -> None:
        self._client, self._needs, self._stack = client, needs, stack
        self._gpus: dict[str, int] = {}

    def places(self) -> dict[str, int]:
        threads, needs = self._client.nthreads(), self._needs
        if needs.gpus and (new := [address for address in threads if address not in self._gpus]):
            self._gpus |= self._client.run(_gpu_count, workers=new, on_error="ignore")
        sizes = {a: (n, self._gpus.get(a, 0)) for a, n in threads.items()}
        able = {a: n for a, (n, gpus) in sizes.items() if n >= needs.cores and gpus >= needs.gpus}
        if sizes and not able:
            needs.fit(*max(sizes.values()), "the largest Dask worker")
        # A worker's threads all see the same GPUs, so it takes one such run at a time.
        return {address: 1 if needs.gpus else n // needs.cores for address, n in able.items()}

    def submit(self, place: str, fn: Callable[..., Any], *arguments: Any) -> Future[Any]:
        with warnings.catch_warnings():  # A large function is sent once to each worker, by design.
            warnings.filterwarnings("ignore", "Sending large graph")
            task = self._client.submit(fn, *arguments, pure=False, workers=[place])
        return asyncio.run_coroutine_threadsafe(_outcome(task), self._client.loop.asyncio_loop)

    def close(self) -> None:
        self._stack.close()


class PrivatePool(DaskPool):
    """A scheduler in this process, behind temporary TLS credentials, for keepers to join."""

    def __init__(self, count: int, needs: Needs, **listen: str) -> None:
        keys = Security.temporary()
        options = {"protocol": "tls", "port": 0, "security": keys, "dashboard": False, **listen}
        with ExitStack() as stack:
            with dask.config.set(SETTINGS):
                self._cluster = SpecCluster(
                    scheduler={"cls": _Scheduler, "options": options},
                    security=keys,
                    silence_logs=logging.CRITICAL,
                )
            stack.callback(self._cluster.close)
            self.address = self._cluster.scheduler_address
            client = stack.enter_context(Client(self.address, security=keys, set_as_default=False))
            self._orders = {
                "address": self.address,
                "certificate": keys.tls_worker_cert,
                "key": keys.tls_worker_key,
                "count": count,
                "gpus": needs.gpus,
                "start": needs.start,
                "environment": environment(needs.cores),
                "path": [os.fspath(entry) for entry in sys.path],
            }
            # Each of our workers has the cores and GPUs of exactly one run.
            super().__init__(client, Needs(), stack.pop_all())


class LocalPool(PrivatePool):
    """Worker processes on this machine, on loopback."""

    def __init__(self, count: int, needs: Needs) -> None:
        super().__init__(count, needs, host="127.0.0.1")
        # In a session of its own, the keeper outlives a signal to our group and can clear up.
        self._keeper = subprocess.Popen(
            [sys.executable, "-P", "-u", "-m", KEEPER],
            stdin=subprocess.PIPE,
            start_new_session=True,
        )
        self._stack.callback(self._keeper.wait)
        self._stack.callback(self._keeper.terminate)
        assert self._keeper.stdin
        with self._keeper.stdin as pipe:
            pipe.write(json.dumps(self._orders | {"parent": os.getpid()}).encode())

    def places(self) -> dict[str, int]:
        if self._keeper.poll() is not None:
            raise RuntimeError(
                "The worker processes have stopped; standard error may say why. Run again, or "
                "pass workers=1."
            )
        return super().places()


def connect(workers: Client | str, needs: Needs) -> DaskPool:
    stack = ExitStack()
    if isinstance(workers, str):
        try:
            workers = stack.enter_context(Client(workers, set_as_default=False))
        except (OSError, ValueError, RuntimeError) as error:
            raise InputError(
                f"workers: no Dask scheduler answers at {workers!r} ({error}). Give its address, "
                'such as "tcp://node1:8786", or a count as a number.'
            ) from error
    return DaskPool(workers, needs, stack)


def security(certificate: str, key: str) -> Security:
    """The credentials of `Security.temporary`, again, in a worker."""
    files = {f"tls_{role}_cert": certificate for role in ("worker", "client")}
    files |= {f"tls_{role}_key": key for role in ("worker", "client")}
    return Security(require_encryption=True, tls_ca_file=certificate, **files)


def _gpu_count(dask_worker: Any) -> int:
    return int(dask_worker.state.total_resources.get("GPU", len(visible_gpus())))


async def _outcome(task: Any) -> Any:
    try:
        return await task
    except KilledWorker as error:  # It came back at the same address, and Dask tried again.
        raise WorkerLost from error
