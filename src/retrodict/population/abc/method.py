"""Approximate Bayesian computation by Subset Simulation, for models with no likelihood."""

from dataclasses import dataclass, field

import numpy as np

from retrodict.errors import InputError
from retrodict.population.abc.adjustment import Adjustment
from retrodict.population.abc.discrepancy import Discrepancy
from retrodict.population.abc.levels import HOPELESS, LENGTH, Leaps, Tolerances
from retrodict.population.abc.simulations import Simulations
from retrodict.population.abc.window import Window
from retrodict.population.evaluator import Evaluator, evaluating
from retrodict.population.methods import ABCSubSim
from retrodict.population.outcome import Outcome, conclude, unfinished
from retrodict.population.points import Points
from retrodict.population.staged import stages
from retrodict.population.weights import resample
from retrodict.problem.problem import Problem
from retrodict.results.result import Result
from retrodict.runtime.driver import Exhausted
from retrodict.runtime.identity import identify
from retrodict.runtime.job import Job

_BATCH = 200
_CHECKED = 300  # The effective size at which the adjustment's check has some power.
_NARROWINGS = 40


def sample(method: ABCSubSim, problem: Problem, ess: float, job: Job) -> Result:
    if problem.discrepancy is None:
        raise InputError(
            "ABCSubSim: the problem has no discrepancy. Build it from model, data and "
            'discrepancy, such as "sum_of_squares", or use another method.'
        )
    discrepancy = Discrepancy.of(problem.discrepancy, problem.data, method.summaries)
    settings = {
        "method": "ABCSubSim",
        "population": method.population,
        "summaries": method.summaries and identify(method.summaries).code,
        "adjust": bool(method.adjust),
    }
    aims = {"ess": ess, "tolerance": method.tolerance, "max_levels": method.max_levels}
    with evaluating(problem, job, kind="sample", settings=settings, **aims) as evaluate:
        rng = np.random.default_rng(job.seed)
        run = _Run(method, Simulations(problem, discrepancy, evaluate.driver, rng), evaluate)
        try:
            run.descend()
            run.gather(ess, job.batch or _BATCH)
        except Exhausted as limit:
            run.warnings.append(str(limit))
        return conclude(run.outcome(), problem, evaluate.driver, "ABCSubSim", job.seed)


@dataclass
class _Run:
    settings: ABCSubSim
    simulations: Simulations
    evaluator: Evaluator
    adjustment: Adjustment | None = None
    tolerance: float = np.inf  # Where the levels ended. The window may narrow further.
    table: list[dict[str, float]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.window = Window(self.simulations, np.inf)
        self.adjusting = self.settings.adjust and self.simulations.problem.stochastic

    def descend(self) -> None:
        """The levels, which find the tolerance and aim the proposal."""
        simulations, settings = self.simulations, self.settings
        driver, chains = simulations.driver, settings.population // LENGTH
        driver.announce("level 0", 7 * settings.population * self.evaluator.cost)
        first = simulations.run(None, chains * LENGTH)
        if (finite := len(simulations.latest)) < 10:
            raise InputError(
                f"The discrepancy is finite for {finite} of {len(first)} draws from the prior. "
                "Narrow it to where the model works, or raise ABCSubSim(population=)."
                + self.evaluator.first_failure()
            )
        rule = Tolerances(simulations, settings.tolerance, self._adjustable)
        for stage in stages(first, -np.inf, rule, Leaps(simulations), simulations.rng, chains):
            self.tolerance = self.window.tolerance = -stage.level
            self.table.append(self._row(-stage.level, stage.log_mass))
            if len(self.table) > settings.max_levels + 1:
                driver.stop("The run reached ABCSubSim(max_levels=). Raise it")
            driver.announce(f"level {len(self.table)}, tolerance {-stage.level:.3g}")
        self.tolerance = self.window.tolerance = rule.final
        self.warnings += rule.warnings
        self.notes += rule.notes

    def gather(self, ess: float, batch: int) -> None:
        """Simulate from the fitted proposal until the checked draws are worth `ess`."""
        simulations, window, start = self.simulations, self.window, len(self.simulations.z)
        narrowings = 0
        while not self.warnings:
            rows, size = self._assess()
            checkable = window.focused and size > 0.8 * _CHECKED
            if self.adjustment and checkable and window.narrow(rows, self.adjustment):
                if (narrowings := narrowings + 1) == _NARROWINGS:
                    self._abandon()
                continue
            if size >= ess and (not self.adjustment or (window.focused and size >= _CHECKED)):
                return
            if self.adjustment:
                window.focus(rows, self.adjustment)
            if (spent := len(simulations.z) - start) * HOPELESS / 4 > max(size, 50):
                self._abandon()
            left = int(simulations.driver.evaluations * (ess / size - 1) / 2)
            simulations.driver.announce(f"draws at tolerance {window.tolerance:.3g}", max(left, 0))
            count = self.evaluator.affordable(max(batch, spent // 10))
            simulations.run(simulations.proposals(rows, window.log_kernel(rows)), count)
            simulations.forget(window.tolerance)

    def outcome(self) -> Outcome:
        simulations, rng = self.simulations, self.simulations.rng
        if len(self.window.rows()) < 2:
            z = rng.standard_normal((100, simulations.problem.dimension))
            return unfinished(simulations.problem, z, " ".join(self.warnings))
        # A run that was cut short has not checked its adjustment.
        self.adjusting &= not self.warnings
        rows, size = self._assess()
        z, weights, core = simulations.z[rows], self.window.weights(rows), self.window.core(rows)
        if self.adjustment:
            z = self.window.latent(rows, self.adjustment)
            weights = self.adjustment.weights * np.isfinite(z[:, 0])
            weights[weights > 0] *= ~simulations.barred(core, z[weights > 0])
        chosen = rng.permutation(resample(weights, 2 * len(rows), rng))
        tolerance = self.tolerance
        log_evidence, error = simulations.evidence(simulations.within(tolerance))
        table = [row for row in self.table if row["tolerance"] > tolerance]
        return Outcome(
            Points(
                z[chosen], -simulations.distances[rows[chosen]], values=self._values(rows, chosen)
            ),
            size,
            log_evidence,
            error,
            simulations.lost(core),
            self.warnings,
            [*self.notes, *self._meaning(tolerance)],
            [*table, self._row(tolerance, log_evidence)],
        )

    def _assess(self) -> tuple[np.ndarray, float]:
        """The window's rows and their effective size, with the adjustment updated."""
        rows = self.window.rows()
        self.adjustment = self.window.adjustment(rows) if self.adjusting else None
        if self.adjustment:
            return rows, self.adjustment.ess
        return rows, float(1 / np.square(self.window.weights(rows)).sum())

    def _adjustable(self, tolerance: float) -> bool:
        window = Window(self.simulations, tolerance)
        return self.adjusting and window.adjustment(window.rows()) is not None

    def _abandon(self) -> None:
        raise Exhausted(
            "Too few simulations come close enough to the data for the draws to settle. Use fewer "
            "or better-scaled summaries, or give ABCSubSim(tolerance=, adjust=False)."
        )

    def _row(self, tolerance: float, log_mass: float) -> dict[str, float]:
        return {
            "tolerance": tolerance,
            "log_mass": log_mass,
            "acceptance": self.simulations.acceptance(tolerance),
            "evaluations": self.simulations.driver.evaluations,
        }

    def _values(self, rows: np.ndarray, chosen: np.ndarray) -> np.ndarray | None:
        """The outputs at the draws. Noisy ones were chosen to match, so they predict nothing."""
        if self.simulations.problem.stochastic or self.settings.summaries:
            return None
        flat = [self.simulations.discrepancy.flat(self.simulations.outputs[row]) for row in rows]
        return None if any(row is None for row in flat) else np.array(flat)[chosen]

    def _meaning(self, tolerance: float) -> list[str]:
        first = (
            f"The final tolerance is {tolerance:.4g}. The evidence is the prior probability of a "
            "simulation within it, so compare models at one tolerance only."
        )
        if self.adjustment:
            return [first, "The draws are adjusted by regression to a tolerance of zero."]
        if not self.simulations.problem.stochastic:
            return [first, "The model has no noise, so the tolerance sets the draws' spread."]
        if self.adjusting and self.window.describe and tolerance:
            second = (
                "No adjustment was made: the simulations do not surround the data, or say nothing "
                "of the parameters. The model may be unable to reproduce the data."
            )
            return [first, second]
        widened = "The draws are not adjusted, so the tolerance widens them."
        return [first, widened] if tolerance else [first]
