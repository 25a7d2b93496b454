"""From a black-box sampler's last points to its result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from retrodict.population.points import Points
from retrodict.problem.problem import Problem
from retrodict.results.answers import scalars
from retrodict.results.keeping import keep
from retrodict.results.result import Result
from retrodict.runtime.driver import Driver

_TOLERATED_LOSS = 0.005
_LISTED_FAILURES = 1000
_LONGEST_CONDITION = 16
_ROUNDING = 1e-12  # Noise below this share of the data is lost in a model's arithmetic.


@dataclass
class Outcome:
    """Equally weighted `points`, worth `ess` independent draws.

    `lost` is the share of the posterior that lies where the model fails, had it worked there.
    """

    points: Points
    ess: float
    log_evidence: float | None = None
    log_evidence_error: float | None = None
    lost: float = 0.0
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    stages: Sequence[Mapping[str, float | str]] = ()


def conclude(outcome: Outcome, problem: Problem, driver: Driver, method: str, seed: int) -> Result:
    """The result, which is also stored in the run folder unless that holds a better one."""
    points, warnings, notes = outcome.points, list(outcome.warnings), list(outcome.notes)
    if problem.failures != "impossible" and outcome.lost > _TOLERATED_LOSS:
        warnings.append(
            f"The model fails inside the posterior, on about {outcome.lost:.1%} of it, and the "
            "draws leave that part out. See result.failures, then mend the model or, if those "
            'parameters cannot be true, declare failures="impossible".'
        )
    elif driver.failures:
        notes.append("Parameters at which the model failed were rejected: see result.failures.")
    if _noise_vanishes(problem, points):
        warnings.append(
            "The fitted noise has shrunk to rounding error: the model matches the data exactly, "
            "so there is no proper posterior. Add noise to made-up data, or fix the noise level."
        )
    result = Result.from_draws(
        {name: values[None] for name, values in problem.prior.batch(points.z).items()},
        {"log_likelihood": points.score[None]} if problem.discrepancy is None else {},
        latent=points.z[None],
        problem=problem,
        method=method,
        evaluations=driver.evaluations,
        rounds=driver.rounds,
        warnings=warnings,
        seed=seed,
        log_evidence=outcome.log_evidence,
        log_evidence_error=outcome.log_evidence_error,
        outputs=None if points.values is None else points.values[None],
        variances=None if points.variances is None else points.variances[None],
        ess=outcome.ess,
        notes=notes,
        tables={"stages": pd.DataFrame(outcome.stages), "failures": failure_table(driver)},
        failed=len(driver.failures),
    )
    if driver.path is not None:
        keep(result, driver.path, cut_short=driver.cut_short)
    return result


def _noise_vanishes(problem: Problem, points: Points) -> bool:
    if not (problem.has_residuals and problem.observations.names) or points.values is None:
        return False
    if problem.stochastic or points.variances is not None:
        return False
    seen = ~np.isnan(problem.observed)
    variances = problem.variances(points.z[:1], points.values[:1])[0, seen]
    return bool(np.sqrt(variances.max()) < _ROUNDING * abs(problem.observed[seen]).max())


def failure_table(driver: Driver) -> pd.DataFrame:
    """The inputs and message of each failed run, or of the last thousand."""

    def listed(name: str, value: Any) -> bool:
        # A column for each point of a grid says nothing, and takes minutes to store.
        return name not in driver.conditions or np.size(value) <= _LONGEST_CONDITION

    return pd.DataFrame(
        scalars({k: v for k, v in inputs.items() if listed(k, v)}) | {"failure": message}
        for inputs, message in driver.failures[-_LISTED_FAILURES:]
    )


def unfinished(problem: Problem, z: np.ndarray, limit: str) -> Outcome:
    """For a run that a limit ended while it had only a guess, `z`, at the posterior."""
    values = np.full((len(z), np.size(problem.observed)), np.nan)
    warning = f"{limit} The draws show only where the search had got to."
    return Outcome(Points(z, values[:, 0], values=values), len(z), warnings=[warning])
