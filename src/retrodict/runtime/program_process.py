"""Running a command, here or as a batch job, so that no process of it outlives the caller."""

import math
import os
import shlex
import signal
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from retrodict.runtime.outage import Outage
from retrodict.runtime.program_settings import Resources

STDOUT, STDERR = "stdout.log", "stderr.log"

# A shell leads the run's process group and waits on a pipe from us. A line on it asks for the run
# to be ended. Its end means that we have died, and then the run's folder goes too.
_GUARD = """trap '' HUP INT TERM
read -r pid; read -r _ && folder= || folder=$3
exec "$1" -P "$2" "$folder" "$4" "$pid"
"""
_REAPER = str(Path(__file__).with_name("program_reaper.py"))
# Open MPI would pin every run's ranks to the same first cores.
_UNPINNED = {
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
}
_SCRIPT, _STARTED, _STATUS, _SBATCH_LOG = "job.sh", "job.started", "job.status", "sbatch.log"
_SUBMISSIONS = 3
_RESUBMIT_SECONDS = 5.0
_TAIL_LINES, _TAIL_BYTES = 10, 1500


@dataclass(frozen=True)
class Launch:
    """One run of a command in its folder. Both ways to run it give None for a time-out."""

    command: list[str]
    environment: dict[str, str]
    folder: Path
    stdin: Path | None
    timeout: float | None

    def here(self) -> int | None:
        """The exit status, which is minus the signal if one ended the program."""
        environment = _UNPINNED | os.environ | self.environment | {"PWD": str(self.folder)}
        with (
            (self.folder / (self.stdin or os.devnull)).open("rb") as stdin,
            (self.folder / STDOUT).open("wb") as stdout,
            (self.folder / STDERR).open("wb") as stderr,
            _guarded(
                self.command,
                self.folder,
                env=environment,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
            ) as process,
            suppress(subprocess.TimeoutExpired),
        ):
            return process.wait(self.timeout)
        return None

    def queued(self, resources: Resources, options: Sequence[str]) -> int | None:
        """The exit status of a SLURM job. A job that was refused or cancelled is sent again."""
        exports = shlex.join(f"{name}={value}" for name, value in self.environment.items())
        stdin = shlex.quote(str(self.stdin or os.devnull))
        script = (
            f"#!/bin/sh\n: >{_STARTED}\nexport {exports}\n"
            f"{shlex.join(self.command)} <{stdin}\necho $? >{_STATUS}\n"
        )
        (self.folder / _SCRIPT).write_bytes(os.fsencode(script))
        for attempt in range(_SUBMISSIONS):
            time.sleep(attempt * _RESUBMIT_SECONDS)
            (self.folder / _STARTED).unlink(missing_ok=True)
            timed_out = self._submit(self._options(resources) + list(options))
            status = tail(self.folder / _STATUS)
            # sbatch may notice the job's end only after the time is up.
            if status == "0" or (status and not timed_out):
                return int(status)
            if timed_out:
                return None
        said = tail(self.folder / _SBATCH_LOG), tail(self.folder / STDERR)
        raise Outage(
            f"A run's batch job was refused or cancelled {_SUBMISSIONS} times. Check `resources`, "
            "`sbatch` and the queue, and that the nodes can see the run folder; then resume. "
            f"SLURM said: {' '.join(said).strip() or 'nothing'}"
        )

    def _options(self, resources: Resources) -> list[str]:
        options = [f"--nodes={resources.nodes}", f"--ntasks-per-node={resources.cores}"]
        if resources.gpus:
            options.append(f"--gpus-per-node={resources.gpus}")
        if self.timeout is not None:  # SLURM's own limit is a backstop, and helps it to plan.
            options.append(f"--time={math.ceil(self.timeout / 60) + 1}")
        return options

    def _submit(self, options: list[str]) -> bool:
        """Wait for the job. Returns whether it timed out, where time in the queue is free."""
        job = f"retrodict-{uuid.uuid4().hex[:16]}"
        own = ["--wait", f"--job-name={job}", f"--output={STDOUT}", f"--error={STDERR}", _SCRIPT]
        # The job that we may be running in must not lend this one its sizes.
        environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("SLURM_") or name.startswith("SLURM_CONF")
        }
        with (
            (self.folder / _SBATCH_LOG).open("wb") as log,
            _guarded(
                ["sbatch", *options, *own],
                self.folder,
                job,
                env=environment,
                stdout=log,
                stderr=log,
            ) as process,
            suppress(subprocess.TimeoutExpired),
        ):
            while process.poll() is None and not (self.folder / _STARTED).exists():
                time.sleep(0.2)
            process.wait(self.timeout)
            return False
        return True


@contextmanager
def _guarded(
    command: list[str], folder: Path, job: str = "", **streams: Any
) -> Iterator[subprocess.Popen[bytes]]:
    """Start a command in a process group that is gone when the block ends, or when we die."""
    arguments = ["/bin/sh", "-c", _GUARD, "guard", sys.executable, _REAPER, str(folder), job]
    quiet: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = None
    with subprocess.Popen(
        arguments, stdin=subprocess.PIPE, bufsize=0, process_group=0, **quiet
    ) as guard:
        assert guard.stdin is not None
        try:
            process = subprocess.Popen(command, cwd=folder, process_group=guard.pid, **streams)
            guard.stdin.write(b"%d\n" % process.pid)
            yield process
        finally:
            # An interruption may have come while it started, before we had its number. And a batch
            # job lives on if sbatch has lost sight of it.
            if process is None or process.returncode is None or (job and process.returncode):
                with suppress(BrokenPipeError):
                    guard.stdin.write(b"\nstop\n")
                guard.wait()
            else:
                os.killpg(guard.pid, signal.SIGKILL)
            if process:
                process.kill()
                process.wait()


def tail(log: Path) -> str:
    """The last lines of a log, or nothing if there is none."""
    if not log.is_file():
        return ""
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - _TAIL_BYTES))
        lines = file.read(_TAIL_BYTES).decode(errors="replace").strip().splitlines()
    return "\n".join(lines[-_TAIL_LINES:])
