"""The staged loop: weigh a population towards the next level, resample it, and move it.

TMCMC, ABC-SubSim and Subset Simulation differ in their `Rule` for the next level and their
`Kernel`. All chains have one length, which keeps the population unbiased.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Protocol, TypeAlias

import numpy as np

from retrodict.population.points import Points
from retrodict.population.weights import log_mean, normalised, resample

LogFactor: TypeAlias = Callable[[Points], np.ndarray]


@dataclass(frozen=True)
class Stage:
    """Equally weighted `points` from the base density times a level's factor.

    `log_mass` estimates the log of that factor's mean under the base, and `variance` is that
    estimate's. Points of one `family` descend from one point of the stage before.
    """

    level: float
    points: Points
    log_mass: float
    variance: float
    family: np.ndarray


class Rule(Protocol):
    def next_level(self, stage: Stage) -> float | None:
        """The level after this stage, or None to stop."""

    def log_factor(self, points: Points, level: float) -> np.ndarray:
        """What multiplies the base density at a level."""


class Kernel(Protocol):
    def __call__(
        self, points: Points, weights: np.ndarray, parents: np.ndarray, log_factor: LogFactor
    ) -> list[Points]:
        """The states to keep from a Markov chain that starts at each of `points[parents]`.

        The `points` under their `weights` show the target's shape.
        """


def stages(
    points: Points,
    level: float,
    rule: Rule,
    kernel: Kernel,
    rng: np.random.Generator,
    chains: int | None = None,
) -> Iterator[Stage]:
    """Yield the first stage, of `points` drawn at `level`, and each later one as it is reached."""
    stage = Stage(level, points, 0.0, 0.0, np.arange(len(points)))
    inherited = np.zeros(len(points))
    yield stage
    while (next_level := rule.next_level(stage)) is not None:
        log_factor = partial(rule.log_factor, level=next_level)
        log_weights = log_factor(stage.points) - rule.log_factor(stage.points, stage.level)
        weights = normalised(log_weights)
        # A family's errors add before they are squared, and go with those of its parent's family.
        errors = np.bincount(stage.family, weights - 1 / len(weights), len(inherited))
        variance = float(errors @ errors) + 2 * max(float(errors @ inherited), 0)
        parents = resample(weights, chains or len(points), rng)
        states = kernel(stage.points, weights, parents, log_factor)
        inherited = errors[stage.family]
        stage = Stage(
            next_level,
            Points.join(states),
            stage.log_mass + log_mean(log_weights),
            stage.variance + variance,
            np.tile(parents, len(states)),
        )
        yield stage


def metropolis(
    current: Points, proposed: Points, log_ratio: np.ndarray, rng: np.random.Generator
) -> tuple[Points, np.ndarray]:
    """The chains' next states, and which of them moved."""
    accepted = -rng.exponential(size=len(current)) < log_ratio
    return current.replaced(accepted, proposed), accepted


def family_size(values: np.ndarray, family: np.ndarray) -> float:
    """The smallest effective sample size of the columns of `values`, where families correlate."""
    centred = values - values.mean(axis=0)
    centred = centred[:, centred.any(axis=0)]
    sums = np.zeros((family.max() + 1, centred.shape[1]))
    np.add.at(sums, family, centred)
    if not centred.size or len(np.unique(family)) < 2:
        return 1.0
    inflation = np.square(sums).sum(axis=0) / np.square(centred).sum(axis=0)
    return float(len(values) / max(inflation.max(), 1))
