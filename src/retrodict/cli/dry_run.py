"""One run of a study's model, and what the whole study would cost at that pace."""

import numpy as np

from retrodict.cli.methods import Plan
from retrodict.errors import InputError
from retrodict.runtime.calls import Caller, Request, Run
from retrodict.runtime.model import declared, is_stochastic, is_vectorized
from retrodict.runtime.pools import Needs, local_count
from retrodict.runtime.slurm import Slurm
from retrodict.runtime.status import duration

_SHOWN = 6


def rehearse(plan: Plan) -> str:
    """Run each experiment once in this process, with no run folder. A failure is bad input."""
    runs = [_run(plan, request) for request in plan.trial]
    lines = [
        f"A run at {_point(request)} took {run.seconds:.3g} s and gave {_output(run)}."
        for request, run in zip(plan.trial, runs, strict=True)
    ]
    if plan.problem is not None and plan.problem.discrepancy is None:
        outputs = plan.problem.collect([[run] for run in runs])
        for failure in outputs.failures.values():
            raise InputError(f"The trial run failed. {failure}")
        if plan.problem.data is not None:
            known = np.isfinite(plan.problem.observed)
            lines.append(
                f"That fits the shape of the {known.sum():,} data, {_some(plan.problem.observed)}."
            )
    return "\n".join([*lines, _cost(plan, runs)])


def _run(plan: Plan, request: Request) -> Run:
    model = plan.model
    if prepare := declared(model, "prepare"):
        model = prepare(list(request.point(0)), None)
    (run,) = Caller(model, is_vectorized(plan.model), is_stochastic(plan.model))(request)
    if run.failure is not None:
        if plan.problem is not None:
            plan.problem.check_failure(run.failure)
        raise InputError(f"The trial run at {_point(request)} failed. {run.failure}")
    return run


def _cost(plan: Plan, runs: list[Run]) -> str:
    if plan.points is None:
        count, opening = 1000.0, "This method's number of runs cannot be foreseen. Each 1,000 take"
    else:
        count = min(plan.points * len(runs), plan.run.max_evaluations)
        opening = f"Expect roughly {float(f'{count:.2g}'):,.0f} runs, which take"
    seconds = count * np.mean([run.seconds for run in runs])
    if not (slots := _slots(plan)):
        return f"{opening} {duration(seconds)} one after another, shared among the workers."
    text = f"{opening} about {duration(seconds / slots)}, {slots} at a time."
    if plan.points is not None and seconds / slots > plan.run.max_time:
        text += " That is more than max_time, so the study will have to be resumed."
    return text


def _slots(plan: Plan) -> int:
    """How many runs go side by side, or 0 if only a scheduler knows."""
    workers, needs = plan.run.workers, Needs.of(declared(plan.model, "resources"))
    if isinstance(workers, Slurm):
        return workers.jobs * needs.fit(workers.cores, workers.gpus, "a SLURM job")
    return 0 if isinstance(workers, str) else local_count(workers, needs)


def _point(request: Request) -> str:
    return ", ".join(f"{name} = {_some(value)}" for name, value in request.point(0).items())


def _output(run: Run) -> str:
    if isinstance(run.value, dict):
        return ", ".join(f"{name} = {_some(value)}" for name, value in run.value.items())
    return _some(run.value)


def _some(value: object) -> str:
    if isinstance(value, str):
        return repr(value)
    numbers = [f"{number:.4g}" for number in np.ravel(np.asarray(value, dtype=float))]
    if len(numbers) > _SHOWN:
        numbers[_SHOWN - 2 : -1] = ["..."]
    return f"[{', '.join(numbers)}]" if np.ndim(np.asarray(value)) else numbers[0]
