"""Simulation-based calibration of any method on a user's own problem.

If parameters come from the prior and data from the model, the true value's rank among the draws of
the posterior is uniform (Talts et al., arXiv:1804.06788).
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import special, stats

from retrodict.errors import check_count, check_positive
from retrodict.gradient.methods import GradientMethod
from retrodict.problem.problem import Problem
from retrodict.results import answers, store
from retrodict.results.checks import Check, simulate
from retrodict.results.result import Result
from retrodict.runtime.job import Job
from retrodict.sampling import Method, sample

_FALSE_ALARM_RATE = 0.01
_FIT = "log likelihood"
_BATCH = 20  # Data sets whose results are in memory at once.


def check_calibration(
    problem: Problem,
    *,
    method: Method | None = None,
    datasets: int = 100,
    ess: float = 200,
    seed: int = 0,
    workers: object = None,
) -> Check:
    """Sample the posteriors of simulated data sets, and test the ranks of their true parameters.

    The likelihood is ranked too, since draws that ignore the data rank each parameter correctly.
    The check's `draws` hold the ranks, scaled to lie between 0 and 1.
    """
    check_count("check_calibration(datasets)", datasets, 10)
    check_positive("check_calibration(ess)", ess)
    job = Job(caller="check_calibration", seed=seed, workers=workers)
    z, outputs, simulated = simulate(problem, datasets, job)
    rng, rows, unconverged = np.random.default_rng([seed, 3]), [], 0
    for index, result in enumerate(_results(problem, simulated, method, ess, job)):
        truth = problem.with_data(problem.unflatten(simulated[index]))
        pairs = _quantities(truth, result, z[index : index + 1], outputs[index : index + 1])
        rows.append(
            {name: _rank(*pair, max(1, int(ess) // 2), rng) for name, pair in pairs.items()}
        )
        unconverged += not result.converged
    ranks = {name: np.array([row[name] for row in rows]) for name in rows[0]}
    table = pd.concat(_tests(name, values) for name, values in ranks.items())
    warnings = _warnings(table)
    if unconverged > len(rows) / 10:
        warnings.append(
            f"{unconverged} of the {len(rows)} runs did not converge. Narrow the prior to the data "
            "that you could meet, or choose another method."
        )
    return Check(table, store.dataset(ranks, {"dataset": np.arange(len(rows))}), warnings)


def _results(
    problem: Problem, simulated: np.ndarray, method: Method | None, ess: float, job: Job
) -> Iterator[Result]:
    for start in range(0, len(simulated), _BATCH):
        datasets = map(problem.unflatten, simulated[start : start + _BATCH])
        first = job.seed * len(simulated) + start
        if problem.differentiable and isinstance(method, GradientMethod | None):
            from retrodict.gradient.run import sample_many

            yield from sample_many(problem, datasets, method=method, ess=ess, seed=first)
            continue
        for seed, data in enumerate(datasets, first):
            yield sample(
                problem.with_data(data), method=method, ess=ess, seed=seed, workers=job.workers
            )


def _quantities(
    problem: Problem, result: Result, z: np.ndarray, outputs: np.ndarray
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Each quantity's true value, and its draws (draw, ...)."""
    posterior = result.posterior
    pairs = {
        name: (value[0], np.concatenate(posterior[name].to_numpy()))
        for name, value in problem.prior.batch(z).items()
    }
    if problem.has_residuals and not problem.stochastic:
        stored = result.tree.children["model_output"]
        at = np.concatenate(result.latent[:, stored["draw"].to_numpy()])
        drawn = problem.log_likelihoods(at, store.flat(stored, store.named(problem.data)))
        pairs[_FIT] = problem.log_likelihoods(z, outputs)[0], drawn
    return pairs


def _rank(true: np.ndarray, draws: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """The rank among `count` well-spaced draws, spread at random within its step and its ties."""
    draws = draws[np.linspace(0, len(draws) - 1, min(count, len(draws))).astype(int)]
    below, tied = (draws < true).sum(axis=0), (draws == true).sum(axis=0)
    return (below + (tied + 1) * rng.random(np.shape(true))) / (len(draws) + 1)


def _tests(name: str, ranks: np.ndarray) -> pd.DataFrame:
    """Normal scores of right ranks have mean 0 and sd 1. Three tests share each row's chance."""
    labels = answers.labels(name, ranks.shape[1:])
    count, flat = len(ranks), ranks.reshape(len(ranks), -1)
    scores = special.ndtri(flat)
    shift, spread = scores.mean(axis=0), scores.std(axis=0, ddof=1)
    tail = special.chdtr(count - 1, (count - 1) * spread**2)
    chances = {
        "shift": 2 * special.ndtr(-np.abs(shift) * count**0.5),
        "spread": 2 * np.minimum(tail, 1 - tail),
        "shape": stats.ks_1samp(flat, stats.uniform.cdf, axis=0).pvalue,
    }
    tests = pd.DataFrame(chances, index=labels)
    columns = {"shift": shift, "spread": spread, "coverage": (np.abs(flat - 0.5) < 0.45).mean(0)}
    weakest = {"weakest": tests.idxmin(axis=1), "p": (3 * tests.min(axis=1)).clip(upper=1)}
    return pd.DataFrame(columns | weakest, index=labels)


def _warnings(table: pd.DataFrame) -> list[str]:
    warnings = []
    for name, row in (
        table[table["p"] * len(table) < _FALSE_ALARM_RATE].nsmallest(5, "p").iterrows()
    ):
        fault = {
            "shift": "too low" if row["shift"] > 0 else "too high",
            "spread": "too narrow" if row["spread"] > 1 else "too wide",
            "shape": "wrongly shaped",
        }[row["weakest"]]
        warnings.append(
            f"The draws of {name} are {fault}: their 90% intervals hold the truth in "
            f"{row['coverage']:.0%} of the data sets (p = {row['p']:.1g}). Do not rely on this "
            "method for this problem."
        )
    return warnings
