"""The probability that a margin is negative, however small it is."""

import math
import reprlib
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import InitVar, dataclass, replace
from typing import Any, Literal

import numpy as np

from retrodict.display import verdict_card
from retrodict.errors import InputError, check_count, check_positive
from retrodict.population.evaluator import evaluating
from retrodict.population.outcome import failure_table
from retrodict.population.rare.inputs import LOST_SCORES, Inputs, Margin
from retrodict.population.rare.search import Search
from retrodict.population.weights import resample
from retrodict.report.runs import reported
from retrodict.results.answers import columns, rows, scalars, store, verdict, yields
from retrodict.results.result import Result
from retrodict.results.sheets import write_tables
from retrodict.runtime.driver import Driver, Exhausted
from retrodict.runtime.folder import fingerprint
from retrodict.runtime.job import Folder, Job
from retrodict.runtime.model import Model

SAMPLES_FILE = "samples.csv"
_CHAINS = 50
_MOST_SAMPLES = 2000


@dataclass(repr=False)
class FailureProbability:
    """A failure `probability`, whose standard error is `cov` times as large.

    Attributes
    ----------
    upper_bound
        At about 95%, with `unknown` added. It is the only answer if no failure was seen.
    unknown
        The probability of parameters at which the model gave no margin. It is not in `probability`.
    method
        What gave the estimate.
    levels
        Subset Simulation's thresholds of the `margin`, and the `probability` of lying below each.
    samples
        Equally weighted parameters that fail, with a leading axis of samples.
    """

    probability: float
    cov: float
    upper_bound: float
    unknown: float
    method: str
    evaluations: int
    rounds: int
    warnings: list[str]
    notes: list[str]
    levels: list[dict[str, float]]
    failing: InitVar[dict[str, np.ndarray]]

    def __post_init__(self, failing: dict[str, np.ndarray]) -> None:
        self.samples = failing  # Not a field, since they are stored apart from the rest.

    @property
    def converged(self) -> bool:
        return not self.warnings

    def summary(self) -> str:
        """The verdict in words, the estimate, and where the parameters lie when they fail."""
        lines = verdict(self.warnings, self.notes)
        cost = f"{self.evaluations:,} evaluations in {self.rounds:,} rounds"
        if not self.probability > 0:
            bound = f"Failure probability below {self.upper_bound:.2g}"
            return "\n".join([*lines, f"{bound}, from {cost}."])
        lines.append(
            f"Failure probability {self.probability:.3g} ± {self.probability * self.cov:.2g} "
            f"(c.o.v. {self.cov:.2g}), by {self.method}, from {cost}."
        )
        means, sds = (
            scalars({name: statistic(v, axis=0) for name, v in self.samples.items()})
            for statistic in (np.mean, np.std)
        )
        table = [[name, f"{mean:.4g}", f"{sds[name]:.3g}"] for name, mean in means.items()]
        return "\n".join([*lines, "", *columns([["at failure", "mean", "sd"], *table], "samples")])

    def __repr__(self) -> str:
        state = "converged" if self.converged else "not converged"
        return f"<FailureProbability {self.probability:.3g}, c.o.v. {self.cov:.2g}, {state}>"

    def _repr_html_(self) -> str:
        return verdict_card(self)


def failure_probability(
    margin: Model,
    prior: Mapping[str, Any] | Result,
    *,
    cov: float = 0.1,
    method: Literal["importance", "subset"] = "importance",
    failed_runs: Literal["unknown", "safe", "failure"] = "unknown",
    seed: int = 0,
    out: Folder | None = None,
    workers: object = None,
    batch: int | None = None,
    reuse: Folder | list[Folder] | None = None,
    max_evaluations: float = math.inf,
    max_time: float = math.inf,
    progress: Callable[[Any], None] | None = None,
) -> FailureProbability:
    """Estimate the probability that `margin(p)` is negative, to a relative error of `cov`.

    Parameters
    ----------
    margin
        A model that returns one number.
    prior
        A prior for each parameter's name, or a `Result`, whose posterior is then used.
    method
        "importance" follows Subset Simulation with a wider search and importance sampling.
        "subset" repeats Subset Simulation alone.
    failed_runs
        What a run that raises or returns NaN means. If that is "unknown", their probability is
        stated apart, with a warning where it matters.
    batch
        Subset Simulation's chains, and so the runs in its rounds. Other rounds are larger.

    The other arguments are those of `sample`. Running again in `out` resumes, also for a smaller
    `cov`.
    """
    job = Job(
        caller="failure_probability",
        seed=seed,
        out=out,
        workers=workers,
        batch=batch,
        reuse=reuse,
        max_evaluations=max_evaluations,
        max_time=max_time,
        progress=progress,
    )
    _check(margin, cov, method, failed_runs, batch)
    inputs = Inputs.of(prior)
    settings = {"method": method, "cov": cov, "failed_runs": failed_runs}
    identity = fingerprint(inputs.identity(), method)
    with reported(out), ExitStack() as stack:
        driver = Driver(margin, job, kind=job.caller, identity=identity, settings=settings)
        drivers, likelihood = [stack.enter_context(driver)], None
        if inputs.problem is not None and method == "importance":
            folder = driver.path and driver.path / "likelihood"
            own = replace(job, out=folder, reuse=None, progress=None)
            likelihood = stack.enter_context(
                evaluating(inputs.problem, own, kind="likelihood", settings={})
            )
            drivers.append(likelihood.driver)
        evaluate = Margin(inputs, driver, failed_runs, seed)
        search = Search(evaluate, likelihood, cov, batch or _CHAINS, np.random.default_rng(seed))
        if isinstance(prior, Result) and not prior.converged:
            search.warnings.append("The posterior had not converged. See its warnings.")
        try:
            if not search.run(method == "importance"):
                search.warnings.append(_unfinished(search))
        except Exhausted as limit:
            search.warnings.append(str(limit))
        answer = _conclude(search, drivers)
        _save(answer, driver, any(each.cut_short for each in drivers))
        return answer


def _check(margin: object, cov: float, method: str, failed_runs: str, batch: int | None) -> None:
    if not callable(margin):
        raise InputError(
            f"failure_probability(margin): received {reprlib.repr(margin)}. Give a function of "
            "the dict of parameters, which is negative for failure."
        )
    check_positive("failure_probability(cov)", cov)
    if cov >= 1:
        raise InputError(f"failure_probability(cov): received {cov}. Give a share: 0.1 is 10%.")
    if batch is not None:
        check_count("failure_probability(batch)", batch, 20)
    choices = (
        ("method", method, ["importance", "subset"]),
        ("failed_runs", failed_runs, [*LOST_SCORES]),
    )
    for name, given, valid in choices:
        if given not in valid:
            raise InputError(
                f"failure_probability({name}): received {given!r}. Give one of {valid}."
            )


def _unfinished(search: Search) -> str:
    if search.best.probability:
        return (
            "Failures were seen, but too few to give their probability. Give a margin that falls "
            "steadily towards failure, or a larger batch=."
        )
    return (
        f"No failure was seen. Its probability is below about {search.bound:.1g}, unless the "
        "margin hides a region that it does not fall towards. Check that it can be negative."
    )


def _conclude(search: Search, drivers: list[Driver]) -> FailureProbability:
    best, warnings, notes = search.best, list(search.warnings), list(search.notes)
    error = math.sqrt(best.variance)
    if search.extrapolated:
        warnings.append(
            "Too few of the posterior's draws fail, so the estimate is that of a normal fitted to "
            "them, and can be wrong by orders of magnitude. Sample to a larger ess, or let the "
            "likelihood correct it: use the default method, and give a loaded result its problem "
            "with rd.Result(result.tree, problem)."
        )
    if failures := drivers[0].failures:
        runs = (
            f"{len(failures):,} runs gave no margin (the first: {failures[0][1].splitlines()[0]})"
        )
        if search.unknown > 0.25 * search.cov * best.probability:
            warnings.append(
                f"{runs}. Their parameters have a probability of about {search.unknown:.2g}, "
                'which the estimate leaves out. Mend the model, or declare failed_runs="safe" or '
                '"failure".'
            )
        else:
            notes.append(f"{runs}. Their meaning is declared, or they are too unlikely to matter.")
    if len(drivers) > 1 and drivers[1].evaluations:
        notes.append(f"{drivers[1].evaluations:,} of the evaluations are of the likelihood.")
    bound = best.probability * math.exp(1.645 * error) if best.probability > 0 else search.bound
    count = min(len(best.z), _MOST_SAMPLES)
    z = best.z[resample(best.weights, count, search.rng)] if count else best.z
    return FailureProbability(
        probability=best.probability,
        cov=error,
        upper_bound=min(1.0, bound + search.unknown),
        unknown=search.unknown,
        method=best.method,
        evaluations=sum(driver.evaluations for driver in drivers),
        rounds=sum(driver.rounds for driver in drivers),
        warnings=warnings,
        notes=notes,
        levels=search.levels,
        failing=search.margin.inputs.parameters(search.rng.permutation(z)),
    )


def _save(answer: FailureProbability, driver: Driver, cut_short: bool) -> None:
    if driver.path is None or yields(answer, driver.path, cut_short):
        return
    tables = {SAMPLES_FILE: rows(answer.samples), "failures.csv": failure_table(driver)}
    write_tables(driver.path, tables)
    store(answer, driver.path, samples=SAMPLES_FILE)
