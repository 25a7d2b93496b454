"""No process of a run outlives it, on this machine or in a queue."""

import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress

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


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def noted(file):
    return [int(pid) for pid in file.read_text().split()] if file.exists() else []


def living(file):
    found = []
    for pid in noted(file):
        with suppress(psutil.NoSuchProcess):
            found += [pid] * (psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    return found


def test_a_time_out_ends_every_process_and_lets_them_clean_up(tmp_path):
    script = f"trap 'echo cleaned up; exit' TERM; {FAMILY}"
    with pytest.raises(ModelFailure, match=r"(?s)time-out of 1 s.*cleaned up"):
        rd.Program(["sh", "-c", script, "sh", tmp_path / "pids"], timeout=1)({})
    assert len(noted(tmp_path / "pids")) == 3
    assert not living(tmp_path / "pids")


def test_a_script_is_asked_to_stop_before_it_sees_its_child_end(tmp_path, monkeypatch):
    def slowly(process, number):
        os.kill(process.pid, number)
        time.sleep(0.2)

    monkeypatch.setattr(psutil.Process, "send_signal", slowly)
    script = "trap 'echo cleaned up; exit' TERM; sleep 300 & echo $!; wait; echo next step"
    with subprocess.Popen(["sh", "-c", script], stdout=subprocess.PIPE, text=True) as shell:
        child = psutil.Process(int(shell.stdout.readline()))
        until(lambda: child.name() == "sleep")
        program_reaper.send([child, psutil.Process(shell.pid)], signal.SIGTERM)
        assert shell.stdout.read() == "cleaned up\n"


def test_a_program_that_ignores_the_request_is_killed(tmp_path):
    with pytest.raises(ModelFailure, match="time-out"):
        rd.Program(["sh", "-c", f"trap '' TERM; {FAMILY}", "sh", tmp_path / "pids"], timeout=1)({})
    assert noted(tmp_path / "pids") and not living(tmp_path / "pids")


def test_a_good_run_leaves_no_straggler(tmp_path):
    assert rd.Program(["sh", "-c", 'sleep 300 & echo $! | tee "$1"', "sh", tmp_path / "pids"])({})
    until(lambda: not living(tmp_path / "pids"))


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_caller_takes_the_run_with_it(tmp_path, number):
    pids = tmp_path / "pids"
    code = (
        "import signal, retrodict as rd; signal.signal(2, signal.default_int_handler);"
        f"rd.Program(['sh', '-c', {FAMILY!r}, 'sh', {str(pids)!r}], scratch='scratch')({{}})"
    )
    with subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.DEVNULL) as caller:
        until(lambda: len(noted(pids)) == 3)
        caller.send_signal(number)
    until(lambda: not living(pids) and not list(tmp_path.glob("scratch/*")))


@pytest.mark.skipif(not shutil.which("mpirun"), reason="needs Open MPI")
def test_mpi_ranks_run_unpinned_and_end_at_the_time_out(tmp_path):
    if "Open MPI" not in subprocess.getoutput("mpirun --version"):
        pytest.skip("needs Open MPI")
    mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--host", "localhost:2"]
    mpirun += ["--mca", "oob_tcp_if_include", "lo", "-n", 2, "sh", "-c"]
    cores = rd.Program([*mpirun, "env -u OMP_NUM_THREADS nproc"])({})
    np.testing.assert_array_equal(cores, [len(os.sched_getaffinity(0))] * 2)
    with pytest.raises(ModelFailure, match="time-out"):
        rd.Program([*mpirun, FAMILY, "sh", tmp_path / "pids"], timeout=3)({})
    assert noted(tmp_path / "pids") and not living(tmp_path / "pids")


def batch(script, *arguments, **settings):
    resources = {"nodes": 2, "cores": 8}
    return rd.Program(["sh", "-c", script, "sh", *arguments], resources=resources, **settings)


def test_a_run_on_several_nodes_is_a_job_whose_wait_is_free(queue, monkeypatch):
    monkeypatch.setenv("SLURM_NTASKS", "1")
    monkeypatch.setenv("QUEUE_SECONDS", "2.5")
    text = 'it\'s $(exit 1) `a`\n"b" ; *'
    program = batch('echo "${#1}" $K', "{{ s }}", timeout=2, environment={"K": 4}, sbatch=["-pbig"])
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
