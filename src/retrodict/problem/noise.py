"""The description of measurement noise."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from retrodict.errors import InputError
from retrodict.problem.arrays import Array, positive_array, real_array, require

Term: TypeAlias = ArrayLike | str | Mapping[str, ArrayLike | str]

TERMS = ("constant", "proportional", "relative", "known")


def variance(
    mean: Array, constant: Array, proportional: Array, relative: Array, known: Array
) -> Array:
    """The noise variance about a predicted `mean`, for numbers, NumPy arrays or JAX arrays."""
    return constant**2 + proportional**2 * abs(mean) + (relative * mean) ** 2 + known**2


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
    dof
        Degrees of freedom of Student-t tails, whose squared scale is the variance above. Data are
        independent, or jointly multivariate t if there is a `covariance`.
    """

    def __init__(
        self,
        *,
        constant: Term | None = None,
        proportional: Term | None = None,
        relative: Term | None = None,
        known: Term | None = None,
        covariance: ArrayLike | Mapping[str, ArrayLike] | None = None,
        dof: float | Mapping[str, float] | None = None,
    ) -> None:
        given = dict(zip(TERMS, (constant, proportional, relative, known), strict=True))
        given.update(covariance=covariance, dof=dof)
        self.arguments = {
            key: _checked(key, value) for key, value in given.items() if value is not None
        }
        if not self.arguments.keys() - {"dof"}:
            raise InputError(
                "Noise: received no term, so the noise would be zero. Give a size, as in "
                "Noise(constant=0.1), or a parameter to fit, as in Noise(constant='sigma')."
            )

    def for_group(self, group: str | None) -> dict[str, Any]:
        """The arguments that apply to one group, or to ungrouped data (None)."""
        return {
            key: value[group] if isinstance(value, dict) else value
            for key, value in self.arguments.items()
            if not isinstance(value, dict) or group in value
        }

    def check_groups(self, groups: list[str]) -> None:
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


def _checked(key: str, value: object) -> Any:
    if isinstance(value, Mapping):
        return {group: _one(key, f"Noise({key}[{group!r}])", v) for group, v in value.items()}
    return _one(key, f"Noise({key})", value)


def _one(key: str, place: str, value: object) -> np.ndarray | str | float:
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
