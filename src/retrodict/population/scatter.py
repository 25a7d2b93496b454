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
from retrodict.problem.groups import grouped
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
        repeats, values = self.runs.shape[1], self.runs.mean(axis=1)
        if self.reported is None:
            spread = None if self.covariance is None else self.covariance * (1 - 1 / repeats)
            score = widened_likelihoods(self.problem, self.z, values, spread)
        else:
            extra = self.reported * (1 - self.share / repeats)
            score = self.problem.log_likelihoods(self.z, values, extra)
        return Points(self.z, score, self.failed, values, self.reported)

    def extended(self, more: Self) -> Self:
        names = ["z", "runs", "failed"] + ["reported"] * (self.reported is not None)
        joined: dict = {n: np.concatenate([getattr(self, n), getattr(more, n)]) for n in names}
        return replace(more, **joined)

    @cached_property
    def covariance(self) -> np.ndarray | None:
        """C, pooled over the points: a vector if no correlation shows, and otherwise a matrix.

        Correlations are shrunk by the share of their size that chance explains.
        """
        if self.reported is not None or self.runs.shape[1] == 1:
            return None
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
        """The repeats that make an effective draw cheapest, or 1 if that costs little more."""
        if self.irregular():
            return 1
        repeats = np.arange(1, _MOST_REPEATS + 1)
        left = np.minimum(self._fractions() / repeats[:, None], 1 - 1e-9)
        log_cost = np.log(repeats) + (left / (1 + left) - np.log1p(-(left**2)) / 2).sum(axis=1)
        return 1 if log_cost[0] < log_cost.min() + 1 else int(repeats[np.argmin(log_cost)])

    def evidence_variance(self) -> float:
        """What the error in C adds to the variance of the log evidence."""
        if self.covariance is None:
            return 0.0
        fractions = self._fractions()
        spread = fractions.sum() ** 2 if self.covariance.ndim == 2 else 2 * fractions @ fractions
        return float(spread / (2 * self._freedom))

    def irregular(self) -> bool:
        """Whether averaging would mislead: the scatter or the noise is not normal, or the scatter
        changes much from point to point, or it links separate groups of data."""
        if self.runs.shape[1] == 1:
            return False
        if any(noise.dof for noise in self.problem.observations.noise.values()):
            return True
        deviations = self._deviations
        if self.reported is not None:
            deviations = deviations / np.sqrt(self.reported[~self.failed, None] + 1e-300)
        power = np.square(deviations).mean(axis=(0, 1))
        white = deviations / np.sqrt(np.where(power > 0, power, np.inf))
        skew, kurtosis = (
            (white**3).mean(axis=(0, 1)),
            (white**4).mean(axis=(0, 1)) - 3 * (power > 0),
        )
        chance = 5 / np.sqrt(self._freedom)
        # Each group's mean deviation would show most of what the groups share.
        groups = grouped(self.problem.unflatten(white.reshape(-1, len(power)))).values()
        means = np.array([group.reshape(len(group), -1).mean(axis=1) for group in groups])
        means /= np.linalg.norm(means, axis=1, keepdims=True) + 1e-300
        return bool(
            abs(skew).max() > 0.5 + 2.5 * chance
            or abs(kurtosis).max() > 0.5 + 7 * chance
            or abs(np.triu(means @ means.T, 1)).max() > 0.1 + chance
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
        assert self.covariance is not None
        if self.covariance.ndim == 1:
            ratios = self.covariance[seen] / noise
        else:
            ratios = np.linalg.eigvalsh(
                self.covariance[seen][:, seen] / np.sqrt(np.outer(noise, noise))
            )
        return np.maximum(ratios, 0) / (1 + ratios)


def widened_likelihoods(
    problem: Problem, z: np.ndarray, values: np.ndarray, spread: np.ndarray | None
) -> np.ndarray:
    """Log-likelihoods with variances (m,) or a covariance (m, m) added to the noise."""
    if spread is not None and spread.ndim == 2:
        return problem.log_likelihoods(z, values, covariance=spread)
    return problem.log_likelihoods(z, values, spread)


def scatter_share(differences: np.ndarray, reported: np.ndarray) -> float:
    """How much of a reported variance shows in the differences between pairs of runs."""
    usable = np.isfinite(differences) & (reported > 0)
    ratios = np.square(differences[usable]) / (2 * reported[usable])
    if not len(ratios):
        return 0.0
    # Most simulators report just their scatter, so that is believed unless the runs deny it.
    return 1.0 if ratios.mean() > np.exp(-4 * np.sqrt(2 / len(ratios))) else float(ratios.mean())
