"""A problem's likelihood at batches of latent points, through the driver."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from retrodict.errors import InputError
from retrodict.population.points import Points
from retrodict.population.scatter import Scatter, scatter_share
from retrodict.problem.problem import Problem
from retrodict.runtime.driver import Driver
from retrodict.runtime.folder import fingerprint
from retrodict.runtime.job import Job

_REPEATED = 32  # Points that are run again, to compare a reported variance with the real scatter.


class Evaluator:
    """Called with z (n, dimension), it returns `Points` whose score is the log-likelihood.

    For a noisy simulator, the likelihood is an unbiased estimate from one run a point.
    """

    def __init__(self, problem: Problem, driver: Driver, seed: int) -> None:
        self.problem, self.driver = problem, driver
        self.cost = len(problem.requests(np.zeros((1, problem.dimension))))  # Runs a point.
        self._seeds = np.random.default_rng([seed, 1])
        self._share: float | None = None if problem.stochastic else 0.0
        self._reports = False
        if problem.discrepancy is None:
            driver.misfit = problem.misfit

    def __call__(self, z: np.ndarray) -> Points:
        return self.repeated(z, 1).points()

    def repeated(self, z: np.ndarray, repeats: int) -> Scatter:
        """Several runs at each point, with different seeds."""
        values, variances, failed = self._run(np.repeat(z, repeats, axis=0))
        if variances is not None and self._share is None and not failed.all():
            again = np.flatnonzero(~failed)[:_REPEATED]
            other = self._run(z[again // repeats])[0]
            self._share = scatter_share(values[again] - other, variances[again])
        shape = len(z), repeats, -1
        reported = None if variances is None else variances.reshape(shape).mean(axis=1)
        lost = np.asarray(failed.reshape(len(z), repeats).any(axis=1))
        return Scatter(self.problem, z, values.reshape(shape), lost, reported, self._share or 0.0)

    def affordable(self, points: int, repeats: int = 1) -> int:
        """As many of `points` as `max_evaluations` allows, and at least one."""
        return int(max(1, min(points, self.driver.allowance / (self.cost * repeats))))

    def first_failure(self) -> str:
        """A sentence to end a message with, or nothing if no run has failed."""
        return "".join(f" The first failure: {text}" for _, text in self.driver.failures[:1])

    def _run(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray | None, np.ndarray]:
        # Floats are drawn one by one, so that seeds do not depend on where batches end.
        seeds = (self._seeds.random(len(z)) * 2**52).astype(np.int64)
        requests = self.problem.requests(z, seeds)
        outputs = self.problem.collect(answers := self.driver.evaluate(*requests))
        for row, message in outputs.failures.items():
            if not any(runs[row].failure for runs in answers):
                self.driver.reject(requests[0].point(row), message)
        self._reports |= (variances := outputs.variances) is not None
        if self._reports and variances is None:  # Every run of this round may have failed.
            variances = np.zeros_like(outputs.values)
        return outputs.values, variances, np.isin(np.arange(len(z)), [*outputs.failures])


@contextmanager
def evaluating(
    problem: Problem, job: Job, *, kind: str, settings: dict[str, Any], **aims: Any
) -> Iterator[Evaluator]:
    """Open the run. Its folder resumes only for the same `settings`; the `aims` may change."""
    with Driver(
        problem.function,
        job,
        kind=kind,
        identity=fingerprint(problem.identity(), settings),
        settings=settings | aims,
        allow_nan=True,
    ) as driver:
        try:
            yield Evaluator(problem, driver, job.seed)
        except InputError as error:
            problem.check_failure(str(error))
            raise
