"""Run many-chain HMC on problems, and put the verdict into words."""

import numpy as np

from retrodict.errors import InputError
from retrodict.gradient.chains import Chains, Goal, run_chains
from retrodict.gradient.dense import ProblemTarget, parameters
from retrodict.gradient.methods import HMC
from retrodict.gradient.search import search
from retrodict.gradient.target import Target
from retrodict.problem.problem import Problem
from retrodict.results.result import Result

MAX_DIMENSION = 5000
TOO_FEW = "The smallest effective sample size is"
_STATS = ("acceptance_rate", "diverging", "n_steps", "step_size")


def sample_hmc(problems: list[Problem], method: HMC, goal: Goal, seed: int) -> list[Result]:
    """Sample problems that differ in their data alone, in one batch."""
    if problems[0].dimension > MAX_DIMENSION:
        raise InputError(
            f"The problem has {problems[0].dimension} unknowns, and HMC's dense metric takes at "
            f"most {MAX_DIMENSION}. Use a coarser grid, or a prior with fewer terms."
        )
    rng = np.random.default_rng(seed)
    started = [_start(problem, problems, method, goal, rng) for problem in problems]
    targets, starts, settled = zip(*started, strict=True)
    runs = run_chains(list(targets), list(starts), goal, rng)
    return [
        Result.from_draws(
            parameters(problems[0], np.asarray(chains.trace.position)),
            {name: getattr(chains.trace, name) for name in _STATS},
            latent=np.asarray(chains.trace.position),
            problem=problem,
            method="HMC",
            evaluations=chains.gradients,
            rounds=chains.rounds,
            warnings=_warnings(chains, goal, searched),
            seed=seed,
        )
        for problem, chains, searched in zip(problems, runs, settled, strict=True)
    ]


def _start(
    problem: Problem, batch: list[Problem], method: HMC, goal: Goal, rng: np.random.Generator
) -> tuple[Target, np.ndarray, bool]:
    """The target, its chains' starts, and whether the search for peaks settled."""
    if hasattr(problem, "hmc_start"):
        own, starts = problem.hmc_start(method.chains, rng)
        return own, starts, True
    target = ProblemTarget(batch[0], problem.data if len(batch) > 1 else None)
    found = search(target.quadratic, problem.dimension, method.starts, goal.deadline, rng)
    return *target.started(found.peaks, method.chains, rng), found.settled


def _warnings(chains: Chains, goal: Goal, searched: bool) -> list[str]:
    warnings = []
    if not searched:
        warnings.append(
            "The posterior has many peaks, and a better one than was sampled may have been missed. "
            "Narrow the prior, or raise HMC(starts=)."
        )
    if chains.rhat.max() > chains.rhat_limit:
        warnings.append(
            f"The chains disagree (R-hat {chains.rhat.max():.3g}, limit {chains.rhat_limit:.3g}). "
            "The posterior may have a funnel, or several modes whose weights these draws do not "
            "give: look at each chain, and reparametrise or narrow the prior."
        )
    if chains.ess.min() < goal.ess:
        warnings.append(
            f"{TOO_FEW} {chains.ess.min():.0f} of the {goal.ess:g} "
            "asked for. Raise max_time, max_evaluations or HMC(max_draws=)."
        )
    if chains.divergent:
        warnings.append(
            f"{chains.trace.diverging.mean():.1%} of the trajectories diverged, so a narrow region "
            "may have been missed. Reparametrise, for instance by writing a hierarchical "
            "parameter as mean + scale × standard normal, and keep the model finite."
        )
    if chains.trace.acceptance_rate.mean(axis=1).min() < 0.05:
        warnings.append("A chain is stuck. Check that the model and its gradient are continuous.")
    return warnings
