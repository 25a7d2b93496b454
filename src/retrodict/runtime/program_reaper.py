"""Ends one run of a program. A script, which `program_process`'s guard turns into when needed.

It leads the run's process group and ignores SIGTERM. Its arguments are the run's folder if that
is to be deleted, the batch job's name if there is one, and the program's process number.
"""

import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterable
from contextlib import suppress

import psutil

GRACE_SECONDS = 5.0


def members(known: set[psutil.Process]) -> set[psutil.Process]:
    """The living among `known` and the group, and their descendants, which may have left it."""
    found = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            belongs = process in known or os.getpgid(process.pid) == os.getpid()
            if belongs and process.pid != os.getpid() and process.status() != psutil.STATUS_ZOMBIE:
                found |= {process, *process.children(recursive=True)}
    return found


def send(processes: Iterable[psutil.Process], number: int) -> None:
    """Parents first: a script that saw its child end would go on, and never clean up."""
    for process in sorted(processes, key=depth):
        with suppress(psutil.Error):
            process.send_signal(number)


def depth(process: psutil.Process) -> int:
    with suppress(psutil.Error):
        return len(process.parents())
    return 0


def reap(folder: str, job: str, pid: str) -> None:
    alive = set()
    with suppress(ValueError, psutil.Error):  # The program may not have started, or have ended.
        alive.add(psutil.Process(int(pid)))
    # SIGTERM comes first, so that a launcher can end its ranks on other machines.
    send(alive := members(alive), signal.SIGTERM)
    deadline = time.monotonic() + GRACE_SECONDS
    while (alive := members(alive)) and time.monotonic() < deadline:
        time.sleep(0.05)
    deadline = time.monotonic() + GRACE_SECONDS
    while alive and time.monotonic() < deadline:  # A script may start another child as it dies.
        send(alive, signal.SIGKILL)
        time.sleep(0.05)
        alive = members(alive)
    if job:
        subprocess.run(["scancel", f"--name={job}"], check=False)
    if folder:
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    reap(*sys.argv[1:])
