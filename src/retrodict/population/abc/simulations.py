"""Every simulation of an ABC run, kept with the density that proposed it so that all can count."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
from scipy import spatial

from retrodict.population.abc.coordinates import whitened
from retrodict.population.abc.discrepancy import Discrepancy
from retrodict.population.mixture import Mixture, log_normal, matrix_root
from retrodict.population.points import Points
from retrodict.population.weights import effective_size, flattened, moments, normalised
from retrodict.problem.arrays import Data
from retrodict.problem.problem import Problem
from retrodict.runtime.driver import Driver, Run

_COMPONENTS = 3, 8
_NEAR = 3  # Near misses hold this many times the probability of the accepted simulations.
# A proposal is fitted to a power of the weights, which sends it where earlier ones were too thin.
# Far draws sway the moments most, so its loose part is drawn to them by the same power.
_POWER = 1.5
# Of the close, loose, wide and prior parts of a proposal. With noise, a simulation in the tails is
# seldom accepted and then weighs heavily, so more must be made there.
_SHARES = {True: (0.5, 0.46, 0.02, 0.02), False: (0.8, 0.13, 0.05, 0.02)}

Pair: TypeAlias = Sequence[Mixture]


@dataclass
class Simulations:
    """Latent vectors `z`, their `distances` (NaN where the model failed) and `outputs`.

    Each is weighed against the mixture of all the rounds' proposals (Cornuet et al., 2012), so
    early, wide rounds guard the tails. A proposal fitted to a point would bias that point's weight.
    So the points fall into two `halves`, and each has proposals fitted to the other.
    """

    problem: Problem
    discrepancy: Discrepancy
    driver: Driver
    rng: np.random.Generator
    outputs: list[Data] = field(default_factory=list, init=False)
    _proposals: list[tuple[int, Pair]] = field(default_factory=list, init=False)

    def __post_init__(self) -> None:
        self.z = np.empty((0, self.problem.dimension))
        self.distances, self._log_intensity = np.empty(0), np.empty(0)
        self.halves = np.empty(0, int)
        self._first = self._start = 0

    def run(self, pair: Pair | None, count: int) -> Points:
        """One round, from proposals or, at first, the prior. The score is minus the distance."""
        z = self.rng.standard_normal((count, self.problem.dimension))
        halves = self.rng.integers(2, size=count)
        for half, proposal in enumerate(pair or ()):
            z[halves == half] = proposal.draw(int((halves == half).sum()), self.rng)
        outputs, distances = self._simulate(z)
        intensity = np.log(self._first or count) + log_normal(z)
        for size, earlier in self._proposals:
            intensity = np.logaddexp(intensity, np.log(size) + _log_density(earlier, z, halves))
        self._start, self._first = len(self.z), self._first or count
        self.outputs += outputs
        self.z, self.distances = np.vstack([self.z, z]), np.append(self.distances, distances)
        self.halves = np.append(self.halves, halves)
        self._log_intensity = np.append(self._log_intensity, intensity)
        if pair is not None:
            self._proposals.append((count, pair))
            added = np.log(count) + _log_density(pair, self.z, self.halves)
            self._log_intensity = np.logaddexp(self._log_intensity, added)
        return Points(z, np.where(np.isnan(distances), -np.inf, -distances))

    @property
    def latest(self) -> np.ndarray:
        """The rows of the last round's simulations that gave a finite distance."""
        return self._start + np.flatnonzero(np.isfinite(self.distances[self._start :]))

    def acceptance(self, tolerance: float) -> float:
        """The share of those that lie within a tolerance."""
        return float((self.distances[self.latest] <= tolerance).sum() / max(len(self.latest), 1))

    def within(self, tolerance: float) -> np.ndarray:
        return np.flatnonzero((self.distances <= tolerance) & (self.distances < np.inf))

    def forget(self, tolerance: float) -> None:
        """Free the outputs that can no longer be accepted."""
        kept = self.distances <= tolerance
        self.outputs = [x if keep else None for x, keep in zip(self.outputs, kept, strict=True)]

    def log_weights(self, rows: np.ndarray) -> np.ndarray:
        """The prior probability for which each of these simulations stands."""
        return log_normal(self.z[rows]) - self._log_intensity[rows]

    def evidence(self, rows: np.ndarray) -> tuple[float, float]:
        """The log of the prior probability that a simulation is accepted, and its error."""
        log_weights = self.log_weights(rows)
        variance = 1 / effective_size(log_weights) - 1 / len(self.z)
        return float(np.logaddexp.reduce(log_weights)), float(np.sqrt(max(variance, 0)))

    def proposals(self, rows: np.ndarray, log_kernel: np.ndarray | float = 0.0) -> Pair:
        """For each half, a density like that of the accepted rows, and of the near misses."""
        dimension, order = self.z.shape[1], np.argsort(self.distances)
        fewest, log_weights = 20 + 10 * dimension, self.log_weights(np.arange(len(order)))
        masses = np.logaddexp.accumulate(log_weights[order])
        log_weights[rows] += log_kernel
        rows = rows if len(rows) >= fewest else order[:fewest]
        count = np.searchsorted(masses, np.logaddexp.reduce(log_weights[rows]) + np.log(_NEAR))
        near = order[: max(count, len(rows))]

        def fit(chosen: np.ndarray, logs: np.ndarray) -> Mixture:
            return _plainest(self.z[chosen], flattened(logs, fewest), self.rng)

        def blend(half: int) -> Mixture:
            inner, outer = (chosen[self.halves[chosen] != half] for chosen in (rows, near))
            close = fit(inner, _POWER * log_weights[inner])
            white = whitened(self.z[outer], flattened(log_weights[outer], fewest))
            loose = fit(
                outer, log_weights[outer] + _POWER * np.log1p(np.square(white).mean(axis=1))
            )
            wide = loose.widened(1 + 1 / np.sqrt(dimension))
            parts = close, loose, wide, Mixture.standard(dimension)
            return Mixture.blend(list(zip(_SHARES[self.problem.stochastic], parts, strict=True)))

        return [blend(half) for half in (0, 1)]

    def lost(self, rows: np.ndarray) -> float:
        """The share that failed runs would have had among these, judged by their neighbours."""
        failed = np.flatnonzero(np.isnan(self.distances))
        if not len(failed):
            return 0.0
        nearest = self._nearest(rows, np.flatnonzero(~np.isnan(self.distances)))
        gaps, neighbours = nearest(self.z[failed])
        failed = failed[np.isin(neighbours, rows) & (gaps < 1)]
        both = np.append(rows, failed)
        weights = normalised(self.log_weights(both))
        return float(weights[len(rows) :].sum())

    def barred(self, rows: np.ndarray, z: np.ndarray) -> np.ndarray:
        """Which of z, near these rows, lie where simulations fail or are ruled out."""
        if np.isfinite(self.distances).all():
            return np.zeros(len(z), bool)
        return ~np.isfinite(self.distances[self._nearest(rows, np.arange(len(self.z)))(z)[1]])

    def _nearest(
        self, rows: np.ndarray, among: np.ndarray
    ) -> Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]:
        """A search for the closest row `among` some, in units of the spread of `rows`."""
        covariance = moments(self.z[rows], normalised(self.log_weights(rows)))[1]
        whiten = np.linalg.inv(matrix_root(covariance)).T
        tree = spatial.KDTree(self.z[among] @ whiten)

        def nearest(z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            gaps, found = tree.query(z @ whiten)
            return gaps / np.sqrt(z.shape[1]), among[found]

        return nearest

    def _simulate(self, z: np.ndarray) -> tuple[list[Data], np.ndarray]:
        requests = self.problem.requests(z, self.rng.integers(2**52, size=len(z)))
        answers = zip(*self.driver.evaluate(*requests), strict=True)
        with np.errstate(all="ignore"):
            outputs = [self._output(runs) for runs in answers]
            distances = np.array([np.nan if x is None else self.discrepancy(x) for x in outputs])
        for row in np.flatnonzero(np.isnan(distances)):
            if outputs[row] is not None:
                reason = "The discrepancy is NaN. The output may hold NaN."
                self.driver.reject(requests[0].point(int(row)), reason)
        return outputs, distances

    def _output(self, runs: tuple[Run, ...]) -> Data:
        if any(run.failure is not None for run in runs):
            return None
        return self.discrepancy.prepare(self.problem.assemble([run.value for run in runs]))


def _log_density(pair: Pair, z: np.ndarray, halves: np.ndarray) -> np.ndarray:
    result = np.empty(len(z))
    for half, proposal in enumerate(pair):
        result[halves == half] = proposal.log_density(z[halves == half])
    return result


def _plainest(z: np.ndarray, weights: np.ndarray, rng: np.random.Generator) -> Mixture:
    """The mixture that Schwarz's criterion prefers. Needless components would leave gaps."""
    size, numbers = 1 / (weights @ weights), (z.shape[1] + 1) * (z.shape[1] + 2) / 2

    def criterion(mixture: Mixture) -> float:
        penalty = len(mixture.weights) * numbers * np.log(size) / 2
        return size * weights @ mixture.log_density(z) - penalty

    best = Mixture.fit(z, weights, 1, rng)
    for most in _COMPONENTS:
        if criterion(richer := Mixture.fit(z, weights, most, rng)) <= criterion(best):
            break
        best = richer
    return best
