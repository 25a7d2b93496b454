"""The Gauss–Newton model of a posterior about one place, for any form of noise."""

import itertools
from dataclasses import dataclass

import numpy as np

from retrodict.population.optimisation.descent import newton_step, slopes
from retrodict.population.optimisation.landscape import Landscape, Spot

_EPSILON = np.finfo(float).eps


@dataclass
class Peak:
    """Where climbs ended. Near it the cost rises by gradient·Δ + |root·Δ|²/2, for Δ in y.

    It is `settled` if no step could gain any more.
    """

    spot: Spot
    root: np.ndarray
    gradient: np.ndarray
    settled: bool
    jacobian: np.ndarray | None = None
    hits: float = 0.0

    def distance(self, y: np.ndarray) -> float:
        """The squared distance from the peak, in posterior sds."""
        return float(np.square(self.root @ (y - self.spot.y)).sum())

    @property
    def flat_axes(self) -> np.ndarray:
        """The axes that can move across the prior at no cost, alone or together."""
        free = np.flatnonzero(
            np.abs(self.gradient) < 1e-3 + np.linalg.norm(self.root, axis=0) / 1e3
        )
        _, values, vectors = np.linalg.svd(self.root[:, free], full_matrices=False)
        flat = values < max(0.03, 1e-7 * values.max(initial=0) * (values.min(initial=1) < 1))
        return free[(np.abs(vectors[flat]) > 0.1).any(axis=0)]


class Bowl:
    """The cost's gradient and curvature on the model's axes, if the outputs were linear in them.

    The likelihood is differenced, at no model run, along the few directions in which the outputs
    can move. Made orthonormal, those are well scaled however ill-conditioned the `jacobian` is.
    """

    def __init__(self, landscape: Landscape, spot: Spot, jacobian: np.ndarray) -> None:
        self._landscape, self._spot, self.jacobian = landscape, spot, jacobian
        self._weights, axes = landscape.weights(spot), landscape.model_axes
        self._basis, self._triangle = np.linalg.qr(self._weights[:, None] * jacobian)
        self._slope, self._metric = self._along_basis()
        self._direct, self._curvature = self._at_fixed_outputs()
        self.root = np.vstack(
            [self._metric @ self._triangle, np.diag(self._curvature[axes] ** 0.5)]
        )
        self.gradient = self._triangle.T @ self._slope + self._direct[axes]

    def step(self, radius: float) -> np.ndarray:
        return self._solve(self.root, self.gradient, self._spot, radius)

    def bend(self, step: np.ndarray, trial: Spot) -> np.ndarray:
        """The move from `trial` towards the outputs that `step` should have given, damped alike."""
        surprise = self._weights * (trial.values - self._spot.values - self.jacobian @ step)
        pull = (self._metric @ self._triangle).T @ (self._metric @ (self._basis.T @ surprise))
        damping = max(0, (2 * self.gain(step) + self.gradient @ step) / (step @ step))
        root = np.vstack([self.root, damping**0.5 * np.eye(len(step))])
        return self._solve(root, pull, trial, float(np.linalg.norm(step)))

    def gain(self, step: np.ndarray) -> float:
        return float(-self.gradient @ step - np.square(self.root @ step).sum() / 2)

    def misfit(self, spot: Spot) -> float:
        """Half the sum of squared residuals, in units of the noise here."""
        return float(
            np.nansum((self._weights * (self._landscape.problem.observed - spot.values)) ** 2) / 2
        )

    def scales(self) -> np.ndarray:
        """How far each axis must move to change the outputs by their own size, and at most 1."""
        size = np.linalg.norm(self._weights * self._spot.values)
        rates = np.linalg.norm(self._triangle, axis=0)
        return np.clip(np.divide(size, rates, out=np.ones(len(rates)), where=rates > size), 1e-7, 1)

    def peak(self, *, settled: bool) -> Peak:
        axes = self._landscape.model_axes
        curvature = np.maximum(self._curvature, self._off_bounds())
        root, gradient = np.diag(curvature**0.5), self._direct.copy()
        root[np.ix_(axes, axes)] = np.linalg.qr(self.root, mode="r")
        gradient[axes] = self.gradient
        return Peak(self._spot, root, gradient, settled, self.jacobian)

    def _off_bounds(self) -> np.ndarray:
        """The curvature that one long step shows for each noise level that lies on a bound.

        Beside other noise, a level near zero changes the cost by less than its rounding.
        """
        landscape, spot, step = self._landscape, self._spot, 0.01
        curvature, axes = np.zeros(len(spot.y)), landscape.noise_axes
        for axis in axes[landscape.box.touches(spot.y, 1e-4)[axes]]:
            y = np.tile(spot.y, (2, 1))
            y[1, axis] += np.copysign(step, 0.5 - spot.y[axis])
            here, there = landscape.costs_given(y, spot.values, spot.extra)
            curvature[axis] = 2 * np.nan_to_num(there - here, posinf=0) / step**2
        return curvature

    def _solve(self, root: np.ndarray, slope: np.ndarray, spot: Spot, radius: float) -> np.ndarray:
        axes = self._landscape.model_axes
        return newton_step(root, slope, spot.y[axes], self._landscape.box[axes], radius)

    def _along_basis(self) -> tuple[np.ndarray, np.ndarray]:
        """Minus the log-likelihood's gradient, and a root of its Hessian made positive."""
        spot, problem, weights = self._spot, self._landscape.problem, self._weights
        misfit = (2 * self.misfit(spot) / len(weights)) ** 0.5
        step = max(1e-3 * max(1, misfit), 1e4 * _EPSILON * np.abs(weights * spot.values).max())
        unit = np.eye(size := self._basis.shape[1])
        i, j = np.array([*itertools.combinations(range(size), 2)], dtype=int).reshape(-1, 2).T
        offsets = step * np.vstack([0 * unit[0], unit, -unit, unit[i] + unit[j]])
        sds = np.divide(1, weights, out=np.zeros(len(weights)), where=weights > 0)
        z = np.tile(self._landscape.latent(spot.y), (len(offsets), 1))
        costs = -problem.log_likelihoods(z, spot.values + offsets @ self._basis.T * sds, spot.extra)
        rises = np.nan_to_num(costs[1:] - costs[0], posinf=0, neginf=0)
        up, down, both = np.split(rises, [size, 2 * size])
        hessian = np.diag(up + down)
        hessian[i, j] = hessian[j, i] = both - up[i] - up[j]
        values, vectors = np.linalg.eigh(hessian / step**2)
        return (up - down) / (2 * step), np.sqrt(np.abs(values))[:, None] * vectors.T

    def _at_fixed_outputs(self) -> tuple[np.ndarray, np.ndarray]:
        """The slope and curvature on each axis that come from the prior and the noise levels."""
        landscape, spot = self._landscape, self._spot
        y = landscape.box.neighbours(spot.y, 1e-4 * landscape.scales(spot.y), central=True)
        z = landscape.latent(np.vstack([spot.y, y]))
        values = np.broadcast_to(spot.values, (len(z), len(spot.values)))
        # Each is differenced alone, or a poor fit's rounding would swamp the prior.
        terms = landscape.problem.log_likelihoods(z, values, spot.extra), landscape.log_prior(z)
        rises = np.sum([term[0] - term[1:] for term in terms], axis=0)
        slope, curvature = np.nan_to_num(slopes(spot.y, y, rises))
        return slope, np.maximum(curvature, 0)
