"""Calibrate a cell of subcellular elements on a creep test, by ABC-SubSim."""

import argparse
from pathlib import Path

import numpy as np
from cell import STRESS, TIMES, creep, packing
from matplotlib.figure import Figure

import retrodict as rd

PRIOR = {
    "shape": rd.uniform(0.9, 1.2),
    "stiffness": rd.loguniform(2, 20),
    "viscosity": rd.loguniform(2, 50),
}
LABELS = {"shape": "φ", "stiffness": "κ0 (mN/m)", "viscosity": "η0 (mN s/m)"}
TRUTH = {"shape": 1.0, "stiffness": 5.0, "viscosity": 5.0}

# Desprat et al. (2005): strain/stress = A t^a, with A = (2.4 ± 0.3)e-3 and a = 0.24 ± 0.01.
POWER_LAW = STRESS * 2.4e-3 * TIMES**0.24
ERRORS = POWER_LAW * np.hypot(0.3 / 2.4, 0.01 * np.log(TIMES))


def calibrate(source, full, workers, out):
    lattice = packing(layers=10, across=100) if full else packing(layers=5, across=12)
    population = 2000 if full else 300

    @rd.stochastic
    def model(p, rng):
        return creep(lattice, rng, **p)

    if source == "synthetic":
        data = model(TRUTH, np.random.default_rng(0))
        method = rd.ABCSubSim(population=population)
    else:
        # No simulation can match this curve, so accept those as close to it as its error bars are.
        data = {"swelling": 0.0, "strain": POWER_LAW}
        method = rd.ABCSubSim(population=population, tolerance=ERRORS @ ERRORS, adjust=False)
    problem = rd.Problem(PRIOR, model=model, data=data, discrepancy="sum_of_squares")
    result = rd.sample(
        problem, method=method, ess=population, batch=population, workers=workers, out=out
    )
    return result, data["strain"]


def draw_posterior(figure, result, truth):
    pairs = ("shape", "stiffness"), ("stiffness", "viscosity"), ("shape", "viscosity")
    for axes, (x, y) in zip(figure.subplots(1, 3), pairs, strict=True):
        axes.plot(result.posterior[x][0], result.posterior[y][0], ".", ms=3, alpha=0.3)
        if truth:
            axes.plot(truth[x], truth[y], "k+", ms=14)
        axes.set(xlabel=LABELS[x], ylabel=LABELS[y])
        axes.locator_params(nbins=3)
        axes.ticklabel_format(useOffset=False)
    figure.suptitle("Posterior, and the truth (+)" if truth else "Posterior")


def draw_prediction(figure, curves, closest, strain, errors):
    left, right = figure.subplots(1, 2)
    low, high = np.quantile(curves, [0.05, 0.95], axis=0)
    for axes, base in (left, 0), (right, strain):
        axes.fill_between(TIMES, low - base, high - base, alpha=0.4, label="90% of predictions")
        axes.plot(TIMES, closest - base, label="the closest")
        axes.errorbar(TIMES, strain - base, errors, fmt="k.", elinewidth=0.5, label="data")
    left.set(xscale="log", yscale="log", xlabel="time (s)", ylabel="strain")
    for axis, ticks in (left.xaxis, [0.25, 0.5, 1, 2, 4, 7]), (left.yaxis, [0.02, 0.04, 0.06]):
        axis.set_ticks(ticks, map(str, ticks))
        axis.minorticks_off()
    right.set(xlabel="time (s)", ylabel="strain − data")
    left.legend()
    figure.suptitle("Robust prediction")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", choices=["synthetic", "power-law"])
    parser.add_argument("--full", action="store_true", help="the talk's setting, for a cluster")
    parser.add_argument("--workers", type=int, help="a count, on this machine")
    options = parser.parse_args()
    synthetic = options.data == "synthetic"
    out = Path(__file__).parent / "runs" / ("full" if options.full else "quick") / options.data
    cluster = rd.Slurm(jobs=24, cores=16, memory="32 GB", walltime="04:00:00")  # Add your queue.
    workers = options.workers or (cluster if options.full else None)

    result, strain = calibrate(options.data, options.full, workers, out)
    print(result.summary())
    if synthetic:
        print(result.diagnostics[["5%", "95%"]].assign(truth=TRUTH))

    # The robust prediction: fresh simulations at draws from the posterior.
    curves = result.predict(draws=200, workers=workers)["strain"].to_numpy()
    closest = curves[np.square(curves - strain).sum(axis=1).argmin()]
    misfit, slopes = closest / strain - 1, np.diff(np.log(closest)) / np.diff(np.log(TIMES))
    print(
        f"The closest prediction is off by {misfit.min():+.1%} to {misfit.max():+.1%}, "
        f"and its exponent goes from {slopes[0]:.2f} to {slopes[-1]:.2f}."
    )

    figure = Figure(figsize=(8, 5.5), layout="constrained")
    upper, lower = figure.subfigures(2, 1)
    draw_posterior(upper, result, TRUTH if synthetic else None)
    draw_prediction(lower, curves, closest, strain, None if synthetic else ERRORS)
    figure.savefig(picture := out.with_suffix(".png"), dpi=90)
    print(f"Figure: {picture}")
    raise SystemExit(0 if result.converged else 3)


if __name__ == "__main__":
    main()
