"""Targets with one dense Gauss–Newton metric, and their starts."""

import dataclasses
import functools
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from retrodict.gradient.optimise import Peak
from retrodict.gradient.sweep import SWEEPS
from retrodict.gradient.target import FixedFrame, Target
from retrodict.problem.arrays import Data
from retrodict.problem.problem import Problem


@dataclass(frozen=True, kw_only=True)
class DenseTarget(Target):
    """A target whose metric is its curvature, averaged over warm-up draws."""

    approximation: FixedFrame | None = None

    @abstractmethod
    def curvature(self, z: jax.Array) -> jax.Array:
        """A positive definite stand-in for minus the Hessian of the log density. Traced."""

    def frame(self, held: jax.Array) -> FixedFrame:
        assert self.approximation is not None
        return self.approximation

    def refit(self, draws: np.ndarray) -> Self:
        count = 32 if draws.shape[1] < 300 else 4
        curvatures = [self.quadratic(z)[2] for z in draws[:count]]
        frame = FixedFrame.of(np.mean(curvatures, axis=0), draws.mean(axis=0))
        return dataclasses.replace(self, approximation=frame)

    def quadratic(self, z: np.ndarray) -> tuple[jax.Array, jax.Array, jax.Array]:
        return _quadratic(dataclasses.replace(self, approximation=None), z)

    def started(
        self, peaks: list[Peak], chains: int, rng: np.random.Generator
    ) -> tuple[Self, np.ndarray]:
        """The target with its first metric, and chains shared among peaks, the heaviest first.

        Chains that then disagree are what tells a posterior with several modes.
        """
        starts = [self._near(peaks[chain % len(peaks)], rng) for chain in range(chains)]
        return self.refit(peaks[0].position[None]), np.array(starts)

    def _near(self, peak: Peak, rng: np.random.Generator) -> np.ndarray:
        """A draw from Laplace's approximation, pulled in while the density there is too low."""
        for spread in 0.5 ** np.arange(20):
            z = peak.draw(rng, spread)
            value, gradient, _ = self.quadratic(z)
            if value > peak.log_density - len(z) - 5 and np.isfinite(gradient).all():
                return z
        return peak.position


@jax.jit
def _quadratic(target: DenseTarget, z: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    return *jax.value_and_grad(target.log_density)(z), target.curvature(z)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ProblemTarget(DenseTarget):
    """A `Problem`, with its own data or with `data` in their place."""

    problem: Problem = field(metadata={"static": True})
    data: Data = None

    def log_density(self, z: jax.Array) -> jax.Array:
        return self.problem.log_density(z, self.data)

    def curvature(self, z: jax.Array) -> jax.Array:
        if self.problem.has_residuals:
            jacobian = _jacobian(lambda z: self.problem.information(z, self.data), z)
            return jacobian.T @ jacobian + jnp.eye(len(z))
        # Without residuals, the Hessian is made no flatter than the prior.
        values, vectors = jnp.linalg.eigh(jax.jacrev(jax.grad(self.log_density))(z))
        return vectors * jnp.maximum(jnp.abs(values), 1) @ vectors.T

    def monitor(self, draws: np.ndarray) -> np.ndarray:
        values = parameters(self.problem, draws).values()
        return np.concatenate([value.reshape(*draws.shape[:2], -1) for value in values], axis=2)


def _jacobian(fn: Callable, z: jax.Array) -> jax.Array:
    try:
        return jax.jacfwd(fn)(z)
    except TypeError:  # A `custom_vjp`, as in most ODE solvers, has no forward mode.
        return jax.jacrev(fn)(z)


def parameters(problem: Problem, draws: np.ndarray) -> dict[str, np.ndarray]:
    """The parameters' values, (chain, draw, ...), at draws (chain, draw, z)."""
    batches = [
        _parameters(problem, batch) for batch in np.split(draws, draws.shape[1] // SWEEPS, axis=1)
    ]
    names = problem.parameters(draws[0, 0])
    return {name: np.concatenate([batch[name] for batch in batches], axis=1) for name in names}


@functools.partial(jax.jit, static_argnums=0)
def _parameters(problem: Problem, draws: jax.Array) -> dict[str, jax.Array]:
    return jax.vmap(jax.vmap(problem.parameters))(draws)
