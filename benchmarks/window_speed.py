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
import os
import tempfile
import time
from functools import partial
from pathlib import Path

CORES = len(os.sched_getaffinity(0))
os.environ["XLA_FLAGS"] = (
    f"--xla_cpu_prefer_vector_width=512 --xla_force_host_platform_device_count={CORES}"
)

import jax  # noqa: E402
import numpy as np  # noqa: E402
import nutpie  # noqa: E402
from numpyro.infer import MCMC, NUTS  # noqa: E402
from nutpie.compiled_pyfunc import from_pyfunc  # noqa: E402
from threadpoolctl import threadpool_limits  # noqa: E402

import retrodict as rd  # noqa: E402
from retrodict import plasma  # noqa: E402
from retrodict.results.diagnostics import ess_and_rhat  # noqa: E402

ESS = 500
SHARED = Path(__file__).parents[2] / "shared" / "data" / "plasma" / "rotating"
compiling = []


def note_compilation(event, seconds, **_):
    if event.startswith("/jax/core/compile/"):
        compiling.append((time.perf_counter() - seconds, time.perf_counter()))


def timed(fn):
    """The result of fn(), the seconds that it ran, and apart from those, that JAX compiled."""
    compiling.clear()
    began = time.perf_counter()
    result = jax.block_until_ready(fn())
    total = time.perf_counter() - began
    compiled, covered = 0.0, began
    for start, stop in sorted(compiling):  # Traces nest, so take the union of their intervals.
        compiled += max(0.0, stop - max(start, covered))
        covered = max(covered, stop)
    return result, total - compiled, compiled


def build(folder):
    shot, machine = folder / "shot.csv", folder / "machine.toml"
    return plasma.window_problem(shot, machine=machine, start=0.0, stop=4e-5)


def ours(folder, seed):
    jax.clear_caches()
    result, seconds, compiled = timed(lambda: rd.sample(build(folder), ess=ESS, seed=seed))
    return result.latent, seconds, 0.0, compiled, result.evaluations


def with_nutpie(problem, starts, seed, **settings):
    gradient = jax.jit(jax.value_and_grad(lambda z: problem.log_density(z)))
    compiled = timed(lambda: gradient(starts[0]))[2]

    def log_density(z):
        value, slope = gradient(z)
        return float(value), np.asarray(slope)

    model = from_pyfunc(
        problem.dimension,
        lambda: log_density,
        lambda *_: lambda z: {"z": np.array(z)},
        [np.dtype(float)],
        [(problem.dimension,)],
        ["z"],
        make_initial_point_fn=lambda seed: starts[seed % len(starts)].copy(),
    )
    options = {"chains": CORES, "cores": CORES, "seed": seed, "progress_bar": False}
    trace, seconds, _ = timed(
        lambda: nutpie.sample(model, low_rank_modified_mass_matrix=True, **options, **settings)
    )
    warm, drawn = (int(s["n_steps"].sum()) for s in (trace.warmup_sample_stats, trace.sample_stats))
    share = warm / (warm + drawn)
    draws = trace.posterior["z"].values
    return draws, seconds * share, seconds * (1 - share), compiled, warm + drawn


def with_numpyro(problem, starts, seed, *, tune, draws, **settings):
    kernel = NUTS(potential_fn=lambda z: -problem.log_density(z), **settings)
    mcmc = MCMC(kernel, num_warmup=tune, num_samples=draws, num_chains=CORES, progress_bar=False)

    def run(phase, **options):
        phase(jax.random.key(seed), init_params=starts, extra_fields=["num_steps"], **options)
        return mcmc.get_samples(group_by_chain=True), mcmc.get_extra_fields()["num_steps"].sum()

    (_, warm), warming, first = timed(lambda: run(mcmc.warmup, collect_warmup=True))
    (samples, drawn), drawing, second = timed(lambda: run(mcmc.run))
    return np.asarray(samples), warming, drawing, first + second, int(warm + drawn)


PEERS = {
    "nutpie low-rank, defaults": partial(with_nutpie, draws=1000),
    "nutpie low-rank, cutoff 3, 400 warm-up": partial(
        with_nutpie, tune=400, draws=1000, mass_matrix_eigval_cutoff=3.0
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
    jax.monitoring.register_event_duration_secs_listener(note_compilation)
    with tempfile.TemporaryDirectory() as scratch, threadpool_limits(1):
        if not SHARED.is_dir():
            plasma.simulate(scratch)
        compare(SHARED if SHARED.is_dir() else Path(scratch), arguments.seeds, arguments.only)
