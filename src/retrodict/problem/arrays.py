"""What lets one piece of code serve NumPy and JAX, and the checks on arrays and names."""

import importlib
import re
import reprlib
import sys
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np
from threadpoolctl import threadpool_limits

from retrodict.errors import InputError

Array: TypeAlias = Any  # A NumPy array, a JAX array or a JAX tracer.
Data: TypeAlias = Any  # An Array, or a dict of them by group name.


def namespace(*arrays: object) -> ModuleType:
    """`jax.numpy` if any argument is a JAX array or tracer, else `numpy`. Never loads JAX."""
    jax = sys.modules.get("jax")
    return jax.numpy if jax and any(isinstance(a, jax.Array) for a in arrays) else np


def scipy_module(xp: ModuleType, name: str) -> ModuleType:
    """The SciPy submodule `name` that goes with the namespace `xp`."""
    return importlib.import_module(f"scipy.{name}" if xp is np else f"jax.scipy.{name}")


def real_array(place: str, value: object, *, missing: bool = False) -> np.ndarray:
    """A read-only float64 copy of finite numbers. With `missing`, NaN is allowed too."""
    try:
        if value is None or isinstance(value, str) or np.iscomplexobj(value):  # type: ignore[arg-type]
            raise TypeError
        array = np.ma.array(value, dtype=float, copy=True).filled(np.nan).view(np.ndarray)
    except (TypeError, ValueError):
        raise InputError(
            f"{place}: received {reprlib.repr(value)}, which is not made of real numbers. "
            "Give a number or a rectangular array of numbers."
        ) from None
    if array.size == 0:
        raise InputError(f"{place}: received an empty array. Give at least one value.")
    if missing:
        require(place, array, ~np.isinf(array), "Values must be finite; NaN marks a missing one.")
    else:
        require(place, array, np.isfinite(array), "Give finite numbers.")
    array.flags.writeable = False
    return array


def positive_array(place: str, value: object) -> np.ndarray:
    array = real_array(place, value)
    require(place, array, array > 0, "Give a value above zero.")
    return array


def require(place: str, values: np.ndarray, valid: np.ndarray, remedy: str) -> None:
    """Raise an InputError that shows the first of `values` that is not `valid`."""
    if not np.all(valid):
        index = np.argwhere(~np.asarray(valid))[0].tolist()
        value = np.broadcast_to(values, np.shape(valid))[tuple(index)]
        position = f" at index {index}" if index else ""
        raise InputError(f"{place}: received {value}{position}. {remedy}")


def require_broadcast(place: str, shape: tuple[int, ...], target: tuple[int, ...]) -> None:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    if len(shape) > len(target) or any(have not in (1, want) for have, want in pairs):
        raise InputError(
            f"{place}: received shape {shape}, which does not broadcast to {target}. "
            "Give one number, or an array of that shape."
        )


def repeatable_eigh(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`eigh` on one thread: the vectors of equal eigenvalues vary with the number of threads."""
    with threadpool_limits(1):
        return np.linalg.eigh(matrix)


def covariance_matrix(place: str, value: object) -> tuple[np.ndarray, np.ndarray]:
    """A checked covariance C, which may be singular, and a square matrix R with R·Rᵀ = C."""
    matrix = real_array(place, value)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise InputError(f"{place}: received shape {matrix.shape}. Give a square matrix.")
    # Correlations are checked in place of covariances, so that mixed units do no harm.
    sd = np.sqrt(np.abs(np.diag(matrix)))
    sd[sd == 0] = 1.0
    correlation = matrix / np.outer(sd, sd)
    require(place, matrix, np.abs(correlation - correlation.T) < 1e-6, "Give a symmetric matrix.")
    values, vectors = repeatable_eigh(correlation)
    if values[0] < -1e-10 * len(matrix):
        raise InputError(
            f"{place}: the correlation matrix has the negative eigenvalue {values[0]:.3g}, so "
            "this is not a covariance. Give a positive semi-definite matrix."
        )
    # The symmetric root does not depend on which eigenvectors LAPACK happens to return.
    root = (vectors * np.sqrt(np.maximum(values, 0))) @ vectors.T
    return (matrix + matrix.T) / 2, sd[:, None] * root


def check_name(place: str, name: object) -> None:
    """Refuse a parameter or group name that a result file could not hold."""
    if not isinstance(name, str) or not name.isprintable() or name != name.strip() or not name:
        cause = "is not a printable string without spaces at its ends"
    elif "/" in name or not name.strip("."):
        cause = "would be read as a path in the result file"
    elif re.fullmatch(r"chain|draw|.*_dim_\d+", name):
        cause = "is kept for a dimension of the result"
    else:
        return
    raise InputError(f"{place}: the name {name!r} {cause}. Choose another name.")
