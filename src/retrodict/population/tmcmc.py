"""Transitional Markov chain Monte Carlo (Ching and Chen, 2007), with chains of equal length."""

from dataclasses import asdict
from functools import partial

import numpy as np
from scipy import optimize, special

from retrodict.errors import InputError
from retrodict.population.evaluator import Evaluator, evaluating
from retrodict.population.methods import TMCMC
from retrodict.population.outcome import Outcome, conclude, unfinished
from retrodict.population.points import Points
from retrodict.population.staged import Stage, family_size, stages
from retrodict.population.tempering import MixtureKernel, Tempering
from retrodict.problem.problem import Problem
from retrodict.results.result import Result
from retrodict.runtime.driver import Exhausted
from retrodict.runtime.folder import atomic
from retrodict.runtime.job import Job

_UNMIXED = 0.6  # A correlation with the starts that leaves a stage in doubt.
_STUCK = 0.85  # One at which further stages would only waste runs.


def sample(method: TMCMC, problem: Problem, ess: float, job: Job) -> Result:
    settings = {"method": "TMCMC", **asdict(method)}
    aims = {"ess": ess, "max_stages": settings.pop("max_stages")}
    with evaluating(problem, job, kind="sample", settings=settings, **aims) as evaluate:
        outcome = temper(method, evaluate, ess, np.random.default_rng(job.seed))
        return conclude(outcome, problem, evaluate.driver, "TMCMC", job.seed)


def temper(method: TMCMC, evaluate: Evaluator, ess: float, rng: np.random.Generator) -> Outcome:
    kernel, rule = MixtureKernel(evaluate, rng), Tempering(method.variation)
    rows: list[dict[str, float]] = []
    outcome = None
    try:
        for stage in stages(_prior(method, evaluate, rng), 0.0, rule, kernel, rng):
            rows.append(_record(stage, len(rows), kernel, evaluate))
            outcome = Outcome(stage.points, family_size(stage.points.z, stage.family), stages=rows)
            if stage.level < 1 and len(rows) > method.max_stages:
                evaluate.driver.stop("The run reached TMCMC(max_stages=). Raise it")
            if kernel.correlation > _STUCK:
                _judge_mixing(outcome, kernel.correlation)
                return outcome
        assert outcome is not None
        posterior = partial(rule.log_factor, level=1.0)
        # The last stage's chains go on, since these draws are the ones that count.
        kept = [kernel.again(stage.points, posterior)]
        outcome.points, outcome.ess = kept[0], family_size(kept[0].z, stage.family)
        _judge(outcome, stage, kernel)
        while outcome.ess < ess and not outcome.warnings:
            evaluate.driver.announce("more draws", _guess(method, evaluate, ess / outcome.ess - 1))
            kept.append(kernel.again(kept[-1], posterior))
            outcome.points = Points.join(kept)
            outcome.ess = family_size(outcome.points.z, np.tile(stage.family, len(kept)))
            _judge_mixing(outcome, kernel.correlation)
    except Exhausted as limit:
        if outcome is None:
            z = rng.standard_normal((method.population, evaluate.problem.dimension))
            return unfinished(evaluate.problem, z, str(limit))
        short = f"The likelihood's exponent is only {stage.level:.2g}, so the draws are too wide."
        outcome.warnings.append(f"{limit} {short}" if stage.level < 1 else str(limit))
    return outcome


def _prior(method: TMCMC, evaluate: Evaluator, rng: np.random.Generator) -> Points:
    evaluate.driver.announce("stage 0", _guess(method, evaluate, 12))
    points = evaluate(rng.standard_normal((method.population, evaluate.problem.dimension)))
    if (possible := np.isfinite(points.score).sum()) < 2:
        raise InputError(
            f"The likelihood is above zero at {possible} of {method.population} draws from the "
            "prior. Narrow the prior to where the model works, or raise TMCMC(population=)."
            + evaluate.first_failure()
        )
    return points


def _guess(method: TMCMC, evaluate: Evaluator, stages: float) -> int:
    return int(3 * stages * method.population * evaluate.cost)


def _record(
    stage: Stage, index: int, kernel: MixtureKernel, evaluate: Evaluator
) -> dict[str, float]:
    """Save a stage, announce the next, and give its row of the table."""
    driver, points = evaluate.driver, stage.points
    if driver.path is not None:
        (driver.path / "stages").mkdir(exist_ok=True)
        with atomic(driver.path / "stages" / f"{index:03d}.npz") as file:
            np.savez(file, latent=points.z, log_likelihood=points.score, exponent=stage.level)
    # Exponents grow by a steady factor, of about e in a few dimensions.
    left = 1 - np.log(stage.level or 1e-5)
    driver.announce(
        f"stage {index + 1}, exponent {stage.level:.2g}",
        int(3 * left * len(points) * evaluate.cost),
    )
    return {
        "exponent": stage.level,
        "log_mass": stage.log_mass,
        "correlation": kernel.correlation,
        "evaluations": driver.evaluations,
    }


def _judge(outcome: Outcome, stage: Stage, kernel: MixtureKernel) -> None:
    """Estimate the evidence in two ways, and see what failures have cut off."""
    product, bridge = (stage.log_mass, stage.variance), _bridge(kernel, outcome.ess)
    estimate, variance = min(product, bridge, key=lambda pair: pair[1])
    outcome.log_evidence, outcome.log_evidence_error = estimate, float(np.sqrt(variance))
    # The product errs low when chains lag. If it is high, the last stages have lost some mass.
    if product[0] - bridge[0] > 4.5 * np.sqrt(product[1] + bridge[1]):
        outcome.warnings.append(
            f"The stages give a log evidence of {product[0]:.2f}, but the last stage's proposals "
            f"give {bridge[0]:.2f}. Raise TMCMC(population=)."
        )
    _judge_mixing(outcome, kernel.correlation)
    inside = kernel.drawn.log_proposal > np.quantile(kernel.ended.log_proposal, 0.005)
    outcome.lost = float((kernel.lost & inside).sum() / max(inside.sum(), 1))


def _judge_mixing(outcome: Outcome, correlation: float) -> None:
    if correlation > _UNMIXED:
        outcome.warnings.append(
            f"The chains hardly moved (correlation {correlation:.2f} with their starts). The model "
            "may be too noisy, or the posterior too thin or in too many pieces. Raise "
            "TMCMC(population=), or reparametrise."
        )


def _bridge(kernel: MixtureKernel, ess: float) -> tuple[float, float]:
    """Meng and Wong's estimate of the log evidence, and its variance, at no further run."""
    drawn, ended = (np.subtract(*overlap) for overlap in (kernel.drawn, kernel.ended))
    if np.isfinite(drawn).sum() < 10:
        return 0.0, np.inf
    odds = np.log(ess / len(drawn))

    def terms(log_evidence: float) -> tuple[np.ndarray, np.ndarray]:
        return special.expit(drawn + odds - log_evidence), special.expit(
            log_evidence - odds - ended
        )

    def imbalance(log_evidence: float) -> float:
        from_drawn, from_ended = terms(log_evidence)
        return from_drawn.sum() - ess * from_ended.mean()

    root = optimize.brentq(imbalance, ended.min() - 50, max(ended.max(), drawn.max()) + 50)
    relative = [part.var() / (part.mean() ** 2 + 1e-300) for part in terms(root)]
    return root, relative[0] / len(drawn) + relative[1] / ess
