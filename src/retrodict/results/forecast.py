"""Predictions under new conditions, with the uncertainty of the parameters and of the noise."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from retrodict.errors import InputError
from retrodict.problem import outputs
from retrodict.problem.arrays import Data
from retrodict.problem.experiment import Trial, checked_conditions
from retrodict.problem.groups import grouped
from retrodict.problem.noise import Noise
from retrodict.problem.observations import Observations
from retrodict.problem.problem import Problem
from retrodict.runtime.calls import Caller, Request, Run
from retrodict.runtime.driver import Driver
from retrodict.runtime.folder import fingerprint
from retrodict.runtime.job import Job
from retrodict.runtime.model import Estimate

_FIRST_RUNS = 4

Evaluate = Callable[[list[Request]], list[list[Run]]]


def forecast(
    problem: Problem,
    z: np.ndarray,
    conditions: Mapping[str, Any],
    experiment: str | None,
    noise: bool | Noise,
    job: Job,
) -> tuple[Data, int]:
    """Predictions (draw, ...) at posterior draws z, and how many draws were left out as failed.

    Each draw follows the named experiment. With none named, the draws take the experiments in
    turn, with their own parameters drawn afresh.
    """
    rng = np.random.default_rng([job.seed, 1])
    trials = _trials(problem, checked_conditions("predict(conditions)", conditions), experiment)
    if experiment is None:
        own = problem.prior.axes(name for trial in trials for name in trial.prior)
        z[:, own] = rng.standard_normal((len(z), len(own)))
    trials, seeds = trials[: len(z)], rng.integers(2**52, size=len(z))
    turns = [np.arange(len(z))[start :: len(trials)] for start in range(len(trials))]
    shares = [problem.prior.batch(z[rows]) for rows in turns]
    requests = [
        trial.request(share, problem.withheld, len(rows), seeds[rows])
        for trial, share, rows in zip(trials, shares, turns, strict=True)
    ]
    with _evaluator(problem, trials, job) as evaluate:
        runs = _run(problem, trials, requests, noise, evaluate)
    layout = _layout(trials, runs)
    values = np.empty((len(z), sum(group.size for group in grouped(layout).values())))
    failures: dict[int, str] = {}
    for trial, share, rows, answers in zip(trials, shares, turns, runs, strict=True):
        found = outputs.read(answers, trial, layout)
        failures |= {int(rows[row]): text for row, text in found.failures.items()}
        observations = _observations(problem, trial, layout, noise)
        extra = problem.unseen_variance(found.variances)
        with np.errstate(invalid="ignore"):
            values[rows] = observations.draw(share, found.values, extra, rng)
    _report(failures, len(z))
    return observations.unflatten(np.delete(values, list(failures), axis=0)), len(failures)


def _trials(problem: Problem, conditions: dict[str, Any], experiment: str | None) -> list[Trial]:
    """The experiments to follow, under the new conditions."""
    known = {name for trial in problem.trials for name in trial.conditions}
    if known and (unknown := conditions.keys() - known):
        raise InputError(
            f"predict(conditions): received {min(unknown)!r}, but the experiments have the "
            f"conditions {sorted(known)}. Correct the name, or give it to the experiments too."
        )
    trials = [t.under(conditions) for t in problem.trials if experiment in (None, t.name)]
    for name in sorted(known - conditions.keys()):
        if len({fingerprint(trial.conditions.get(name)) for trial in trials}) > 1:
            raise InputError(
                f"predict(conditions): does not give {name!r}, which differs between the "
                "experiments. Give it, or choose one to follow with experiment=."
            )
    return trials


@contextmanager
def _evaluator(problem: Problem, trials: list[Trial], job: Job) -> Iterator[Evaluate]:
    if problem.differentiable:
        yield lambda requests: [
            _compiled(problem, trial, request)
            for trial, request in zip(trials, requests, strict=True)
        ]
        return
    identity = fingerprint(problem.identity(), [trial.conditions for trial in trials])
    settings = {"seed": job.seed}
    with Driver(
        problem.function, job, kind="predict", identity=identity, settings=settings, allow_nan=True
    ) as driver:
        yield lambda requests: driver.evaluate(*requests)


def _compiled(problem: Problem, trial: Trial, request: Request) -> list[Run]:
    import jax

    compiled = jax.jit(lambda p: outputs.call(problem.function, trial, p, None))

    def model(p: dict[str, np.ndarray]) -> Any:
        value, variance = compiled(p)
        return value if variance is None else Estimate(value, variance)

    return Caller(model, False, False)(Request(request.parameters, seeds=request.seeds))


def _run(
    problem: Problem,
    trials: list[Trial],
    requests: list[Request],
    noise: bool | Noise,
    evaluate: Evaluate,
) -> list[list[Run]]:
    """All the runs. If the noise fits only some outputs, a few first runs show whether it does."""
    noises = [noise if isinstance(noise, Noise) else trial.noise for trial in trials]
    if problem.differentiable or not noise or not any(n and n.is_pointwise for n in noises):
        return evaluate(requests)
    first = evaluate([r.take(np.arange(r.size)[:_FIRST_RUNS]) for r in requests])
    if any(run.failure is None for runs in first for run in runs):
        for trial in trials:
            _observations(problem, trial, _layout(trials, first), noise)
    rest = evaluate([r.take(np.arange(r.size)[_FIRST_RUNS:]) for r in requests])
    return [head + tail for head, tail in zip(first, rest, strict=True)]


def _layout(trials: list[Trial], runs: list[list[Run]]) -> Data:
    """Stand-in data shaped like the output. Those missing from the real data still are."""
    values = [grouped(run.value) for answers in runs for run in answers if run.failure is None]
    if not values:
        raise InputError(f"predict: every run failed. The first said: {runs[0][0].failure}")
    groups = {}
    for name, value in values[0].items():
        groups[name] = np.zeros(np.shape(value))
        for data in (grouped(trial.data).get(name) for trial in trials):
            if data is not None and data.shape == np.shape(value):
                groups[name][np.isnan(data)] = np.nan
    return groups.get(None, groups)


def _observations(
    problem: Problem, trial: Trial, layout: Data, noise: bool | Noise
) -> Observations:
    chosen = noise if isinstance(noise, Noise) else trial.noise if noise else None
    try:
        arguments = {} if chosen is None else chosen.by_group(list(grouped(layout)), trial.names)
        return Observations(layout, arguments, problem.parameters(np.zeros(problem.dimension)))
    except InputError as error:
        if chosen is noise:
            raise
        raise InputError(
            f"predict: the noise{trial.place} does not fit the new output. Pass noise=False, "
            f"noise=rd.Noise(...) for the new points, or another experiment=. {error}"
        ) from error


def _report(failures: dict[int, str], draws: int) -> None:
    if failures:
        first = failures[min(failures)]
        if len(failures) == draws:
            raise InputError(f"predict: every run failed. The first said: {first}")
        warnings.warn(
            f"predict: {len(failures)} of {draws} runs failed and are left out, so the spread may "
            f"be too narrow. The first said: {first.splitlines()[0]}",
            RuntimeWarning,
            stacklevel=4,
        )
