"""From a black-box sampler's last points to its result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from retrodict.population.points import Points
from retrodict.problem.problem import Problem
from retrodict.results.result import RESULT_FILE, Result, load
from retrodict.runtime.driver import Driver

_TOLERATED_LOSS = 0.005
_LISTED_FAILURES = 1000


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
    )
    if driver.path is not None:
        stored = load(driver.path) if (driver.path / RESULT_FILE).exists() else None
        if stored is None or not stored.converged or result.evaluations >= stored.evaluations:
            result.save(driver.path)
    return result


def failure_table(driver: Driver) -> pd.DataFrame:
    """The inputs and message of each failed run, or of the last thousand."""
    return pd.DataFrame(
        {
            f"{name}{list(index)}" if index else name: np.asarray(value)[index].item()
            for name, value in inputs.items()
            for index in np.ndindex(np.shape(value))
        }
        | {"failure": message}
        for inputs, message in driver.failures[-_LISTED_FAILURES:]
    )


def unfinished(problem: Problem, z: np.ndarray, limit: str) -> Outcome:
    """For a run that a limit ended while it had only a guess, `z`, at the posterior."""
    values = np.full((len(z), np.size(problem.observed)), np.nan)
    warning = f"{limit} The draws show only where the search had got to."
    return Outcome(Points(z, values[:, 0], values=values), len(z), warnings=[warning])
