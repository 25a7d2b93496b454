"""The uncertain inputs of a margin, as a map from a standard normal, and the margin's runs."""

import reprlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from retrodict.errors import InputError
from retrodict.population.mixture import cloud_root
from retrodict.population.points import Points
from retrodict.problem.behaviour import probe
from retrodict.problem.priors import Priors
from retrodict.problem.problem import Problem
from retrodict.results.result import Result
from retrodict.runtime.driver import Driver, Request, Run
from retrodict.runtime.folder import fingerprint

# The score of a run that gave no margin, under each declaration about such runs.
LOST_SCORES = {"unknown": -np.inf, "safe": -np.inf, "failure": np.inf}


@dataclass(frozen=True)
class Inputs:
    """Parameters as `values(mean + root·z)`, for z standard normal.

    For a posterior that is the normal fitted to its `draws`, which are given as z and worth `ess`
    independent ones. The likelihood of its `problem`, if there is one, can correct the fit.
    """

    values: Callable[[np.ndarray], dict[str, np.ndarray]]
    dimension: int
    mean: np.ndarray | None = None
    root: np.ndarray | None = None
    draws: np.ndarray | None = None
    ess: float = 0.0
    problem: Problem | None = None

    @classmethod
    def of(cls, prior: Mapping[str, Any] | Result) -> Self:
        if not isinstance(prior, Result):
            priors = Priors(prior)
            return cls(priors.batch, priors.size)
        problem, values, rows = prior.problem, *_posterior(prior)
        if len(rows) <= 2 * rows.shape[1]:
            raise InputError(
                f"failure_probability(prior): the result has only {len(rows)} draws of "
                f"{rows.shape[1]} parameters. Sample it to a larger ess."
            )
        mean, root = rows.mean(axis=0), cloud_root(rows)
        draws = np.linalg.solve(root, (rows - mean).T).T
        exact = problem is not None and problem.has_prior and problem.discrepancy is None
        ess = float(prior.diagnostics["ess"].min())
        return cls(values, len(mean), mean, root, draws, ess, problem if exact else None)

    def latent(self, z: np.ndarray) -> np.ndarray:
        return z if self.root is None else self.mean + z @ self.root.T

    def parameters(self, z: np.ndarray) -> dict[str, np.ndarray]:
        return self.values(self.latent(z))

    def identity(self) -> str:
        names = list(self.parameters(np.zeros((1, self.dimension))))
        probed = probe(lambda z: list(self.parameters(z[None]).values()), self.dimension)
        return fingerprint(names, probed, self.problem and self.problem.identity())


class Margin:
    """Called with z (n, dimension), it returns `Points` whose score is minus the margin."""

    def __init__(self, inputs: Inputs, driver: Driver, failed_runs: str, seed: int) -> None:
        self.inputs, self.driver, self._failed_runs = inputs, driver, failed_runs
        self._seeds = np.random.default_rng([seed, 2])

    def __call__(self, z: np.ndarray) -> Points:
        request = Request(self.inputs.parameters(z), seeds=self._seeds.integers(2**52, size=len(z)))
        margins = np.array([_number(run) for run in self.driver.evaluate(request)[0]])
        lost = np.isnan(margins)
        scores = np.where(lost, LOST_SCORES[self._failed_runs], -margins)
        return Points(z, scores, lost & (self._failed_runs == "unknown"))


def _number(run: Run) -> float:
    if run.value is None:
        return np.nan
    if isinstance(run.value, dict) or run.value.size != 1:
        raise InputError(
            f"failure_probability(margin): returned {reprlib.repr(run.value)}. Return one number, "
            "negative for failure. If any of several margins can fail, return their minimum."
        )
    return run.value.item()


def _posterior(result: Result) -> tuple[Callable[[np.ndarray], dict[str, np.ndarray]], np.ndarray]:
    """The draws as rows, and the map from rows to parameters."""
    if result.problem is not None:
        return result.problem.prior.batch, result.latent.reshape(-1, result.latent.shape[2])
    # A loaded result has no prior to map z through, so its rows are the values themselves.
    arrays = {str(name): values.to_numpy() for name, values in result.posterior.items()}
    columns = [a.reshape(a.shape[0] * a.shape[1], -1) for a in arrays.values()]
    ends = np.cumsum([column.shape[1] for column in columns])[:-1]

    def values(rows: np.ndarray) -> dict[str, np.ndarray]:
        parts = zip(arrays.items(), np.split(rows, ends, axis=1), strict=True)
        return {name: part.reshape(len(rows), *a.shape[2:]) for (name, a), part in parts}

    return values, np.hstack(columns)
