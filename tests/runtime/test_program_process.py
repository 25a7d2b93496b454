"""No process of a run outlives it, on this machine or in a queue."""

import itertools
import os
import shutil
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

import retrodict as rd
from retrodict.runtime import program_reaper
from retrodict.runtime.model import ModelFailure
from retrodict.runtime.outage import Outage

# A child in the run's process group, and one that leaves it. Both note their numbers in $1.
FAMILY = 'sleep 300 & echo $! >>"$1"; setsid sleep 300 & echo $! >>"$1"; echo $$ >>"$1"; wait'

SBATCH = """#!/bin/sh
here=$(dirname "$0")
printf '%s\\n' "$@" "${SLURM_NTASKS-unset}" >"$here/options"
if [ -e "$here/refuse" ]; then echo 'invalid partition' >&2; exit 1; fi
if [ -e "$here/preempt" ]; then rm "$here/preempt"; exit 1; fi
sleep "${QUEUE_SECONDS-0}"
for script; do :; done
sh "$script" >stdout.log 2>stderr.log
"""


@pytest.fixture(autouse=True)
def sandbox(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))


@pytest.fixture
def queue(tmp_path, monkeypatch):
    (folder := tmp_path / "bin").mkdir()
    for name, text in {"sbatch": SBATCH, "scancel": '#!/bin/sh\necho "$@" >"$0.log"\n'}.items():
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    monkeypatch.setattr("retrodict.runtime.program_process._RESUBMIT_SECONDS", 0)
    return folder


def noted(file):
    return [int(pid) for pid in file.read_text().split()] if file.exists() else []


def asleep(file, families=1):
    """Whether all the processes of so many families have started."""
    names = [psutil.Process(pid).name() for pid in noted(file)]
    return len(names) == 3 * families and names.count("sleep") == 2 * families


def test_a_time_out_ends_every_process_and_lets_them_clean_up(tmp_path, hold_clock, living):
    script, pids = f"trap 'echo cleaned up; exit' TERM; {FAMILY}", tmp_path / "pids"
    hold_clock(lambda _: asleep(pids))
    with pytest.raises(ModelFailure, match=r"(?s)time-out of 0.1 s.*cleaned up"):
        rd.Program(["sh", "-c", script, "sh", pids], timeout=0.1)({})
    assert len(noted(pids)) == 3 and not living(noted(pids))


def test_a_script_is_asked_to_stop_before_it_sees_its_child_end(monkeypatch, wait_until):
    def slowly(process, number):
        os.kill(process.pid, number)
        time.sleep(0.2)

    monkeypatch.setattr(psutil.Process, "send_signal", slowly)
    script = "trap 'echo cleaned up; exit' TERM; sleep 300 & echo $!; wait; echo next step"
    with subprocess.Popen(["sh", "-c", script], stdout=subprocess.PIPE, text=True) as shell:
        child = psutil.Process(int(shell.stdout.readline()))
        wait_until(lambda: child.name() == "sleep")
        program_reaper.send([child, psutil.Process(shell.pid)], signal.SIGTERM)
        assert shell.stdout.read() == "cleaned up\n"


def test_a_program_that_ignores_the_request_is_killed(tmp_path, hold_clock, living):
    pids = tmp_path / "pids"
    hold_clock(lambda _: asleep(pids))
    with pytest.raises(ModelFailure, match="time-out"):
        rd.Program(["sh", "-c", f"trap '' TERM; {FAMILY}", "sh", pids], timeout=0.1)({})
    assert len(noted(pids)) == 3 and not living(noted(pids))


def test_a_child_that_is_born_during_the_killing_is_killed_too(monkeypatch):
    def send(processes, number):
        if number == signal.SIGKILL:
            alive.update(["child"] * ("parent" in processes))
            alive.difference_update(processes)

    alive, clock = {"parent"}, SimpleNamespace(monotonic=itertools.count().__next__, sleep=abs)
    monkeypatch.setattr(program_reaper, "time", clock)
    monkeypatch.setattr(program_reaper, "members", lambda known: set(alive))
    monkeypatch.setattr(program_reaper, "send", send)
    program_reaper.reap("", "", "")
    assert not alive


def test_ctrl_c_while_a_program_is_starting_ends_it_all(tmp_path, monkeypatch, wait_until, living):
    start, pids, started = subprocess.Popen, tmp_path / "pids", []

    def interrupted(command, **options):
        started.append(start(command, **options))
        if FAMILY in command:
            wait_until(lambda: asleep(pids))
            raise KeyboardInterrupt
        return started[-1]

    program = rd.Program(["sh", "-c", FAMILY, "sh", pids])
    monkeypatch.setattr(subprocess, "Popen", interrupted)
    with pytest.raises(KeyboardInterrupt):
        program({})
    started[-1].wait()
    assert not living(noted(pids))


def test_a_good_run_leaves_no_straggler(tmp_path, wait_until, living):
    assert rd.Program(["sh", "-c", 'sleep 300 & echo $! | tee "$1"', "sh", tmp_path / "pids"])({})
    wait_until(lambda: not living(noted(tmp_path / "pids")))


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_caller_takes_the_run_with_it(tmp_path, wait_until, living, number):
    pids = tmp_path / "pids"
    code = (
        "import signal, retrodict as rd; signal.signal(2, signal.default_int_handler);"
        f"rd.Program(['sh', '-c', {FAMILY!r}, 'sh', {str(pids)!r}], scratch='scratch')({{}})"
    )
    with subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.DEVNULL) as caller:
        wait_until(lambda: asleep(pids))
        caller.send_signal(number)
    wait_until(lambda: not living(noted(pids)) and not list(tmp_path.glob("scratch/*")))


@pytest.mark.skipif(not shutil.which("mpirun"), reason="needs Open MPI")
def test_mpi_ranks_run_unpinned_and_end_at_the_time_out(tmp_path, monkeypatch, hold_clock, living):
    if "Open MPI" not in subprocess.getoutput("mpirun --version"):
        pytest.skip("needs Open MPI")
    # Another test's mpirun could remove a shared session folder just as this one makes it.
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--host", "localhost:2"]
    mpirun += ["--mca", "oob_tcp_if_include", "lo", "-n", 2, "sh", "-c"]
    cores = rd.Program([*mpirun, "env -u OMP_NUM_THREADS nproc"])({})
    np.testing.assert_array_equal(cores, [len(os.sched_getaffinity(0))] * 2)
    pids = tmp_path / "pids"
    hold_clock(lambda _: asleep(pids, families=2))
    with pytest.raises(ModelFailure, match="time-out"):
        rd.Program([*mpirun, FAMILY, "sh", pids], timeout=0.1)({})
    assert len(noted(pids)) == 6 and not living(noted(pids))


def batch(script, *arguments, **settings):
    resources = {"nodes": 2, "cores": 8}
    return rd.Program(["sh", "-c", script, "sh", *arguments], resources=resources, **settings)


def test_a_run_on_several_nodes_is_a_job_whose_wait_is_free(queue, monkeypatch, hold_clock):
    monkeypatch.setenv("SLURM_NTASKS", "1")
    monkeypatch.setenv("QUEUE_SECONDS", "1.2")
    hold_clock(lambda _: not any(queue.parent.glob("*/job.started")))  # It runs only in the queue.
    text = 'it\'s $(exit 1) `a`\n"b" ; *'
    program = batch(
        'echo "${#1}" $K', "{{ s }}", timeout=0.5, environment={"K": 4}, sbatch=["-pbig"]
    )
    np.testing.assert_array_equal(program({"s": text}), [len(text), 4])
    options = set((queue / "options").read_text().split())
    assert {"--wait", "--nodes=2", "--ntasks-per-node=8", "--time=2", "-pbig", "unset"} <= options
    assert not (queue / "scancel.log").exists()


def test_a_job_is_cancelled_at_the_time_out(queue):
    with pytest.raises(ModelFailure, match="time-out"):
        batch("sleep 300", timeout=0.2)({})
    name = (queue / "scancel.log").read_text().strip().removeprefix("--name=")
    assert f"--job-name={name}" in (queue / "options").read_text().split()


def test_only_the_programs_own_failure_counts_against_it(queue):
    (queue / "preempt").touch()
    with pytest.raises(ModelFailure, match=r"(?s)status 4.*diverged"):
        batch("echo diverged >&2; exit 4")({})
    (queue / "refuse").touch()
    with pytest.raises(Outage, match="invalid partition"):
        batch("echo 1")({})
