"""One parameter's prior as a map from standard normals, and the two families of such maps."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from retrodict.errors import InputError
from retrodict.problem.arrays import Array, namespace

Map = Callable[[Array], Array]

_REACH = 37.0  # Beyond this z, a tail probability underflows.


@dataclass(frozen=True, eq=False)
class Prior:
    """Maps `size` standard normals, in a NumPy or JAX vector, to a value of shape `shape`.

    `transform` keeps the leading axes of z. The other maps serve the methods of `Priors` that have
    their names, and are None where the prior has no such thing.
    """

    transform: Map = field(repr=False)
    size: int
    shape: tuple[int, ...]
    log_density: Map | None = field(default=None, repr=False)
    invert: Map | None = field(default=None, repr=False)
    natural: Map | None = field(default=None, repr=False)

    def __call__(self, z: Array) -> Array:
        return self.transform(vector(z, self.size))


def elementwise(
    transform: Map, shape: tuple[int, ...], log_density: Map, natural: Map | None = None
) -> Prior:
    """The prior of independent elements, from rising maps of z (..., *shape)."""

    def shaped(z: Array) -> Array:
        return z.reshape(z.shape[:-1] + shape)

    return Prior(
        lambda z: transform(shaped(z)),
        math.prod(shape),
        shape,
        log_density=lambda z: (log_density(shaped(z)) + np.zeros(shape)).reshape(z.shape).sum(-1),
        invert=lambda values: bisect(lambda z: transform(shaped(z)), values),
        natural=None if natural is None else lambda z: natural(shaped(z)).reshape(z.shape),
    )


def linear(mean: np.ndarray, basis: np.ndarray) -> Prior:
    """The prior of mean + basis·z. A singular one has its density on the subspace that it fills."""

    @functools.cache
    def log_volume() -> float:
        # Rows are scaled first, so that mixed units do not look like a missing rank.
        rank = np.linalg.matrix_rank(basis / _row_sizes(basis)[:, None], rtol=1e-7)
        return float(np.log(np.linalg.svd(basis, compute_uv=False)[:rank]).sum())

    def invert(values: np.ndarray) -> np.ndarray:
        scaled, targets = basis / _row_sizes(basis)[:, None], (values - mean) / _row_sizes(basis)
        z = targets @ np.linalg.pinv(scaled, 1e-7).T
        reached = np.abs(z @ scaled.T - targets).max(axis=1, keepdims=True) < 1e-6
        return np.where(reached, z, np.nan)

    return Prior(
        lambda z: z @ basis.T + mean,
        basis.shape[1],
        basis.shape[:1],
        log_density=lambda z: log_normal(z).sum(-1) - log_volume(),
        invert=invert,
    )


def log_normal(z: Array) -> Array:
    """The standard normal's log density, element by element."""
    return -(z**2 + math.log(2 * math.pi)) / 2


def vector(z: Array, size: int) -> Array:
    z = namespace(z).asarray(z) * 1.0
    if z.shape != (size,):
        raise InputError(
            f"z: received shape {z.shape}, but this prior takes shape {(size,)}. "
            "Pass one point at a time, or use jax.vmap."
        )
    return z


def _row_sizes(basis: np.ndarray) -> np.ndarray:
    sizes = np.linalg.norm(basis, axis=1)
    return np.where(sizes > 0, sizes, 1.0)


def bisect(transform: Map, values: np.ndarray) -> np.ndarray:
    """The z (n, size) at which a rising map takes `values`, or NaN where it never does."""
    z, step = np.zeros((len(values), math.prod(values.shape[1:]))), _REACH
    with np.errstate(over="ignore"):
        inside = (transform(z - _REACH) <= values) & (values <= transform(z + _REACH))
        for _ in range(60):
            step /= 2
            z += step * np.sign(values - transform(z)).reshape(z.shape)
    return np.where(inside.reshape(z.shape), z, np.nan)
