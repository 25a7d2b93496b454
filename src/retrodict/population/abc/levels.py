"""ABC-SubSim's rule for the next tolerance, and its kernel (Chiachio et al., 2014).

A level is minus a tolerance.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from retrodict.population.abc.simulations import Simulations
from retrodict.population.mixture import Mixture, log_normal
from retrodict.population.points import Points
from retrodict.population.rare.subset import indicator
from retrodict.population.staged import LogFactor, Stage, metropolis
from retrodict.population.weights import effective_size

LENGTH = 5  # The states in a chain, so that each level keeps a fifth.
HOPELESS = 0.01  # The share of simulations accepted below which no aim is pursued.
# The shares at which a smaller tolerance stops being worth its cost.
_ADJUSTED, _PLAIN = 0.55, 0.08
_POINT = 1e-5  # A spread of z that counts as none.


@dataclass
class Leaps:
    """Independent proposals, refitted to all accepted simulations until they are enough.

    No proposal depends on a chain's state, so a whole level can be simulated in one round.
    """

    simulations: Simulations

    def __call__(
        self, points: Points, weights: np.ndarray, parents: np.ndarray, log_factor: LogFactor
    ) -> list[Points]:
        simulations, states = self.simulations, [points[parents]]

        def accepted() -> np.ndarray:
            scores = -simulations.distances
            return np.flatnonzero(log_factor(Points(simulations.z, scores)) == 0)

        wanted = max(len(parents), 40 * points.z.shape[1])
        for _ in range(10):
            halves = simulations.proposals(accepted())
            proposal = Mixture.blend([(1, half) for half in halves])
            drawn = simulations.run(halves, (LENGTH - 1) * len(parents))
            for start in range(0, len(drawn), len(parents)):
                pair = states[-1], drawn[start : start + len(parents)]
                old, new = (
                    log_factor(p) + log_normal(p.z) - proposal.log_density(p.z) for p in pair
                )
                states.append(metropolis(*pair, new - old, simulations.rng)[0])
            noisy = simulations.problem.stochastic and np.mean(log_factor(drawn) == 0) < _PLAIN
            if noisy or effective_size(simulations.log_weights(accepted())) >= wanted:
                break
        return states[-LENGTH:]


@dataclass
class Tolerances:
    """Lower the tolerance until it meets the `target`, or until going on would gain too little.

    `adjustable` says whether draws within a tolerance can be adjusted. Afterwards `final` is the
    tolerance to use. It can lie above the last level, which then served to aim the proposal.
    """

    simulations: Simulations
    target: float | None
    adjustable: Callable[[float], bool]
    final: float = field(default=np.inf, init=False)
    acceptance: float = field(default=1.0, init=False)
    warnings: list[str] = field(default_factory=list, init=False)
    notes: list[str] = field(default_factory=list, init=False)
    _last: bool = field(default=False, init=False)

    log_factor = staticmethod(indicator)

    def next_level(self, stage: Stage) -> float | None:
        tolerance, distances = -stage.level, np.sort(-stage.points.score)
        previous, self.final = self.final, tolerance
        self.acceptance = self.simulations.acceptance(tolerance)
        if self._last:
            return None
        below = distances[distances < tolerance]
        if (costly := self._too_costly(previous)) is not None or not len(below):
            self.final = tolerance if costly is None else costly
            self._stop_short("almost no simulation comes closer")
        elif stage.points.z.std(axis=0).min() < _POINT and len(np.unique(distances)) > 1:
            self.notes.append("The model can match the data almost exactly.")
            self._stop_short("the draws have shrunk to a point")
        else:
            lower = float(below[min(len(distances) // LENGTH, len(below)) - 1])
            floor = self._floor(distances[distances < np.inf])
            if self.target is None or floor <= max(lower, self.target):
                self.simulations.forget(tolerance)
                self._last = floor >= lower
                return -min(max(lower, floor), tolerance)
            self._stop_short("the best fit is no closer")
        return None

    def _too_costly(self, previous: float) -> float | None:
        """The tolerance at which enough simulations are accepted, if too few are now."""
        free = self.target is None and self.simulations.problem.stochastic
        for share in (_ADJUSTED, _PLAIN) if free else (HOPELESS,):
            if self.acceptance < share:
                fresh = np.append(self.simulations.distances[self.simulations.latest], previous)
                tolerance = min(float(np.quantile(fresh, share, method="higher")), previous)
                if share != _ADJUSTED or self.adjustable(tolerance):
                    return tolerance
        return None

    def _floor(self, distances: np.ndarray) -> float:
        """The tolerance to stop at. Without noise, any below the best fit's accepts nothing."""
        simulations, target = self.simulations, -np.inf if self.target is None else self.target
        if simulations.problem.stochastic:
            return target
        # Near a minimum the volume grows as the excess to the power of half the dimension.
        dimension, best, worst = simulations.z.shape[1], distances[0], distances[-1]
        share = len(np.unique(distances)) ** (-2 / dimension)
        least = best - (worst - best) * share / max(1 - share, 1e-9)
        if self.target is not None:
            return max(target, least + 1e-3 * abs(least) * (least > target))
        if simulations.discrepancy.measure != "sum_of_squares":
            return least + 0.1 * abs(least)
        # This ellipsoid has the covariance of least squares, with the noise that the misfit shows.
        return least * (1 + (dimension + 2) / max(simulations.discrepancy.size - dimension, 1))

    def _stop_short(self, reason: str) -> None:
        if self.target is not None and self.final > self.target:
            self.warnings.append(
                f"The tolerance stopped at {self.final:.4g}, above the {self.target:.4g} asked "
                f"for: {reason}. Raise ABCSubSim(tolerance=), or leave it out."
            )
        elif self.acceptance < HOPELESS and not self.simulations.problem.stochastic:
            self.warnings.append(
                f"The tolerance stopped at {self.final:.4g}, short of the best fit: {reason}. If "
                "the model draws random numbers, mark it with rd.stochastic. Otherwise give "
                "ABCSubSim(tolerance=) or a larger population=."
            )
