"""The debugger's error and coverage on known plasmas, and its fit to a measured shot.

    python benchmarks/accuracy.py [CASE ...]

Every case runs on default settings. Those from ../shared/data are skipped where it is absent.
"""

import re
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from retrodict import plasma
from retrodict.plasma import Mode, Plasma, preset

SHARED = Path(__file__).parents[2] / "shared" / "data" / "plasma"
TIMES = 96
MOVING = {"offset": (-0.04, 0.03), "wobble": (0.015, 3e3)}
ROTOR = Plasma(modes=(Mode(2, 0.2, -28e3),), **MOVING)


def gridded(density):
    """A column of a form that the model's taper and lean do not have, with the rotor's mode."""
    z, across = np.linspace(-0.4, 0.4, 41), np.linspace(-0.8, 0.8, 161)
    values = density(across, across[:, None], z[:, None, None])
    return Plasma.from_grid(values, x=across, y=across, z=z, modes=ROTOR.modes)


def fading(x, y, z):
    return Plasma().density(x, y, 0) * np.exp(-2 * z**2)


def off_midplane(x, y, z):
    return Plasma(length=0.6).density(x, y, 0, z + 0.15)


SIMULATED = {
    "double-humped": (Plasma("double-humped", modes=(Mode(3, 0.1, 45e3),), **MOVING), preset()),
    "double-humped-slanted": (
        Plasma("double-humped", separatrix=0.42, modes=(Mode(2, 0.25, 17e3),), **MOVING),
        preset(chord_angle=35),
    ),
    "peaked-n1": (Plasma("peaked", modes=(Mode(1, 0.15, -60e3),), **MOVING), preset(chord_angle=0)),
    "fast-n4": (Plasma(modes=(Mode(4, 0.1, 120e3),), **MOVING), preset(chord_angle=140)),
    "slow-n2": (Plasma(modes=(Mode(2, 0.2, 6e3),), **MOVING), preset()),
    "two-modes": (Plasma(modes=(Mode(2, 0.3, 24e3), Mode(3, 0.08, -51e3)), **MOVING), preset()),
    "no-mode": (Plasma(**MOVING), preset()),
    "small-displaced": (
        Plasma(separatrix=0.22, offset=(0.15, -0.12), modes=(Mode(2, 0.2, 35e3),)),
        preset(),
    ),
    "fading": (gridded(fading), preset()),
    "off-midplane": (gridded(off_midplane), preset()),
    "noise-fitted": (ROTOR, re.sub(r"(?m)^noise = .*\n", "", preset())),
    "chords-and-beams": (ROTOR, preset(magnetics=False)),
    "chords-and-probes": (ROTOR, preset(shine_through=False)),
}
RECORDED = ["rotating", "rotating-interferometer-only", "isttok"]


def against_truth(rec, truth):
    """RMS error over the peak, and the share of points inside their 90% intervals."""
    errors, covered = [], []
    for when, points in truth.groupby(truth.columns[0]):
        _, x, y, density = points.to_numpy().T
        draws = rec.sel(time=when, method="nearest").density(x, y).values[:, 0]
        low, high = np.quantile(draws, [0.05, 0.95], axis=0)
        errors.append(draws.mean(axis=0) - density)
        covered.append((low <= density) & (density <= high))
    error = np.sqrt(np.mean(np.concatenate(errors) ** 2)) / truth.iloc[:, 3].max()
    return f"error {error:.2%}, coverage {np.concatenate(covered).mean():.1%}"


def against_signals(rec):
    """Over the times above 10% of the peak summed signal."""
    total = rec.traces["observed"].sum("channel")
    bright = rec.diagnostics.sel(time=total > 0.1 * total.max())
    return (
        f"{bright.sizes['time']} bright times: median misfit {bright['misfit'].median():.2%}, "
        f"{bright['converged'].mean():.1%} converged"
    )


def run(name, scratch):
    folder = SHARED / name
    if name in SIMULATED:
        folder = scratch / name
        plasma.simulate(folder, plasma=SIMULATED[name][0], machine=SIMULATED[name][1], times=TIMES)
    elif not folder.is_dir():
        print(f"{name}: skipped, as {folder} is absent")
        return
    began = time.perf_counter()
    rec = plasma.reconstruct(
        folder / "shot.csv", machine=folder / "machine.toml", out=scratch / f"{name}-run"
    )
    seconds = time.perf_counter() - began
    truth = folder / "truth.csv"
    score = against_truth(rec, pd.read_csv(truth)) if truth.exists() else against_signals(rec)
    windows = np.unique(rec.diagnostics["window"]).size
    print(f"{name}: {score}; {windows} windows in {seconds:.0f} s")
    print("    " + rec.summary().replace("\n", "\n    "), flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for case in sys.argv[1:] or [*RECORDED, *SIMULATED]:
            run(case, Path(scratch))
