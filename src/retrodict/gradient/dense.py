"""Targets with one dense Gauss–Newton metric, and their starts."""

import dataclasses
from abc import abstractmethod
from dataclasses import dataclass
from typing import Self

import jax
import numpy as np

from retrodict.gradient.optimise import Peak
from retrodict.gradient.target import FixedFrame, Target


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
            (z,) = peak.draws(1, rng, spread)
            value, gradient, _ = self.quadratic(z)
            if value > peak.log_density - len(z) - 5 and np.isfinite(gradient).all():
                return z
        return peak.position


@jax.jit
def _quadratic(target: DenseTarget, z: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    return *jax.value_and_grad(target.log_density)(z), target.curvature(z)
