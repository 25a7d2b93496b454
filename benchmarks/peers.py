"""Run nutpie and NumPyro on a problem's log density, and time any sampler.

Import this before JAX: it gives every sampler the same compiler flags, and NumPyro a device for
each core.
"""

import math
import os
import time
from typing import NamedTuple

CORES = len(os.sched_getaffinity(0))
os.environ["XLA_FLAGS"] = (
    "--xla_cpu_prefer_vector_width=512 --xla_disable_hlo_passes=cpu-parallel-task-assigner "
    f"--xla_force_host_platform_device_count={CORES}"
)

import jax  # noqa: E402
import numpy as np  # noqa: E402
import nutpie  # noqa: E402
from numpyro.infer import NUTS  # noqa: E402
from nutpie.compiled_pyfunc import from_pyfunc  # noqa: E402

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_enable_compilation_cache", False)
_CHUNK = 25  # NumPyro's draws between looks at the clock.
_compiling = []


class Timing(NamedTuple):
    """A run's draws (chain, draw, z) and seconds. A run capped in its warm-up has no draws."""

    draws: np.ndarray
    fixed: float
    drawing: float
    """The part of the time that grows with the effective sample size."""
    compiling: float
    gradients: int


def _note_compilation(event, seconds, **_):
    if event.startswith("/jax/core/compile/"):
        _compiling.append((time.perf_counter() - seconds, time.perf_counter()))


jax.monitoring.register_event_duration_secs_listener(_note_compilation)


def timed(fn):
    """The result of fn(), the seconds that it ran, and apart from those, that JAX compiled."""
    _compiling.clear()
    began = time.perf_counter()
    result = jax.block_until_ready(fn())
    total = time.perf_counter() - began
    compiled, covered = 0.0, began
    for start, stop in sorted(_compiling):  # Traces nest, so take the union of their intervals.
        compiled += max(0.0, stop - max(start, covered))
        covered = max(covered, stop)
    return result, total - compiled, compiled


def with_nutpie(problem, starts, seed, *, cap=None, **settings):
    """One chain for each start, each on a core, for at most `cap` seconds."""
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
    options = {"chains": len(starts), "cores": CORES, "seed": seed, "progress_bar": False}

    def run():
        sampler = nutpie.sample(model, blocking=False, **options, **settings)
        try:
            return sampler.wait(timeout=cap)
        except TimeoutError:
            return sampler.abort()

    trace, seconds, _ = timed(run)
    warm, drawn = (int(s["n_steps"].sum()) for s in (trace.warmup_sample_stats, trace.sample_stats))
    share = warm / (warm + drawn)
    draws = trace.posterior["z"].dropna("draw").values
    return Timing(draws, seconds * share, seconds * (1 - share), compiled, warm + drawn)


def with_numpyro(problem, starts, seed, *, tune, draws, cap=None, **settings):
    """The same for NumPyro, whose warm-up and draws share one compiled loop."""
    kernel = NUTS(potential_fn=lambda z: -problem.log_density(z), **settings)

    def step(state, _):
        state = kernel.sample(state, (), {})
        return state, (state.z, state.num_steps)

    begin = jax.pmap(lambda key, z: kernel.init(key, tune, z))
    advance = jax.pmap(lambda state: jax.lax.scan(step, state, length=_CHUNK))
    keys = jax.random.split(jax.random.key(seed), len(starts))
    state, warming, compiled = timed(lambda: begin(keys, starts))
    kept, drawing, gradients = [np.empty((len(starts), 0, problem.dimension))], 0.0, 0
    for made in range(0, tune + draws, _CHUNK):
        (state, (z, steps)), seconds, compiling = timed(lambda state=state: advance(state))
        compiled, gradients = compiled + compiling, gradients + int(np.sum(np.asarray(steps)))
        if made < tune:
            warming += seconds
        else:
            drawing += seconds
            kept.append(np.asarray(z))
        if warming + drawing > (cap or math.inf):
            break
    return Timing(np.concatenate(kept, axis=1), warming, drawing, compiled, gradients)
