"""Variational inference, with a check of the answer by importance weights."""

import math

import numpy as np
from scipy import special, stats

from retrodict.errors import InputError
from retrodict.gradient import elbo, start
from retrodict.gradient.checkpoints import Arrays
from retrodict.gradient.curvature import Curvature
from retrodict.gradient.density import Density, parameters
from retrodict.gradient.methods import Variational
from retrodict.gradient.search import STARTS, Search
from retrodict.problem.problem import Problem
from retrodict.results.result import Result

_MAX_FULL = 1000
_LEAST_DRAWS = 4000
_PARETO_LIMIT = 0.7
_TOLERANCE = 0.1  # The error in a mean or an sd that is put up with, in sds.
_ADVICE = "Use rd.HMC()."


def sample(
    problem: Problem, density: Density, method: Variational, ess: float, seed: int
) -> Result:
    rng, dimension = np.random.default_rng(seed), problem.dimension
    full = method.covariance == "full"
    if full and dimension > _MAX_FULL:
        raise InputError(
            f"Variational: a full covariance takes at most {_MAX_FULL} unknowns, and the problem "
            f"has {dimension}. Use rd.Variational(covariance='diagonal') or rd.HMC()."
        )
    search = Search(Curvature(density, rng))
    search.run(STARTS)
    modes = start.modes(search)
    noise = elbo.balanced(max(1024, 16 * dimension * full), dimension, rng)
    fit = elbo.maximise(density, modes[0].frame, noise, full=full, rounds=20)
    white = rng.standard_normal((max(math.ceil(ess), _LEAST_DRAWS), dimension))
    z = fit.frame.position(white)
    log_weights = density(z)[0] + np.vecdot(white, white) / 2 + fit.frame.log_volume
    values = parameters(density.problem, z[None])
    warnings = search.warnings() + check(values, log_weights)
    if not fit.settled:
        warnings.append(f"The fit had not converged when it ended. Raise any limits. {_ADVICE}")
    if len(modes) > 1:
        warnings.append(f"The posterior has {len(modes)} modes, and this fits just one. {_ADVICE}")
    return Result.from_draws(
        values,
        {"log_weight": log_weights[None]},
        latent=z[None],
        problem=problem,
        method="Variational",
        evaluations=density.evaluations,
        rounds=density.rounds,
        warnings=warnings,
        notes=density.notes,
        ess=len(z),
        seed=seed,
    )


def check(values: Arrays, log_weights: np.ndarray) -> list[str]:
    """Warnings from the weights p/q, which turn the draws into those of the true posterior."""
    if not np.isfinite(log_weights).all():
        share = 1 - np.isfinite(log_weights).mean()
        return [f"{share:.1%} of the draws lie where the log density is not finite. {_ADVICE}"]
    weights = special.softmax(log_weights)
    effective, shape = 1 / (weights @ weights), pareto_shape(weights)
    # The shape of a tail says nothing while all the weights are alike.
    if effective < 0.1 * len(weights) or (shape > _PARETO_LIMIT and effective < 0.9 * len(weights)):
        return [
            "The approximation understates the uncertainty: the posterior has mass where it has "
            f"few draws (Pareto k {shape:.2f}; the importance weights leave {effective:.0f} of "
            f"{len(weights)} draws). {_ADVICE}"
        ]
    warnings = []
    for name, draws in values.items():
        white = np.nan_to_num(stats.zscore(draws.reshape(len(weights), -1)))
        shift, spread = (_excess(moment, weights) for moment in (white, white**2))
        if spread.max() > (1 + _TOLERANCE) ** 2 - 1:
            warnings.append(
                f"The approximation understates the uncertainty of {name}: importance weights "
                f"widen it by {math.sqrt(1 + spread.max()) - 1:.0%} or more. {_ADVICE}"
            )
        elif np.abs(shift).max() > _TOLERANCE:
            warnings.append(
                f"The approximation misplaces {name}: importance weights move its mean by "
                f"{np.abs(shift).max():.2f} sd or more. {_ADVICE}"
            )
    return warnings


def pareto_shape(weights: np.ndarray) -> float:
    """The shape k of the largest weights' tail. Their variance is finite only below 0.5."""
    tail = np.sort(weights)[-3 * math.isqrt(len(weights)) :]
    excess = (tail[1:] - tail[0]) / (tail.mean() - tail[0])
    return (
        float(stats.genpareto.fit(excess, 0.5, floc=0)[0]) if excess.all() and tail.std() else 0.0
    )


def _excess(moments: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """How far weighting moves each column's mean, less a standard error of that change."""
    terms = (weights - 1 / len(weights))[:, None] * (moments - moments.mean(axis=0))
    change, error = terms.sum(axis=0), np.sqrt((terms**2).sum(axis=0))
    return np.sign(change) * np.maximum(np.abs(change) - error, 0)
