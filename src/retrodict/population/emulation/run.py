"""Find the posterior on emulators, then weight true runs."""

import itertools
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import special
from scipy.stats import qmc

from retrodict.errors import InputError
from retrodict.population.emulation.archive import Archive, borrowed
from retrodict.population.emulation.mirrors import mirrors
from retrodict.population.emulation.proposal import Proposal, propose
from retrodict.population.emulation.region import Region, cloud_size, restored, stored
from retrodict.population.emulation.survey import (
    MOST_REGIONS,
    design,
    fewest_runs,
    survey,
    unclaimed,
)
from retrodict.population.emulation.weighing import Sample, Weighing
from retrodict.population.evaluator import Evaluator
from retrodict.population.landscape import Landscape
from retrodict.population.outcome import Outcome, unfinished
from retrodict.population.scatter import Scatter
from retrodict.population.summits import Summits
from retrodict.runtime.driver import Exhausted
from retrodict.runtime.job import Job

_BATCH = 40
_MOST_AXES = 60
_MOST_SEARCHES = 50
_FIRST_SAMPLE, _FULL_SAMPLE, _LARGEST_SAMPLE = 64, 640, 4096
_TRIAL_POINTS, _TRIAL_REPEATS = 24, 8


class Emulation:
    """Each step surveys the regions on fresh emulators. While some region is in doubt, the step's
    runs teach its emulator. Otherwise they are a weighted sample, and then teach the next step.

    No step's plan depends on `ess`, so a larger one goes on from the runs of a smaller.
    """

    def __init__(self, evaluate: Evaluator, ess: float, job: Job, repeats: int | None) -> None:
        self._evaluate, self._driver, self._problem = evaluate, evaluate.driver, evaluate.problem
        self._ess, self._seed = ess, job.seed
        self._batch = job.batch or max(_BATCH, fewest_runs(self._problem))
        self._noisy = self._problem.stochastic and self._problem.has_residuals
        self._repeats = repeats if self._noisy else 1
        self._archive = Archive.empty(self._problem)
        rng, dimension = np.random.default_rng(job.seed), self._problem.dimension
        self._regions = [
            Region(rng.standard_normal((cloud_size(dimension), dimension)), np.zeros(dimension))
        ]
        self._tried = np.empty(0, int)
        self._samples: list[Sample] = []
        self._mirrored = False
        self._doubts: list[str] | None = None  # Those of the climbs, once they have been made.
        self._rows: list[dict[str, float | str]] = []

    def run(self) -> Outcome | None:
        """The outcome, or None if emulation does not pay."""
        if not 0 < len(self._problem.model_axes) <= _MOST_AXES:
            return None
        try:
            self._start()
            for step in itertools.count():
                if self._step(step):
                    return self._outcome()
                if self._hopeless(step):
                    break
                if self._stalled():
                    self._climb()
        except Exhausted as limit:
            return self._cut_short(str(limit))
        return None

    def _start(self) -> None:
        """Run an even design over the prior, until enough of it has worked."""
        sequence = qmc.Halton(self._problem.dimension, rng=np.random.default_rng([self._seed, 3]))
        count = max(self._batch, _FIRST_SAMPLE, 2 * fewest_runs(self._problem))
        for _ in range(6):
            self._announce("exploring the prior")
            self._learn(special.ndtri(sequence.random(count)))
            if self._archive.good.sum() > 2 * len(self._problem.model_axes) + 8:
                break
            count = len(self._archive.runs)
        else:
            raise InputError(
                f"The likelihood is above zero at only {self._archive.good.sum()} of {2 * count} "
                "draws from the prior. Narrow the prior to where the model works."
            )
        if lent := borrowed(self._problem, self._driver):
            self._archive = self._archive.extended(lent)

    def _step(self, step: int) -> bool:
        """Make one plan's runs, and say whether they complete the answer."""
        plan = self._driver.remember(f"plan {step}", partial(self._plan, step))
        self._regions, self._tried, done = restored(plan), plan["tried"], False
        if "design" in plan:
            self._announce(stage := "searching")
            self._learn(plan["design"])
        elif self._repeats is None:
            self._announce(stage := "measuring the scatter")
            self._repeats = self._learn(plan["z"][:_TRIAL_POINTS], _TRIAL_REPEATS).best_repeats()
        else:
            stage = "weighting"
            done = self._weigh(Proposal(*(plan[name] for name in Proposal._fields)), self._repeats)
            if not self._mirrored and (done or self._samples[-1].efficiency > 0.3):
                done &= not self._reflect()
        self._rows.append(
            {
                "stage": stage,
                "regions": len(self._regions),
                "exponent": max(region.exponent for region in self._regions),
                "efficiency": self._samples[-1].efficiency if stage == "weighting" else np.nan,
                "evaluations": self._driver.evaluations,
            }
        )
        return done

    def _plan(self, step: int) -> dict[str, np.ndarray]:
        rng = np.random.default_rng([self._seed, 5, step])
        regions, tried = survey(self._regions, self._archive, self._tried, rng, early=step < 4)
        if not all(region.settled for region in regions):
            # A search that drags on gets larger rounds, since rounds cost time too.
            batch = int(self._batch * min(1.1 ** max(0, step - 8), 6))
            runs = {"design": design(regions, self._archive, batch)}
        else:
            runs = propose(regions, self._sample_size(), rng)._asdict()
        return stored(regions) | {"tried": tried} | runs

    def _reflect(self) -> bool:
        """Run the best run's mirror images, and then theirs. Say whether any is a new mode."""
        self._mirrored, found = True, False
        best = self._archive.runs[np.argmax(self._archive.runs.score, keepdims=True)]
        sources = best.z
        for _ in range(3):
            images = mirrors(self._problem, sources, self._archive.runs.z, 2 * _BATCH)
            images = images[~np.any([region.covers(images) for region in self._regions], axis=0)]
            if not len(images):
                break
            self._announce("trying symmetries")
            self._learn(images)
            sources = images[self._archive.runs.score[-len(images) :] > best.score - 12]
            found |= len(sources) > 0
        return found

    def _climb(self) -> None:
        """Start again from the peaks that many climbs find, when tempering has stalled."""
        landscape = Landscape(self._evaluate, of_z=True)
        summits = Summits(landscape, self._seed, 4 * self._batch)
        summits.find()
        if summits.exhausted:
            raise Exhausted(summits.warnings[0])
        rng, dimension = np.random.default_rng([self._seed, 6]), self._problem.dimension
        self._regions, self._doubts = [], summits.warnings
        for peak in summits.peaks[:MOST_REGIONS]:
            # The prior bounds the spread where the data do not.
            root = np.linalg.qr(np.vstack([peak.root, 3 * np.eye(dimension)]), mode="r")
            steps = np.linalg.solve(root, rng.standard_normal((dimension, cloud_size(dimension))))
            self._regions.append(
                Region(landscape.latent(peak.spot.y + steps.T), np.zeros(dimension))
            )
        self._learn(design(self._regions, self._archive, 2 * self._batch))

    def _stalled(self) -> bool:
        exponents = [row["exponent"] for row in self._rows]
        if self._doubts is not None or len(exponents) < 8 or max(exponents) == 1:
            return False
        return len(exponents) > 20 or max(exponents[-4:]) < min(0.15, 4 * max(exponents[:-4]))

    def _sample_size(self) -> int:
        """Small while the emulators may still have much to learn."""
        if self._samples and self._samples[-1].efficiency > 0.5:
            size = max(_FULL_SAMPLE, 2 * len(self._samples[-1]))
        else:
            size = max(_FIRST_SAMPLE, len(self._archive.runs) // 3 if self._samples else 0)
        return max(self._batch, min(size, _LARGEST_SAMPLE))

    def _learn(self, z: np.ndarray, repeats: int = 2) -> Scatter:
        runs = self._evaluate.repeated(z, repeats if self._noisy else 1)
        self._archive = self._archive.extended(runs.points(), runs.covariance)
        return runs

    def _weigh(self, proposal: Proposal, repeats: int) -> bool:
        """Run as much of a proposal as the answer needs, and say whether that was enough."""
        earlier, runs, efficiency, enough = self._samples, None, 0.9, False
        if earlier:
            efficiency = max(efficiency, earlier[-1].efficiency)
        ess = Weighing(earlier, self._seed).ess if earlier else 0
        while (done := 0 if runs is None else len(runs.z)) < len(proposal.z):
            wanted = int(max(self._batch / 3, (self._ess - ess) / max(0.96 * efficiency, 0.01) + 4))
            count = self._evaluate.affordable(max(wanted, _FIRST_SAMPLE - done), repeats)
            self._announce("weighting", wanted)
            more = self._evaluate.repeated(proposal.z[done : done + count], repeats)
            runs = more if runs is None else runs.extended(more)
            self._samples = [*earlier, Sample(proposal, runs)]
            weighing = Weighing(self._samples, self._seed)
            if (ess := weighing.ess) >= max(self._ess, 50) and weighing.trusted:
                enough = True
                break
            efficiency = self._samples[-1].efficiency if ess < self._ess else 0.0
        assert runs is not None
        self._archive = self._archive.extended(self._samples[-1].points, runs.covariance)
        return enough

    def _hopeless(self, step: int) -> bool:
        """Whether the runs so far have bought less than tempering would, after a fair trial."""
        ess = Weighing(self._samples, self._seed).ess if self._samples else 0
        allowed = 2000 + 600 * self._problem.dimension + 30 * min(ess, self._ess)
        return len(self._archive.runs) > allowed or step - len(self._samples) > _MOST_SEARCHES

    def _announce(self, stage: str, points: float | None = None) -> None:
        points = points or 1.2 * self._ess + 3 * self._batch
        self._driver.announce(stage, int(points * self._evaluate.cost * (self._repeats or 1)))

    def _outcome(self) -> Outcome:
        outcome = Weighing(self._samples, self._seed).outcome()
        outcome.warnings += self._doubts or []
        if not all(region.mixed for region in self._regions):
            outcome.warnings.append(
                "The posterior is a ridge so thin and curved that its ends may have been missed. "
                "Fix a parameter, or choose parameters, such as logarithms, that straighten it."
            )
        if len(unclaimed(self._archive, self._regions)):
            outcome.warnings.append(
                "The posterior has more modes than could be followed, and the draws leave some "
                "out. Break the model's symmetries with the prior, or narrow it."
            )
        return replace(outcome, stages=self._rows)

    def _cut_short(self, limit: str) -> Outcome:
        if not self._samples or Weighing(self._samples, self._seed).ess < 20:
            best = max(self._regions, key=lambda region: region.log_mass(0))
            outcome = unfinished(self._problem, best.cloud, limit)
            return replace(outcome, stages=self._rows)
        outcome = self._outcome()
        outcome.warnings.append(
            f"{limit} The ESS is {outcome.ess:.0f} of the {self._ess:g} asked for."
        )
        return outcome
