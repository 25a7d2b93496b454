"""HMC on problems that bring their own target, through `hmc_start`."""

import math
from typing import Any

import numpy as np

from retrodict.gradient import verdict
from retrodict.gradient.chains import Goal, run_chains
from retrodict.gradient.checkpoints import Checkpoints
from retrodict.gradient.density import parameters
from retrodict.results.result import Result

CHAINS = 8


def sample(
    problems: list[Any], chains: int, goal: Goal, seed: int, checkpoints: Checkpoints
) -> list[Result]:
    """Sample problems that differ in their data alone, and so share their compiled code."""
    results, streams = [], np.random.default_rng(seed).spawn(len(problems))
    for problem, rng in zip(problems, streams, strict=True):
        target, starts = problem.hmc_start(chains, rng)
        run = run_chains(target, starts, goal, rng, checkpoints)
        mixing = verdict.Mixing(run.ess.min(), math.inf, run.rhat.max(), run.rhat_limit)
        results.append(
            Result.from_draws(
                parameters(problems[0], run.trace.position),
                {name: getattr(run.trace, name) for name in verdict.STATS},
                latent=run.trace.position,
                problem=problem,
                method="HMC",
                evaluations=run.gradients,
                rounds=run.rounds,
                warnings=verdict.warnings(mixing, run.trace, run.divergent, goal.ess, "HMC"),
                seed=seed,
            )
        )
    return results
