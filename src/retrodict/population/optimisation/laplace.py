"""Laplace's approximation, checked and corrected by importance weights from true runs."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from retrodict.population.evaluator import Evaluator, evaluating
from retrodict.population.mixture import Mixture, log_normal
from retrodict.population.optimisation.landscape import WIDTH, Landscape
from retrodict.population.optimisation.most_probable import require_likelihood
from retrodict.population.optimisation.summits import Summits
from retrodict.population.outcome import Outcome, conclude, unfinished
from retrodict.population.points import Points
from retrodict.population.weights import (
    HEAVY_TAIL,
    effective_size,
    log_mean,
    normalised,
    resample,
    tail_index,
)
from retrodict.problem.problem import Problem
from retrodict.results.result import Result
from retrodict.runtime.driver import Exhausted
from retrodict.runtime.job import Job

_CHECKS = 128  # True runs in a round.
_POOR = 0.2  # The efficiency below which the approximation is given up.


@dataclass(frozen=True)
class Laplace:
    """A normal density in z at each peak, from the Hessian there.

    It only proposes. True runs weigh its draws until they are worth `ess`, and the result has not
    converged if the weights show that the posterior has another shape.
    """

    def sample(self, problem: Problem, ess: float, job: Job) -> Result:
        require_likelihood(problem, "Laplace")
        rng = np.random.default_rng([job.seed, 2])
        with evaluating(
            problem, job, kind="sample", settings={"method": "Laplace"}, ess=ess
        ) as run:
            summits = Summits(Landscape(run, of_z=True), job.seed, job.batch)
            summits.find(hessians=True)
            fit = _mixture(summits)
            if summits.exhausted:
                outcome = unfinished(problem, fit.draw(_CHECKS, rng), summits.warnings[0])
            else:
                outcome = _weighed(run, fit, ess, job.batch or _CHECKS, rng)
                outcome.warnings += summits.warnings
            return conclude(outcome, problem, run.driver, "Laplace", job.seed)


def _mixture(summits: Summits) -> Mixture:
    peaks, roots = summits.peaks, []
    for peak in peaks:
        _, values, vectors = np.linalg.svd(peak.root / WIDTH)
        roots.append(vectors.T / np.maximum(values, 0.5))  # At most twice as wide as the prior.
    masses = np.linalg.slogdet(roots)[1] - np.nan_to_num([peak.spot.cost for peak in peaks])
    means = np.array([summits.landscape.latent(peak.spot.y) for peak in peaks])
    return Mixture(special.softmax(masses) * 0.9 + 0.1 / len(peaks), means, np.array(roots))


def _weighed(
    evaluate: Evaluator, fit: Mixture, ess: float, batch: int, rng: np.random.Generator
) -> Outcome:
    """Draws from the fit with heavier tails, so that mass which it misses shows in the weights."""
    proposal = Mixture.blend([(0.9, fit), (0.1, fit.widened(2.5))])
    parts: list[Points] = []
    warnings: list[str] = []
    while not warnings:
        z = proposal.draw(batch, rng)
        try:
            parts.append(evaluate(z[: evaluate.affordable(batch)]))
        except Exhausted as limit:
            if not parts:
                return unfinished(evaluate.problem, z, str(limit))
            warnings.append(str(limit))
        points = Points.join(parts)
        log_proposal = proposal.log_density(points.z)
        log_weights = points.score + log_normal(points.z) - log_proposal
        size = effective_size(log_weights)
        if len(points) >= _CHECKS and (size < _POOR * len(points) or size >= 1.05 * ess):
            break
        evaluate.driver.announce("weighing", math.ceil((ess / max(size, 1) - 1) * len(points)))
    if not size:
        return unfinished(evaluate.problem, points.z, "The density is zero at every draw.")
    efficiency, tail = size / len(points), tail_index(log_weights)
    verdict = f"efficiency {efficiency:.0%} and Pareto k {tail:.2f} in {len(points):,} true runs"
    if len(points) >= _CHECKS and (efficiency < _POOR or tail > HEAVY_TAIL):
        warnings.append(
            f"Laplace's approximation is poor: its weights have {verdict}. The posterior is far "
            "from normal, so leave `method` out."
        )
    counts = np.bincount(chosen := resample(normalised(log_weights), 3 * len(points), rng))
    return Outcome(
        points[rng.permutation(chosen)],
        ess=float(counts.sum() ** 2 / (counts @ counts)),
        log_evidence=log_mean(log_weights),
        log_evidence_error=math.sqrt(max(1 / size - 1 / len(points), 0)),
        lost=float(normalised(fit.log_density(points.z) - log_proposal) @ points.failed),
        warnings=warnings,
        notes=[] if warnings else [f"The draws were corrected by weights with {verdict}."],
    )
