"""Submits the jobs of an `rd.Slurm`, replaces those that end, and cancels them afterwards."""

import json
import shlex
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from retrodict.errors import InputError
from retrodict.runtime.cluster import KEEPER, PrivatePool
from retrodict.runtime.pools import Needs
from retrodict.runtime.slurm import Slurm

_QUEUE_SECONDS = 30.0  # Administrators ask that squeue be called rarely.


class SlurmPool(PrivatePool):
    """Each job runs a keeper, which reads its keys from a file that only the user can read."""

    def __init__(self, slurm: Slurm, needs: Needs, folder: Path | None) -> None:
        try:
            from dask_jobqueue.slurm import SLURMJob
        except ImportError as error:
            raise InputError('Slurm: needs dask-jobqueue. Install "retrodict[slurm]".') from error
        count = needs.fit(slurm.cores, slurm.gpus, "each SLURM job")
        if slurm.interface:
            super().__init__(count, needs, interface=slurm.interface)
        else:
            super().__init__(count, needs, host=slurm.host or socket.gethostname())
        self._slurm, self._job_class = slurm, SLURMJob
        self._logs = (folder / "slurm" if folder else Path("retrodict-slurm")).absolute()
        self._jobs: list[Any] = []
        self._joined = False
        with ExitStack() as on_failure:
            on_failure.callback(self.close)
            self._logs.mkdir(exist_ok=True)
            self._file = self._stack.enter_context(
                tempfile.NamedTemporaryFile("w", dir=self._logs, prefix=".orders-")
            )
            json.dump(self._orders, self._file)
            self._file.flush()
            self._stack.callback(self._cancel)
            self._submit()
            on_failure.pop_all()

    def places(self) -> dict[str, int]:
        places = super().places()
        self._joined |= bool(places)
        if time.monotonic() - self._looked > _QUEUE_SECONDS:
            self._drop_ended()
            self._submit()
        return places

    def _drop_ended(self) -> None:
        command = ["squeue", "--me", "--all", "--noheader", "--format=%i"]
        queue = subprocess.run(command, capture_output=True, text=True, check=False)
        if queue.returncode:  # A busy controller says nothing of the jobs.
            return
        self._jobs = [job for job in self._jobs if job.job_id in queue.stdout.split()]
        if not self._jobs:
            if not self._joined:
                raise InputError(
                    f"Slurm: every job ended before a worker had joined. Read the logs in "
                    f"{self._logs}, and check that the nodes see that folder and this Python, and "
                    f"can reach {self.address} (set `host` or `interface`)."
                )
            self._joined = False

    def _submit(self) -> None:
        slurm = self._slurm
        gpus = [f"--gres=gpu:{slurm.gpus}"] if slurm.gpus else []
        while len(self._jobs) < slurm.jobs:
            job = self._job_class(
                self.address,
                name="worker",
                job_name="retrodict",
                cores=slurm.cores,
                processes=1,
                memory=slurm.memory,
                walltime=slurm.walltime,
                queue=slurm.queue,
                account=slurm.account,
                job_extra_directives=[
                    f"--output={shlex.quote(str(self._logs))}/%j.log",
                    *gpus,
                    *slurm.directives,
                ],
                job_script_prologue=list(slurm.setup),
                python=f"{shlex.quote(sys.executable)} -P -u",
                worker_command=KEEPER,
                worker_extra_args=["<", shlex.quote(self._file.name)],
            )
            try:
                self._cluster.sync(job.start)
            except (OSError, RuntimeError) as error:
                raise InputError(
                    "Slurm: a job could not be submitted. Check that sbatch works here, and the "
                    f"queue, account and sizes. {error}"
                ) from error
            self._jobs.append(job)
        self._looked = time.monotonic()

    def _cancel(self) -> None:
        for job in self._jobs:
            self._cluster.sync(job.close)
