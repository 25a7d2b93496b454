"""Draw from a problem's posterior."""

import math
import os
import time
from collections.abc import Iterable
from dataclasses import asdict
from numbers import Real

from retrodict.errors import InputError
from retrodict.methods import HMC, check_count
from retrodict.problem.arrays import Data
from retrodict.problem.problem import Problem
from retrodict.results.diagnostics import ess as effective_size
from retrodict.results.result import RESULT_FILE, Result, load
from retrodict.runtime.folder import RunFolder, fingerprint


def sample(
    problem: Problem,
    *,
    method: HMC | None = None,
    ess: float = 500,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    workers: object = None,
    max_evaluations: float = math.inf,
    max_time: float = math.inf,
) -> Result:
    """Sample until every parameter has an effective sample size of `ess` and the chains agree.

    Parameters
    ----------
    out
        A run folder for the result. Running again returns what it holds, if that has converged
        to `ess`, and otherwise samples afresh.
    workers
        Has no effect on HMC, whose chains run as one batch in this process.
    max_evaluations, max_time
        Limits on the model's gradients and on seconds, checked every ten draws. A run that they
        end is returned as not converged.
    """
    method = _checked(
        problem, method, seed, ess=ess, max_evaluations=max_evaluations, max_time=max_time
    )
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
    method = _checked(
        problem, method, seed, ess=ess, max_evaluations=max_evaluations, max_time=max_time
    )
    problems = [problem.with_data(data) for data in datasets]
    return _run(problems, method, ess, seed, max_evaluations, max_time) if problems else []


def _checked(problem: Problem, method: HMC | None, seed: int, **limits: float) -> HMC:
    if not isinstance(problem, Problem):
        raise InputError(f"sample: received a {type(problem).__name__}. Give an rd.Problem.")
    if not problem.differentiable:
        raise InputError(
            "sample: HMC needs gradients. Write the model with jax.numpy and mark it with "
            "@rd.differentiable."
        )
    if not isinstance(method, HMC | None):
        raise InputError(f"sample(method): received {method!r}. Give rd.HMC(), or leave it out.")
    check_count("sample(seed)", seed, 0)
    for name, value in limits.items():
        if not (isinstance(value, Real) and value > 0):
            raise InputError(f"sample({name}): received {value!r}. Give a positive number.")
    return method or HMC()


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
