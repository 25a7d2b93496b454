"""Priors, each a map from independent standard normals to a parameter's value."""

import math
import reprlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from retrodict.errors import MAX_POINTS, InputError, check_count
from retrodict.problem.arrays import (
    Array,
    check_name,
    covariance_matrix,
    namespace,
    positive_array,
    real_array,
    repeatable_eigh,
    require,
    require_broadcast,
    scipy_module,
)
from retrodict.problem.maps import Prior, bisect, elementwise, linear, log_normal, vector
from retrodict.problem.quantiles import QuantileMap, is_continuous

Shape: TypeAlias = int | tuple[int, ...] | None

_NEGLECTED_VARIANCE = 1e-6


class Priors:
    """The joint prior of named parameters, which take their parts of z in the dict's order."""

    def __init__(self, priors: Mapping[str, Any]) -> None:
        if not isinstance(priors, Mapping) or not priors:
            raise InputError(
                f"prior: received {reprlib.repr(priors)}. Give a dict with at least one "
                "parameter, such as {'rate': rd.uniform(0, 1)}."
            )
        self._parts: dict[str, tuple[Prior, slice]] = {}
        self.size = 0
        for name, value in priors.items():
            check_name("prior", name)
            prior = _as_prior(f"prior[{name!r}]", value)
            self._parts[name] = prior, slice(self.size, self.size + prior.size)
            self.size += prior.size
        self.names = list(self._parts)
        self.has_density = all(prior.log_density for prior, _ in self._parts.values())

    def __call__(self, z: Array) -> dict[str, Array]:
        z = vector(z, self.size)
        return {name: prior(z[part]) for name, (prior, part) in self._parts.items()}

    def axes(self, names: Iterable[str]) -> np.ndarray:
        """The axes of z that belong to these parameters, in order."""
        chosen = np.zeros(self.size, dtype=bool)
        for name in names:
            chosen[self._parts[name][1]] = True
        return np.flatnonzero(chosen)

    def batch(self, z: np.ndarray, names: Iterable[str] | None = None) -> dict[str, np.ndarray]:
        """The values (n, *shape) of all parameters, or of those named, at z (n, size)."""
        z = self._rows(z)
        parts = self._parts if names is None else {name: self._parts[name] for name in names}
        return {name: prior.transform(z[:, part]) for name, (prior, part) in parts.items()}

    def stratified(self) -> dict[str, np.ndarray]:
        """Fixed draws (n, *shape), whose quantiles are exact for priors of independent elements."""
        # A prior without a density is the user's own code, which is called once a draw.
        count = 2000 if self.has_density and self.size <= 500 else 100
        strata = scipy_module(np, "special").ndtri((np.arange(count) + 0.5) / count)
        z = np.random.default_rng(0).permuted(np.tile(strata, (self.size, 1)), axis=1).T
        return self.batch(z)

    def natural(self, z: np.ndarray) -> np.ndarray:
        """Coordinates (n, size) in which a model is likeliest to be a polynomial.

        Each rises with its own axis of z, and has about zero mean and unit sd under the prior.
        """
        z = self._rows(z)
        parts = self._parts.values()
        return np.hstack([p.natural(z[:, part]) if p.natural else z[:, part] for p, part in parts])

    def invert(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        """The z (n, size) behind values (n, *shape).

        It is NaN for a parameter that is absent, has another shape, lies outside its prior's
        support, or has a prior with no inverse.
        """
        z = np.full((max(map(len, values.values()), default=0), self.size), np.nan)
        for name, (prior, part) in self._parts.items():
            if prior.invert and name in values and np.shape(values[name])[1:] == prior.shape:
                z[:, part] = prior.invert(np.asarray(values[name], dtype=float))
        return z

    def log_density(self, z: Array) -> Array:
        """The log density of the parameters, not of z, at one z or at rows of them."""
        z = self._rows(z) if np.ndim(z) == 2 else vector(z, self.size)
        total = 0.0
        for name, (prior, part) in self._parts.items():
            if prior.log_density is None:
                raise InputError(
                    f"prior[{name!r}]: is an rd.transformed prior, whose density is unknown. "
                    "Work with the density of z."
                )
            total += prior.log_density(z[..., part])
        return total

    def _rows(self, z: np.ndarray) -> np.ndarray:
        z = np.asarray(z, dtype=float)
        if z.shape[1:] != (self.size,):
            raise InputError(f"z: received shape {z.shape}. Give a batch (n, {self.size}).")
        return z


def uniform(low: ArrayLike, high: ArrayLike, *, shape: Shape = None) -> Prior:
    """Uniform between `low` and `high`."""
    low, high = real_array("uniform(low)", low), real_array("uniform(high)", high)
    shape = _shape("uniform", shape, low, high)
    require("uniform(high)", high, high > low, "Give a value above `low`.")
    return elementwise(
        lambda z: _between(z, low, high), shape, lambda z: 0 * z - np.log(high - low), _flat
    )


def loguniform(low: ArrayLike, high: ArrayLike, *, shape: Shape = None) -> Prior:
    """Uniform in the logarithm, between the values `low` and `high`."""
    low, high = positive_array("loguniform(low)", low), positive_array("loguniform(high)", high)
    shape = _shape("loguniform", shape, low, high)
    require("loguniform(high)", high, high > low, "Give a value above `low`.")

    def transform(z: Array) -> Array:
        xp = namespace(z)
        return xp.clip(xp.exp(_between(z, np.log(low), np.log(high))), low, high)

    def log_density(z: Array) -> Array:
        return -_between(z, np.log(low), np.log(high)) - np.log(np.log(high / low))

    return elementwise(transform, shape, log_density, _flat)


def normal(mean: ArrayLike, sd: ArrayLike, *, shape: Shape = None) -> Prior:
    """Normal with standard deviation `sd`."""
    mean, sd = real_array("normal(mean)", mean), positive_array("normal(sd)", sd)
    shape = _shape("normal", shape, mean, sd)
    return elementwise(lambda z: z * sd + mean, shape, lambda z: log_normal(z) - np.log(sd))


def lognormal(mu: ArrayLike, sigma: ArrayLike, *, shape: Shape = None) -> Prior:
    """A value whose natural logarithm is normal(`mu`, `sigma`)."""
    mu, sigma = real_array("lognormal(mu)", mu), positive_array("lognormal(sigma)", sigma)
    shape = _shape("lognormal", shape, mu, sigma)
    return elementwise(
        lambda z: namespace(z).exp(z * sigma + mu),
        shape,
        lambda z: log_normal(z) - np.log(sigma) - (z * sigma + mu),
    )


def halfnormal(sd: ArrayLike, *, shape: Shape = None) -> Prior:
    """The absolute value of a normal(0, `sd`)."""
    sd = positive_array("halfnormal(sd)", sd)

    def transform(z: Array) -> Array:
        xp = namespace(z)
        special = scipy_module(xp, "special")
        # Each side works from its own tail probability, which must not underflow.
        reach = 37.0 if z.dtype == np.float64 else 12.0
        magnitude = xp.where(z < 0, -z, z)
        tail = special.ndtr(-xp.minimum(magnitude, reach))
        upper = xp.where(magnitude < reach, -special.ndtri(tail / 2), z + math.log(2) / reach)
        return xp.where(z < 0, math.sqrt(2) * special.erfinv(tail), upper) * sd

    return elementwise(
        transform,
        _shape("halfnormal", shape, sd),
        lambda z: log_normal(transform(z) / sd) - np.log(sd / 2),
        lambda z: (transform(z) / sd - math.sqrt(2 / math.pi)) / math.sqrt(1 - 2 / math.pi),
    )


def multivariate_normal(mean: ArrayLike, cov: ArrayLike) -> Prior:
    """A normal vector with covariance matrix `cov`."""
    _, root = covariance_matrix("multivariate_normal(cov)", cov)
    return _linear("multivariate_normal", mean, root)


def gaussian_process(
    points: ArrayLike, *, length: ArrayLike, sd: ArrayLike = 1.0, mean: ArrayLike = 0.0
) -> Prior:
    """A smooth function's values at `points`, of shape (n,) or (n, axes).

    The covariance is sd²·exp(−distance²/(2·length²)). `length` may be given per axis, and `sd` and
    `mean` per point. Eigenvectors that together hold under a millionth of the variance are left
    out, so `size` is often far below n.
    """
    points = real_array("gaussian_process(points)", points)
    length = positive_array("gaussian_process(length)", length)
    sd = positive_array("gaussian_process(sd)", sd)
    if points.ndim not in (1, 2):
        raise InputError(
            f"gaussian_process(points): received shape {points.shape}. Give (n,) or (n, axes)."
        )
    points = points.reshape(len(points), -1)
    require_broadcast("gaussian_process(length)", length.shape, points.shape[1:])
    require_broadcast("gaussian_process(sd)", sd.shape, points.shape[:1])

    squared_distance = sum(np.subtract.outer(axis, axis) ** 2 for axis in (points / length).T)
    values, vectors = repeatable_eigh(np.exp(-squared_distance / 2))
    kept = np.flatnonzero(np.cumsum(values) > _NEGLECTED_VARIANCE * len(points))[::-1]
    basis = vectors[:, kept] * np.sqrt(values[kept])
    # LAPACK's signs are arbitrary; fix them against a vector with no symmetry.
    basis *= np.copysign(1, np.cos(np.arange(len(points)) ** 2) @ basis)
    return _linear("gaussian_process", mean, sd.reshape(-1, 1) * basis)


def transformed(fn: Callable[[Array], Array], size: int) -> Prior:
    """The distribution of `fn(z)`, where z holds `size` standard normals.

    `fn` need not be invertible. It is called once here, on NumPy zeros, to learn its shape.
    Gradient methods need it to be JAX code.
    """
    if not callable(fn):
        raise InputError(f"transformed(fn): received {reprlib.repr(fn)}. Give a function of z.")
    check_count("transformed(size)", size, 1, MAX_POINTS)

    shape = real_array("transformed: fn(0)", fn(np.zeros(size))).shape

    def transform(z: Array) -> Array:
        if z.ndim > 1:
            return np.array([transform(row) for row in z], dtype=float).reshape(len(z), *shape)
        return namespace(z).asarray(fn(z))

    return Prior(transform, int(size), shape)


def _as_prior(place: str, value: object) -> Prior:
    if isinstance(value, Prior):
        return value
    if not is_continuous(value):
        raise InputError(
            f"{place}: received {reprlib.repr(value)}, which is not a continuous prior. Give one "
            "such as rd.uniform(0, 1) or scipy.stats.gamma(2), or use rd.transformed."
        )
    quantiles = QuantileMap(place, value)
    return Prior(
        quantiles,
        math.prod(quantiles.shape),
        quantiles.shape,
        log_density=lambda z: (log_normal(z) - quantiles.log_slope(z)).sum(-1),
        invert=lambda values: bisect(quantiles, values),
        natural=quantiles.natural,
    )


def _between(z: Array, low: Array, high: Array) -> Array:
    """Measure from the nearer end, which keeps both tails precise and inside the bounds."""
    xp = namespace(z)
    offset = scipy_module(xp, "special").ndtr(xp.where(z < 0, z, -z)) * (high - low)
    return xp.where(z < 0, offset + low, -offset + high)


def _flat(z: np.ndarray) -> np.ndarray:
    """A uniform value of zero mean and unit sd."""
    return _between(z, -math.sqrt(3), math.sqrt(3))


def _linear(name: str, mean: ArrayLike, basis: np.ndarray) -> Prior:
    mean = real_array(f"{name}(mean)", mean)
    require_broadcast(f"{name}(mean)", mean.shape, basis.shape[:1])
    return linear(mean, basis)


def _shape(name: str, shape: Shape, *arguments: np.ndarray) -> tuple[int, ...]:
    """The shape asked for, or else the one that the arguments broadcast to."""
    shapes = [argument.shape for argument in arguments]
    if shape is None:
        try:
            return np.broadcast_shapes(*shapes)
        except ValueError:
            raise InputError(
                f"{name}: the arguments have shapes {shapes}, which do not broadcast. "
                "Give numbers, or arrays of one shape."
            ) from None
    counts = shape if isinstance(shape, tuple | list) else (shape,)
    if not all(map(_is_count, counts)):
        raise InputError(f"{name}(shape): received {shape!r}. Give whole numbers above zero.")
    target = tuple(map(int, counts))
    check_count(f"{name}(shape)", math.prod(target), 1, MAX_POINTS)
    for argument_shape in shapes:
        require_broadcast(name, argument_shape, target)
    return target


def _is_count(value: object) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool) and int(value) > 0
