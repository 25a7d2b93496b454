"""The compiled step of the sampler: moves of the held coordinates, then an HMC trajectory."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from blackjax.mcmc import hmc

from retrodict.gradient.target import Frame, Target
from retrodict.problem.arrays import Array

SWEEPS = 10
"""Sweeps in one compiled call."""
MAX_STEPS = 256


class Tuning(NamedTuple):
    """HMC's settings, in white coordinates. A `gain` above zero lets the step size adapt."""

    step_size: float
    length: float
    acceptance: float
    gain: float


class Trace(NamedTuple):
    """What the sweeps did; every field starts with (chain, draw)."""

    position: Array
    white: Array
    log_mass: Array
    """The log density in white coordinates, which compares chains in different frames fairly."""
    acceptance_rate: Array
    diverging: Array
    barred: Array
    n_steps: Array
    step_size: Array


class _Chain(NamedTuple):
    held: Array
    own_frame: Frame | None
    """None where nothing is held, so that the chains share the target's."""
    state: hmc.HMCState


def _white_density(target: Target, held: Array, frame: Frame) -> Callable:
    volume = frame.log_volume()
    return lambda white: target.log_density(jnp.concatenate([held, frame.position(white)])) + volume


def _begin(target: Target, z: Array) -> _Chain:
    held, free = jnp.split(z, [target.held])
    frame = target.frame(held)
    state = hmc.init(frame.whiten(free), _white_density(target, held, frame))
    return _Chain(held, frame if target.held else None, state)


def _move(target: Target, chain: _Chain, key: Array) -> _Chain:
    propose_key, accept_key = jax.random.split(key)
    held, log_ratio = target.propose(propose_key, chain.held)
    frame = target.frame(held)
    state = hmc.init(chain.state.position, _white_density(target, held, frame))
    log_ratio += state.logdensity - chain.state.logdensity
    accept = jnp.log(jax.random.uniform(accept_key)) < log_ratio
    proposal = _Chain(held, frame, state)
    return jax.tree.map(lambda new, old: jnp.where(accept, new, old), proposal, chain)


def _sweep(
    target: Target, chain: _Chain, key: Array, step_size: Array, steps: Array
) -> tuple[_Chain, Trace]:
    move_key, jitter_key, hmc_key = jax.random.split(key, 3)
    if target.moves:
        keys = jax.random.split(move_key, target.moves)
        chain, _ = jax.lax.scan(lambda c, k: (_move(target, c, k), None), chain, keys)
    # An occasional short step frees a chain from a place too sharp for the usual one.
    step_size *= jnp.minimum(1.0, 0.15 + 6 * jax.random.uniform(jitter_key))
    frame = chain.own_frame or target.frame(chain.held)
    density = _white_density(target, chain.held, frame)
    unit = jnp.ones_like(chain.state.position)
    state, info = hmc.build_kernel()(hmc_key, chain.state, density, step_size, unit, steps)
    position = jnp.concatenate([chain.held, frame.position(state.position)])
    # Ending nearby, where the model is impossible, is no fault of the step size.
    end = info.proposal
    barred = jnp.isneginf(end.logdensity) & (
        jnp.abs(end.position - chain.state.position).max() < 20
    )
    facts = (info.acceptance_rate, info.is_divergent & ~barred, barred, steps, step_size)
    return chain._replace(state=state), Trace(position, state.position, state.logdensity, *facts)


def _run(
    target: Target, positions: Array, seed: Array, tuning: Tuning, steps: Array
) -> tuple[Trace, Array]:
    def sweep(carry: tuple, inputs: tuple) -> tuple[tuple, Trace]:
        (chains, step_size), (key, count) = carry, inputs
        keys = jax.random.split(key, len(positions))
        chains, trace = _each(
            target, lambda c, k: _sweep(target, c, k, step_size, count), chains, keys
        )
        excess = jnp.where(trace.barred, 0, trace.acceptance_rate - tuning.acceptance)
        step_size *= jnp.exp(tuning.gain * excess.mean())
        return (chains, step_size), trace

    chains = _each(target, functools.partial(_begin, target), positions)
    inputs = jax.random.split(jax.random.key(seed), SWEEPS), steps
    (_, step_size), trace = jax.lax.scan(sweep, (chains, tuning.step_size), inputs)
    return jax.tree.map(lambda field: field.swapaxes(0, 1), trace), step_size


def _each(target: Target, fn: Callable, *batches: Any) -> Any:
    """Map over a batch, in turn where a CPU would have a matrix to factorise for each member.

    JAX's batched LAPACK calls wait on its own thread pool, and concurrent ones can deadlock it.
    """
    if target.held and jax.default_backend() == "cpu":
        return jax.lax.map(lambda member: fn(*member), batches)
    return jax.vmap(fn)(*batches)


@functools.partial(jax.jit, compiler_options={"xla_cpu_prefer_vector_width": 512})
def advance(
    targets: list[Target], positions: Array, seeds: Array, tuning: Tuning, steps: Array
) -> tuple[Trace, Array]:
    """`SWEEPS` sweeps of every chain of every target, and each target's adapted step size.

    `positions` is (target, chain, z); `seeds` and the fields of `tuning` are (target,).
    `steps`, (SWEEPS,), holds the leapfrog counts, which the whole batch shares.
    """
    stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *targets)
    run = functools.partial(_run, steps=steps)
    return _each(targets[0], run, stacked, positions, seeds, tuning)
