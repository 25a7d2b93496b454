"""Check a GPU's posteriors against the processor's, and time both.

    python benchmarks/gpu.py [--shots N] [--times N] [--cpu-shots N]

Each side runs a campaign of synthetic three-instrument shots at default settings, in a process of
its own with all the cores. A small campaign compiles first, and is timed apart. The timed one
includes starting workers, reading, sampling, writing and joining, but no reports.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from retrodict import plasma
from retrodict.plasma.synthetic import random_plasma

CAMPAIGN = """
import sys
from retrodict import plasma
plasma.campaign(sys.argv[1], machine=sys.argv[2], out=sys.argv[3], reports=False)
"""


def write_shots(folder, shots, times):
    folder.mkdir()
    for seed in range(shots):
        shot = plasma.synthetic_shot(random_plasma(seed), times=times, seed=seed)
        shot.to_netcdf(folder / f"{seed}.nc", engine="h5netcdf")
    return folder


def run(platforms, shots, out):
    command = [sys.executable, "-c", CAMPAIGN, shots, shots.parent / "machine.toml", out]
    began = time.perf_counter()
    subprocess.run(command, env=os.environ | {"JAX_PLATFORMS": platforms}, check=True)
    return time.perf_counter() - began


def compare(first, second):
    """Differences of means in Monte Carlo errors, and the log ratios of the sds."""
    both = np.flatnonzero((first.diagnostics["converged"] & second.diagnostics["converged"]).values)
    x, draws = np.linspace(-0.3, 0.3, 7), []
    for rec in (first.isel(time=both[::48]), second.isel(time=both[::48])):
        parts = rec.density(x, x / 2) / 1e19, rec.centre, rec.mode_amplitude
        draws.append(np.concatenate([part.values for part in parts], axis=2, dtype=float))
    (a, b), count = draws, len(draws[0])
    sds = a.std(axis=0), b.std(axis=0)
    live = np.minimum(*sds) > 1e-6
    # Thinning 500 effective samples to 500 draws leaves between 250 and 500 of them.
    errors = (a.mean(axis=0) - b.mean(axis=0))[live] / np.hypot(*sds)[live] * np.sqrt(count)
    return errors, np.log(sds[0][live] / sds[1][live])


def main(scratch, options):
    (scratch / "machine.toml").write_text(plasma.preset())
    warm = write_shots(scratch / "warm", 2, 48)
    print(f"{len(os.sched_getaffinity(0))} cores; shots of {options.times} times", flush=True)
    for name, platforms, count in ("GPU", "cuda,cpu", options.shots), ("CPU", "cpu", options.cpu):
        shots = write_shots(scratch / name, count, options.times)
        compiling = run(platforms, warm, scratch / f"{name}-warm")
        seconds = run(platforms, shots, scratch / f"{name}-out")
        runs = [plasma.load(scratch / f"{name}-out" / "shots" / str(i)) for i in range(count)]
        converged = np.mean([rec.diagnostics["converged"] for rec in runs])
        each = 1e3 * seconds / count / options.times
        print(
            f"{name}: {count} shots in {seconds:.0f} s, {each:.2f} ms a time; "
            f"{converged:.2%} converged; the first run took {compiling:.0f} s",
            flush=True,
        )
    pairs = [
        compare(
            *(plasma.load(scratch / f"{name}-out" / "shots" / str(i)) for name in ("GPU", "CPU"))
        )
        for i in range(min(options.shots, options.cpu))
    ]
    errors, ratios = map(np.concatenate, zip(*pairs, strict=True))
    spread = np.sqrt(np.mean(errors**2))
    print(
        f"{errors.size} means differ by {spread:.2f} errors RMS (at most 1.41 is expected), "
        f"{errors.mean():+.2f} on average and {np.abs(errors).max():.1f} at worst; "
        f"sds differ by {ratios.mean():+.2%} on average"
    )
    if spread > 1.41 or np.abs(errors).max() > 7 or abs(ratios.mean()) > 0.02:
        sys.exit("The posteriors disagree.")


if __name__ == "__main__":
    os.environ["JAX_PLATFORMS"] = "cpu"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shots", type=int, default=4)
    parser.add_argument("--times", type=int, default=15_000)
    parser.add_argument("--cpu-shots", dest="cpu", type=int, default=1)
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder), parser.parse_args())
