"""Campaigns: the order of work, what faults and kills cost, and real shots through the queue."""

import errno
import os
import shutil
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest
import xarray as xr
from problems import stand_in
from problems.stand_in import StandIn

import retrodict as rd
from retrodict import plasma
from retrodict.plasma.campaigns import crew, inbox, schedule
from retrodict.plasma.store.blocks import write_dataset
from retrodict.runtime.outage import Outage
from retrodict.runtime.status import read_status


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(inbox, "SETTLE_SECONDS", 0.0)
    monkeypatch.setattr(schedule, "_LOOK_SECONDS", 0.0)
    monkeypatch.setattr(schedule, "_LOOKING_SHARE", 1e9)


def put(folder, **blocks):
    folder.mkdir(parents=True, exist_ok=True)
    for name, count in blocks.items():
        (folder / f"{name}.csv").write_text(str(count))


def run(folder, during=lambda job: None, threads=1, recipe=None, **options):
    """A stand-in campaign. Gives its shots by name, and its jobs in the order that they began."""
    jobs = []

    @dataclass(frozen=True, kw_only=True)
    class Logged(StandIn):
        def read(self, folder, *arguments):
            note(folder.name, "read")
            return super().read(folder, *arguments)

        def sample(self, folder, index, block):
            note(folder.name, index)
            super().sample(folder, index, block)

        def finish(self, folder):
            note(folder.name, "finish")
            return super().finish(folder)

    def note(*job):
        jobs.append(job)
        during(job)

    with ThreadPoolExecutor(threads) as pool:
        found = stand_in.run(Logged(**recipe or {}), folder, pool, **options)
    return found.shots.set_index("shot"), jobs


def test_each_shot_is_finished_as_soon_as_it_is_sampled_and_few_are_read_ahead(tmp_path):
    put(tmp_path / "shots", a=5, b=5, c=5)
    shots, jobs = run(tmp_path)
    assert list(shots["times"]) == [120] * 3
    assert jobs.index(("b", "read")) < jobs.index(("a", 2)) < jobs.index(("c", "read"))
    assert jobs.index(("a", "finish")) == jobs.index(("a", 4)) + 1
    assert read_status(tmp_path / "out").describe().startswith("Finished: 3 of 3 shots done, 0 f")
    assert run(tmp_path)[1] == []


@pytest.mark.parametrize("name", ["new", "c"])
def test_an_urgent_shot_goes_ahead_whether_it_is_new_or_already_queued(tmp_path, name):
    put(tmp_path / "shots", a=20, b=20, c=6)

    def add(job):
        if job == ("a", 3):
            put(tmp_path / "staging", **{name: 6})
            (tmp_path / "staging").rename(tmp_path / "shots/urgent")

    shots, jobs = run(tmp_path, add)
    first = jobs.index((name, "read"))
    assert first <= jobs.index(("a", 3)) + 2
    assert jobs[first + 1 : first + 8] == [(name, job) for job in (*range(6), "finish")]
    assert (shots["state"] == "done").all()
    assert len(jobs) == len(set(jobs))


def test_a_corrupt_shot_and_a_block_that_raises_stop_nothing_else(tmp_path):
    put(tmp_path / "shots", a="rubbish", b=4, c=4, d=1)
    (tmp_path / "shots/d.tsv").write_text("1")

    def fail(job):
        if job == ("b", 1):
            raise ZeroDivisionError("a bug")

    with pytest.warns(UserWarning, match="failed") as warned:
        shots, _ = run(tmp_path, fail, threads=3)
    assert [warning.category for warning in warned].count(UserWarning) == 3
    assert list(shots["state"]) == ["failed", "failed", "done", "failed"]
    assert "a.csv: is not a count" in shots["error"]["a"]
    assert "1 of 4 blocks" in shots["error"]["b"]
    assert "ZeroDivisionError: a bug" in shots["error"]["b"]
    assert "d.csv and d.tsv" in shots["error"]["d"]

    for name in ("a.csv", "d.tsv"):
        (tmp_path / "shots" / name).unlink()
    shots, jobs = run(tmp_path)
    assert dict(shots["state"]) == dict.fromkeys("bcd", "done")
    assert [job for name, job in jobs if name != "d"] == ["read", 1, "finish"]


def test_a_full_disk_stops_the_campaign_and_loses_one_block(tmp_path, monkeypatch):
    put(tmp_path / "shots", a=3, b=3)
    touch = Path.touch

    def fill(path):
        if path.parts[-2:] == ("b", "1"):
            raise OSError(errno.ENOSPC, "No space left on device")
        touch(path)

    with monkeypatch.context() as patch, pytest.raises(Outage, match=r"No space.*run again"):
        patch.setattr(Path, "touch", fill)
        run(tmp_path)
    assert read_status(tmp_path / "out").state == "stopped"
    assert "Unfinished: 1 waiting" in plasma.load_catalogue(tmp_path / "out").summary()
    assert run(tmp_path)[1] == [("b", job) for job in ("read", 1, 2, "finish")]


def test_a_job_that_outlives_its_driver_writes_nothing(tmp_path):
    with pytest.raises(Outage, match="same paths"):
        StandIn(lease=tmp_path / "gone").sample(tmp_path, 0, b"")
    assert not list(tmp_path.iterdir())


def test_watching_takes_new_shots_and_those_that_change_under_way(tmp_path):
    put(tmp_path / "shots", a=4)

    def change(job):
        if job in (("a", 0), ("a", "finish")):
            put(tmp_path / "staging", **({"a": 12} if job[1] == 0 else {"b": 2}))
            for file in (tmp_path / "staging").iterdir():
                file.replace(tmp_path / "shots" / file.name)

    def stop_when_listed(status):
        with suppress(FileNotFoundError):
            listed = (tmp_path / "out/shots.csv").read_text()
            if status.state == "running" and listed.count(",done,") == 2:
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(tmp_path, change, watch=True, progress=stop_when_listed)
    assert list(plasma.load_catalogue(tmp_path / "out").shots["times"]) == [12 * 24, 2 * 24]


def test_a_shot_is_ready_only_once_it_has_stopped_growing(tmp_path, monkeypatch):
    monkeypatch.setattr(inbox, "SETTLE_SECONDS", 3.0)
    put(tmp_path / "one", chords=1)
    put(tmp_path, **{".hidden": 1, "log": 1})
    (tmp_path / "two.csv.part").touch()
    box, clock = inbox.Inbox(tmp_path, [tmp_path / "log.csv"]), iter([0, 2, 4, 6, 7])
    monkeypatch.setattr(inbox, "time", type("Clock", (), {"monotonic": clock.__next__}))

    def look():
        return {shot.name: ready for shot, ready in box.look(urgent_only=False).items()}

    assert look() == look() == {"one": False}
    put(tmp_path / "one", probes=1)
    assert [look(), look(), look()] == [{"one": False}, {"one": False}, {"one": True}]


SCRIPT = """
import time
from pathlib import Path
from problems.stand_in import Processes, StandIn, run

class Endless(StandIn):
    def sample(self, folder, index, block):
        time.sleep(600 if index > 100 else 0.05)  # However late the kills, work is left.
        super().sample(folder, index, block)

run(Endless(), Path(), Processes(2))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="kills processes")
def test_killed_workers_are_replaced_and_a_killed_driver_leaves_nothing_running(
    tmp_path, wait_until, living
):
    put(tmp_path / "shots", a=30, b=400)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "STAND_IN_THREADS": "2"}

    def written():
        return {file: file.stat().st_mtime_ns for file in tmp_path.glob("out/shots/*/[0-9]*")}

    driver = psutil.Popen([sys.executable, "-c", SCRIPT], cwd=tmp_path, env=environment)
    try:
        wait_until(written)
        (keeper,) = driver.children()
        for worker in keeper.children():
            worker.kill()
        wait_until(lambda: len(written()) > 50)
        family = driver.children(recursive=True)
    finally:
        driver.send_signal(signal.SIGKILL)
        driver.wait()
    wait_until(lambda: not living(member.pid for member in family))
    assert read_status(tmp_path / "out").state == "stopped"
    before = written()
    assert list(run(tmp_path)[0]["times"]) == [30 * 24, 400 * 24]
    assert before.items() <= written().items()


def test_worker_processes_share_out_the_gpus(monkeypatch):
    monkeypatch.setattr(crew, "_get_ready", lambda: 64)
    seen = []
    for number in range(3):
        monkeypatch.setattr(os, "environ", {"CUDA_VISIBLE_DEVICES": "4,7"})
        assert crew.start_worker(number) == 64
        seen.append(os.environ["CUDA_VISIBLE_DEVICES"])
    assert seen == ["4", "7", "4"]


@pytest.fixture
def shots(small_run, tmp_path):
    """A folder with the small run's shot and machine."""
    (tmp_path / "shots").mkdir()
    for name in ("shot.csv", "machine.toml"):
        shutil.copy(small_run / name, tmp_path / "shots")
    return tmp_path / "shots"


def campaign(shots, **options):
    places = {"machine": shots / "machine.toml", "out": shots / "out"}
    return plasma.campaign(shots, **places | {"ess": 100, "reports": False} | options)


def test_a_shot_in_a_campaign_is_what_reconstruct_gives(shots, small_run):
    found, alone = campaign(shots), plasma.load(small_run / "run")
    assert found.open("shot").density([0.1], [0.2]).equals(alone.density([0.1], [0.2]))
    assert found.converged
    (row,) = found.with_mode(2, above=0.1).itertuples()
    (mode,) = plasma.synthetic.default_plasma().modes
    assert row.amplitude == pytest.approx(mode.amplitude, rel=0.15)
    assert row.frequency == pytest.approx(mode.frequency, rel=0.1)
    assert found.with_mode(2, above=0.3).empty
    with pytest.raises(rd.InputError, match="other inputs"):
        campaign(shots, seed=1)


def test_summaries_stand_until_the_shots_data_change(shots, small_run, monkeypatch):
    def refuse(*_):
        raise RuntimeError("sampled")

    monkeypatch.setattr("retrodict.plasma.block.Block.pieces", refuse)
    campaign_folder = shots / "out"
    with pytest.warns(UserWarning, match="sampled"):
        campaign(shots)
    shutil.copytree(small_run / "run/blocks", campaign_folder / "shots/shot/blocks")
    whole = campaign(shots)
    summarised = campaign(shots, summaries_only=True)
    assert not summarised.open("shot").has_draws
    os.utime(shots / "shot.csv", (0, 0))
    assert whole.shots.equals(campaign(shots, summaries_only=True).shots)

    lines = (shots / "shot.csv").read_text().splitlines(keepends=True)
    (shots / "shot.csv").write_text("".join(lines[:-1]))
    with pytest.warns(UserWarning) as warned:
        assert campaign(shots).events.empty
    assert "data have changed" in str(warned.pop(UserWarning).message)
    (old,) = (campaign_folder / "superseded").iterdir()
    assert plasma.load(old).time.size == 30


def test_a_machine_that_fits_no_shot_may_be_mended(shots):
    text = (shots / "machine.toml").read_text()
    for name in ("first", "second"):
        (shots / "machine.toml").write_text(text.replace("chord03", name))
        with pytest.warns(UserWarning, match=name):
            campaign(shots)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"machine": None}, "Give a machine file"),
        ({"workers": 0}, "workers"),
        ({"ess": 10**6}, "at most"),
        ({"settings": "absent.csv"}, "absent.csv"),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_written(tmp_path, options, message):
    plasma.simulate(tmp_path, times=4)
    with pytest.raises(rd.InputError, match=message):
        campaign(tmp_path, **options)
    assert not (tmp_path / "out").exists()


def test_a_dask_worker_can_write_a_runs_netcdf_files(tmp_path):
    table = xr.Dataset({"fits": ("time", [True, False])}, {"time": [0.0, 1.0]}, {"shot": "7"})
    rd.map(lambda path: write_dataset(path, table), [tmp_path / "table.nc"], workers=2)
    assert xr.load_dataset(tmp_path / "table.nc", engine="h5netcdf").identical(table)
