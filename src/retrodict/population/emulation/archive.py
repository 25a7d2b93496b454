"""The runs that emulators learn from."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import special

from retrodict.population.mixture import log_normal
from retrodict.population.points import Points
from retrodict.population.scatter import widened_likelihoods
from retrodict.problem.problem import Problem
from retrodict.runtime.driver import Driver

_NOISE_LEVELS = 3 * special.ndtri((np.arange(12) + 0.5) / 12)
_MOST_BORROWED = 5000


@dataclass(frozen=True)
class Archive:
    """Runs whose score is the log posterior density, with the noise that suits each best.

    `scatter` is a noisy simulator's latest variances or covariance, unless it reports them.
    """

    problem: Problem
    runs: Points
    scatter: np.ndarray | None = None

    @classmethod
    def empty(cls, problem: Problem) -> Self:
        return cls(problem, Points(np.empty((0, problem.dimension)), np.empty(0)))

    def extended(self, points: Points, scatter: np.ndarray | None = None) -> Self:
        grown = self if scatter is None else replace(self, scatter=scatter)
        parts = [self.runs] if len(self.runs) else []
        return replace(grown, runs=Points.join([*parts, grown._ranked(points)]))

    def coordinates(self, z: np.ndarray) -> np.ndarray:
        """The coordinates that emulators work in. Parameters of the noise alone need none."""
        return self.problem.prior.natural(z)[:, self.problem.model_axes]

    @cached_property
    def x(self) -> np.ndarray:
        return self.coordinates(self.runs.z)

    @cached_property
    def good(self) -> np.ndarray:
        return np.isfinite(self.runs.score)

    def _ranked(self, points: Points) -> Points:
        """Give each run the best of a few values for the noise's parameters, which cost no run."""
        assert points.values is not None
        problem, trials = self.problem, [points.z]
        if (free := np.isin(np.arange(problem.dimension), problem.noise_axes)).any():
            best = self.runs.z[np.argmax(self.runs.score)] if len(self.runs) else 0.0
            trials += [np.where(free, level, points.z) for level in [best, *_NOISE_LEVELS]]
        if points.variances is None:
            scores = [widened_likelihoods(problem, z, points.values, self.scatter) for z in trials]
        else:
            scores = [problem.log_likelihoods(z, points.values, points.variances) for z in trials]
        densities = np.array(scores) + [log_normal(z) for z in trials]
        chosen = densities.argmax(axis=0), np.arange(len(points))
        return replace(points, z=np.array(trials)[chosen], score=densities[chosen])


def borrowed(problem: Problem, driver: Driver) -> Points | None:
    """The lent runs that lie within this prior, and that every experiment has."""
    loans = [driver.lent(trial.conditions) for trial in problem.trials]
    needed = set(problem.prior.names) - problem.withheld
    found = []
    for trial, (parameters, runs) in zip(problem.trials, loans, strict=True):
        values = {trial.names[key]: v for key, v in parameters.items() if key in trial.names}
        if not runs or len(values) < len(parameters) or set(values) != needed:
            return None
        z = problem.prior.invert(values)
        z[:, problem.noise_axes] = 0
        inside = np.isfinite(z).all(axis=1)
        found.append({p.tobytes(): (p, r) for p, r, ok in zip(z, runs, inside, strict=True) if ok})
    shared = [key for key in found[0] if all(key in other for other in found)][-_MOST_BORROWED:]
    if not shared:
        return None
    outputs = problem.collect([[runs[key][1] for key in shared] for runs in found])
    z, failed = np.array([found[0][key][0] for key in shared]), np.isnan(outputs.values).all(axis=1)
    return Points(z, np.zeros(len(z)), failed, outputs.values, outputs.variances)
