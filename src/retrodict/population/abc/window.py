"""The simulations that make up an ABC posterior, narrowed until their adjustment holds."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from retrodict.population.abc.adjustment import Adjustment, ranks, trend
from retrodict.population.abc.coordinates import Coordinates, invert, plain_coordinates
from retrodict.population.abc.simulations import Simulations
from retrodict.population.weights import normalised, quantile_index
from retrodict.problem.arrays import Data

_TAPER = 1.0
_REACH = 2.2  # The typical shift, in posterior sds, up to which a regression is trusted.
_BEND = 0.15  # The same for the effect of curvature.
_OUTSIDE = 0.015  # The share of adjusted draws that may be dropped for leaving the support.
_KEPT = 0.6  # Of the weight, each time that the window narrows.


@dataclass
class Window:
    """Simulations within the `tolerance` whose summaries also meet each of the `limits`.

    A limit is a metric and a radius. It mends a discrepancy that is strict about one summary and
    lax about another, and leaves the posterior given the data's summaries as it is.
    """

    simulations: Simulations
    tolerance: float
    limits: list[tuple[np.ndarray, float]] = field(default_factory=list)
    describe: Callable[[Data], np.ndarray] | None = field(default=None, init=False)
    _coordinates: Coordinates | None = field(default=None, init=False)
    _offsets: dict[int, np.ndarray] = field(default_factory=dict, init=False)

    def rows(self) -> np.ndarray:
        rows = self.simulations.within(self.tolerance)
        for metric, radius in self.limits:
            rows = rows[np.linalg.norm(self.offsets(rows) @ metric, axis=1) <= radius]
        return rows

    def weights(self, rows: np.ndarray) -> np.ndarray:
        return normalised(self.simulations.log_weights(rows))

    def offsets(self, rows: np.ndarray) -> np.ndarray:
        """The summaries of these rows, less the data's."""
        assert self.describe is not None
        with np.errstate(all="ignore"):
            observed = self.describe(self.simulations.discrepancy.data)
            for row in set(rows.tolist()) - self._offsets.keys():
                self._offsets[row] = self.describe(self.simulations.outputs[row]) - observed
        return np.array([self._offsets[row] for row in rows.tolist()])

    def adjustment(self, rows: np.ndarray) -> Adjustment | None:
        """None where there are no summaries, or the data's lie outside those simulated."""
        simulations = self.simulations
        if self.describe is None:
            examples = [simulations.outputs[row] for row in rows]
            self.describe = simulations.discrepancy.describer(examples)
        if self.describe is None:
            return None
        # Any kernel of the distance will do. Far simulations come from the proposal's tails, so
        # this one evens out the weights, besides leaning less on the regression.
        weights = self.weights(rows)
        weights *= np.exp(-_TAPER * ranks(simulations.distances[rows], weights))
        return self._straightest(simulations.z[rows], self.offsets(rows), weights / weights.sum())

    def latent(self, rows: np.ndarray, adjustment: Adjustment) -> np.ndarray:
        """The last adjustment's draws as z, which keeps them in the support. NaN if none does."""
        if self._coordinates is None:
            return adjustment.values
        return invert(self._coordinates, adjustment.values, self.simulations.z[rows])

    def narrow(self, rows: np.ndarray, adjustment: Adjustment) -> bool:
        """Drop the farthest rows if they disagree with the nearest, and say whether they did."""
        weights = adjustment.weights
        moves = self.offsets(rows) @ adjustment.metric
        shifts = np.linalg.norm(moves, axis=1)
        measures = self.simulations.distances[rows], shifts
        by_distance, by_shift = (trend(adjustment.values, measure, weights) for measure in measures)
        # A difference that is small beside the draws' own error is not worth more simulations.
        significant = max(by_distance, by_shift) ** 2 * adjustment.ess * (weights @ weights) > 1
        stretched = np.linalg.norm(np.sqrt(weights)[:, None] * moves, 2) > _REACH
        stretched |= adjustment.bend > _BEND
        if not (significant or stretched):
            return False
        if by_distance > by_shift and not stretched:
            self.tolerance = _cut(measures[0], weights)
        else:
            self.limits.append((adjustment.metric, _cut(shifts, weights)))
        return True

    def _straightest(
        self, z: np.ndarray, offsets: np.ndarray, weights: np.ndarray
    ) -> Adjustment | None:
        """Regress in plain coordinates if that is far simpler and the prior's edges are far."""
        in_z, self._coordinates = Adjustment.fit(z, offsets, weights), None
        prior = self.simulations.problem.prior
        coordinates = plain_coordinates(prior)
        values = coordinates(z)
        if in_z is None or not (np.isfinite(values).all() and np.ptp(values, axis=0).all()):
            return in_z
        plain = Adjustment.fit(values, offsets, weights)
        if plain is None or plain.roughness >= in_z.roughness / 2:
            return in_z
        some = quantile_index(weights, (np.arange(200) + 0.5) / 200)
        outside = np.isnan(invert(coordinates, plain.values[some], z[some])[:, 0]).mean()
        # Near an edge z does better, unless a user's own map has bent it.
        if outside > (0 if prior.has_density else _OUTSIDE):
            return in_z
        self._coordinates = coordinates
        return plain


def _cut(values: np.ndarray, weights: np.ndarray) -> float:
    """A bound on the values that keeps about the set share, and never all."""
    order = np.argsort(values)
    cut = values[order[quantile_index(weights[order], np.array(_KEPT))]]
    return float(min(cut, values[values < values.max()].max()))
