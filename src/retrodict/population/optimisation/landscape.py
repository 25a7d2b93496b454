"""A posterior density as a cost over a box, in which to look for its peaks."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from retrodict.population.evaluator import Evaluator
from retrodict.population.mixture import log_normal
from retrodict.population.optimisation.descent import Box, descend

_EDGE = 1e-15  # No finite z lies on a bound itself.
_DECADES = np.array([1e-9, 1e-7, 1e-5, 1e-3, 0.03, 0.2, 0.5, 0.8])
WIDTH = 12**0.5  # Of a uniform prior, in sds.


@dataclass(frozen=True)
class Spot:
    """A place in the box, the model's flat outputs there, and minus the log density.

    `extra` is the variance of a noisy simulator's outputs, which joins the noise.
    """

    y: np.ndarray
    values: np.ndarray
    extra: np.ndarray | None
    cost: float


class Landscape:
    """Minus the log posterior density, of the parameters or else of z, in coordinates y.

    On an axis with a bounded prior, y is the prior's quantile, and on one bounded below it is a
    half-normal value. Optima on a bound are then within reach, and models are as linear in y as
    they are in the parameters. Other axes are z, scaled to the same spread.
    """

    def __init__(self, evaluate: Evaluator, *, of_z: bool) -> None:
        self.problem, self.evaluate, self.of_z = evaluate.problem, evaluate, of_z
        size = self.problem.dimension
        self.model_axes = self.problem.model_axes
        self.noise_axes = self.problem.noise_axes
        ends = self.problem.prior.natural(np.outer([-8, -7, 7, 8], np.ones(size)))
        below, above = np.diff(ends, axis=0)[[0, 2]] < 0.05
        self._unit, self._half = below & above & (not of_z), below & ~above & (not of_z)
        low = np.where(self._unit | self._half, _EDGE, -np.inf)
        self.box = Box(low, np.where(self._unit, 1 - _EDGE, np.inf))
        self.lowest = Spot(np.full(size, 0.5), np.empty(0), None, np.inf)
        self.reports_variance = False
        self.scatter: np.ndarray | None = None  # Measured, for a simulator that reports none.

    def latent(self, y: np.ndarray) -> np.ndarray:
        z = (y - 0.5) * WIDTH
        z[..., self._unit] = special.ndtri(y[..., self._unit])
        half = 2**0.5 * y[..., self._half]
        upper = -special.ndtri_exp(np.log(special.erfcx(half)) - half**2)
        z[..., self._half] = np.where(half < 0.5, special.ndtri(special.erf(half)), upper)
        return z

    def at_quantiles(self, quantiles: np.ndarray) -> np.ndarray:
        y = np.where(self._unit, quantiles, 0.5 + special.ndtri(quantiles) / WIDTH)
        return self.box.clip(np.where(self._half, special.erfinv(quantiles) / 2**0.5, y))

    def log_prior_of_y(self, y: np.ndarray) -> float:
        """The prior's log density in y itself, but for a constant."""
        sds = np.where(self._half, 2 * y, (y - 0.5) * WIDTH)
        return float(-np.square(sds[~self._unit]).sum() / 2)

    def log_prior(self, z: np.ndarray) -> np.ndarray:
        return log_normal(z) if self.of_z else self.problem.prior.log_density(z)

    def spots(self, y: np.ndarray) -> list[Spot]:
        """Run the model."""
        z = self.latent(y)
        points = self.evaluate(z)
        assert points.values is not None
        values, score, reported = points.values, points.score, points.variances
        extras: Any = [self.scatter] * len(y) if reported is None else reported
        if self.problem.has_residuals:
            values = np.where(np.isnan(self.problem.observed), 0.0, values)
            if self.problem.stochastic:
                extra = self.scatter if reported is None else reported
                likelihoods = self.problem.log_likelihoods(z, values, extra)
                score = np.where(np.isfinite(score), likelihoods, score)
        self.reports_variance |= reported is not None
        costs = _cost(score + self.log_prior(z))
        spots = [Spot(*each) for each in zip(y, values, extras, costs.tolist(), strict=True)]
        self.lowest = min(self.lowest, *spots, key=lambda spot: spot.cost)
        return spots

    def costs(self, y: np.ndarray) -> np.ndarray:
        return np.array([spot.cost for spot in self.spots(y)])

    def costs_given(
        self, y: np.ndarray, values: np.ndarray, extra: np.ndarray | None
    ) -> np.ndarray:
        """The costs at y if the model's outputs were `values`, (m,) or (n, m)."""
        z, values = self.latent(y), np.broadcast_to(values, (len(y), values.shape[-1]))
        return _cost(self.problem.log_likelihoods(z, values, extra) + self.log_prior(z))

    def with_best_noise(self, spot: Spot, gain: float = 1e-4) -> Spot:
        """`spot` with noise parameters that are within `gain` of the best. Runs no model."""
        if not len(axes := self.noise_axes):
            return spot
        for axis in axes[self.box.touches(spot.y, 1e-3)[axes]]:
            # Near a bound, a noise level may be wrong by decades.
            y = np.tile(spot.y, (9, 1))
            y[1:, axis] = self.at_quantiles(_DECADES[:, None] + 0 * spot.y)[:, axis]
            costs = self.costs_given(y, spot.values, spot.extra)
            spot = replace(spot, y=y[costs.argmin()], cost=costs.min())
        scale = self.scales(spot.y)[axes]

        def cost(scaled: np.ndarray) -> np.ndarray:
            y = self.moved(spot.y, axes, scaled * scale)
            return self.costs_given(y, spot.values, spot.extra)

        box = Box(self.box.low[axes] / scale, self.box.high[axes] / scale)
        best, value = descend(cost, spot.y[axes] / scale, spot.cost, box, gain=gain)
        return replace(spot, y=self.moved(spot.y, axes, best[None] * scale)[0], cost=value)

    def scales(self, y: np.ndarray) -> np.ndarray:
        """Steps on each axis should be small beside these, for a value near zero may be tiny."""
        return np.where(self._unit | self._half, np.clip(3 * y, 1e-9, 1), 1.0)

    def moved(self, y: np.ndarray, axes: np.ndarray, to: np.ndarray) -> np.ndarray:
        """Copies of y with some axes replaced by the rows of `to`."""
        rows = np.tile(y, (len(to), 1))
        rows[:, axes] = to
        return self.box.clip(rows)

    def weights(self, spot: Spot) -> np.ndarray:
        """The reciprocal of each datum's sd, and 0 for a missing one."""
        variances = self.problem.variances(self.latent(spot.y[None]), spot.values[None])[0]
        variances = variances + (0 if spot.extra is None else spot.extra)
        return np.where(np.isnan(self.problem.observed), 0, np.maximum(variances, 1e-300) ** -0.5)


def _cost(log_density: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(log_density), np.inf, -log_density)
