"""The description of measurement noise."""

import copy
import reprlib
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from retrodict.errors import InputError
from retrodict.problem.arrays import (
    Array,
    namespace,
    positive_array,
    real_array,
    require,
    require_broadcast,
)
from retrodict.problem.groups import grouped

Term: TypeAlias = ArrayLike | str | Mapping[str, ArrayLike | str]
Parameters: TypeAlias = Mapping[str, Array]

TERMS = ("constant", "proportional", "relative", "known")

_JITTER = 1e-10  # Keeps a smooth covariance positive definite in floating point.


def variance(
    mean: Array, constant: Array, proportional: Array, relative: Array, known: Array
) -> Array:
    """The noise variance about a predicted `mean`, for numbers, NumPy arrays or JAX arrays."""
    return constant**2 + proportional**2 * abs(mean) + (relative * mean) ** 2 + known**2


class ModelDiscrepancy:
    """A smooth error of the model: a Gaussian process that the likelihood integrates out.

    Its covariance is sd²·exp(−distance²/(2·length²)), as in Kennedy and O'Hagan (2001).

    Parameters
    ----------
    points
        Where each of the flattened data was measured, (n,) or (n, axes).
    sd, length
        Numbers, or the names of parameters to fit. `length` may be given per axis.
    """

    def __init__(self, points: ArrayLike, *, sd: float | str, length: ArrayLike | str) -> None:
        points = real_array("ModelDiscrepancy(points)", points)
        if points.ndim not in (1, 2):
            raise InputError(
                f"ModelDiscrepancy(points): received shape {points.shape}. Give (n,) or (n, axes)."
            )
        self.points = points.reshape(len(points), -1)
        self.sd = sd if isinstance(sd, str) else positive_array("ModelDiscrepancy(sd)", sd)
        self.length = (
            length
            if isinstance(length, str)
            else positive_array("ModelDiscrepancy(length)", length)
        )
        self._length_axes = np.ndim(length)

    @property
    def names(self) -> set[str]:
        return {term for term in (self.sd, self.length) if isinstance(term, str)}

    def renamed(self, names: Mapping[str, str]) -> Self:
        other = copy.copy(self)
        other.sd, other.length = _renamed(self.sd, names), _renamed(self.length, names)
        return other

    def check(self, place: str, size: int, typical: Parameters) -> None:
        """Refuse what does not fit `size` data or the prior, and learn the length's shape."""
        if len(self.points) != size:
            raise InputError(
                f"{place}: received {len(self.points)} points for {size} data. Give one for each "
                "datum, missing data included."
            )
        check_term(f"{place}, sd", self.sd, np.zeros(()), typical)
        check_term(f"{place}, length", self.length, self.points[0], typical)
        self._length_axes = np.ndim(_value(self.length, typical))

    def variance(self, parameters: Parameters) -> Array:
        sd = _value(self.sd, parameters)
        return namespace(sd).asarray(sd) ** 2

    def correlation(self, parameters: Parameters) -> Array:
        """(..., n, n), with the leading axes of the parameters."""
        if isinstance(self.length, str):
            return self._correlation(parameters[self.length])
        return self._fixed_correlation

    @cached_property
    def _fixed_correlation(self) -> np.ndarray:
        return self._correlation(self.length)

    def _correlation(self, length: Array) -> Array:
        xp = namespace(length)
        length = (
            xp.asarray(length)[..., None, :]
            if self._length_axes
            else xp.asarray(length)[..., None, None]
        )
        scaled = xp.moveaxis(self.points / length, -1, 0)
        distance = sum((axis[..., :, None] - axis[..., None, :]) ** 2 for axis in scaled)
        return xp.exp(-distance / 2) + _JITTER * np.eye(len(self.points))

    def covariance(self, parameters: Parameters) -> Array:
        return self.variance(parameters)[..., None, None] * self.correlation(parameters)


class Noise:
    """Noise of variance constant² + proportional²·|μ| + relative²·μ² + known² about the model's μ.

    For named groups of data, any argument may be a dict by group; a group that it omits does
    without that argument.

    Parameters
    ----------
    constant, proportional, relative, known
        A number, an array that broadcasts to the data, or the name of a parameter to fit.
        An array may hold NaN where the datum is missing.
    covariance
        A matrix over the flattened data. The variance above is added to its diagonal.
    discrepancy
        A `ModelDiscrepancy`, for a model whose error is smooth.
    dof
        Degrees of freedom of Student-t tails, whose squared scale is the variance above. Data are
        independent, or jointly multivariate t if there is a `covariance` or a `discrepancy`.
    """

    def __init__(
        self,
        *,
        constant: Term | None = None,
        proportional: Term | None = None,
        relative: Term | None = None,
        known: Term | None = None,
        covariance: ArrayLike | Mapping[str, ArrayLike] | None = None,
        discrepancy: ModelDiscrepancy | Mapping[str, ModelDiscrepancy] | None = None,
        dof: float | Mapping[str, float] | None = None,
    ) -> None:
        given: dict[str, Any] = dict(
            zip(TERMS, (constant, proportional, relative, known), strict=True)
        )
        given.update(covariance=covariance, discrepancy=discrepancy, dof=dof)
        self.arguments = {
            key: _checked(key, value) for key, value in given.items() if value is not None
        }
        if not self.arguments.keys() - {"dof"}:
            raise InputError(
                "Noise: received no term, so the noise would be zero. Give a size, as in "
                "Noise(constant=0.1), or a parameter to fit, as in Noise(constant='sigma')."
            )

    @property
    def is_pointwise(self) -> bool:
        """Whether some argument has a value for each datum, and so fits only data of one shape."""
        parts = (part for value in self.arguments.values() for part in grouped(value).values())
        return any(isinstance(part, ModelDiscrepancy) or np.size(part) > 1 for part in parts)

    def by_group(self, groups: list[Any], names: Mapping[str, str]) -> dict[Any, dict[str, Any]]:
        """The arguments for each group (None for ungrouped data), with parameters renamed."""
        self._check_groups([group for group in groups if group is not None])
        return {
            group: {
                key: _renamed(value[group] if isinstance(value, dict) else value, names)
                for key, value in self.arguments.items()
                if not isinstance(value, dict) or group in value
            }
            for group in groups
        }

    def _check_groups(self, groups: list[str]) -> None:
        """Refuse arguments that do not fit the data's groups, an empty list for ungrouped data."""
        for key, value in self.arguments.items():
            if isinstance(value, dict) and (unknown := [g for g in value if g not in groups]):
                raise InputError(
                    f"Noise({key}): names the group {unknown[0]!r}, but the data has "
                    f"{groups or 'no groups'}. Use the keys of a `data` dict."
                )
            if key == "covariance" and groups and not isinstance(value, dict):
                raise InputError(
                    f"Noise(covariance): received one matrix, but the data has the groups {groups}."
                    " Give a dict of matrices by group, or join correlated groups into one."
                )


def check_term(place: str, term: np.ndarray | str, data: np.ndarray, typical: Parameters) -> None:
    """Refuse a level that does not fit the data, or that names no positive parameter."""
    if not isinstance(term, str):
        require_broadcast(place, term.shape, data.shape)
        usable = np.isnan(data) | ~np.isnan(term)
        require(place, term, usable, "The datum there is not missing, so give its noise level.")
    elif term not in typical:
        raise InputError(
            f"{place}: names the parameter {term!r}, but the prior has only {list(typical)}. "
            f"Correct the name, or add a prior such as {{{term!r}: rd.halfnormal(1)}}."
        )
    else:
        median = np.asarray(typical[term])
        require_broadcast(f"{place}, parameter {term!r}", median.shape, data.shape)
        remedy = "A noise level needs a positive prior, such as rd.halfnormal or rd.loguniform."
        require(f"{place}, prior median of {term!r}", median, median > 0, remedy)


def plain(value: Any) -> Any:
    """Arguments of `Noise` as what can be fingerprinted."""
    if isinstance(value, Mapping):
        return {key: plain(part) for key, part in value.items()}
    return [value.points, value.sd, value.length] if isinstance(value, ModelDiscrepancy) else value


def _value(term: Any, parameters: Parameters) -> Array:
    return parameters[term] if isinstance(term, str) else term


def _renamed(term: Any, names: Mapping[str, str]) -> Any:
    if isinstance(term, ModelDiscrepancy):
        return term.renamed(names)
    return names.get(term, term) if isinstance(term, str) else term


def _checked(key: str, value: object) -> Any:
    if isinstance(value, Mapping):
        return {group: _one(key, f"Noise({key}[{group!r}])", v) for group, v in value.items()}
    return _one(key, f"Noise({key})", value)


def _one(key: str, place: str, value: object) -> Any:
    if key == "discrepancy":
        if not isinstance(value, ModelDiscrepancy):
            raise InputError(
                f"{place}: received {reprlib.repr(value)}. "
                "Give rd.ModelDiscrepancy(points, sd=..., length=...)."
            )
        return value
    if key == "covariance":
        return real_array(place, value)
    if key == "dof":
        dof = positive_array(place, value)
        if dof.ndim:
            raise InputError(f"{place}: received shape {dof.shape}. Give one number.")
        return float(dof)
    if isinstance(value, str):
        return value
    term = real_array(place, value, missing=True)
    require(place, term, ~(term < 0), "A noise level cannot be negative; give its size.")
    return term
