"""Calibrate a red blood cell's membrane on a stretching experiment."""

import argparse
import sys
from pathlib import Path

import cell_figures
import equilibrium
import measurements
import numpy as np
import pandas as pd
import thermal
from measurements import DIAMETERS
from membrane import Membrane

import retrodict as rd

PRIOR = {
    "x0": rd.uniform(0.3, 0.7),
    "p": rd.uniform(0.5, 20),  # nm
    "sigma_axial": rd.uniform(0, 2),  # µm
    "sigma_transverse": rd.uniform(0, 2),
}
PUBLISHED = {"Kulakova et al.": Membrane(0.49, 4.86), "Fedosov": Membrane(0.45, 1.99)}


def membrane(p) -> Membrane:
    return Membrane(float(p["x0"]), float(p["p"]))


def problem_of(table: pd.DataFrame, model, variance=None) -> rd.Problem:
    """Each diameter's variance is sigma², the experiment's, and the simulation's."""
    variance = variance or dict.fromkeys(DIAMETERS, 0)
    return rd.Problem(
        prior=PRIOR,
        model=model,
        data={name: table[name] for name in DIAMETERS},
        noise=rd.Noise(
            constant={name: f"sigma_{name}" for name in DIAMETERS},
            known={name: np.sqrt(table[f"{name}_sd"] ** 2 + variance[name]) for name in DIAMETERS},
        ),
    )


def quick_problem(table: pd.DataFrame, workers) -> rd.Problem:
    """Runs minimise the energy. The dynamics runs once, at the best fit, for its variance."""
    forces = table["force"].to_numpy()

    def model(p):
        return equilibrium.stretch(membrane(p), forces)

    best = rd.most_probable(problem_of(table, model), workers=workers).parameters
    moving = thermal.stretch(membrane(best), forces, np.random.default_rng(0))
    for name, still in model(best).items():
        sd, shift = np.sqrt(moving.variance[name]), abs(moving.value[name] - still).max()
        print(f"Thermal sd, {name}: {sd.min():.3f} to {sd.max():.3f} µm; shift ≤ {shift:.3f} µm")
    return problem_of(table, model, moving.variance)


def full_problem(table: pd.DataFrame) -> rd.Problem:
    """Every run is the dynamics, and reports its own variance."""
    forces = table["force"].to_numpy()
    return problem_of(
        table, rd.stochastic(lambda p, rng: thermal.stretch(membrane(p), forces, rng))
    )


def study(file: Path, out: Path, full: bool, workers) -> bool:
    table = measurements.read(file)
    problem = full_problem(table) if full else quick_problem(table, workers)
    running = {"workers": workers, "batch": 256 if full else None}

    peak = rd.most_probable(problem, out=out / "peak", **running)
    print(peak.summary(), end="\n\n")
    results = {}
    for method in rd.Emulated(), rd.TMCMC(population=1024 if full else 256):
        name = type(method).__name__
        results[name] = rd.sample(problem, method=method, out=out / name, **running)
        print(results[name].summary(), end="\n\n")

    points = {"Most probable": membrane(peak.parameters), **PUBLISHED}
    for name, point in points.items():
        print(f"{name}: x0 {point.x0:.3f}, p {point.p:.2f} nm, μ0 {point.shear_modulus:.2f} µN/m")
    for name, result in results.items():
        mu0 = Membrane(result.posterior["x0"], result.posterior["p"]).shear_modulus
        print(f"{name}: μ0 at 5%, 50% and 95% is {np.percentile(mu0, [5, 50, 95]).round(2)} µN/m")
    cell_figures.posterior(results, points, out / "posterior.png")
    cell_figures.prediction(results["Emulated"], table, points, file.name, out / "prediction.png")
    print(f"The figures are in {out}.")
    return all(answer.converged for answer in (peak, *results.values()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, default=measurements.SYNTHETIC)
    parser.add_argument("--full", action="store_true", help="the talk's setting, for a cluster")
    parser.add_argument("--out", type=Path, help="the run folder; the same command resumes it")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--workers", type=int, help="processes here; by default, one a core")
    where.add_argument("--slurm", type=int, metavar="JOBS", help="SLURM jobs of 32 cores")
    given = parser.parse_args()
    out = given.out or Path("runs", f"cell-{given.file.stem}-{'full' if given.full else 'quick'}")
    try:
        workers = given.workers
        if given.slurm is not None:
            workers = rd.Slurm(jobs=given.slurm, cores=32, memory="64 GB", walltime="04:00:00")
        if not study(given.file, out, given.full, workers):
            sys.exit("A run has not converged: see its summary above.")
    except rd.InputError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
