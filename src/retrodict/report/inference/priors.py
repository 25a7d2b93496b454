"""The prior's quantiles, which a run folder keeps because a loaded result has no problem."""

from pathlib import Path

import numpy as np

from retrodict.problem.problem import Problem
from retrodict.report.scatter import LEVELS
from retrodict.runtime.folder import atomic

PRIOR = "prior.npy"


def quantiles(problem: Problem) -> np.ndarray:
    """(level, scalar), in the order of the posterior's columns."""
    if not problem.has_prior:
        return np.zeros((len(LEVELS), 0))
    # A prior without a density is the user's own code, which is called once a draw.
    count = 2000 if problem.prior.has_density and problem.dimension <= 500 else 100
    z = problem.prior.stratified(count)
    with np.errstate(all="ignore"):
        draws = np.hstack([v.reshape(count, -1) for v in problem.prior.batch(z).values()])
        return np.quantile(draws, LEVELS, axis=0, method="hazen")


def store(folder: Path, problem: Problem) -> None:
    with atomic(folder / PRIOR) as temporary:
        np.save(temporary, quantiles(problem))


def find(problem: Problem | None, folder: Path | None) -> np.ndarray:
    """From the problem or the folder; with neither, there are no columns."""
    if problem is not None:
        return quantiles(problem)
    if folder is not None and (folder / PRIOR).exists():
        return np.load(folder / PRIOR)
    return np.zeros((len(LEVELS), 0))
