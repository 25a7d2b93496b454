"""Prior and posterior predictive checks: do simulated data look like the measured ones?"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from retrodict.errors import InputError, check_count
from retrodict.problem.outputs import Outputs
from retrodict.problem.problem import Problem
from retrodict.results import predictive, store
from retrodict.results.result import Result
from retrodict.runtime.driver import Driver
from retrodict.runtime.job import Folder, Job

Statistics = Mapping[str, Callable[[np.ndarray], float]]

STATISTICS: Statistics = {
    "mean": np.mean,
    "sd": np.std,
    "min": np.min,
    "max": np.max,
    "roughness": lambda values: float(np.abs(np.diff(values, prepend=values[0])).mean()),
}
_SURPRISE = 0.005  # On each side.
_LEAST_DRAWS = 200


@dataclass(frozen=True)
class Check:
    """A table of evidence, the draws behind it, and a sentence for each fault found."""

    table: pd.DataFrame
    draws: xr.Dataset
    warnings: list[str]

    @property
    def passed(self) -> bool:
        return not self.warnings

    def summary(self) -> str:
        lines = ["Passed." if self.passed else "Failed.", *(f"- {w}" for w in self.warnings)]
        return "\n".join(
            [*lines, "", self.table.to_string(float_format="{:.3g}".format, max_rows=40)]
        )


def check_prior(
    problem: Problem,
    *,
    statistics: Statistics = STATISTICS,
    draws: int = 400,
    seed: int = 0,
    workers: object = None,
    out: Folder | None = None,
) -> Check:
    """Compare the data with data simulated from the prior.

    Each of `statistics` maps a group's values, flat and without the missing ones, to a number.
    """
    check_count("check_prior(draws)", draws, _LEAST_DRAWS)
    job = Job(caller="check_prior", seed=seed, workers=workers, out=out)
    _, _, simulated = simulate(problem, draws, job)
    replicas = store.named(problem.unflatten(simulated))
    advice = "Check the units, and widen or move the prior."
    check = _compare(store.named(problem.data), replicas, statistics, advice)
    if failed := draws - len(simulated):
        check.warnings.append(
            f"The model gave no finite output at {failed} of {draws} draws from the prior. Narrow "
            "the prior, unless those parameters are meant to be impossible."
        )
    return check


def check_posterior(result: Result, *, statistics: Statistics = STATISTICS, seed: int = 0) -> Check:
    """Compare the data with data simulated from the posterior. It never runs a black box."""
    if not isinstance(result, Result) or "observed_data" not in result.tree.children:
        raise InputError(
            "check_posterior: needs the result of a problem with a model and data. Give what "
            "rd.sample or rd.load returned for one."
        )
    replicas = result.predict(seed=seed)
    if isinstance(replicas, xr.DataArray):
        replicas = replicas.to_dataset(name=store.UNGROUPED)
    observed = result.tree.children["observed_data"].data_vars
    return _compare(
        {str(name): values.to_numpy() for name, values in observed.items()},
        {str(name): values.to_numpy() for name, values in replicas.items()},
        statistics,
        "The model or its noise cannot explain that feature of the data.",
    )


def simulate(problem: Problem, count: int, job: Job) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Draws z from the prior, with their flat outputs and noisy data. Failed runs are left out."""
    if not isinstance(problem, Problem) or problem.data is None:
        raise InputError(
            f"{job.caller}: simulates data, so it needs an rd.Problem with a prior, model and data."
        )
    rng = np.random.default_rng([job.seed, 2])
    z = rng.standard_normal((count, problem.dimension))
    outputs = _outputs(problem, z, job, rng)
    noisy = outputs.values
    if problem.has_residuals:
        observations, extra = problem.observations, problem.unseen_variance(outputs.variances)
        with np.errstate(all="ignore"):
            noisy = observations.draw(problem.prior.batch(z, observations.names), noisy, extra, rng)
    missing = np.isnan(problem.observed)
    good = (np.isfinite(noisy) | missing).all(axis=1)
    if not good.any():
        cause = next(iter(outputs.failures.values()), None) or problem.explain(z[0])
        raise InputError(f"{job.caller}: the model failed at every draw from the prior. {cause}")
    return z[good], outputs.values[good], np.where(missing, np.nan, noisy)[good]


def _outputs(problem: Problem, z: np.ndarray, job: Job, rng: np.random.Generator) -> Outputs:
    if problem.differentiable:
        return predictive.compute(problem, z, rng)
    requests = problem.requests(z, rng.integers(2**52, size=len(z)))
    with Driver(
        problem.function,
        job,
        kind="simulate",
        identity=problem.identity(),
        settings={},
        allow_nan=True,
    ) as driver:
        return problem.collect(driver.evaluate(*requests))


def _compare(
    observed: dict[str, np.ndarray],
    replicas: dict[str, np.ndarray],
    statistics: Statistics,
    advice: str,
) -> Check:
    if not (
        isinstance(statistics, Mapping) and statistics and all(map(callable, statistics.values()))
    ):
        raise InputError(
            f"statistics: received {statistics!r}. Give functions by name, as {{'max': np.max}}."
        )
    rows, warnings = {}, []
    for group, data in observed.items():
        present = ~np.isnan(data)
        for name, statistic in statistics.items() if present.any() else ():
            seen = float(statistic(data[present]))
            expected = np.array([statistic(replica[present]) for replica in replicas[group]])
            below = (expected < seen).mean() + (expected == seen).mean() / 2
            low, high = np.quantile(expected, [0.05, 0.95])
            rows[group, name] = {"observed": seen, "5%": low, "95%": high, "share_below": below}
            if min(below, 1 - below) < _SURPRISE:
                warnings.append(
                    f"The {name} of {group} is {seen:.3g}, and nine in ten simulations give "
                    f"{low:.3g} to {high:.3g}. {advice}"
                )
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis(["group", "statistic"])
    count = len(next(iter(replicas.values())))
    return Check(table, store.dataset(replicas, {"draw": np.arange(count)}), warnings)
