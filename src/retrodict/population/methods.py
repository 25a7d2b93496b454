"""The settings of each black-box sampler. A mistake in them need not wait for its imports."""

import math
import reprlib
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING

from retrodict.errors import MAX_POINTS, InputError, check_count, check_positive
from retrodict.runtime.job import Job

if TYPE_CHECKING:
    from retrodict.population.abc.discrepancy import Summaries
    from retrodict.problem.problem import Problem
    from retrodict.results.result import Result


@dataclass(frozen=True, kw_only=True)
class Emulated:
    """Find the posterior on emulators of the model, and then weight true runs against them.

    Parameters
    ----------
    repeats
        The runs of a noisy simulator that are averaged at each point. Left out, it is chosen from
        their scatter. With 1, nothing is assumed of the scatter's shape.
    """

    repeats: int | None = None

    def __post_init__(self) -> None:
        if self.repeats is not None:
            check_count("Emulated(repeats)", self.repeats, 1)

    def sample(self, problem: "Problem", ess: float, job: Job) -> "Result":
        from retrodict.population.emulation.method import sample

        return sample(self, problem, ess, job)


@dataclass(frozen=True, kw_only=True)
class TMCMC:
    """Temper a population from the prior to the posterior, running the model at every move.

    Parameters
    ----------
    population
        The points in each stage, and so in each round.
    variation
        The coefficient of variation of the weights from one stage to the next.
    max_stages
        The stages after which the run gives up.
    """

    population: int = 1024
    variation: float = 1.0
    max_stages: int = 200

    def __post_init__(self) -> None:
        check_count("TMCMC(population)", self.population, 16, MAX_POINTS)
        check_positive("TMCMC(variation)", self.variation)
        check_count("TMCMC(max_stages)", self.max_stages, 1)

    def sample(self, problem: "Problem", ess: float, job: Job) -> "Result":
        from retrodict.population.tmcmc import sample

        return sample(self, problem, ess, job)


@dataclass(frozen=True, kw_only=True)
class ABCSubSim:
    """Lower a tolerance on the discrepancy level by level, then weigh all the simulations.

    Parameters
    ----------
    population
        The points in each level, of which a fifth start the next.
    tolerance
        The discrepancy to stop at. Left out, the run stops where a smaller one would gain little.
    summaries
        `summaries(x)` reduces each simulation, and the data, before the discrepancy compares them.
    adjust
        Whether to remove the tolerance's blur from a stochastic model's draws, by regression.
    max_levels
        The levels after which the run gives up.
    """

    population: int = 500
    tolerance: float | None = None
    summaries: "Summaries | None" = None
    adjust: bool = True
    max_levels: int = 100

    def __post_init__(self) -> None:
        check_count("ABCSubSim(population)", self.population, 100, MAX_POINTS)
        check_count("ABCSubSim(max_levels)", self.max_levels, 1)
        tolerance = self.tolerance
        if tolerance is not None and not (
            isinstance(tolerance, Real) and 0 <= tolerance < math.inf
        ):
            raise InputError(
                f"ABCSubSim(tolerance): received {tolerance!r}. Give a number, zero or more."
            )
        if self.summaries is not None and not callable(self.summaries):
            raise InputError(
                f"ABCSubSim(summaries): received {reprlib.repr(self.summaries)}. Give a function "
                "that takes a simulation or the data, and returns a few numbers."
            )

    def sample(self, problem: "Problem", ess: float, job: Job) -> "Result":
        from retrodict.population.abc.method import sample

        return sample(self, problem, ess, job)
