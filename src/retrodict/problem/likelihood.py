"""The noise distribution of one array of data: its density, information and random draws."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import special

from retrodict.errors import InputError
from retrodict.problem.arrays import (
    Array,
    covariance_matrix,
    namespace,
    require,
    require_broadcast,
    scipy_module,
)
from retrodict.problem.noise import TERMS, variance

Parameters = Mapping[str, Array]


class Independent:
    """Normal or Student-t noise, independent from datum to datum.

    `arguments` are those of `Noise` for this array, `typical` holds each parameter's prior median,
    and `label` follows an argument's name in messages.
    """

    def __init__(
        self, arguments: Mapping[str, Any], data: np.ndarray, typical: Parameters, label: str
    ) -> None:
        self._dof: float | None = arguments.get("dof")
        self._terms = {key: arguments[key] for key in TERMS if key in arguments}
        self.names = {term for term in self._terms.values() if isinstance(term, str)}
        self._varies = bool(self.names) or any(
            np.any(self._terms.get(key, 0) > 0) for key in ("proportional", "relative")
        )
        for key, term in self._terms.items():
            _check_term(f"Noise({key}{label})", term, data, typical)
        self._check_positive(f"Noise{label}", data, typical)

    def log_likelihood(self, mean: Array, data: Array, parameters: Parameters) -> Array:
        observed, residual, spread = self._compare(mean, data, parameters)
        xp = namespace(residual, spread)
        each = _log_kernel(residual**2 / spread, 1, self._dof) - xp.log(spread) / 2
        return xp.where(observed, each, 0.0).sum()

    def information(
        self, mean: Array, data: Array, parameters: Parameters
    ) -> tuple[Array, Array | None]:
        """Vectors whose Jacobians give the Fisher information in the mean and in the scale."""
        import jax

        _, residual, spread = self._compare(mean, data, parameters)
        dof = self._dof
        in_mean, in_scale = (1, 1) if dof is None else ((dof + 1) / (dof + 3), dof / (dof + 3))
        whitened = math.sqrt(in_mean) * residual / jax.lax.stop_gradient(spread) ** 0.5
        scale = math.sqrt(in_scale / 2) * jax.numpy.log(spread) if self._varies else None
        return whitened, scale

    def draw(self, mean: np.ndarray, parameters: Parameters, rng: np.random.Generator) -> Array:
        """Noise to add to `mean`."""
        sd = np.sqrt(variance(mean, *self._levels(parameters)))
        if self._dof is None:
            return sd * rng.standard_normal(mean.shape)
        return sd * rng.standard_t(self._dof, mean.shape)

    def _levels(self, parameters: Parameters) -> list[Array]:
        terms = (self._terms.get(key, 0.0) for key in TERMS)
        return [parameters[term] if isinstance(term, str) else term for term in terms]

    def _compare(self, mean: Array, data: Array, parameters: Parameters) -> tuple[Array, ...]:
        """Flat mask of observed data, residuals and variances; missing data get 0 and 1."""

        def masked(value: Array, fill: float) -> Array:
            return namespace(value, observed).where(observed, value, fill)

        # Inputs are masked as well as outputs, or a NaN would come back through the gradient.
        observed = ~namespace(data).isnan(data)
        mean = masked(mean, 0.0)
        levels = [masked(level, 0.0) for level in self._levels(parameters)]
        spread = masked(variance(mean if self._varies else 0.0, *levels), 1.0)
        return observed.ravel(), (masked(data, 0.0) - mean).ravel(), spread.ravel()

    def _check_positive(self, place: str, data: np.ndarray, typical: Parameters) -> None:
        spread = self._compare(np.ones(data.shape), data, typical)[2].reshape(data.shape)
        require(
            f"{place}, total variance",
            spread,
            spread > 0,
            "Every datum needs some noise: add a `constant` term, or mark the datum with NaN.",
        )


class Correlated(Independent):
    """Multivariate normal or t noise. Missing data are marginalised out."""

    def __init__(
        self, arguments: Mapping[str, Any], data: np.ndarray, typical: Parameters, label: str
    ) -> None:
        place = f"Noise(covariance{label})"
        self._covariance, self._root = covariance_matrix(place, arguments["covariance"])
        if len(self._covariance) != data.size:
            raise InputError(
                f"{place}: received shape {self._covariance.shape} for {data.size} data. "
                f"Give a matrix of shape {(data.size, data.size)}, missing data included."
            )
        super().__init__(arguments, data, typical, label)

    def log_likelihood(self, mean: Array, data: Array, parameters: Parameters) -> Array:
        observed, residual, spread = self._compare(mean, data, parameters)
        factor = self._cholesky(observed, spread)
        distance = (_solve(factor, residual) ** 2).sum()
        log_scale = namespace(factor).log(factor.diagonal()).sum()
        return _log_kernel(distance, observed.sum(), self._dof) - log_scale

    def information(
        self, mean: Array, data: Array, parameters: Parameters
    ) -> tuple[Array, Array | None]:
        import jax

        observed, residual, spread = self._compare(mean, data, parameters)
        factor = jax.lax.stop_gradient(self._cholesky(observed, spread))
        deficit = 0.0 if self._dof is None else 1 / (self._dof + observed.sum() + 2)
        whitened = (1 - 2 * deficit) ** 0.5 * _solve(factor, residual)
        if not self._varies:
            return whitened, None
        # With precision P and p = diag P, the information in the variances is
        # ((1 − 2·deficit)·P∘P − deficit·p·pᵀ) / 2. Working with P/√(p·pᵀ) keeps the units out.
        inverse = _solve(factor, np.eye(len(factor)))
        diagonal = (inverse**2).sum(axis=0)
        unit = inverse / diagonal**0.5
        fisher = ((1 - 2 * deficit) * (unit.T @ unit) ** 2 - deficit) / 2
        root = jax.numpy.linalg.cholesky(_observed_block(fisher, observed))
        return whitened, root.T @ (observed * diagonal * spread)

    def draw(self, mean: np.ndarray, parameters: Parameters, rng: np.random.Generator) -> Array:
        shared, own = rng.standard_normal((2, mean.size))
        sd = np.sqrt(variance(mean, *self._levels(parameters)))
        noise = (self._root @ shared + sd.ravel() * own).reshape(mean.shape)
        return noise if self._dof is None else noise / np.sqrt(rng.chisquare(self._dof) / self._dof)

    def _cholesky(self, observed: Array, spread: Array) -> Array:
        xp = namespace(observed, spread)
        return xp.linalg.cholesky(_observed_block(xp.diag(spread) + self._covariance, observed))

    def _check_positive(self, place: str, data: np.ndarray, typical: Parameters) -> None:
        observed, _, spread = self._compare(np.ones(data.shape), data, typical)
        try:
            self._cholesky(observed, spread)
        except np.linalg.LinAlgError:
            raise InputError(
                f"{place}: the covariance is singular, so some combination of the data would "
                "have no noise. Add a small `constant` term."
            ) from None


def _check_term(place: str, term: np.ndarray | str, data: np.ndarray, typical: Parameters) -> None:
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


def _log_kernel(distance: Array, count: Array, dof: float | None) -> Array:
    """Log-density of a `count`-variate unit normal or t, at a squared `distance` from 0."""
    if dof is None:
        return -(distance + count * math.log(2 * math.pi)) / 2
    power = (dof + count) / 2
    gamma_ratio = scipy_module(namespace(count), "special").gammaln(power) - special.gammaln(
        dof / 2
    )
    constant = gamma_ratio - count * math.log(dof * math.pi) / 2
    return -namespace(distance).log1p(distance / dof) * power + constant


def _observed_block(matrix: Array, observed: Array) -> Array:
    """Replace the rows and columns of missing data by the identity's, which keeps shapes fixed."""
    return namespace(matrix, observed).where(
        observed[:, None] & observed[None, :], matrix, np.eye(len(observed))
    )


def _solve(lower: Array, right: Array) -> Array:
    linalg = scipy_module(namespace(lower, right), "linalg")
    return linalg.solve_triangular(lower, right, lower=True, check_finite=False)
