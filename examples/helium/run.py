"""Infer helium's Lennard-Jones parameters with one discrepancy, then tabulate and draw them."""

import argparse
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import retrodict as rd

HERE = Path(__file__).parent
TRUTH = {"sigma": 0.2556, "epsilon": 0.141}
MODELS = {"gaussian": "M_G", "quantile": "M_Q", "kl": "M_KL"}
PREDICTIONS = 100


def simulator(study):
    """The study's LAMMPS run, as a function of the parameters and a seed."""
    program = rd.Program(**study["model"], base=HERE)
    return lambda p, seed: program(study["conditions"] | p, np.random.default_rng(seed))


def table(study, results):
    """The talk's columns, where u is the posterior's sd over its mean, then three of ours."""
    lines = [
        "| Model | [σl, σr] | σ̄ | uσ | [εl, εr] | ε̄ | uε | Ngen | δ | σ, 90% | ε, 90% | Runs |",
        "|---" * 12 + "|",
    ]
    for name, result in results.items():
        cells, intervals = [MODELS[name] + ("" if result.converged else ", not converged")], []
        for parameter in TRUTH:
            mean, sd, low, high = result.diagnostics.loc[parameter, ["mean", "sd", "5%", "95%"]]
            cells += [study["prior"][parameter]["uniform"], f"{mean:.4f}", f"{sd / mean:.1%}"]
            intervals.append(f"{low:.3f}–{high:.3f}")
        cells += [len(result.stages), f"{result.stages['tolerance'].iloc[-1]:.2g}"]
        lines.append("| " + " | ".join(map(str, [*cells, *intervals, result.evaluations])) + " |")
    return "\n".join(lines)


def predict(study, result, workers):
    """The robust prediction: fresh simulations at draws from the posterior."""
    simulate, draws = simulator(study), result.posterior.to_dataframe()
    points = draws.sample(PREDICTIONS, replace=True, random_state=0).to_dict("records")
    return rd.map(lambda i: simulate(points[i], seed=i + 1), range(PREDICTIONS), workers=workers)


def draw(study, result, predictions, data):
    figure = Figure(figsize=(8, 3), layout="constrained")
    left, right = figure.subplots(1, 2)
    left.plot(*(result.posterior[name].values.ravel() for name in TRUTH), ".", ms=3, alpha=0.3)
    left.plot(*TRUTH.values(), "k+", ms=14, label="truth")
    xlim, ylim = (study["prior"][name]["uniform"] for name in TRUTH)
    left.set(xlim=xlim, ylim=ylim, xlabel="σ (nm)", ylabel="ε (zJ)", title="Posterior")
    left.legend()

    # Collisions give a long tail on the left, which is cut off so that the peak shows.
    edges = np.linspace(np.quantile(data, 0.15), np.quantile(predictions, 0.98), 41)

    def density(sample):
        return np.histogram(sample, edges)[0] / (len(sample) * np.diff(edges))

    low, high = np.quantile([density(sample) for sample in predictions], [0.05, 0.95], axis=0)
    right.stairs(high, edges, baseline=low, fill=True, alpha=0.4, label="90% of predictions")
    right.stairs(density(data), edges, color="k", label="data")
    right.set(xlabel="$f_B$", ylabel="density", title="Robust prediction")
    right.locator_params(axis="x", nbins=5)
    right.legend()
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("discrepancy", choices=MODELS)
    parser.add_argument("--full", action="store_true", help="the talk's setting, for a cluster")
    parser.add_argument("--workers", type=int, help="a count, on this machine")
    options = parser.parse_args()
    file = HERE / ("full.toml" if options.full else "study.toml")
    study = tomllib.loads(file.read_text(encoding="utf-8"))
    folders = {name: HERE / "runs" / file.stem / name for name in MODELS}
    out = folders[options.discrepancy]

    def finished():
        return {name: path for name, path in folders.items() if (path / "result.nc").exists()}

    data = HERE / study["data"]["file"]
    if not data.exists():
        header = f"Synthetic: f_B from in.helium under {file.name}, at {TRUTH}"
        np.savetxt(data, simulator(study)(TRUTH, seed=0), fmt="%.10f", header=header)

    command = ["run", file, "--discrepancy", options.discrepancy, "--out", out]
    command += [f"--reuse={path}" for path in finished().values() if path != out]
    command += [f"--workers={options.workers}"] if options.workers else []
    status = subprocess.run([sys.executable, "-m", "retrodict", *command]).returncode
    if status:
        sys.exit(status)

    results = {name: rd.load(path) for name, path in finished().items()}
    print(table(study, results))
    result = results[options.discrepancy]
    figure = draw(study, result, predict(study, result, options.workers), np.loadtxt(data))
    figure.savefig(picture := out.with_suffix(".png"), dpi=90)
    print(f"Figure: {picture}")


if __name__ == "__main__":
    main()
