"""Whether the seams between windows show, for a mode that starts, chirps and dies.

    python benchmarks/seams.py [--plot FILE] [--keep FOLDER] [--ess N]

A step is the change of a posterior mean's error from one time to the next, in posterior standard
deviations. "Cut" gives every time to its own window, as if the windows did not overlap.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from retrodict import plasma
from retrodict.plasma import Mode, Plasma

TIMES = 240
MODE = Mode(2, 0.15, 20e3, start=90e-6, stop=385e-6, chirp=1e8)  # 20 to 50 kHz
PLASMA = Plasma(offset=(-0.03, 0.02), wobble=(0.015, 3e3), modes=(MODE,))
PRESENT = 0.04  # Phase and frequency are judged where the amplitude is above this.


def errors(rec, truth):
    """Each quantity's draws less the truth, (draw, time); NaN where it means nothing."""
    time, (mode,) = rec.time.values, truth.modes
    present = np.where(mode.amplitude_at(time) > PRESENT, 1, np.nan)
    lag = np.angle(np.exp(1j * (rec.mode_phase.sel(mode=2).values - mode.angle(time))))
    frequency = rec.mode_frequency.sel(mode=2).values - mode.frequency_at(time)
    return {
        "amplitude": rec.mode_amplitude.sel(mode=2).values - mode.amplitude_at(time),
        "frequency (kHz)": present * frequency / 1e3,
        "phase (rad)": present * lag,
        "centre x (mm)": 1e3 * (rec.centre.values - truth.centre(time))[..., 0],
        "centre y (mm)": 1e3 * (rec.centre.values - truth.centre(time))[..., 1],
        "density (%)": 100
        * (rec.density([0.25], [0.1]).values[..., 0] - truth.density(0.25, 0.1, time))
        / truth.peak,
    }


def cut(rec):
    """The same windows, with every draw changing over at the seam itself."""
    own = np.unique(rec.index["window"], return_inverse=True)[1]
    index = rec.index.assign(earlier=("time", own), share=0 * rec.index["share"])
    return replace(rec, index=index)


def figures(rec, truth):
    seam = np.diff(rec.index["window"]) > 0
    share = rec.index["share"].values
    overlap = (share[1:] > 0) | (share[:-1] > 0) | seam
    rows, hard = {}, errors(cut(rec), truth)
    for name, error in errors(rec, truth).items():
        sd = error.std(axis=0)
        steps, cuts = (np.abs(np.diff(e.mean(axis=0))) / sd[1:] for e in (error, hard[name]))
        low, high = np.quantile(error[:, np.isfinite(sd)], [0.05, 0.95], axis=0)
        rows[name] = {
            "largest step, cut": np.nanmax(cuts[seam]),
            "in overlaps": np.nanmax(steps[overlap]),
            "elsewhere": np.nanmax(steps[~overlap]),
            "median sd": np.nanmedian(sd),
            "RMS error": np.sqrt(np.nanmean(error.mean(axis=0) ** 2)),
            "90% coverage": np.mean((low <= 0) & (high >= 0)),
        }
    return pd.DataFrame(rows).T


def plot(rec, path):
    from matplotlib.figure import Figure

    time, joined, hard = 1e6 * rec.time.values, errors(rec, PLASMA), errors(cut(rec), PLASMA)
    figure = Figure(figsize=(11, 13), layout="constrained")
    top, *panels = figure.subplots(1 + len(joined), sharex=True)
    low, median, high = rec.quantiles["mode_amplitude"].sel(mode=2)
    top.fill_between(time, low, high, alpha=0.3)
    top.plot(time, median, time, MODE.amplitude_at(rec.time.values), "k:")
    top.set_ylabel("amplitude")
    for axes, (name, error) in zip(panels, joined.items(), strict=True):
        axes.fill_between(time, *np.quantile(error, [0.05, 0.95], axis=0), alpha=0.3)
        axes.plot(time, error.mean(axis=0), label="joined")
        axes.plot(time, hard[name].mean(axis=0), linewidth=0.7, label="cut")
        axes.axhline(0, color="k", linestyle=":")
        axes.set_ylabel(f"error of {name}")
    panels[0].legend()
    panels[-1].set_xlabel("time (µs)")
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--plot")
    parser.add_argument("--keep", type=Path, help="a folder to keep the run in, and resume from")
    parser.add_argument("--ess", type=int, default=500)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        plasma.simulate(folder, plasma=PLASMA, times=TIMES)
        rec = plasma.reconstruct(
            folder / "shot.csv",
            machine=folder / "machine.toml",
            out=folder / "run",
            ess=options.ess,
        )
        print(
            rec.summary(), figures(rec, PLASMA).to_string(float_format="{:.2g}".format), sep="\n\n"
        )
        if options.plot:
            plot(rec, options.plot)
