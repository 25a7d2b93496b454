"""The noise distribution of one array of data: its density, information and random draws.

Means and data are flat, (m,). In NumPy, means and parameters may have a leading batch axis.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import special

from retrodict.problem.arrays import Array, namespace, require, scipy_module
from retrodict.problem.noise import TERMS, Parameters, check_term, variance

_LEAST_SHARE = 0.01  # Of the noise's variance, left after a negative `extra`.


class Independent:
    """Normal or Student-t noise, independent from datum to datum.

    `arguments` are those of `Noise` for this array, `typical` holds each parameter's prior median,
    and `label` follows an argument's name in messages. In every method, `extra` is a variance that
    joins the noise's own.
    """

    def __init__(
        self, arguments: Mapping[str, Any], data: np.ndarray, typical: Parameters, label: str
    ) -> None:
        self.shape = data.shape
        self.dof: float | None = arguments.get("dof")
        terms = {key: arguments[key] for key in TERMS if key in arguments}
        for key, term in terms.items():
            check_term(f"Noise({key}{label})", term, data, typical)
        self.names = {term for term in terms.values() if isinstance(term, str)}
        self._shapes = {name: np.shape(typical[name]) for name in self.names}
        self._terms = {
            key: term if isinstance(term, str) else self._flat(term, term.shape)
            for key, term in terms.items()
        }
        self._follows_mean = any(
            isinstance(terms[key], str) or np.any(terms[key] > 0)
            for key in terms.keys() & {"proportional", "relative"}
        )
        self._varies = bool(self.names) or self._follows_mean

    def check_positive(self, place: str, data: np.ndarray, typical: Parameters) -> None:
        spread = self.compare(np.ones(data.size), data.ravel(), typical)[2]
        spread = np.broadcast_to(spread, data.size).reshape(data.shape)
        require(
            f"{place}, total variance",
            spread,
            spread > 0,
            "Every datum needs some noise: add a `constant` term, or mark the datum with NaN.",
        )

    def terms(self, mean: Array, data: Array, parameters: Parameters, extra: Array = None) -> Array:
        """The log density of each datum; 0 for a missing one."""
        observed, residual, spread = self.compare(mean, data, parameters, extra)
        each = log_kernel(residual**2 / spread, 1, self.dof) - namespace(spread).log(spread) / 2
        return _masked(each, observed, 0.0)

    def log_likelihood(
        self, mean: Array, data: Array, parameters: Parameters, extra: Array = None
    ) -> Array:
        return self.terms(mean, data, parameters, extra).sum(axis=-1)

    def information(
        self, mean: Array, data: Array, parameters: Parameters, extra: Array = None
    ) -> tuple[Array, Array | None]:
        """Vectors whose Jacobians give the Fisher information in the mean and in the scale."""
        import jax

        _, residual, spread = self.compare(mean, data, parameters, extra)
        dof = self.dof
        in_mean, in_scale = (1, 1) if dof is None else ((dof + 1) / (dof + 3), dof / (dof + 3))
        whitened = math.sqrt(in_mean) * residual / jax.lax.stop_gradient(spread) ** 0.5
        if not self._varies and extra is None:
            return whitened, None
        scale = math.sqrt(in_scale / 2) * jax.numpy.log(spread)
        return whitened, jax.numpy.broadcast_to(scale, whitened.shape)

    def variances(self, mean: Array, data: Array, parameters: Parameters) -> Array:
        """Each datum's whole variance, or squared scale; 1 for a missing one."""
        return self.compare(mean, data, parameters)[2]

    def draw(
        self,
        mean: np.ndarray,
        parameters: Parameters,
        rng: np.random.Generator,
        extra: Array = None,
        data: np.ndarray | None = None,
    ) -> np.ndarray:
        """Noise to add to one `mean`. Given `data`, it is that of measuring them again."""
        sd = np.sqrt(self.spread(mean, self.levels(parameters), extra))
        if self.dof is None:
            return sd * rng.standard_normal(mean.shape)
        return sd * rng.standard_t(self.dof, mean.shape)

    def compare(
        self, mean: Array, data: Array, parameters: Parameters, extra: Array = None
    ) -> tuple[Array, ...]:
        """The mask of observed data, residuals, and variances that broadcast to those.

        Missing data get the residual 0 and the variance 1.
        """
        observed = ~namespace(data).isnan(data)
        # Inputs are masked as well as outputs, or a NaN would come back through the gradient.
        mean = _masked(mean, observed, 0.0)
        levels = [_masked(level, observed, 0.0) for level in self.levels(parameters)]
        extra = None if extra is None else _masked(extra, observed, 0.0)
        spread = _masked(self.spread(mean, levels, extra), observed, 1.0)
        return observed, _masked(data, observed, 0.0) - mean, spread

    def levels(self, parameters: Parameters) -> list[Array]:
        """The four terms of the variance, each (..., m) or (..., 1)."""
        terms = (self._terms.get(key, np.zeros(1)) for key in TERMS)
        return [
            self._flat(parameters[term], self._shapes[term]) if isinstance(term, str) else term
            for term in terms
        ]

    def spread(self, mean: Array, levels: list[Array], extra: Array) -> Array:
        own = variance(mean if self._follows_mean else 0.0, *levels)
        if extra is None:
            return own
        return namespace(own, extra).maximum(own + extra, _LEAST_SHARE * own)

    def _flat(self, value: Array, shape: tuple[int, ...]) -> Array:
        """A level (..., *shape), laid out along the flat data."""
        xp, batch = namespace(value), np.shape(value)[: np.ndim(value) - len(shape)]
        if math.prod(shape) == 1:
            return xp.reshape(value, (*batch, 1))
        padded = xp.reshape(value, batch + (1,) * (len(self.shape) - len(shape)) + shape)
        return xp.broadcast_to(padded, batch + self.shape).reshape(*batch, math.prod(self.shape))


def log_kernel(distance: Array, count: Array, dof: float | None) -> Array:
    """Log-density of a `count`-variate unit normal or t, at a squared `distance` from 0."""
    if dof is None:
        return -(distance + count * math.log(2 * math.pi)) / 2
    power = (dof + count) / 2
    gamma_ratio = scipy_module(namespace(count), "special").gammaln(power) - special.gammaln(
        dof / 2
    )
    constant = gamma_ratio - count * math.log(dof * math.pi) / 2
    return -namespace(distance).log1p(distance / dof) * power + constant


def _masked(value: Array, observed: Array, fill: float) -> Array:
    if namespace(observed) is np and observed.all():
        return value
    return namespace(value, observed).where(observed, value, fill)
