"""Gradient methods on a problem, with a run folder or on many data sets."""

import math
import time
from collections.abc import Iterable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from retrodict.errors import InputError, check_positive
from retrodict.gradient import markov, own_target, variational
from retrodict.gradient.chains import Goal
from retrodict.gradient.checkpoints import Checkpoints
from retrodict.gradient.density import BATCH, Density, current, numerics
from retrodict.gradient.methods import HMC, GradientMethod, MarkovMethod, Variational
from retrodict.gradient.progress import watched
from retrodict.gradient.search import STARTS
from retrodict.gradient.verdict import TOO_FEW
from retrodict.problem.arrays import Data
from retrodict.problem.problem import Problem
from retrodict.results.keeping import keep
from retrodict.results.result import RESULT_FILE, Result, load
from retrodict.runtime.folder import MANIFEST, RunFolder, fingerprint, read_manifest
from retrodict.runtime.job import Job

CHECKPOINTS = "checkpoints"


def sample(problem: Problem, method: Any, ess: float, job: Job) -> Result:
    _check(job.caller, problem, method)
    if job.out is None:
        return _run(problem, None, method, ess, job, Checkpoints())[0]
    begun = (Path(job.out) / MANIFEST).is_file()
    method = _completed(method, problem, read_manifest(job.out)["settings"] if begun else {})
    identity = fingerprint(problem.fingerprint(), job.seed, *_fixed(method))
    settings = {"method": type(method).__name__, "ess": ess, "seed": job.seed, **asdict(method)}
    with RunFolder(job.out, kind="sample", fingerprint=identity, settings=settings) as folder:
        stored = None
        if (folder.path / RESULT_FILE).exists():
            stored = Result(load(folder.path).tree, problem)
            if stored.converged and stored.ess >= ess:
                return stored
        pieces, start = folder.path / CHECKPOINTS, time.monotonic()
        try:
            (result,) = _run(problem, None, method, ess, job, Checkpoints(pieces))
        except InputError:
            if stored is None and not pieces.exists():
                folder.disown()
            raise
        over = result.evaluations >= job.max_evaluations or time.monotonic() - start >= job.max_time
        only_short = all(text.startswith(TOO_FEW) for text in result.warnings)  # At `max_draws`.
        keep(result, folder.path, cut_short=over or only_short)
        return result


def sample_many(
    problem: Problem,
    datasets: Iterable[Data],
    *,
    method: GradientMethod | None = None,
    ess: float = 500,
    seed: int = 0,
    max_evaluations: float = math.inf,
    max_time: float = math.inf,
) -> list[Result]:
    """`sample` for each of several data sets shaped like the problem's, compiled only once.

    `max_evaluations` holds for each data set, and `max_time` for them all.
    """
    method = HMC() if method is None else method
    _check("sample_many", problem, method)
    check_positive("sample_many(ess)", ess)
    job = Job(caller="sample_many", seed=seed, max_evaluations=max_evaluations, max_time=max_time)
    others = [problem.with_data(data) for data in datasets]
    return _run(problem, others, method, ess, job, Checkpoints()) if others else []


def _check(caller: str, problem: Problem, method: object) -> None:
    if not isinstance(problem, Problem):
        raise InputError(f"{caller}: received a {type(problem).__name__}. Give an rd.Problem.")
    if not isinstance(method, GradientMethod):
        raise InputError(
            f"{caller}(method): received {method!r}. Give rd.HMC(), rd.RandomWalk() or "
            "rd.Variational(), or call rd.sample for each data set."
        )
    if not problem.differentiable:
        raise InputError(
            f"{caller}: {type(method).__name__} needs gradients. Write the model with jax.numpy "
            "and mark it with @rd.differentiable, or use a black-box method: rd.Emulated() or "
            "rd.TMCMC()."
        )
    if getattr(method, "precondition", None) == "gauss-newton" and not problem.has_residuals:
        raise InputError(
            f"{type(method).__name__}(precondition): 'gauss-newton' needs residuals. Build the "
            "problem from model, data and noise, or use 'hessian'."
        )


def _run(
    problem: Problem,
    others: list[Problem] | None,
    method: Any,
    ess: float,
    job: Job,
    checkpoints: Checkpoints,
) -> list[Result]:
    """Sample the problem, or else `others`, which are the same but for their data."""
    deadline, method = time.monotonic() + job.max_time, _completed(method, problem, {})
    if _has_own_target(problem, method):
        goal = Goal(ess, method.max_draws, job.max_evaluations, deadline)
        return own_target.sample(others or [problem], method.chains, goal, job.seed, checkpoints)
    algorithm: Any = variational if isinstance(method, Variational) else markov
    shared, results = current(problem), []
    with numerics():
        for index, one in enumerate(others or [problem]):
            density = Density(
                shared,
                data=one.data if others else None,
                batch=getattr(method, "chains", BATCH),
                max_evaluations=job.max_evaluations,
                deadline=deadline,
                checkpoints=checkpoints,
            )
            with watched(density, job.progress):
                results.append(algorithm.sample(one, density, method, ess, job.seed + index))
    return results


def _has_own_target(problem: Problem, method: GradientMethod) -> bool:
    return isinstance(method, HMC) and hasattr(problem, "hmc_start")


def _completed(method: Any, problem: Problem, stored: dict[str, Any]) -> Any:
    """The method with the counts that were left out: a run folder's, or else the defaults."""
    if not isinstance(method, MarkovMethod):
        return method
    chains = own_target.CHAINS if _has_own_target(problem, method) else BATCH
    return replace(
        method,
        chains=method.chains or stored.get("chains") or chains,
        starts=method.starts or stored.get("starts") or STARTS,
    )


def _fixed(method: Any) -> list[object]:
    """The settings that a run cannot change on resuming. The first folders knew only two."""
    if isinstance(method, Variational):
        return [method.covariance]
    choices = [type(method).__name__, method.metric, method.precondition]
    return [method.chains, method.starts, *(choices != ["HMC", "auto", "hessian"]) * choices]
