"""The most probable parameters of a black box."""

import numpy as np
from scipy import special

from retrodict.errors import InputError
from retrodict.population.evaluator import evaluating
from retrodict.population.optimisation.bowl import Peak
from retrodict.population.optimisation.landscape import Landscape
from retrodict.population.optimisation.summits import Summits
from retrodict.problem.problem import Problem
from retrodict.report.runs import reported
from retrodict.results import answers
from retrodict.results.peaks import Mode, MostProbable
from retrodict.runtime.job import Job


def most_probable(problem: Problem, job: Job) -> MostProbable:
    """Maximise the density of the parameters, or that of z if some prior has no density."""
    require_likelihood(problem, "most_probable")
    with reported(job.out), evaluating(problem, job, kind="most_probable", settings={}) as evaluate:
        landscape = Landscape(evaluate, of_z=not problem.prior.has_density)
        summits = Summits(landscape, job.seed, job.batch)
        summits.find()
        peaks, driver, warnings = summits.peaks, evaluate.driver, summits.warnings
        if len(flat := peaks[0].flat_axes):
            warnings.append(
                f"The peak is not unique: the density hardly changes with {_names(problem, flat)}, "
                "alone or together. Fix a parameter, give it a peaked prior, or use rd.sample."
            )
        weights = special.softmax([_log_mass(landscape, peak) for peak in peaks])
        latents = [landscape.latent(peak.spot.y) for peak in peaks]
        modes = [
            Mode(problem.parameters(z), z, -float(peak.spot.cost), float(weight))
            for z, peak, weight in zip(latents, peaks, weights, strict=True)
        ]
        bounded = _names(problem, np.flatnonzero(landscape.box.touches(peaks[0].spot.y, 1e-12)))
        answer = MostProbable(
            modes,
            "z" if landscape.of_z else "parameters",
            driver.evaluations,
            driver.rounds,
            warnings,
            answers.remarks([bounded], driver.failures),
        )
        answers.store(answer, driver.path, driver.cut_short, parameters=answer.parameters)
    return answer


def require_likelihood(problem: Problem, caller: str) -> None:
    if problem.discrepancy is not None:
        raise InputError(
            f"{caller}: the problem has a discrepancy, and so no density to maximise. Give it a "
            "noise model, or use rd.sample with rd.ABCSubSim()."
        )


def _names(problem: Problem, axes: np.ndarray) -> str:
    prior = problem.prior
    return ", ".join(name for name in prior.names if np.isin(prior.axes([name]), axes).any())


def _log_mass(landscape: Landscape, peak: Peak) -> float:
    """Laplace's approximation, but for a constant. No peak is wider than the prior."""
    y = peak.spot.y
    if not np.isfinite(peak.spot.cost):
        return 0.0
    root = np.vstack([peak.root, np.sqrt(2 * np.pi) * np.eye(len(y))])
    # At a bound only half of the bell is left, and a slope makes it narrower still.
    cut = 3 / np.square(np.linalg.pinv(root, 0)).sum(axis=1) + 2 * np.pi * peak.gradient**2
    root = np.vstack([root, np.diag(cut**0.5 * landscape.box.touches(y, 1e-12))])
    log_likelihood = -peak.spot.cost - landscape.log_prior(landscape.latent(y[None]))[0]
    return log_likelihood + landscape.log_prior_of_y(y) - np.log(np.linalg.svdvals(root)).sum()
