"""A SciPy distribution as a differentiable map from a standard normal.

JAX cannot trace SciPy's quantile functions, so they are tabulated once and interpolated by a
monotone cubic. The table is kept on an unbounded scale (a logarithm, logit or arcsinh), where
tails are smooth and no interpolated value can leave the support.
"""

import warnings
from typing import Any

import numpy as np

from retrodict.errors import InputError
from retrodict.problem.arrays import Array, namespace, scipy_module

# Nodes are dense in the bulk and reach |z| = 37, where the tail probability nears underflow.
_HALF = 400
_SPACING = float(np.arcsinh(37.0)) / _HALF
_NODES = np.sinh(_SPACING * np.arange(-_HALF, _HALF + 1))


def is_continuous(value: object) -> bool:
    """Whether `value` is a univariate continuous distribution of either SciPy interface."""
    from scipy import stats

    if isinstance(value, stats.rv_continuous):
        return value.numargs == 0
    if hasattr(value, "iccdf"):
        return all(base.__name__ != "DiscreteDistribution" for base in type(value).__mro__)
    return isinstance(getattr(value, "dist", None), stats.rv_continuous)


class QuantileMap:
    """z ↦ F⁻¹(Φ(z)), element by element if the distribution has array parameters."""

    def __init__(self, place: str, distribution: Any) -> None:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            low, high = np.broadcast_arrays(*distribution.support())
            if not np.all(low < high):
                raise InputError(
                    f"{place}: SciPy gives the support ({low}, {high}), so the distribution's "
                    "parameters are out of range. Check them against SciPy's manual."
                )
            self.shape: tuple[int, ...] = low.shape
            self._low, self._high = low.ravel().astype(float), high.ravel().astype(float)
            self._has_low, self._has_high = np.isfinite(low).all(), np.isfinite(high).all()
            if np.isfinite(low).any() != self._has_low or np.isfinite(high).any() != self._has_high:
                raise InputError(
                    f"{place}: the support ({low}, {high}) is bounded for only some elements. "
                    "Make them separate parameters."
                )
            quantiles = _quantiles(distribution, self.shape)
            self._centre = quantiles[_HALF]
            self._width = quantiles[_HALF + _HALF // 4] - quantiles[_HALF - _HALF // 4]
            columns = self._unbound(quantiles).T
        self._cubics = np.stack([_monotone_cubic(place, column) for column in columns])

    def __call__(self, z: Array) -> Array:
        """The values (..., *shape) at a flat z (..., size)."""
        offset, (a, b, c, d) = self._locate(z)
        return self._bound(((a * offset + b) * offset + c) * offset + d).reshape(
            z.shape[:-1] + self.shape
        )

    def log_slope(self, z: Array) -> Array:
        """The logarithm of the map's derivative."""
        xp = namespace(z)
        offset, (a, b, c, d) = self._locate(z)
        y = ((a * offset + b) * offset + c) * offset + d
        if self._has_low and self._has_high:
            outer = np.log(self._high - self._low) - xp.logaddexp(0, y) - xp.logaddexp(0, -y)
        elif self._has_low or self._has_high:
            outer = y if self._has_low else -y
        else:
            outer = xp.logaddexp(y, -y) + np.log(self._width / 2)
        return xp.log((3 * a * offset + 2 * b) * offset + c) + outer

    def natural(self, z: np.ndarray) -> np.ndarray:
        """The standardised value, or z itself where a tail is too heavy for that to be of use."""
        grid = np.linspace(-4, 4, 97)
        values = self(np.outer(grid, np.ones(z.shape[-1]))).reshape(len(grid), -1)
        weights = np.exp(-(grid**2) / 2)
        mean = np.average(values, axis=0, weights=weights)
        sd = np.sqrt(np.average((values - mean) ** 2, axis=0, weights=weights))
        # The quartiles lie 8 nodes from the middle. An exponential reaches 9 times their distance.
        heavy = np.abs(values - values[48]).max(axis=0) > 12 * (values[56] - values[40])
        return np.where(heavy, z, (self(z).reshape(z.shape) - mean) / sd)

    def _locate(self, z: Array) -> tuple[Array, Array]:
        """The distance of each element from its node, and its cubic's coefficients."""
        xp = namespace(z)
        position = xp.floor(xp.arcsinh(xp.nan_to_num(z)) / _SPACING) + _HALF + 1
        piece = xp.clip(position, 0, len(_NODES)).astype(int)
        offset = z - xp.asarray(_NODES)[xp.maximum(piece - 1, 0)]
        return offset, xp.moveaxis(xp.asarray(self._cubics)[xp.arange(z.shape[-1]), piece], -1, 0)

    def _unbound(self, x: np.ndarray) -> np.ndarray:
        if not (self._has_low or self._has_high):
            return np.arcsinh((x - self._centre) / self._width)
        above = np.log(x - self._low) if self._has_low else np.zeros_like(x)
        return above - np.log(self._high - x) if self._has_high else above

    def _bound(self, y: Array) -> Array:
        xp = namespace(y)
        if self._has_low and self._has_high:
            share = scipy_module(xp, "special").expit(xp.where(y < 0, y, -y))
            offset = share * (self._high - self._low)
            return xp.where(y < 0, offset + self._low, -offset + self._high)
        if self._has_low:
            return xp.exp(y) + self._low
        if self._has_high:
            return -xp.exp(-y) + self._high
        return xp.sinh(y) * self._width + self._centre


def _quantiles(distribution: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Quantiles as (node, element). NaN marks those that SciPy's own CDF does not confirm."""
    classic = hasattr(distribution, "ppf")
    sides = [("ppf", "cdf"), ("isf", "sf")] if classic else [("icdf", "cdf"), ("iccdf", "ccdf")]
    special = scipy_module(np, "special")
    tails = special.ndtr(-_NODES[_HALF:]).reshape(-1, *[1] * len(shape))
    lower, upper = np.full((2, len(tails), *shape), np.nan)
    for found, (inverse, forward) in zip((lower, upper), sides, strict=True):
        # Walk outwards, since some distributions raise or take minutes far out in a tail.
        for rows in np.array_split(np.arange(len(tails)), 40):
            try:
                x = getattr(distribution, inverse)(tails[rows])
                error = special.ndtri(getattr(distribution, forward)(x)) - special.ndtri(
                    tails[rows]
                )
            except (ArithmeticError, RuntimeError, ValueError):
                break
            found[rows] = np.where(np.abs(error) < 1e-5, x, np.nan)
            if np.isnan(found[rows]).all() and not np.isnan(found).all():
                break
    return np.concatenate([lower[:0:-1], upper]).reshape(len(_NODES), -1)


def _monotone_cubic(place: str, values: np.ndarray) -> np.ndarray:
    """Coefficients (piece, 4) between the nodes, with a straight piece beyond each end."""
    from scipy import interpolate

    values = np.where(np.isfinite(values), values, -np.inf)
    usable = values > np.r_[-np.inf, np.maximum.accumulate(values)[:-1]]
    if usable.sum() < _HALF // 10:
        raise InputError(
            f"{place}: SciPy could not compute the distribution's quantiles. Check its "
            "parameters, or write the map with rd.transformed."
        )
    z, y = _NODES[usable], values[usable]
    secants = np.diff(y) / np.diff(z)
    # Slopes between zero and three times the neighbouring secants keep a cubic monotone.
    limit = np.minimum(np.r_[secants[0], secants], np.r_[secants, secants[-1]])
    slopes = np.clip(interpolate.CubicSpline(z, y)(z, 1), limit / 10, 3 * limit)
    curve = interpolate.CubicHermiteSpline(z, y, slopes)

    inside = np.clip(_NODES, z[0], z[-1])
    slopes = curve(inside, 1)
    y = curve(inside) + slopes * (_NODES - inside)
    pieces = interpolate.CubicHermiteSpline(_NODES, y, slopes).c.T
    return np.vstack([[0, 0, slopes[0], y[0]], pieces, [0, 0, slopes[-1], y[-1]]])
