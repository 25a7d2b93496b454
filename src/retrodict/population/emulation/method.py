"""`rd.Emulated` on a problem, and its fall-back."""

import numpy as np

from retrodict.population.emulation.run import Emulation
from retrodict.population.evaluator import evaluating
from retrodict.population.methods import TMCMC, Emulated
from retrodict.population.outcome import conclude
from retrodict.population.tmcmc import temper
from retrodict.problem.problem import Problem
from retrodict.results.result import Result
from retrodict.runtime.job import Job


def sample(method: Emulated, problem: Problem, ess: float, job: Job) -> Result:
    settings = {"method": "Emulated", "repeats": method.repeats}
    with evaluating(problem, job, kind="sample", settings=settings, ess=ess) as evaluate:
        emulation = Emulation(evaluate, ess, job, method.repeats)
        name, outcome = "Emulated", emulation.run()
        if outcome is None:
            runs = evaluate.driver.evaluations
            name = "TMCMC"
            outcome = temper(TMCMC(), evaluate, ess, np.random.default_rng([job.seed, 4]))
            outcome.notes.append(f"Emulation was given up after {runs:,} runs, for TMCMC.")
            if runs and not problem.stochastic:
                outcome.notes.append(
                    "If the model is random, say so with rd.stochastic, or with {{ seed }} in "
                    "a program's input. That takes far fewer runs."
                )
        return conclude(outcome, problem, evaluate.driver, name, job.seed)
