"""Runs on other processes: ours, a Dask cluster's and an executor's."""

import importlib
import json
import multiprocessing
import os
import signal
import socket
import ssl
import subprocess
import sys
import threading
import time
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, closing

import numpy as np
import psutil
import pytest
from threadpoolctl import threadpool_info

import retrodict as rd
from retrodict.runtime import dispatch, pools
from retrodict.runtime.driver import Exhausted, Request
from retrodict.runtime.pools import Needs, local_count

MATRIX = np.random.default_rng(0).standard_normal((300, 300))  # Too large to go with every task.


def values(runs):
    return [None if run.failure else run.value.tolist() for run in runs]


def square(x):
    return x * x


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, wait_until):
    """A scheduler and two workers of two threads, started apart, with no resources declared."""
    from distributed import Client

    file = tmp_path_factory.mktemp("dask") / "scheduler.json"
    shared = ["--host=127.0.0.1", "--dashboard-address=127.0.0.1:0", "--no-dashboard"]
    worker = ["dask_worker", "--nthreads=2", "--no-nanny"]
    with ExitStack() as stack:
        for name, *options in (["dask_scheduler", "--port=0"], worker, worker):
            command = [sys.executable, "-m", f"distributed.cli.{name}", "--scheduler-file", file]
            process = subprocess.Popen([*command, *shared, *options], stderr=subprocess.DEVNULL)
            stack.enter_context(process)
            stack.callback(process.kill)
            # Dask's readers soon give up on a file that is half written.
            wait_until(lambda: file.exists() and file.read_text().endswith("\n}"))
        address = json.loads(file.read_text())["address"]
        client = stack.enter_context(Client(address, timeout=120, set_as_default=False))
        client.wait_for_workers(2, timeout=120)
        yield client


def test_answers_do_not_depend_on_the_workers(one_round, cluster):
    plain = rd.stochastic(lambda p, rng: MATRIX[0] @ rng.random(300) + 1 / int(p["a"] % 97))
    batched = rd.vectorized(rd.stochastic(lambda p, rng: rng.random((len(p["a"]), 300)) @ MATRIX))
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(2, spawn) as processes, ThreadPoolExecutor(3) as threads:
        for model in (plain, batched):
            expected = values(one_round(model, range(300)))
            for workers in (cluster, cluster.scheduler.address, processes, threads):
                assert values(one_round(model, range(300), workers=workers)) == expected


def test_a_dask_worker_takes_only_the_runs_that_fit_it(one_round, cluster, tmp_path):
    def model(p):
        (mine := tmp_path / str(os.getpid())).touch(exist_ok=False)
        time.sleep(0.05)
        mine.unlink()
        return os.getpid()

    pids = values(one_round(rd.resources(cores=2)(model), range(6), workers=cluster))
    assert None not in pids and len(set(pids)) == 2 and os.getpid() not in pids
    with pytest.raises(rd.InputError, match="the largest Dask worker has 2"):
        one_round(rd.resources(cores=3)(model), range(2), workers=cluster)


def test_max_time_does_not_wait_for_runs_in_flight(one_round, cluster, tmp_path):
    def model(p):
        while not (tmp_path / "released").exists():
            time.sleep(0.05)

    with pytest.raises(Exhausted, match="max_time"):
        one_round(model, range(2), workers=cluster, max_time=0.3)
    (tmp_path / "released").touch()


def test_only_a_point_that_keeps_killing_its_worker_is_blamed(driver, tmp_path):
    def model(p):
        if p["a"] in (130, 200):
            with (tmp_path / str(int(p["a"]))).open("a") as log:
                log.write(".")
            if p["a"] == 130 or (tmp_path / "200").stat().st_size <= 2:
                os.kill(os.getpid(), signal.SIGKILL)
        return p["a"]

    for _ in range(2):
        with driver(model, workers=3, out=tmp_path / "run") as opened:
            (runs,) = opened.evaluate(Request({"a": np.arange(300.0)}))
        assert values(runs) == [None if a == 130 else a for a in range(300)]
        ((p, text),) = opened.failures
        assert p == {"a": 130} and "killed its worker 3 times" in text


def test_a_lost_worker_changes_no_batch_and_leaves_no_process(one_round, tmp_path, wait_until):
    note = tmp_path / "child"

    @rd.vectorized
    def model(p):
        if 100 in p["a"] and not note.exists():
            note.write_text(str(subprocess.Popen(["sleep", "600"], start_new_session=True).pid))
            os.kill(os.getpid(), signal.SIGKILL)
        if 100 in p["a"]:
            wait_until(lambda: not psutil.pid_exists(int(note.read_text())))
        return p["a"] - p["a"].mean()

    disturbed = values(one_round(model, range(256), workers=2))
    assert note.exists() and disturbed == values(one_round(model, range(256)))


def test_a_broken_executor_says_so_and_loses_nothing(one_round, tmp_path):
    def model(p):
        with (tmp_path / "calls").open("a") as log:
            log.write(str(int(p["a"])))
        if (tmp_path / "calls").read_text() == "0123":
            os._exit(1)
        time.sleep(0.02)
        return p["a"]

    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    with pool, pytest.raises(BrokenExecutor, match="run again with a new executor"):
        one_round(model, range(5), workers=pool, out=tmp_path / "run")
    assert values(one_round(model, range(5), out=tmp_path / "run")) == [0, 1, 2, 3, 4]
    assert (tmp_path / "calls").read_text() == "012334"


def test_maps_nest_without_deadlock(cluster):
    def outer(i):
        return sum(rd.map(lambda j: sum(rd.map(square, [i, j])), range(3)))

    expected = [3 * i * i + 5 for i in range(5)]
    with ThreadPoolExecutor(2) as threads:
        for workers in (1, 2, threads, cluster):
            assert rd.map(outer, range(5), workers=workers) == expected
    with pytest.raises(ZeroDivisionError):
        rd.map(lambda i: 1 / i, range(3), workers=cluster)


def test_our_workers_are_plain_capped_processes(tmp_path, monkeypatch):
    (tmp_path / "beside.py").write_text("GAIN = 1\ndef gain():\n    return GAIN")
    (tmp_path / "imported_late.py").write_text("OFFSET = 5")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,7")
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "2")
    monkeypatch.setattr(pools, "machine_cores", lambda: 8)
    beside = importlib.import_module("beside")
    beside.GAIN = 3

    @rd.resources(gpus=1)
    def look(number):
        import imported_late

        (tmp_path / f"here-{number}").touch()
        while len(list(tmp_path.glob("here-*"))) < 2:
            time.sleep(0.01)
        with multiprocessing.get_context("fork").Pool(1) as pool:
            assert pool.map(square, [2, 3]) == [4, 9]
        assert beside.gain() == 3 and imported_late.OFFSET == 5 and "jax" not in sys.modules
        assert {library["num_threads"] for library in threadpool_info()} == {1}
        return os.environ["CUDA_VISIBLE_DEVICES"], np.random.random()  # noqa: NPY002

    (device, draw), (other_device, other_draw) = rd.map(look, range(2))
    assert {device, other_device} == {"4", "7"} and draw != other_draw


def test_runs_share_out_the_machine(monkeypatch):
    monkeypatch.setattr(pools, "machine_cores", lambda: 16)
    assert [local_count(n, Needs()) for n in (None, 3, 32)] == [16, 3, 32]
    assert [local_count(n, Needs(cores=4)) for n in (None, 3, 32)] == [4, 3, 4]
    assert local_count(40, Needs.of({"nodes": 2, "cores": 64})) == 40
    with pytest.raises(rd.InputError, match="asks for 17 cores"):
        local_count(None, Needs(cores=17))
    with pytest.warns(UserWarning, match="one at a time"):
        assert local_count(8, Needs(cores=17)) == 1


@pytest.mark.parametrize(("size", "advice"), [(2, 1), (8, 0)])
def test_a_larger_batch_is_advised_once_if_workers_idle(driver, monkeypatch, recwarn, size, advice):
    monkeypatch.setattr(dispatch, "_WORTH_STARTING", 0)
    with (
        ThreadPoolExecutor(8) as executor,
        driver(lambda p: square(p["a"]), workers=executor) as opened,
    ):
        for _ in range(5):
            opened.evaluate(Request({"a": np.arange(size)}))
    assert sum("larger `batch`" in str(warning.message) for warning in recwarn) == advice


def test_other_cores_start_while_a_slow_first_run_goes_on(monkeypatch, tmp_path, wait_until):
    monkeypatch.setattr(pools, "machine_cores", lambda: 2)
    monkeypatch.setattr(dispatch, "_PATIENCE", 0.01)

    def slow(number):
        (tmp_path / str(number)).touch()
        if number == 0:
            wait_until((tmp_path / "2").exists)
        return os.getpid()

    first, *others = rd.map(slow, range(3))
    assert first == os.getpid() and first not in others


@pytest.mark.parametrize(
    ("seconds", "stays"),
    [([30, 1e-5], True), ([1e-5, 0.1, 1e-5], True), ([0.1], False)],
    ids=["it compiles", "the machine stalls", "it is slow"],
)
def test_only_a_function_that_is_slow_time_after_time_starts_workers(monkeypatch, seconds, stays):
    def timed(work, items, *_):
        return work(items[:1], 0), seconds[min(items[0], len(seconds) - 1)]

    monkeypatch.setattr(pools, "machine_cores", lambda: 2)
    monkeypatch.setattr(dispatch, "_PATIENCE", 600)
    monkeypatch.setattr(dispatch, "run_timed", timed)
    assert (set(rd.map(lambda _: os.getpid(), range(200))) == {os.getpid()}) == stays


def test_rounds_too_small_for_the_workers_are_pointed_out_once(driver, monkeypatch):
    monkeypatch.setattr(dispatch, "_WORTH_STARTING", 0)
    with (
        ThreadPoolExecutor(8) as threads,
        driver(lambda p: p["a"], workers=threads) as opened,
        pytest.warns(UserWarning, match="most of the 8 workers idle") as caught,
    ):
        for _ in range(10):
            opened.evaluate(Request({"a": np.arange(3.0)}))
    assert [warning.category for warning in caught].count(UserWarning) == 1


def test_a_function_that_cannot_be_sent_is_named_or_stays_here(monkeypatch):
    lock = threading.Lock()

    def holding(number):
        with lock:
            time.sleep(0.002)
        return number

    with pytest.raises(rd.InputError, match=r"cannot be pickled.*lock"):
        rd.map(holding, range(5), workers=2)
    monkeypatch.setattr(pools, "machine_cores", lambda: 2)
    monkeypatch.setattr(dispatch, "_WORTH_STARTING", 0)
    monkeypatch.setattr(dispatch, "_TRIAL", 0)
    with pytest.warns(UserWarning, match="runs in this process"):
        assert rd.map(holding, range(9)) == list(range(9))


def test_our_cluster_accepts_no_one_else(wait_until):
    def listening(*processes):
        links = [link for process in processes for link in process.net_connections()]
        return {tuple(link.laddr) for link in links if link.status == psutil.CONN_LISTEN}

    def reply(address, wrap):
        try:
            with socket.create_connection(address, timeout=60) as raw, wrap(raw) as link:
                link.sendall(b"GET /health HTTP/1.0\r\n\r\n")
                return link.recv(100)
        except (ssl.SSLError, ConnectionError):
            return b""

    me, stranger = psutil.Process(), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    stranger.check_hostname, stranger.verify_mode = False, ssl.CERT_NONE
    before = listening(me, *me.children(recursive=True))
    with closing(pools.open_pool(2, Needs(), None)) as pool:
        wait_until(lambda: len(pool.places()) == 2)
        ports = listening(me, *me.children(recursive=True)) - before
        assert {f"tls://{host}:{port}" for host, port in ports} == {pool.address, *pool.places()}
        for address in ports:
            assert address[0] == "127.0.0.1"
            assert b"HTTP" not in reply(address, lambda raw: raw)
            # Dask greets whomever it lets in.
            assert reply(address, stranger.wrap_socket) == b""
