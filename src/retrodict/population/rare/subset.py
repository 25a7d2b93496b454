"""Subset Simulation (Au and Beck, 2001): a small probability as a product of larger ones.

The score is minus the margin. Chains move by adaptive conditional sampling (Papaioannou et al.,
2015), which works in any dimension.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from retrodict.population.points import Evaluate, Points
from retrodict.population.staged import LogFactor, Stage, metropolis, stages

LENGTH = 10  # The states in a chain, so that each level keeps a tenth.
FAILING = float(np.finfo(float).tiny)  # The least score that counts as failure.
_SMALLEST = 1e-20
_ACCEPTANCE = 0.4


def indicator(points: Points, level: float) -> np.ndarray:
    """The log factor that keeps the points whose score reaches `level`."""
    return np.where(points.score >= level, 0.0, -np.inf)


def threshold(stage: Stage, kept: int) -> float | None:
    """The level that the best `kept` points reach, or None if all lie on one plateau."""
    scores = np.sort(stage.points.score)[::-1]
    if scores[0] == scores[-1]:
        return None
    # Cutting just above the best of the rest, not at the worst of the kept, is unbiased.
    return float(min(np.nextafter(scores[kept], np.inf), scores[0]))


class Descent:
    """Lower the margin by a tenth of the probability at a time, until it is negative."""

    log_factor = staticmethod(indicator)

    def next_level(self, stage: Stage) -> float | None:
        level = threshold(stage, len(stage.points) // LENGTH)
        if level is None or stage.level >= FAILING or stage.log_mass < np.log(_SMALLEST):
            return None
        # No further level could bring a margin that has settled at its minimum to zero.
        settled = stage.points.score.max() - stage.level < -1e-6 * stage.level
        return None if level >= FAILING or settled else level


@dataclass
class ConditionalKernel:
    """Crank–Nicolson steps, which keep the prior, with a size that follows the acceptance.

    `lost` is the share of the last stage's runs that gave no margin.
    """

    evaluate: Evaluate
    rng: np.random.Generator
    step: float = 0.7
    lost: float = field(default=0.0, init=False)

    def __call__(
        self, points: Points, weights: np.ndarray, parents: np.ndarray, log_factor: LogFactor
    ) -> list[Points]:
        states, lost = [points[parents]], []
        for _ in range(LENGTH - 1):
            z = states[-1].z
            noise = self.step * self.rng.standard_normal(z.shape)
            proposed = self.evaluate(np.sqrt(1 - self.step**2) * z + noise)
            state, accepted = metropolis(states[-1], proposed, log_factor(proposed), self.rng)
            self.step = min(1.0, self.step * np.exp(accepted.mean() - _ACCEPTANCE))
            states.append(state)
            lost.append(proposed.failed)
        self.lost = float(np.mean(np.array(lost)))
        return states


@dataclass(frozen=True)
class Reach:
    """How far a simulation has got: to `stage`, of which the `failing` points fail.

    `variance` is relative to the squared `probability`. `unknown` is the largest probability, at
    any level, of parameters that gave no margin.
    """

    stage: Stage
    failing: Points
    probability: float
    variance: float
    unknown: float

    @property
    def bound(self) -> float:
        """A 95% upper bound on a probability of which nothing was seen."""
        stage = self.stage
        independent = len(np.unique(stage.family))
        return float(min(1, np.exp(stage.log_mass + 2 * np.sqrt(stage.variance)) * 3 / independent))


def descend(
    evaluate: Evaluate, dimension: int, chains: int, rng: np.random.Generator
) -> Iterator[Reach]:
    """Yield the estimate after each level. The last is that of Subset Simulation."""
    first = evaluate(rng.standard_normal((chains * LENGTH, dimension)))
    kernel, ancestors = ConditionalKernel(evaluate, rng), np.arange(len(first))
    unknown = float(np.mean(np.array(first.failed)))
    for stage in stages(first, -np.inf, Descent(), kernel, rng, chains):
        ancestors, mass = ancestors[stage.family], float(np.exp(stage.log_mass))
        unknown = max(unknown, mass * kernel.lost)
        fails = stage.points.score >= FAILING
        variance = _variance(stage, fails, ancestors) if fails.any() else np.inf
        yield Reach(stage, stage.points[fails], mass * float(fails.mean()), variance, unknown)


def _variance(stage: Stage, fails: np.ndarray, ancestors: np.ndarray) -> float:
    """The larger of two estimates of the relative variance.

    One adds up the correlation within chains and between neighbouring levels. The other (Chan and
    Lai, 2013) asks how unevenly the first draws share the failing descendants, and so sees chains
    that remember more.
    """
    shares = fails / fails.sum()
    errors = np.bincount(stage.family, shares - 1 / len(fails))
    lineage = np.square(np.bincount(ancestors, shares)).sum() - 1 / len(fails)
    return float(max(stage.variance + errors @ errors, lineage / max(1 - lineage, 0.5)))
