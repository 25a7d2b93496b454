"""Noise that is shared between data: a given covariance, and a smooth discrepancy."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np

from retrodict.errors import InputError
from retrodict.problem.arrays import Array, covariance_matrix, scipy_module
from retrodict.problem.correlation import (
    Remembered,
    Whitened,
    blocks,
    cholesky,
    observed_block,
    solve,
    whiten,
    whiten_together,
)
from retrodict.problem.likelihood import Independent, log_kernel
from retrodict.problem.noise import ModelDiscrepancy, Parameters


class Correlated(Independent):
    """Multivariate normal or t noise. Missing data and the discrepancy are marginalised out."""

    covariance: np.ndarray | None = None
    discrepancy: ModelDiscrepancy | None = None

    def __init__(
        self, arguments: Mapping[str, Any], data: np.ndarray, typical: Parameters, label: str
    ) -> None:
        if "covariance" in arguments:
            place = f"Noise(covariance{label})"
            self.covariance, self._root = covariance_matrix(place, arguments["covariance"])
            if len(self.covariance) != data.size:
                raise InputError(
                    f"{place}: received shape {self.covariance.shape} for {data.size} data. "
                    f"Give a matrix of shape {(data.size, data.size)}, missing data included."
                )
        super().__init__(arguments, data, typical, label)
        self.discrepancy = arguments.get("discrepancy")
        if self.discrepancy is not None:
            self.discrepancy.check(f"Noise(discrepancy{label})", data.size, typical)
            self.names = self.names | self.discrepancy.names

    @classmethod
    def widened(cls, noise: Independent, covariance: np.ndarray) -> Self:
        """`noise` plus a further covariance, for its density alone."""
        other = cls.__new__(cls)
        vars(other).update(vars(noise))
        other.covariance = covariance + (0.0 if other.covariance is None else other.covariance)
        return other

    @cached_property
    def _cholesky(self) -> Remembered:
        return Remembered(cholesky)

    @cached_property
    def _smooth_root(self) -> Remembered:
        return Remembered(cholesky)

    @cached_property
    def _eigh(self) -> Remembered:
        return Remembered(np.linalg.eigh)

    def check_positive(self, place: str, data: np.ndarray, typical: Parameters) -> None:
        if self.covariance is None:
            super().check_positive(place, data, typical)
            return
        observed, _, spread = self.compare(np.ones(data.size), data.ravel(), typical)
        if np.isnan(self.factor(observed, spread, typical)).any():
            raise InputError(
                f"{place}: the covariance is singular, so some combination of the data would "
                "have no noise. Add a small `constant` term."
            )

    def log_likelihood(
        self, mean: Array, data: Array, parameters: Parameters, extra: Array = None
    ) -> Array:
        observed, residual, spread = self.compare(mean, data, parameters, extra)
        if residual.ndim == 1:
            white = whiten(residual, self.factor(observed, spread, parameters))
        elif observed.any():
            white = self._whiten_rows(observed, residual, spread, parameters)
        else:
            return np.zeros(len(residual))
        distance = (white.residual**2).sum(axis=-1)
        return log_kernel(distance, observed.sum(), self.dof) - white.log_scale

    def information(
        self, mean: Array, data: Array, parameters: Parameters, extra: Array = None
    ) -> tuple[Array, Array | None]:
        import jax
        import jax.numpy as jnp

        observed, residual, spread = self.compare(mean, data, parameters, extra)
        factor = jax.lax.stop_gradient(self.factor(observed, spread, parameters))
        deficit = 0.0 if self.dof is None else 1 / (self.dof + observed.sum() + 2)
        whitened = (1 - 2 * deficit) ** 0.5 * solve(factor, residual)
        if not (self._varies or self.names) and extra is None:
            return whitened, None
        # Let W be the whitened derivative of the covariance in one of the quantities that set it.
        # Their information is ((1 − 2·deficit)·tr(W·W') − deficit·tr(W)·tr(W')) / 2. For a datum's
        # variance, W is u·uᵀ with u a column of the inverse factor; unit columns keep units out.
        inverse = solve(factor, np.eye(len(factor)))
        diagonal = (inverse**2).sum(axis=0)
        unit = inverse / diagonal**0.5
        logs, slopes = self._discrepancy_slopes(parameters, inverse * observed)
        cross = jnp.einsum("ji,kjl,li->ik", unit, slopes, unit)
        products = jnp.block(
            [[(unit.T @ unit) ** 2, cross], [cross.T, jnp.einsum("kij,lij->kl", slopes, slopes)]]
        )
        traces = jnp.concatenate([jnp.ones(len(unit)), jnp.einsum("kii->k", slopes)])
        fisher = ((1 - 2 * deficit) * products - deficit * jnp.outer(traces, traces)) / 2
        # A discrepancy of very short length cannot be told from the variances.
        fisher += 1e-9 * jnp.diag(1 + jnp.diag(fisher))
        root = cholesky(observed_block(fisher, jnp.append(observed, jnp.ones(len(logs), bool))))
        return whitened, root.T @ jnp.concatenate([observed * diagonal * spread, logs])

    def variances(self, mean: Array, data: Array, parameters: Parameters) -> Array:
        observed, _, total = self.compare(mean, data, parameters)
        if self.covariance is not None:
            total = total + observed * np.diag(self.covariance)
        if self.discrepancy is not None:
            total = total + observed * self.discrepancy.variance(parameters)[..., None]
        return total

    def draw(
        self,
        mean: np.ndarray,
        parameters: Parameters,
        rng: np.random.Generator,
        extra: Array = None,
        data: np.ndarray | None = None,
    ) -> np.ndarray:
        sd = np.sqrt(self.spread(mean, self.levels(parameters), extra))

        def scatter() -> np.ndarray:
            shared, own = rng.standard_normal((2, mean.size))
            return sd * own + (0.0 if self.covariance is None else self._root @ shared)

        def tail(count: int, distance: float) -> float:
            dof = self.dof
            return 1.0 if dof is None else np.sqrt((dof + distance) / rng.chisquare(dof + count))

        if self.discrepancy is None:
            return scatter() * tail(0, 0.0)
        variance = self.discrepancy.variance(parameters)
        correlation = self.discrepancy.correlation(parameters)
        smooth = variance**0.5 * (self._smooth_root(correlation) @ rng.standard_normal(mean.size))
        if data is None:
            return (smooth + scatter()) * tail(0, 0.0)
        # The discrepancy is still there when the data are measured again, and they tell what it
        # is: correct a draw from its prior by its own miss of the residuals (Matheron's rule).
        observed, residual, spread = self.compare(mean, data, parameters, extra)
        factor = self._cholesky(self._total(observed, spread, parameters))
        scale = tail(observed.sum(), (solve(factor, residual) ** 2).sum())
        miss = np.where(observed, residual - scale * (smooth + scatter()), 0.0)
        weights = scipy_module(np, "linalg").cho_solve((factor.T, False), miss, check_finite=False)
        correction = variance * (correlation @ (observed * weights))
        return scale * (smooth + scatter()) + correction

    def factor(self, observed: Array, spread: Array, parameters: Parameters) -> Array:
        """The Cholesky factor (..., m, m) of the whole covariance."""
        return cholesky(self._total(observed, spread, parameters))

    def _total(self, observed: Array, spread: Array, parameters: Parameters) -> Array:
        total = spread[..., None] * np.eye(len(observed))
        if self.covariance is not None:
            total = total + self.covariance
        if self.discrepancy is not None:
            total = total + self.discrepancy.covariance(parameters)
        return observed_block(total, observed)

    def _whiten_rows(
        self, observed: np.ndarray, residual: np.ndarray, spread: np.ndarray, parameters: Parameters
    ) -> Whitened:
        if spread.ndim == 1 and not self.names:
            return whiten(residual, self._cholesky(self._total(observed, spread, parameters)))
        spread = np.broadcast_to(spread, residual.shape)
        if shared := self._shared_matrix(parameters):
            weight, matrix = np.reshape(shared[0], (-1, 1)), shared[1][np.ix_(observed, observed)]
            seen = residual[:, observed], spread[:, observed]
            if white := whiten_together(*seen, weight, matrix, self._eigh):
                return white
        parts = []
        for rows in blocks(len(residual), len(observed) ** 2):
            some = {name: parameters[name][rows] for name in self.names}
            parts.append(whiten(residual[rows], self.factor(observed, spread[rows], some)))
        return Whitened(*map(np.concatenate, zip(*parts, strict=True)))

    def _shared_matrix(self, parameters: Parameters) -> tuple[Array, Array] | None:
        """The correlated part as weights of one matrix, if a whole batch can be written so."""
        smooth = self.discrepancy
        if smooth is None:
            return 1.0, self.covariance
        if self.covariance is None and not isinstance(smooth.length, str):
            return smooth.variance(parameters), smooth.correlation(parameters)
        return None if smooth.names else (1.0, self.covariance + smooth.covariance(parameters))

    def _discrepancy_slopes(self, parameters: Parameters, inverse: Array) -> tuple[Array, Array]:
        """The logarithms of the discrepancy's parameters, and the whitened derivatives in them."""
        import jax
        import jax.numpy as jnp
        from jax.flatten_util import ravel_pytree

        smooth = self.discrepancy
        if smooth is None or not smooth.names:
            return np.zeros(0), np.zeros((0, *inverse.shape))
        logs, unravel = ravel_pytree({name: jnp.log(parameters[name]) for name in smooth.names})
        slopes = jax.jacfwd(lambda x: smooth.covariance(unravel(jnp.exp(x))))(
            jax.lax.stop_gradient(logs)
        )
        return logs, inverse @ jnp.moveaxis(slopes, -1, 0) @ inverse.T
