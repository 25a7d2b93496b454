"""The rule and the kernel that carry a population from a base density to the posterior."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy import optimize

from retrodict.population.chart import Chart
from retrodict.population.mixture import Mixture, log_normal
from retrodict.population.points import Evaluate, Points
from retrodict.population.staged import LogFactor, Stage, metropolis
from retrodict.population.weights import effective_size

_DRIFT = 2.5  # In standard errors of the mean log density.
_LOWEST = -1e70  # The fourth power of a lower score would overflow.


@dataclass(frozen=True)
class Tempering:
    """Raise the score's exponent to 1, in steps whose weights have a set c.o.v., `variation`."""

    variation: float = 1.0

    def next_level(self, stage: Stage) -> float | None:
        scores = stage.points.score[np.isfinite(stage.points.score)]
        if stage.level == 1 or not len(scores):
            return None
        scores = scores - scores.max()

        def surplus(log_step: float) -> float:
            wanted = len(scores) / (1 + self.variation**2)
            return effective_size(np.exp(log_step) * scores) - wanted

        largest = np.log1p(-stage.level)
        if surplus(largest) >= 0:
            return 1.0
        smallest = np.log(1e-3 * self.variation) - np.log(-scores.min())
        return stage.level + float(np.exp(optimize.brentq(surplus, smallest, largest, xtol=0.01)))

    def log_factor(self, points: Points, level: float) -> np.ndarray:
        return level * points.score if level else np.zeros(len(points))


class Overlap(NamedTuple):
    """Points as the target and the proposal see them."""

    log_target: np.ndarray
    log_proposal: np.ndarray


@dataclass
class MixtureKernel:
    """Metropolis–Hastings moves from a fitted mixture, until the chains forget their starts.

    Some moves are independent draws, which cross between modes, and the rest are local steps.
    Each half of the population moves by a mixture fitted to the other half, since a proposal
    fitted to a chain's own start would bias it.

    Parameters
    ----------
    memory
        The correlation with the starts at which the chains stop.
    sweeps
        The most moves of each chain in a stage.

    After a stage, `correlation` is what the chains still remember, `drawn` describes all the
    independent draws, `lost` says which of them failed, and `ended` describes the chains' ends.
    """

    evaluate: Evaluate
    rng: np.random.Generator
    memory: float = 0.35
    sweeps: int = 60
    components: int = 8
    log_base: Callable[[np.ndarray], np.ndarray] = log_normal
    step: float = 1.0
    leaps: float = 0.8
    correlation: float = field(default=0.0, init=False)
    drawn: Overlap = field(init=False, repr=False)
    lost: np.ndarray = field(init=False, repr=False)
    ended: Overlap = field(init=False, repr=False)

    def __call__(
        self, points: Points, weights: np.ndarray, parents: np.ndarray, log_factor: LogFactor
    ) -> list[Points]:
        start = current = points[parents]
        # Siblings are neighbours, so a cut at the median weight keeps families on one side.
        second = np.cumsum(weights) - weights / 2 > 0.5
        side, proposal = second[parents], self._fitted(points, weights, second)
        for sweep in range(1, self.sweeps + 1):
            current = self._sweep(current, *proposal, side, log_factor)
            self.correlation = _correlation(start, current)
            drift = self._log_target(current, log_factor) - self._log_target(start, log_factor)
            # A population that is still on its way may forget its starts all the same.
            if abs(drift.mean()) > _DRIFT * drift.std() / np.sqrt(len(drift)):
                start, self.correlation = current, 1.0
            if self.correlation < self.memory:
                break
            if sweep < self.sweeps and (start is current or sweep % 6 == 0):
                proposal = self._fitted(current, np.full(len(current), 1 / len(current)), side)
        return [current]

    def again(self, points: Points, log_factor: LogFactor) -> Points:
        """Move equally weighted points at the level where they are."""
        count = len(points)
        return self(points, np.full(count, 1 / count), np.arange(count), log_factor)[0]

    def _log_target(self, points: Points, log_factor: LogFactor) -> np.ndarray:
        return self.log_base(points.z) + log_factor(points)

    def _fitted(
        self, points: Points, weights: np.ndarray, second: np.ndarray
    ) -> tuple[Chart, list[Mixture]]:
        """A mixture for each half, with a part for the best points, where the next stage lies."""
        self.drawn, self.lost = Overlap(np.empty(0), np.empty(0)), np.empty(0, bool)
        chart, mixtures = Chart.choose(points.z, weights), []
        y, order = chart.forward(points.z), np.argsort(-points.score)
        for half in (second, ~second):
            own = weights * half + 1e-9 * weights
            rank = np.cumsum(own[order] > 0.1 * np.mean(own)).take(np.argsort(order))
            best = own * (rank <= max(rank.max() / 8, 4 * y.shape[1] + 4))
            bulk, core = (Mixture.fit(y, w, self.components, self.rng) for w in (own, best))
            mixtures.append(Mixture.blend([(0.85, bulk.guarded()), (0.15, core)]))
        return chart, mixtures

    def _sweep(
        self,
        current: Points,
        chart: Chart,
        mixtures: list[Mixture],
        side: np.ndarray,
        log_factor: LogFactor,
    ) -> Points:
        leap = self.rng.random(len(current)) < self.leaps
        steps = self.step * 0.1 ** (self.rng.random(len(current)) ** 2)
        y, log_proposal = chart.forward(current.z), np.zeros((2, len(current)))
        for mixture, own in zip(mixtures, (~side, side), strict=True):
            log_proposal[0, own] = mixture.log_density(y[own])
            y[own & leap] = mixture.draw(int((own & leap).sum()), self.rng)
            y[own & ~leap] = mixture.nudge(y[own & ~leap], steps[own & ~leap], self.rng)
            log_proposal[1, own] = mixture.log_density(y[own])
        proposed, inside = self._evaluated(current, chart.back(y))
        log_proposal += [chart.log_jacobian(points.z) for points in (current, proposed)]
        log_target = np.array([self._log_target(p, log_factor) for p in (current, proposed)])
        log_target[1, ~inside] = -np.inf
        old, new = np.stack([log_target, log_proposal], axis=1)
        current, accepted = metropolis(
            current, proposed, new[0] - new[1] - old[0] + old[1], self.rng
        )

        self.drawn = Overlap(*np.hstack([self.drawn, new[:, leap]]))
        self.ended = Overlap(*np.where(accepted, new, old))
        if proposed.failed is not None:
            self.lost = np.append(self.lost, proposed.failed[leap])
        leaping, stepping = (
            (accepted[kind].sum() + 0.3) / (kind.sum() + 1) for kind in (leap, ~leap)
        )
        self.leaps = float(np.clip(3 * leaping, 0.2, 0.8))
        self.step = min(1.0, self.step * np.exp(2 * (stepping - 0.35)))
        return current

    def _evaluated(self, current: Points, z: np.ndarray) -> tuple[Points, np.ndarray]:
        """The points at z, and which lie within the prior. The rest stay put, and cost no run."""
        inside = np.isfinite(z).all(axis=1)
        if not inside.any():
            return current, inside
        rows = np.where(inside, len(z) + np.cumsum(inside) - 1, np.arange(len(z)))
        return Points.join([current, self.evaluate(z[inside])])[rows], inside


def _correlation(start: Points, end: Points) -> float:
    """The largest correlation of a coordinate or the score with its start, less sampling noise."""
    before, after = _centred(start), _centred(end)
    scale = np.sqrt(np.square(before).sum(axis=0) * np.square(after).sum(axis=0))
    # A flat score has nothing to forget, but chains that all began at one point have everything.
    varies = np.ptp(start.score) > 0 or np.ptp(start.z, axis=0).any()
    correlations = (before * after).sum(axis=0) / np.where(scale > 0, scale, np.inf)
    noise = np.sqrt(np.log(len(scale)) / len(start))
    return float(correlations.max() - noise) if varies else 1.0


def _centred(points: Points) -> np.ndarray:
    """Coordinates and scores about their means. Rounding must not make a flat score vary."""
    score = np.maximum(points.score, _LOWEST) if np.ptp(points.score) else np.zeros(len(points))
    columns = np.column_stack([points.z, score])
    return columns - columns.mean(axis=0)
