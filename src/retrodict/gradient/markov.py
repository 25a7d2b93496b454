"""HMC and the random walk on a problem: from the search for peaks to the result."""

import math

import numpy as np
import pandas as pd

from retrodict.gradient import elbo, start, verdict
from retrodict.gradient.curvature import Curvature
from retrodict.gradient.density import Density
from retrodict.gradient.elbo import Fit
from retrodict.gradient.ensemble import Draws, Ensemble, Kernel
from retrodict.gradient.gaussian import Gaussian
from retrodict.gradient.kernels import hamiltonian, random_walk
from retrodict.gradient.methods import HMC, MarkovMethod
from retrodict.gradient.schedule import Schedule
from retrodict.gradient.search import STARTS, Search
from retrodict.problem.problem import Problem
from retrodict.results.result import Result


def sample(
    problem: Problem, density: Density, method: MarkovMethod, ess: float, seed: int
) -> Result:
    name, rng = type(method).__name__, np.random.default_rng(seed)
    search = Search(Curvature(density, rng, method.metric, method.precondition == "gauss-newton"))
    search.run(method.starts or STARTS)
    fits = [_seeded(density, fit, method, rng) for fit in start.modes(search)]
    ensemble = Ensemble(density, _kernel(method, problem.dimension), fits, rng)
    schedule = Schedule(ensemble, search, method.metric, method.max_draws)
    draws, values, mixing = schedule.run(ess)
    divergent = schedule.divergent(draws.diverging.sum(), draws.diverging.size)
    tempered = len(ensemble.frames) > 1
    return Result.from_draws(
        values,
        {stat: getattr(draws, stat) for stat in verdict.STATS + ("mode",) * tempered},
        latent=draws.position,
        problem=problem,
        method=name,
        evaluations=density.evaluations,
        rounds=density.rounds,
        warnings=search.warnings() + verdict.warnings(mixing, draws, divergent, ess, name),
        notes=density.notes + (_on_modes(draws) if tempered else []),
        tables={"stages": pd.DataFrame(schedule.stages)},
        seed=seed,
    )


def _kernel(method: MarkovMethod, dimension: int) -> Kernel:
    if isinstance(method, HMC):
        return Kernel(hamiltonian, 1.5 * dimension**-0.25, 0.9, max_step_size=math.pi / 2)
    # The optima of Roberts, Gelman and Gilks: 0.44 in one dimension, and 0.234 in many.
    return Kernel(random_walk, 2.38 / dimension**0.5, 0.234 + 0.206 / dimension, math.inf)


def _seeded(density: Density, fit: Fit, method: MarkovMethod, rng: np.random.Generator) -> Fit:
    """A mode's first metric, from the source that was asked for."""
    if method.precondition == "variational":
        full = method.metric == "dense" or (method.metric == "auto" and density.dimension <= 64)
        noise = elbo.balanced(max(64, 4 * density.dimension * full), density.dimension, rng)
        return elbo.maximise(density, fit.frame, noise, full=full, rounds=4)
    if method.precondition == "draws":
        narrowest = fit.frame.scale.min() * fit.frame.stretch.min(initial=1.0)
        return fit._replace(frame=Gaussian.diagonal(fit.frame.mean, narrowest))
    return fit


def _on_modes(draws: Draws) -> list[str]:
    shares = np.sort(np.bincount(draws.mode.ravel()))[::-1] / draws.mode.size
    listed = ", ".join(f"{share:.1%}" for share in shares[shares > 0])
    return [
        f"The chains were tempered between several peaks, which hold {listed} of the draws. "
        "sample_stats['mode'] gives the peak of each draw."
    ]
