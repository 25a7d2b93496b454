"""Whether campaigns scale, survive kills, and keep up with a thousand shots.

python benchmarks/campaign.py workers [--times 3000] [--processes]
python benchmarks/campaign.py kills [--shots 20] [--times 48] [--ess 60] [--seed 0]
python benchmarks/campaign.py queue [--shots 1000] [--blocks 625] [--dask]
"""

import argparse
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from problems.stand_in import Processes, StandIn, run

from retrodict import plasma
from retrodict.plasma.campaigns import crew

KILLS = "worker", "SIGKILL", "worker", "worker", "SIGTERM", "worker", "SIGKILL"
DRAWN = "centre", "inventory", "mode_amplitude", "mode_phase", "mode_frequency"


def identical(first, second):
    """Whether two reconstructions hold the same draws and diagnostics, bit for bit."""
    same = [getattr(first, name).equals(getattr(second, name)) for name in (*DRAWN, "diagnostics")]
    return all(same) and first.density([0.1], [0.2]).equals(second.density([0.1], [0.2]))


def workers(folder, times=3000, processes=False):
    """One shot on one worker and on two, once this process has compiled."""
    plasma.simulate(folder / "warm", times=48)
    plasma.simulate(folder, times=times)
    machine, seconds, results = folder / "machine.toml", [], []
    plasma.reconstruct(folder / "warm/shot.csv", machine=machine, out=folder / "warm/run")
    if processes:
        crew.FEW_BLOCKS = 0
    for count in (1, 2):
        marks = [time.perf_counter()]
        options = {"workers": count, "progress": lambda *_, m=marks: m.append(time.perf_counter())}
        out = folder / str(count)
        results.append(plasma.reconstruct(folder / "shot.csv", machine=machine, out=out, **options))
        seconds.append([time.perf_counter() - marks[0], marks[-1] - marks[1]])
        whole, sampling = seconds[-1]
        print(f"{count} at work: {whole:.1f} s, of which {sampling:.1f} s starting and sampling")
    whole, sampling = np.divide(*seconds)
    print(f"{times} times: two are {whole:.2f}x as fast as one, and {sampling:.2f}x at sampling")
    print(f"Identical results: {identical(*results)}")


def kills(folder, shots=20, times=48, ess=60, seed=0):
    """A campaign on two processes that are killed at random, against one thread left alone."""
    from retrodict.plasma.synthetic import random_plasma

    (folder / "shots").mkdir()
    for number in range(shots):
        plasma.simulate(folder / "one", plasma=random_plasma(number), times=times, seed=number)
        (folder / "one/shot.csv").rename(folder / f"shots/{number}.csv")
        (folder / "one/truth.csv").unlink()
    machine, out = folder / "one/machine.toml", folder / "killed"
    calm = plasma.campaign(
        folder / "shots", machine=machine, out=folder / "calm", ess=ess, workers=1
    )
    total = len(_blocks(calm.folder))

    # Without this, the last few shots would go to threads, and leave no worker to kill.
    script = f"import {crew.__name__} as c, retrodict.cli; c.FEW_BLOCKS = 0; retrodict.cli.app()"
    command = [sys.executable, "-c", script, "plasma", "campaign", folder / "shots", "--out", out]
    command += ["--machine", machine, "--ess", str(ess), "--workers", "2"]
    rng, written, strays = np.random.default_rng(seed), {}, 0
    driver = psutil.Popen(command, stdout=subprocess.DEVNULL)
    moments = np.sort(rng.choice(np.arange(1, total - 5), len(KILLS), replace=False))
    for kill, moment in zip(KILLS, moments, strict=True):
        while len(_blocks(out)) < max(moment, len(written) + 1) and driver.poll() is None:
            time.sleep(0.05)
        time.sleep(rng.uniform(0, 1))
        assert driver.poll() is None, "the campaign ended before it could be killed"
        family = driver.children(recursive=True)
        if kill == "worker":
            rng.choice(driver.children()[0].children()).kill()
        else:
            driver.send_signal(getattr(signal, kill))
            driver.wait()
            strays += _survivors(family)
        written = _blocks(out) | written
        print(f"{kill} after {len(written)} of {total} blocks", flush=True)
        if kill != "worker":
            driver = psutil.Popen(command, stdout=subprocess.DEVNULL)
    status, killed = driver.wait(), plasma.load_catalogue(out)

    same = sum(identical(calm.open(shot), killed.open(shot)) for shot in calm.shots["shot"])
    tables = calm.shots.equals(killed.shots) and calm.events.equals(killed.events)
    redone = len(written.items() - _blocks(out).items())
    print(f"{same} of {shots} shots identical; catalogues identical: {tables}; status {status}")
    print(f"{redone} written blocks were made again; {strays} processes outlived their driver")


def _blocks(out):
    """When each block was written."""
    return {file: file.stat().st_mtime_ns for file in out.glob("shots/*/blocks/[0-9]*")}


def _survivors(processes):
    alive = 0
    for process in psutil.wait_procs(processes, timeout=5)[1]:
        with suppress(psutil.NoSuchProcess):
            alive += process.status() != psutil.STATUS_ZOMBIE
    return alive


def queue(folder, shots=1000, blocks=625, dask=False):
    """The real driver on stand-in jobs: on threads, or with 1,000 in flight on Dask over TLS."""
    (folder / "shots").mkdir()
    for number in range(shots):
        (folder / f"shots/{number}.csv").write_text(str(blocks))
    size, me, samples = _block_bytes(folder), psutil.Process(), []
    recipe = StandIn(size=size, seconds=5.0 * dask, reports=True, summaries_only=True)
    os.environ["STAND_IN_THREADS"] = "500"

    def note(status):
        samples.append((status.blocks, me.memory_info().rss / 1e6))

    start = time.process_time()
    pool = Processes(2) if dask else ThreadPoolExecutor(16)
    found = run(recipe, folder, pool, progress=note).shots
    seconds = time.process_time() - start
    assert (found["times"] == 24 * blocks).sum() == shots and samples[-1][0] == shots * blocks
    done, memory = np.transpose(samples)
    peaks = (memory[done <= share * shots * blocks].max() for share in (0.1, 0.5, 1))
    print(f"{shots * blocks:,} blocks of {size:,} bytes in {seconds:.0f} s of this process's CPU")
    print(f"{shots * blocks / seconds:,.0f} blocks a CPU-second; a thousand shots a day need 7.2")
    print("Peak memory by 10%, 50% and 100% of the blocks:", *(f"{mb:.0f} MB" for mb in peaks))


def _block_bytes(folder):
    """The size of a real block's job, measured elsewhere so that this process stays a driver."""
    command = [sys.executable, __file__, "block", "--folder", folder]
    return int(subprocess.run(command, capture_output=True, check=True).stdout)


def block(folder):
    from retrodict.plasma.block import Block
    from retrodict.plasma.inputs import read_inputs

    plasma.simulate(folder, times=200)
    cutter = read_inputs(folder / "shot.csv", folder / "machine.toml")
    print(len(pickle.dumps(Block.of(cutter, 4, seed=0, ess=500))))


def main():
    parser = argparse.ArgumentParser(description=__doc__, argument_default=argparse.SUPPRESS)
    parser.add_argument("part", choices=["workers", "kills", "queue", "block"])
    parser.add_argument("--folder", type=Path, help="where to work; by default a temporary folder")
    for name in ("shots", "blocks", "times", "ess", "seed"):
        parser.add_argument(f"--{name}", type=int)
    for name in ("processes", "dask"):
        parser.add_argument(f"--{name}", action="store_true")
    options = vars(parser.parse_args())
    with tempfile.TemporaryDirectory() as scratch:
        globals()[options.pop("part")](**{"folder": Path(scratch)} | options)


if __name__ == "__main__":
    main()
