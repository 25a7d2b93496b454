"""The default sampler on nine reference posteriors and three inverse problems.

    python benchmarks/posteriors.py accuracy [NAME ...] [--seeds 5]
    python benchmarks/posteriors.py speed [NAME ...] [--cap SECONDS]

`accuracy` compares means and 5% and 95% quantiles with the references, in standard errors.

`speed` times each sampler to a smallest bulk ESS of 1,000, on the same log density and cores, with
nothing cached. Our time is the whole of `rd.sample`: the search for peaks, warm-up, diagnostics,
every draw past the goal, and the result with its predictions. A peer's time is its warm-up plus its
sampling scaled to exactly 1,000, and it starts from draws of our posterior. Each peer runs in
several tunings, and the fastest counts. One that is still running after the cap is stopped and
scaled in the same way; if it has no draws by then, its time is a lower bound, marked >.
The largest problem, `plate`, runs only when named, and needs a cap of two minutes.

On JAX 0.10 our sampler asks for XLA's older emitters, which compile sooner. The peers have its
default ones. Our compiling includes that of the predictions, which the peers do not make.
"""

import argparse
import sys
import warnings
from functools import partial
from typing import NamedTuple

from peers import CORES, Timing, timed, with_numpyro, with_nutpie  # isort: skip

import jax
import numpy as np
from problems import inverse, posteriordb
from threadpoolctl import threadpool_limits

import retrodict as rd
from retrodict.results.diagnostics import ess

ESS = 1000
SEEDS = 3  # For us, and for each peer that takes under 1.5 s in all.
_FEWEST = 25  # Draws of each chain from which an ESS is estimated.


class Time(NamedTuple):
    seconds: float
    with_compiling: float
    bound: bool = False


def load(name):
    if name in inverse.BUILDERS:
        return posteriordb.Posterior(inverse.BUILDERS[name]())
    return posteriordb.load(name)


def accuracy(names, seeds):
    print("| Posterior | Converged | Comparisons | RMS error | Largest error | Where |")
    print("|---|---|---|---|---|---|")
    for name in names:
        posterior, found, converged = load(name), {}, 0
        for seed in range(seeds):
            result = rd.sample(posterior.problem, seed=seed)
            errors = posteriordb.errors(name, posterior.reported(result.latent))
            found |= {f"{label}, seed {seed}": abs(error) for label, error in errors.items()}
            converged += result.converged
        worst, rms = max(found, key=found.get), np.sqrt(np.mean(np.square([*found.values()])))
        row = [f"`{name}`", f"{converged} of {seeds}", len(found), f"{rms:.2f}"]
        print("|", " | ".join(map(str, [*row, f"{found[worst]:.1f}", worst])), "|", flush=True)


def peers(dimension):
    """Each tuning's number of chains and its driver.

    nutpie's chains share Python's lock, so on a cheap density one chain beats one on each core.
    """
    low_rank = partial(with_nutpie, low_rank_modified_mass_matrix=True)
    tunings = {}
    for chains in sorted({1, CORES}):
        draws = 2000 // chains
        tunings[f"nutpie diagonal ×{chains}"] = chains, partial(with_nutpie, draws=draws)
        tunings[f"nutpie low-rank ×{chains}"] = chains, partial(low_rank, draws=draws)
    numpyro = partial(with_numpyro, tune=500, draws=1000)
    tunings[f"NumPyro diagonal ×{CORES}"] = CORES, numpyro
    if dimension < 100:
        tunings[f"NumPyro dense ×{CORES}"] = CORES, partial(numpyro, dense_mass=True)
        # Its regularisation assumes scales near 1, which a near-flat prior's z is far from.
        unshrunk = partial(numpyro, regularize_mass_matrix=False)
        tunings[f"NumPyro unshrunk ×{CORES}"] = CORES, partial(unshrunk, dense_mass=dimension < 20)
    else:  # There, the lock and the diagonal metric only lose, and would each take the whole cap.
        del tunings["nutpie diagonal ×1" if CORES > 1 else f"NumPyro diagonal ×{CORES}"]
    return tunings


def ours(problem, seed):
    result, seconds, compiling = timed(lambda: rd.sample(problem, ess=ESS, seed=seed))
    assert result.converged, result.summary()
    return Timing(result.latent, seconds, 0.0, compiling, result.evaluations)


def measure(name, label, sampler):
    """The median time over the seeds, and the last run's draws."""
    times = []
    for seed in range(SEEDS):
        posterior = load(name)
        jax.clear_caches()
        run = sampler(posterior.problem, seed)
        bound, size = run.draws.shape[1] < _FEWEST, ESS
        if not bound:
            size = min(float(ess(draws)) for draws in posterior.reported(run.draws).values())
        seconds = run.fixed + run.drawing * ESS / size
        times.append((seconds, seconds + run.compiling))
        print(
            f"{name:26}{label:22}{'>' * bound:1}{seconds:8.2f} s + {run.compiling:5.2f} compiling"
            f"{run.gradients:9} gradients, ESS {0 if bound else size:.0f}",
            file=sys.stderr,
        )
        if label != "Retrodict" and seconds + run.compiling > 1.5:
            break
    return Time(*np.median(times, axis=0), bound), run.draws


def speed(names, cap):
    rd.sample(posteriordb.load("sblrc").problem)  # Imports are no part of any sampler's time.
    print(
        "| Problem | Unknowns | Ours, s | nutpie | NumPyro | Ratio "
        "| Ours with compiling, s | nutpie | NumPyro | Ratio |\n" + "|---" * 10 + "|"
    )
    ratios = {}
    for name in names:
        mine, draws = measure(name, "Retrodict", ours)
        times = {}
        for label, (chains, run) in peers(draws.shape[2]).items():
            limit = cap if name in inverse.BUILDERS else cap / 4

            def sampler(problem, seed, run=run, starts=draws[:chains, -1], limit=limit):
                return run(problem, starts, seed, cap=limit)

            times[label] = measure(name, label, sampler)[0]
        cells, ratios[name] = [f"`{name}`", f"{draws.shape[2]:,}"], []
        for column in (0, 1):
            best = [
                min(
                    (t for label, t in times.items() if label.startswith(peer)),
                    key=lambda t: t[column],
                )
                for peer in ("nutpie", "NumPyro")
            ]
            better = min(best, key=lambda time: time[column])
            ratios[name].append(better[column] / mine[column])
            cells += [f"{'>' * time.bound}{time[column]:.3g}" for time in (mine, *best)]
            cells.append(f"{'>' * better.bound}{ratios[name][-1]:.1f}")
        print("|", " | ".join(cells), "|", flush=True)
    without, including = np.exp(np.log([*ratios.values()]).mean(axis=0))
    print(f"| Geometric mean | | | | | {without:.1f} | | | | {including:.1f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("mode", choices=["accuracy", "speed"])
    parser.add_argument("names", nargs="*")
    parser.add_argument("--seeds", type=int, default=5, help="for accuracy")
    parser.add_argument("--cap", type=float, default=24, help="for speed; a quarter on posteriordb")
    arguments = parser.parse_args()
    known = [*posteriordb.BUILDERS, *(inverse.BUILDERS if arguments.mode == "speed" else [])]
    if unknown := set(arguments.names) - set(known):
        parser.error(f"{min(unknown)} is not one of {', '.join(known)}")
    if not posteriordb.FOLDER.is_dir():
        sys.exit(f"Skipped: {posteriordb.FOLDER} is absent.")
    warnings.simplefilter("ignore", UserWarning)  # ArviZ's, on a capped run's few draws.
    if arguments.mode == "accuracy":
        accuracy(arguments.names or known, arguments.seeds)
    else:
        with threadpool_limits(1):
            speed(arguments.names or [name for name in known if name != "plate"], arguments.cap)
