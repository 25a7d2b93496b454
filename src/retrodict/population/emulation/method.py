"""The settings of `rd.Emulated`, and its fall-back."""

from dataclasses import dataclass

import numpy as np

from retrodict.errors import check_count
from retrodict.population.emulation.run import Emulation
from retrodict.population.evaluator import evaluating
from retrodict.population.outcome import conclude
from retrodict.population.tmcmc import TMCMC
from retrodict.problem.problem import Problem
from retrodict.results.result import Result
from retrodict.runtime.job import Job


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

    def sample(self, problem: Problem, ess: float, job: Job) -> Result:
        settings = {"method": "Emulated", "repeats": self.repeats}
        with evaluating(problem, job, kind="sample", settings=settings, ess=ess) as evaluate:
            emulation = Emulation(evaluate, ess, job, self.repeats)
            method, outcome = "Emulated", emulation.run()
            if outcome is None:
                runs = evaluate.driver.evaluations
                method = "TMCMC"
                outcome = TMCMC().temper(evaluate, ess, np.random.default_rng([job.seed, 4]))
                outcome.notes.append(f"Emulation was given up after {runs:,} runs, for TMCMC.")
                if runs and not problem.stochastic:
                    outcome.notes.append(
                        "If the model is random, say so with rd.stochastic, or with {{ seed }} in "
                        "a program's input. That takes far fewer runs."
                    )
            return conclude(outcome, problem, evaluate.driver, method, job.seed)
