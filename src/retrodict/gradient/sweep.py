"""The compiled step of the sampler: moves of the held coordinates, then an HMC trajectory."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from blackjax.mcmc import hmc
from blackjax.mcmc.integrators import IntegratorState

from retrodict.gradient.compiling import jit_small
from retrodict.gradient.target import Frame, Target
from retrodict.problem.arrays import Array

SWEEPS = 10
"""Sweeps in one compiled call."""
MAX_STEPS = 256
_HARDEST_KICK = 1.5
_LONGEST_STEP = 1.1  # One step for a whole trajectory would now and then diverge.


class Tuning(NamedTuple):
    """HMC's settings, in white coordinates. A `gain` above zero lets the step size adapt."""

    step_size: float
    """A trajectory is cut into equal steps of at most this size."""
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


def _rotation(log_density: Callable, _: Callable) -> Callable:
    """An integrator that is exact for a standard normal, and kicks by the rest of the force.

    Leapfrog's error grows with the dimension even there. This one's follows only the departure
    from the frame (Shahbaba et al. 2014, "Split Hamiltonian Monte Carlo").
    """

    def half_kick(position: Array, gradient: Array, size: Array) -> Array:
        # A steep wall would otherwise fling the trajectory away. Any force leaves HMC exact.
        kick = size * (gradient + position)
        return kick / 2 / jnp.maximum(1, jnp.linalg.norm(kick) / (_HARDEST_KICK * kick.size**0.25))

    def step(state: IntegratorState, size: Array) -> IntegratorState:
        position, momentum, _, gradient = state
        momentum += half_kick(position, gradient, size)
        cos, sin = jnp.cos(size), jnp.sin(size)
        position, momentum = cos * position + sin * momentum, cos * momentum - sin * position
        value, gradient = jax.value_and_grad(log_density)(position)
        momentum += half_kick(position, gradient, size)
        return IntegratorState(position, momentum, value, gradient)

    return step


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
    step_size *= jnp.minimum(1.0, 0.15 + 10 * jax.random.uniform(jitter_key))
    frame = chain.own_frame or target.frame(chain.held)
    density = _white_density(target, chain.held, frame)
    unit = jnp.ones_like(chain.state.position)
    kernel = hmc.build_kernel(_rotation)
    state, info = kernel(hmc_key, chain.state, density, step_size, unit, steps)
    position = jnp.concatenate([chain.held, frame.position(state.position)])
    # Ending nearby, where the model is impossible, is no fault of the step size.
    end = info.proposal
    barred = jnp.isneginf(end.logdensity) & (
        jnp.abs(end.position - chain.state.position).max() < 20
    )
    facts = (info.acceptance_rate, info.is_divergent & ~barred, barred, steps, step_size)
    return chain._replace(state=state), Trace(position, state.position, state.logdensity, *facts)


def sweeps(target: Target, positions: Array, seed: Array, tuning: Tuning) -> tuple[Trace, Array]:
    """`SWEEPS` sweeps of chains from `positions`, (chain, z), and the adapted step size. Traced."""

    def sweep(carry: tuple, key: Array) -> tuple[tuple, Trace]:
        chains, step_size = carry
        keys = jax.random.split(key, len(positions) + 1)
        # The length varies so that no direction can resonate.
        length = tuning.length * jax.random.uniform(keys[0], minval=0.75, maxval=1.35)
        steps = jnp.minimum(jnp.ceil(length / step_size), MAX_STEPS).astype(int)
        size = jnp.minimum(length / steps, step_size)
        chains, trace = _each(
            target, lambda c, k: _sweep(target, c, k, size, steps), chains, keys[1:]
        )
        excess = jnp.where(trace.barred, 0, trace.acceptance_rate - tuning.acceptance)
        step_size = jnp.minimum(step_size * jnp.exp(tuning.gain * excess.mean()), _LONGEST_STEP)
        return (chains, step_size), trace

    chains = _each(target, functools.partial(_begin, target), positions)
    keys = jax.random.split(jax.random.key(seed), SWEEPS)
    (_, step_size), trace = jax.lax.scan(sweep, (chains, tuning.step_size), keys)
    return jax.tree.map(lambda field: field.swapaxes(0, 1), trace), step_size


def _each(target: Target, fn: Callable, *batches: Any) -> Any:
    """Map over chains, in turn where a CPU would have a matrix to factorise for each.

    JAX's batched LAPACK calls wait on its own thread pool, and concurrent ones can deadlock it.
    """
    if target.held and jax.default_backend() == "cpu":
        return jax.lax.map(lambda member: fn(*member), batches)
    return jax.vmap(fn)(*batches)


advance = jit_small(sweeps)
