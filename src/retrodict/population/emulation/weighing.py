"""Importance weights from true runs, which alone decide an emulated answer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from retrodict.population.emulation.proposal import Proposal
from retrodict.population.outcome import Outcome
from retrodict.population.points import Points
from retrodict.population.scatter import Scatter
from retrodict.population.weights import (
    HEAVY_TAIL,
    effective_size,
    log_mean,
    normalised,
    resample,
    tail_index,
)


@dataclass(frozen=True)
class Sample:
    """The runs made so far of one proposal."""

    proposal: Proposal
    runs: Scatter

    def __len__(self) -> int:
        return len(self.runs.z)

    @cached_property
    def points(self) -> Points:
        return self.runs.points()

    @cached_property
    def log_weights(self) -> np.ndarray:
        return self.points.score + self.proposal.log_factor[: len(self)]

    @property
    def log_lost(self) -> np.ndarray:
        """The weights that failed runs would have had, by the emulator."""
        weights = (self.proposal.emulated + self.proposal.log_factor)[: len(self)]
        return np.where(self.runs.failed, weights, -np.inf)

    @cached_property
    def efficiency(self) -> float:
        return effective_size(self.log_weights) / len(self)

    @property
    def emulator_error(self) -> float:
        """The mean error of the emulated log-likelihood over the posterior."""
        counted = np.isfinite(self.log_weights)
        errors = abs(self.points.score - self.proposal.emulated[: len(self)])[counted]
        return float(normalised(self.log_weights[counted]) @ np.minimum(errors, 10))

    @cached_property
    def variance(self) -> float:
        """That of its log evidence."""
        picking = (1 / self.efficiency - 1) / len(self)
        return picking + float(self.proposal.variance) + self.runs.evidence_variance()

    def excess(self, other: Self) -> float:
        """By how many standard errors its evidence exceeds another sample's."""
        if not (self.efficiency and other.efficiency):
            return -np.inf
        difference = log_mean(self.log_weights) - log_mean(other.log_weights)
        return difference / np.sqrt(self.variance + other.variance)


class Weighing:
    """The last sample, joined by the earlier ones that are nearly as efficient and have as much
    evidence. One with less came from a proposal that missed part of the posterior."""

    def __init__(self, samples: Sequence[Sample], seed: int) -> None:
        *earlier, last = samples
        alike = [s for s in earlier if s.efficiency > last.efficiency / 2 and s.excess(last) > -2.5]
        self._samples = [*alike, last]
        self._contradicted = any(sample.excess(last) > 4 for sample in earlier[-2:])
        # Shares that followed the efficiencies closely would favour samples that came out high.
        sizes = np.array([len(s) * min(s.efficiency + 1e-300, 0.7) for s in self._samples])
        self._shares = sizes / sizes.sum()
        self._log_weights = self._joined([sample.log_weights for sample in self._samples])
        origins = [s.proposal.origin[: len(s)] + (i << 32) for i, s in enumerate(self._samples)]
        self._origins = np.concatenate(origins)
        self._chosen = self._resampled(np.random.default_rng([seed, 2]))

    @property
    def ess(self) -> float:
        """The equally weighted draws' worth, after what is lost to repeats."""
        counts = np.unique(self._origins[self._chosen], return_counts=True)[1]
        return float(counts.sum() ** 2 / max(counts @ counts, 1))

    @property
    def trusted(self) -> bool:
        """False if the weights have a heavy tail, or an earlier sample found more evidence."""
        dominant = normalised(self._log_weights).max() > 0.25 / np.sqrt(self.ess)
        return not (self._contradicted or (dominant and tail_index(self._log_weights) > HEAVY_TAIL))

    def outcome(self) -> Outcome:
        log_evidence = float(np.logaddexp.reduce(self._log_weights))
        log_lost = np.logaddexp.reduce(self._joined([s.log_lost for s in self._samples]))
        variance = self._shares**2 @ [sample.variance for sample in self._samples]
        # Predictions need single runs, which show all of a simulator's scatter.
        points = Points.join([replace(s.points, values=s.runs.runs[:, 0]) for s in self._samples])
        lost = float(np.exp(log_lost - np.logaddexp(log_lost, log_evidence)))
        outcome = Outcome(points[self._chosen], self.ess, log_evidence, np.sqrt(variance), lost)
        if (repeats := (runs := self._samples[-1].runs).runs.shape[1]) > 1:
            outcome.notes.append(
                f"{repeats} runs were averaged at each point, taking their scatter to be normal."
            )
        if runs.irregular():
            outcome.warnings.append(
                "The simulator's scatter is not normal, or varies with the parameters, so averaged "
                "runs may mislead. Use Emulated(repeats=1), or have the model report its variance."
            )
        return outcome

    def _resampled(self, rng: np.random.Generator) -> np.ndarray:
        if not (size := int(effective_size(self._log_weights))):
            return np.empty(0, int)
        order = np.argsort(self._origins, kind="stable")
        return rng.permutation(order[resample(normalised(self._log_weights)[order], size, rng)])

    def _joined(self, log_weights: list[np.ndarray]) -> np.ndarray:
        parts = zip(log_weights, self._shares, strict=True)
        return np.concatenate([weights + np.log(share / len(weights)) for weights, share in parts])
