"""Gradient methods on a problem, with a run folder or on many data sets."""

import math
import time
from collections.abc import Iterable
from dataclasses import asdict

from retrodict.errors import InputError, check_positive
from retrodict.gradient.methods import HMC
from retrodict.problem.arrays import Data
from retrodict.problem.problem import Problem
from retrodict.results.diagnostics import ess as effective_size
from retrodict.results.result import RESULT_FILE, Result, load
from retrodict.runtime.folder import RunFolder, fingerprint
from retrodict.runtime.job import Job


def sample(problem: Problem, method: HMC, ess: float, job: Job) -> Result:
    _check(problem)
    seed, out, max_evaluations, max_time = job.seed, job.out, job.max_evaluations, job.max_time
    if out is None:
        return _run([problem], method, ess, seed, max_evaluations, max_time)[0]
    identity = fingerprint(problem.fingerprint(), seed, method.chains, method.starts)
    settings = {"method": "HMC", "ess": ess, "seed": seed, **asdict(method)}
    with RunFolder(out, kind="sample", fingerprint=identity, settings=settings) as folder:
        stored = Result(load(out).tree, problem) if (folder.path / RESULT_FILE).exists() else None
        if stored is not None and _size(stored) >= ess and _only_short(stored):
            if not stored.converged:
                stored.tree.attrs["warnings"] = "[]"
                stored = Result(stored.tree, problem)
                stored.save(folder.path)
            return stored
        (result,) = _run([problem], method, ess, seed, max_evaluations, max_time)
        # A run cut short must not replace a better one.
        if stored is None or (result.converged, _size(result)) > (stored.converged, _size(stored)):
            result.save(folder.path)
        return result


def sample_many(
    problem: Problem,
    datasets: Iterable[Data],
    *,
    method: HMC | None = None,
    ess: float = 500,
    seed: int = 0,
    max_evaluations: float = math.inf,
    max_time: float = math.inf,
) -> list[Result]:
    """`sample` for each of several data sets shaped like the problem's, compiled and run as one."""
    _check(problem)
    check_positive("sample_many(ess)", ess)
    Job(caller="sample_many", seed=seed, max_evaluations=max_evaluations, max_time=max_time)
    method = method or HMC()
    problems = [problem.with_data(data) for data in datasets]
    return _run(problems, method, ess, seed, max_evaluations, max_time) if problems else []


def _check(problem: Problem) -> None:
    if not isinstance(problem, Problem):
        raise InputError(f"sample: received a {type(problem).__name__}. Give an rd.Problem.")
    if not problem.differentiable:
        raise InputError(
            "sample: HMC needs gradients. Write the model with jax.numpy and mark it with "
            "@rd.differentiable."
        )


def _run(
    problems: list[Problem], method: HMC, ess: float, seed: int, evaluations: float, seconds: float
) -> list[Result]:
    from retrodict.gradient.chains import Goal
    from retrodict.gradient.hmc import sample_hmc

    goal = Goal(ess, method.max_draws, evaluations, time.monotonic() + seconds)
    return sample_hmc(problems, method, goal, seed)


def _only_short(result: Result) -> bool:
    """Whether its one fault, if it has any, was to miss the ESS that was then asked for."""
    from retrodict.gradient.hmc import TOO_FEW

    return all(warning.startswith(TOO_FEW) for warning in result.warnings)


def _size(result: Result) -> float:
    return min(
        effective_size(values.values).min() for values in result.posterior.data_vars.values()
    )
