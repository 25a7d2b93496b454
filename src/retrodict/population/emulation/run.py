"""Search until the emulators settle, then weight true runs until they give the answer."""

from dataclasses import replace

import numpy as np

from retrodict.population.emulation.proposal import Proposal
from retrodict.population.emulation.search import Search
from retrodict.population.emulation.weighing import Sample, Weighing
from retrodict.population.evaluator import Evaluator
from retrodict.population.outcome import Outcome, unfinished
from retrodict.runtime.driver import Exhausted
from retrodict.runtime.job import Job

_MOST_AXES = 60
_MOST_SEARCHES = 50
_FIRST_SAMPLE, _FULL_SAMPLE, _LARGEST_SAMPLE = 64, 640, 4096
_TRIAL_POINTS, _TRIAL_REPEATS = 24, 8
_FAITHFUL = 0.03  # An emulator's mean error in log-likelihood, below which no check is needed.


class Emulation:
    """Each sample is weighted against a proposal that was fixed before it, and then teaches the
    emulators. No plan depends on `ess`, so a larger one goes on from the runs of a smaller."""

    def __init__(self, evaluate: Evaluator, ess: float, job: Job, repeats: int | None) -> None:
        self._evaluate, self._ess, self._seed = evaluate, ess, job.seed
        self._search = Search(evaluate, job.seed, job.batch)
        self._repeats = repeats if self._search.noisy else 1
        self._samples: list[Sample] = []
        self._size, self._efficiency = _FIRST_SAMPLE, 0.9  # Those expected of the next sample.
        self._rows: list[dict[str, float | str]] = []

    def run(self) -> Outcome | None:
        """The outcome, or None if emulation does not pay."""
        if not 0 < len(self._evaluate.problem.model_axes) <= _MOST_AXES:
            return None
        try:
            return self._run()
        except Exhausted as limit:
            return self._cut_short(str(limit))

    def _run(self) -> Outcome | None:
        search, enough = self._search, False
        self._announce("exploring the prior")
        search.start()
        while not self._hopeless():
            self._announce("searching")
            proposal = search.advance(max(self._size, search.batch))
            if proposal is None:
                self._note("searching")
            elif enough and (gain := self._gain(proposal)) is not None:
                return self._outcome(gain)
            elif self._repeats is None:
                self._repeats = search.learn(
                    proposal.z[:_TRIAL_POINTS], _TRIAL_REPEATS
                ).best_repeats()
                self._note("measuring the scatter")
            else:
                if enough:
                    self._samples = []
                enough, last = self._weigh(proposal, self._repeats), self._samples[-1]
                if (enough or last.efficiency > 0.3) and search.reflect():
                    enough = False
                self._note("weighting", last.efficiency)
                if enough and (search.noisy or last.emulator_error < _FAITHFUL):
                    return self._outcome()
        return None

    def _weigh(self, proposal: Proposal, repeats: int) -> bool:
        """Run as much of a proposal as the answer needs, and say whether that was enough."""
        earlier, runs, enough = self._samples, None, False
        wanted = (self._ess - self._reached()) / self._efficiency
        while not enough and (done := len(runs.z) if runs else 0) < len(proposal.z):
            count = int(max(1.025 * wanted + 3, self._search.batch / 3, _FIRST_SAMPLE - done))
            self._announce("weighting", count)
            count = self._evaluate.affordable(count, repeats)
            more = self._evaluate.repeated(proposal.z[done : done + count], repeats)
            runs = runs.extended(more) if runs else more
            self._samples = [*earlier, sample := Sample(proposal, runs)]
            weighing = self._weighing()
            short = max(self._ess, 50) - weighing.ess
            enough = short <= 0 and weighing.trusted
            wanted = short / max(sample.efficiency, 0.01) if short > 0 else len(proposal.z)
        self._search.record(sample.runs)
        self._efficiency = max(0.9, sample.efficiency)
        # Samples stay small while the emulators have much to learn.
        size = (
            max(_FULL_SAMPLE, 2 * len(sample))
            if sample.efficiency > 0.5
            else len(self._search.archive.runs) // 3
        )
        self._size = int(np.clip(size, _FIRST_SAMPLE, _LARGEST_SAMPLE))
        return enough

    def _gain(self, proposal: Proposal) -> float | None:
        """The log evidence that emulators have found in the last sample's runs, unless too much.

        A rough emulator can hide a part of the posterior, which each sample uncovers a little.
        """
        outcome = self._weighing().outcome()
        assert outcome.log_evidence is not None and outcome.log_evidence_error is not None
        known = max(outcome.log_evidence, self._samples[-1].proposal.log_evidence)
        gain = float(proposal.log_evidence - known)
        return max(gain, 0) if gain < 1.5 * outcome.log_evidence_error else None

    def _weighing(self) -> Weighing:
        return Weighing(self._samples, self._seed)

    def _reached(self) -> float:
        return self._weighing().ess if self._samples else 0.0

    def _hopeless(self) -> bool:
        """Whether the runs so far have bought less than tempering would, after a fair trial."""
        allowed = (
            2000 + 600 * self._evaluate.problem.dimension + 30 * min(self._reached(), self._ess)
        )
        searches = sum(row["stage"] == "searching" for row in self._rows)
        return len(self._search.archive.runs) > allowed or searches > _MOST_SEARCHES

    def _announce(self, stage: str, points: float | None = None) -> None:
        points = points or 1.2 * max(self._ess - self._reached(), 0) + 2 * self._search.batch
        runs = int(points * self._evaluate.cost * (self._repeats or 1))
        self._evaluate.driver.announce(stage, runs)

    def _note(self, stage: str, efficiency: float = np.nan) -> None:
        self._rows.append(
            {
                "stage": stage,
                "regions": len(self._search.regions),
                "exponent": self._search.exponents[-1],
                "efficiency": efficiency,
                "evaluations": self._evaluate.driver.evaluations,
            }
        )

    def _outcome(self, gain: float = 0.0) -> Outcome:
        outcome = self._weighing().outcome()
        return replace(
            outcome,
            log_evidence_error=float(np.hypot(outcome.log_evidence_error or 0, 2 * gain)),
            warnings=outcome.warnings + self._search.doubts(),
            stages=self._rows,
        )

    def _cut_short(self, limit: str) -> Outcome:
        if self._reached() < 20:
            best = max(self._search.regions, key=lambda region: region.log_mass(0))
            return replace(unfinished(self._evaluate.problem, best.cloud, limit), stages=self._rows)
        # The search has not seen the last runs, so its doubts would be out of date.
        outcome = replace(self._weighing().outcome(), stages=self._rows)
        outcome.warnings.insert(0, f"{limit} The ESS is {outcome.ess:.0f}, of {self._ess:g} asked.")
        return outcome
