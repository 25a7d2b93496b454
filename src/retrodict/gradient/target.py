"""What HMC needs to know of a posterior: the hook for problems that know their own shape."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve, solve_triangular
from scipy import linalg


class FixedFrame(NamedTuple):
    """A Gaussian approximation, as the map from white coordinates: mean + root·white.

    Its precision is HMC's metric. It is inverted once, so that each use is a product.
    """

    mean: np.ndarray
    root: np.ndarray
    inverse_root: np.ndarray

    @classmethod
    def of(cls, precision: np.ndarray, mean: np.ndarray) -> Self:
        factor = linalg.cholesky(precision)
        return cls(mean, linalg.solve_triangular(factor, np.eye(len(mean))), factor)

    def position(self, white: jax.Array) -> jax.Array:
        return self.mean + jnp.matmul(self.root, white)

    def whiten(self, position: jax.Array) -> jax.Array:
        return jnp.matmul(self.inverse_root, position - self.mean)

    def log_volume(self) -> jax.Array:
        """Up to a constant, as all chains share it."""
        return jnp.zeros(())


class MovingFrame(NamedTuple):
    """The same map for an approximation that is rebuilt often: mean + factor⁻ᵀ·white."""

    mean: jax.Array
    factor: jax.Array

    @classmethod
    def of(cls, precision: jax.Array, pull: jax.Array) -> Self:
        """The frame of the density exp(pull·z − zᵀ·precision·z / 2)."""
        factor = jax.lax.linalg.cholesky(precision, symmetrize_input=False)
        return cls(cho_solve((factor, True), pull), factor)

    def position(self, white: jax.Array) -> jax.Array:
        return self.mean + solve_triangular(self.factor, white, lower=True, trans="T")

    def whiten(self, position: jax.Array) -> jax.Array:
        return (position - self.mean) @ self.factor

    def log_volume(self) -> jax.Array:
        return -jnp.log(jnp.diagonal(self.factor)).sum()


class PartialFrame(NamedTuple):
    """A frame for the coordinates that the data inform. The others keep their prior."""

    informed: np.ndarray | jax.Array
    """Their indices."""
    inner: MovingFrame

    def position(self, white: jax.Array) -> jax.Array:
        return self._within(self.inner.position, white)

    def whiten(self, position: jax.Array) -> jax.Array:
        return self._within(self.inner.whiten, position)

    def log_volume(self) -> jax.Array:
        return self.inner.log_volume()

    def _within(self, fn: Callable, values: jax.Array) -> jax.Array:
        part = values.at[self.informed]
        promises: dict[str, Any] = {"unique_indices": True, "mode": "promise_in_bounds"}
        return part.set(fn(part.get(**promises)), **promises)


Frame = FixedFrame | MovingFrame | PartialFrame


class Target(ABC):
    """A posterior over z = (held, free), with a Gaussian approximation to free given held.

    HMC moves the free coordinates under that approximation's metric. The held ones, which are
    those that reshape the rest (a frequency, a scale), move by Metropolis–Hastings, and carry
    the free ones along at fixed white coordinates. The approximation sets only the speed: both
    steps are corrected by `log_density`.

    A target is a JAX pytree, so that targets of one shape share their compiled code.
    """

    moves: ClassVar[int] = 0
    """Proposals for the held coordinates in each sweep."""
    warm_up: ClassVar[tuple[int, ...]] = (1, 1, 2)
    """The tens of sweeps before each `refit`."""
    overshoot: ClassVar[float] = 1.0
    """A trajectory's length, over that which would decorrelate a Gaussian."""

    @property
    def held(self) -> int:
        """The number of held coordinates, which come first in z."""
        return 0

    @abstractmethod
    def log_density(self, z: jax.Array) -> jax.Array:
        """The unnormalised log posterior. Traced."""

    @abstractmethod
    def frame(self, held: jax.Array) -> Frame:
        """The approximation to the free coordinates. Traced."""

    def propose(self, key: jax.Array, held: jax.Array) -> tuple[jax.Array, jax.Array]:
        """New held coordinates, and log q(old | new) − log q(new | old). Traced."""
        return held, jnp.zeros(())

    @abstractmethod
    def refit(self, draws: np.ndarray) -> Self:
        """The same posterior, with its approximation fitted to warm-up draws (draw, z)."""

    @abstractmethod
    def monitor(self, draws: np.ndarray) -> np.ndarray:
        """The quantities that must converge, (chain, draw, ...), from draws (chain, draw, z)."""
