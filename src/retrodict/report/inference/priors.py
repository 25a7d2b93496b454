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
    with np.errstate(all="ignore"):
        draws = np.hstack([v.reshape(len(v), -1) for v in problem.prior.stratified().values()])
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
