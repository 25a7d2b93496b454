"""The likelihood of a noisy simulator, whose scatter counts once.

With noise variance N, the target is a density of variance N + V about the simulator's mean. V is
the variance that it reports, or else the covariance C of its runs. The mean of R runs brings a
scatter of C/R itself, so a density of variance N + V − C/R about it is an unbiased estimate. For
one run and no report that is the plain likelihood, and holds for any scatter. Otherwise it holds
for normal scatter.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from retrodict.population.points import Points
from retrodict.problem.problem import Problem

_MOST_REPEATS = 256
_MOST_CORRELATED = 300  # Longer outputs are taken to scatter independently.


@dataclass(frozen=True)
class Scatter:
    """`runs` (n, repeats, outputs) at the points `z`.

    `share` is how much of the `reported` variance (n, outputs) is scatter from run to run.
    """

    problem: Problem
    z: np.ndarray
    runs: np.ndarray
    failed: np.ndarray
    reported: np.ndarray | None
    share: float

    def points(self) -> Points:
        """Their `variances` are the reported ones, or else those of the repeats, if any."""
        repeats, values = self.runs.shape[1], self.runs.mean(axis=1)
        variances, likelihoods = self.reported, self.problem.log_likelihoods
        if variances is not None:
            score = likelihoods(self.z, values, variances * (1 - self.share / repeats))
        elif repeats == 1:
            score = likelihoods(self.z, values)
        else:
            variances, remainder = self.runs.var(axis=1, ddof=1), 1 - 1 / repeats
            if self.covariance.ndim == 1:
                score = likelihoods(self.z, values, self.covariance * remainder)
            else:
                score = likelihoods(self.z, values, covariance=self.covariance * remainder)
        return Points(self.z, np.where(self.failed, -np.inf, score), self.failed, values, variances)

    def extended(self, more: Self) -> Self:
        names = ["z", "runs", "failed"] + ["reported"] * (self.reported is not None)
        return replace(
            more, **{n: np.concatenate([getattr(self, n), getattr(more, n)]) for n in names}
        )

    @cached_property
    def covariance(self) -> np.ndarray:
        """C, pooled over the points: a vector if no correlation shows, and otherwise a matrix.

        Correlations are shrunk by the share of their size that chance explains.
        """
        deviations = self._deviations.reshape(-1, self.runs.shape[2])
        variances = np.square(deviations).sum(axis=0) / self._freedom
        if not 1 < len(variances) <= _MOST_CORRELATED:
            return variances
        covariance = deviations.T @ deviations / self._freedom
        between = covariance - np.diag(variances)
        sd = np.sqrt(np.where(variances > 0, variances, np.inf))
        pairs = np.count_nonzero(between)
        strength = np.square(between / np.outer(sd, sd)).sum() * self._freedom
        if strength <= pairs + 6 * np.sqrt(pairs):
            return variances
        return covariance - pairs / strength * between

    def best_repeats(self) -> int:
        """The repeats that cost the fewest runs for an effective draw; 1 if that costs little more."""
        repeats = np.arange(1, _MOST_REPEATS + 1)
        left = np.minimum(self._fractions() / repeats[:, None], 1 - 1e-9)
        log_cost = np.log(repeats) + (left / (1 + left) - np.log1p(-(left**2)) / 2).sum(axis=1)
        return 1 if log_cost[0] < log_cost.min() + 1 else int(repeats[np.argmin(log_cost)])

    def evidence_variance(self) -> float:
        """What the error in C adds to the variance of the log evidence."""
        if self.reported is not None or self.runs.shape[1] == 1:
            return 0.0
        fractions = self._fractions()
        spread = fractions.sum() ** 2 if self.covariance.ndim == 2 else 2 * fractions @ fractions
        return float(spread / (2 * self._freedom))

    def irregular(self) -> bool:
        """Whether the scatter is clearly not normal, or changes much from point to point."""
        if self.runs.shape[1] == 1:
            return False
        deviations = self._deviations
        if self.reported is not None:
            deviations = deviations / np.sqrt(self.reported[~self.failed, None] + 1e-300)
        power = np.square(deviations).mean(axis=(0, 1))
        white = deviations[..., power > 0] / np.sqrt(power[power > 0])
        skew, kurtosis = (white**3).mean(axis=(0, 1)), (white**4).mean(axis=(0, 1)) - 3
        chance = 5 / np.sqrt(self._freedom)
        return bool(
            (abs(skew) > 0.5 + 2.5 * chance).any() or (abs(kurtosis) > 0.5 + 5 * chance).any()
        )

    @cached_property
    def _deviations(self) -> np.ndarray:
        runs = np.where(np.isnan(self.problem.observed), 0, self.runs[~self.failed])
        return runs - runs.mean(axis=1, keepdims=True)

    @property
    def _freedom(self) -> int:
        return max(1, len(self._deviations) * (self.runs.shape[1] - 1))

    def _fractions(self) -> np.ndarray:
        """The scatter's share of the whole variance, along each of its principal directions."""
        good, seen = ~self.failed, ~np.isnan(self.problem.observed)
        noise = self.problem.variances(self.z[good], self.runs[good].mean(axis=1))
        noise = np.median(noise, axis=0)[seen]
        if self.reported is not None:
            reported = self.reported[good].mean(axis=0)[seen]
            return self.share * reported / (noise + reported)
        if self.covariance.ndim == 1:
            ratios = self.covariance[seen] / noise
        else:
            ratios = np.linalg.eigvalsh(
                self.covariance[seen][:, seen] / np.sqrt(np.outer(noise, noise))
            )
        return np.maximum(ratios, 0) / (1 + ratios)


def scatter_share(differences: np.ndarray, reported: np.ndarray) -> float:
    """How much of a reported variance shows in the differences between pairs of runs."""
    usable = np.isfinite(differences) & (reported > 0)
    ratios = np.square(differences[usable]) / (2 * reported[usable])
    if not len(ratios):
        return 0.0
    # Most simulators report just their scatter, so that is believed unless the runs deny it.
    return 1.0 if ratios.mean() > np.exp(-4 * np.sqrt(2 / len(ratios))) else float(ratios.mean())
