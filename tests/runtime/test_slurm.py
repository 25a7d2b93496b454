"""`rd.Slurm` against stand-ins for SLURM's commands, which run each job on this machine."""

import os
import signal
import sys

import pytest

import retrodict as rd

slurm_pool = pytest.importorskip("retrodict.runtime.slurm_pool")
pytest.importorskip("dask_jobqueue")

COMMANDS = {
    "sbatch": """
script = shutil.copy(sys.argv[1], home / f"job-{os.getpid()}")
if "-p closed" in Path(script).read_text():
    sys.exit("invalid partition")
quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
job = subprocess.Popen(["bash", script], start_new_session=True, **quiet)
(home / f"id-{job.pid}").touch()
print("Submitted batch job", job.pid)
""",
    "squeue": """
ids = {int(file.name[3:]) for file in home.glob("id-*")}
print(*(p.pid for p in psutil.process_iter(["status"]) if p.pid in ids and p.info["status"] != "zombie"))
""",  # noqa: E501
    "scancel": "os.killpg(int(sys.argv[1]), 15)",
}


@pytest.fixture
def queue(tmp_path, monkeypatch):
    start = f"#!{sys.executable}\nimport os, psutil, shutil, subprocess, sys\n"
    start += f"from pathlib import Path\nhome = Path({str(tmp_path)!r})\n"
    for name, body in COMMANDS.items():
        (tmp_path / name).write_text(start + body)
        (tmp_path / name).chmod(0o700)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(slurm_pool, "_QUEUE_SECONDS", 0.7)
    return tmp_path


def test_a_job_that_ends_is_replaced(queue, wait_until, living):
    def work(number):
        keeper = os.getppid()
        if number == 2 and not (queue / "expired").exists():
            (queue / "expired").write_text(str(keeper))
        if number == 2 and (queue / "expired").read_text() == str(keeper):  # On either worker.
            os.kill(keeper, signal.SIGTERM)
            signal.pause()
        return number, os.environ["SITE"], keeper

    slurm = rd.Slurm(cores=2, account="lab", setup=["export SITE=here"], host="127.0.0.1")
    numbers, sites, keepers = zip(*rd.map(work, range(6), workers=slurm), strict=True)
    assert numbers == tuple(range(6)) and set(sites) == {"here"}
    scripts = [file.read_text() for file in queue.glob("job-*")]
    assert len(scripts) == 2 and "-A lab" in scripts[0] and "PRIVATE KEY" not in scripts[0]
    assert not list((queue / "retrodict-slurm").iterdir())
    wait_until(lambda: not living(keepers))


@pytest.mark.parametrize(
    ("settings", "cores", "message"),
    [
        ({"queue": "closed"}, 1, "invalid partition"),
        ({"setup": ["exit 1"]}, 1, "ended before a worker had joined"),
        ({}, 2, "each SLURM job has 1"),
    ],
)
def test_jobs_that_cannot_work_are_an_error_not_a_hang(queue, settings, cores, message):
    with pytest.raises(rd.InputError, match=message):
        rd.map(rd.resources(cores=cores)(abs), [1], workers=rd.Slurm(host="127.0.0.1", **settings))


@pytest.mark.parametrize("bad", [{"jobs": 0}, {"memory": 4}, {"walltime": "2 h"}, {"setup": "x"}])
def test_bad_settings_are_named(bad):
    with pytest.raises(rd.InputError, match=rf"Slurm\({next(iter(bad))}\)"):
        rd.Slurm(**bad)
