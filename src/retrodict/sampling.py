"""Draw from a problem's posterior."""

import math
from collections.abc import Callable
from typing import Any, Protocol, runtime_checkable

from retrodict.errors import InputError, check_positive
from retrodict.population.methods import ABCSubSim, Emulated
from retrodict.problem.problem import Problem
from retrodict.report.runs import reported
from retrodict.results.peaks import MostProbable
from retrodict.results.result import Result
from retrodict.runtime.job import Folder, Job


@runtime_checkable
class Method(Protocol):
    """The settings of a sampler, which know how to run it."""

    def sample(self, problem: Problem, ess: float, job: Job) -> Result: ...


def sample(
    problem: Problem,
    *,
    method: Method | None = None,
    ess: float = 500,
    seed: int = 0,
    out: Folder | None = None,
    workers: object = None,
    batch: int | None = None,
    reuse: Folder | list[Folder] | None = None,
    max_evaluations: float = math.inf,
    max_time: float = math.inf,
    progress: Callable[[Any], None] | None = None,
) -> Result:
    """Sample until every parameter has an effective sample size of `ess`.

    Parameters
    ----------
    method
        Left out, it is `HMC` for a differentiable problem, `ABCSubSim` for one with a
        discrepancy, and otherwise `Emulated`.
    out
        A run folder. Running again resumes, also for a larger `ess` or with other workers.
    workers
        A count, a Dask client or address, `rd.Slurm`, or an `Executor`. Left out, a slow model
        gets this machine's cores. Gradient methods run in this process.
    batch
        The points proposed in each round. It changes the draws, so it never follows `workers`.
    reuse
        Run folders whose runs of the same model may be borrowed.
    max_evaluations, max_time
        Limits on the model's runs or gradients, and on seconds. A run that they end is returned as
        not converged.
    progress
        Called with each new status of the run, unless the problem has its own `hmc_start`.
    """
    _check("sample", problem)
    if isinstance(method, type) or not isinstance(method, Method | None):
        raise InputError(
            f"sample(method): received {method!r}. Give one such as rd.HMC() or rd.TMCMC(), with "
            "its brackets, or leave it out."
        )
    check_positive("sample(ess)", ess)
    job = Job(
        caller="sample",
        seed=seed,
        out=out,
        workers=workers,
        batch=batch,
        reuse=reuse,
        max_evaluations=max_evaluations,
        max_time=max_time,
        progress=progress,
    )
    with reported(out, problem):
        return (method or _default(problem)).sample(problem, ess, job)


def most_probable(
    problem: Problem,
    *,
    seed: int = 0,
    out: Folder | None = None,
    workers: object = None,
    batch: int | None = None,
    reuse: Folder | list[Folder] | None = None,
    max_evaluations: float = math.inf,
    max_time: float = math.inf,
    progress: Callable[[Any], None] | None = None,
) -> MostProbable:
    """Find the posterior's highest peaks. The arguments are those of `sample`."""
    _check("most_probable", problem)
    job = Job(
        caller="most_probable",
        seed=seed,
        out=out,
        workers=workers,
        batch=batch,
        reuse=reuse,
        max_evaluations=max_evaluations,
        max_time=max_time,
        progress=progress,
    )
    if problem.differentiable:
        from retrodict.gradient.most_probable import most_probable as find
    else:
        from retrodict.population.optimisation.most_probable import most_probable as find
    return find(problem, job)


def _check(caller: str, problem: object) -> None:
    if not isinstance(problem, Problem):
        raise InputError(f"{caller}: received a {type(problem).__name__}. Give an rd.Problem.")


def _default(problem: Problem) -> Method:
    if problem.discrepancy is not None:
        return ABCSubSim()
    if problem.differentiable:
        from retrodict.gradient.methods import HMC

        return HMC()
    return Emulated()
