"""Time to 500 effective samples of one three-instrument window, beside nutpie and NumPyro.

    python benchmarks/window_speed.py [--seeds N] [--only WORD]

Every sampler gets the same log density, compiler flags and cores, and is judged by the same worst
bulk ESS over density, centre and mode amplitudes. Times include warm-up, and compilation is shown
apart. A peer's time is its warm-up plus its sampling scaled to an ESS of exactly 500.

The comparison leans towards the peers. They are handed the finished problem and start at its
peak, while our time includes reading the files, learning the prior, finding the peak, checking
convergence and every draw past 500. They also run a chain on each core.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

from peers import CORES, timed, with_numpyro, with_nutpie  # isort: skip

import jax
import numpy as np
from threadpoolctl import threadpool_limits

import retrodict as rd
from retrodict import plasma
from retrodict.results.diagnostics import ess_and_rhat

ESS = 500
SHARED = Path(__file__).parents[2] / "shared" / "data" / "plasma" / "rotating"


def build(folder):
    shot, machine = folder / "shot.csv", folder / "machine.toml"
    return plasma.window_problem(shot, machine=machine, start=0.0, stop=4e-5)


def ours(folder, seed):
    jax.clear_caches()
    result, seconds, compiled = timed(lambda: rd.sample(build(folder), ess=ESS, seed=seed))
    return result.latent, seconds, 0.0, compiled, result.evaluations


low_rank = partial(with_nutpie, draws=1000, low_rank_modified_mass_matrix=True)
PEERS = {
    "nutpie low-rank, defaults": low_rank,
    "nutpie low-rank, cutoff 3, 400 warm-up": partial(
        low_rank, tune=400, mass_matrix_eigval_cutoff=3.0
    ),
    "NumPyro NUTS, defaults": partial(with_numpyro, tune=500, draws=500),
    "NumPyro NUTS, dense": partial(with_numpyro, tune=1000, draws=500, dense_mass=True),
}


def compare(folder, seeds, only):
    problem = build(folder)
    target, starts = problem.hmc_start(CORES, np.random.default_rng(0))
    samplers = {"Retrodict": partial(ours, folder)}
    samplers |= {name: partial(run, problem, starts) for name, run in PEERS.items() if only in name}
    print(f"{problem.dimension} unknowns, {CORES} cores")
    print(f"{'':40}seed  seconds  compiling  gradients    ESS  R-hat")
    medians = {}
    for name, sampler in samplers.items():
        times = []
        for seed in range(seeds):
            draws, fixed, scaled, compiled, gradients = sampler(seed)
            ess, rhat = ess_and_rhat(target.field_quantities(draws))
            times.append(fixed + scaled * ESS / ess.min())
            print(
                f"{name:40}{seed:4}{times[-1]:9.1f}{compiled:11.1f}{gradients:11}"
                f"{ess.min():7.0f}{rhat.max():7.3f}",
                flush=True,
            )
        medians[name] = np.median(times)
    for name, seconds in medians.items():
        print(f"{name:40}median {seconds:7.1f} s, {seconds / medians['Retrodict']:5.1f} times ours")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--only", default="", help="run the peers whose names hold this")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, threadpool_limits(1):
        if not SHARED.is_dir():
            plasma.simulate(scratch)
        compare(SHARED if SHARED.is_dir() else Path(scratch), arguments.seeds, arguments.only)
