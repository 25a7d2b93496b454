"""The simulations that make up an ABC posterior, narrowed until their adjustment holds."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from retrodict.population.abc.adjustment import Adjustment, trend
from retrodict.population.abc.coordinates import Coordinates, invert, plain_coordinates
from retrodict.population.abc.simulations import Simulations
from retrodict.population.weights import effective_size, normalised, quantile_index
from retrodict.problem.arrays import Data

# The kernel's sd, in the posterior's. It grows with the dimension, since each axis adds cost.
_WIDTHS = 1.3, 2.2
_FOCUS = 120  # The effective size that a kernel must leave, for the next fit.
_BEND = 0.15  # The effect of curvature, in posterior sds, up to which a regression is trusted.
_OUTSIDE = 0.015  # The share of adjusted draws that may be dropped for leaving the support.
_KEPT, _SHRINK = 0.6, 0.85  # Of the weight, or of the width, each time that the window narrows.


@dataclass
class Window:
    """Simulations within the `tolerance`, weighted by a Gaussian kernel on their summaries.

    The kernel measures how far the adjustment would move a draw. It mends a discrepancy that is
    strict about one summary and lax about another, and leaves the posterior given the data's
    summaries as it is. It is `focused` once it has shrunk to its `width`.
    """

    simulations: Simulations
    tolerance: float
    focused: bool = field(default=False, init=False)
    describe: Callable[[Data], np.ndarray] | None = field(default=None, init=False)
    _metric: np.ndarray | None = field(default=None, init=False)
    _coordinates: Coordinates | None = field(default=None, init=False)
    _offsets: dict[int, np.ndarray] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        self.width = float(np.clip(0.9 * np.sqrt(self.simulations.z.shape[1]), *_WIDTHS))

    def rows(self) -> np.ndarray:
        return self.simulations.within(self.tolerance)

    def log_kernel(self, rows: np.ndarray) -> np.ndarray:
        if self._metric is None:
            return np.zeros(len(rows))
        squares = np.square(self.offsets(rows) @ self._metric).sum(axis=1)
        return -np.fmin(squares / 2, 1e3)  # Summaries that are not finite count as far.

    def weights(self, rows: np.ndarray) -> np.ndarray:
        return normalised(self.simulations.log_weights(rows) + self.log_kernel(rows))

    def core(self, rows: np.ndarray) -> np.ndarray:
        """The rows that the kernel does not all but exclude."""
        remoteness = -self.log_kernel(rows)
        return rows[remoteness <= 2 * self.weights(rows) @ remoteness]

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
        return self._straightest(simulations.z[rows], self.offsets(rows), self.weights(rows))

    def latent(self, rows: np.ndarray, adjustment: Adjustment) -> np.ndarray:
        """The last adjustment's draws as z, which keeps them in the support. NaN if none does."""
        if self._coordinates is None:
            return adjustment.values
        return invert(self._coordinates, adjustment.values, self.simulations.z[rows])

    def focus(self, rows: np.ndarray, adjustment: Adjustment) -> None:
        """Shrink the kernel to its width, or as far towards it as these rows can bear."""
        squares = np.square(self.offsets(rows) @ adjustment.metric).sum(axis=1)
        log_weights = self.simulations.log_weights(rows)
        least = min(_FOCUS, 0.7 * effective_size(log_weights))
        for width in self.width * 1.1 ** np.arange(200):
            if effective_size(log_weights - squares / (2 * width**2)) >= least:
                break
        self._metric, self.focused = adjustment.metric / width, width == self.width

    def narrow(self, rows: np.ndarray, adjustment: Adjustment) -> bool:
        """Lean less on the farthest rows if they disagree with the nearest, and say whether so."""
        weights = adjustment.weights
        shifts = np.linalg.norm(self.offsets(rows) @ adjustment.metric, axis=1)
        measures = self.simulations.distances[rows], shifts
        values = adjustment.values
        if self._coordinates is None:
            # A prior's map can mix the axes, and so make a bias of what looks harmless in z.
            values = plain_coordinates(self.simulations.problem.prior)(np.clip(values, -8, 8))
        by_distance, by_shift = (trend(values, measure, weights) for measure in measures)
        # A difference that is small beside the draws' own error is not worth more simulations.
        significant = max(by_distance, by_shift) ** 2 * adjustment.ess * (weights @ weights) > 1
        if not (significant or adjustment.bend > _BEND):
            return False
        # Slopes too slight for the kernel to bite, as between modes, may be noise.
        slight = weights @ np.square(shifts) < (self.width / 2) ** 2
        if slight or (significant and by_distance > by_shift):
            self.tolerance = _cut(measures[0], weights)
        else:
            self.width *= _SHRINK
            self.focus(rows, adjustment)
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
