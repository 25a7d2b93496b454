"""The study's two figures."""

from pathlib import Path

import equilibrium
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from measurements import DIAMETERS
from membrane import Membrane

import retrodict as rd

STYLES = [("*", "-"), ("s", "--"), ("^", ":")]  # The marker and the line of each named point.


def posterior(results: dict[str, rd.Result], points: dict[str, Membrane], path: Path) -> None:
    figure = Figure(figsize=(9, 4), layout="constrained")
    axes = figure.subplot_mosaic(
        [["joint", "mu0", "mu0"], ["joint", *DIAMETERS]], width_ratios=[2, 1, 1]
    )
    for method, result in results.items():
        draws = {name: values.to_numpy().ravel() for name, values in result.posterior.items()}
        label = f"{method}, {result.evaluations:,} runs"
        axes["joint"].scatter(draws["x0"], draws["p"], s=6, alpha=0.5, linewidths=0, label=label)
        margins = {name: draws[f"sigma_{name}"] for name in DIAMETERS}
        margins["mu0"] = Membrane(draws["x0"], draws["p"]).shear_modulus
        for name, values in margins.items():
            axes[name].hist(values, 16, density=True, histtype="step")
            axes[name].set(yticks=[], xlabel="μ0 (µN/m)" if name == "mu0" else f"σ {name} (µm)")
    for (name, point), (marker, line) in zip(points.items(), STYLES, strict=True):
        axes["joint"].plot(point.x0, point.p, marker, color="k", mec="w", ms=11, label=name)
        axes["mu0"].axvline(point.shear_modulus, color="k", ls=line, lw=1, label=name)
    axes["joint"].set(xlabel="x0", ylabel="p (nm)")
    axes["joint"].legend(fontsize=8)
    axes["mu0"].legend(fontsize=8)
    figure.savefig(path, dpi=90)


def prediction(
    result: rd.Result, table: pd.DataFrame, points: dict[str, Membrane], source: str, path: Path
) -> None:
    figure = Figure(figsize=(9, 4), layout="constrained")
    axes, forces = dict(zip(DIAMETERS, figure.subplots(1, 2), strict=True)), table["force"]
    for noise, alpha, label in (True, 0.2, "with noise"), (False, 0.45, "parameters alone"):
        for name, draws in result.predict(500, noise=noise).items():
            band = np.percentile(draws, [5, 95], axis=0)
            axes[name].fill_between(forces, *band, fc="C0", alpha=alpha, label=f"90%, {label}")
    for (label, point), (_, line) in zip(points.items(), STYLES, strict=True):
        for name, curve in equilibrium.stretch(point, forces).items():
            axes[name].plot(forces, curve, color="k", ls=line, lw=1, label=label)
    for name, ax in axes.items():
        bars = {"fmt": "o", "color": "C3", "ms": 3, "lw": 1, "label": source.replace("$", r"\$")}
        ax.errorbar(forces, table[name], table[f"{name}_sd"], **bars)
        ax.set(xlabel="Force (pN)", ylabel=f"{name.capitalize()} diameter (µm)")
    axes["transverse"].legend(fontsize=8)
    figure.savefig(path, dpi=90)
