"""Adaptive importance sampling of an event, from points that are known to lie in it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self, TypeAlias

import numpy as np
from scipy import special

from retrodict.population.mixture import log_normal
from retrodict.population.rare.proposal import Blend, Part
from retrodict.population.rare.regions import Regions
from retrodict.population.weights import HEAVY_TAIL, effective_size, log_mean, tail_index

# At z: the log of the event's density over the standard normal's, and which runs gave no answer.
Event: TypeAlias = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]

_ATTEMPTS = 14  # Rounds that may be spent on adapting alone.
_REMEMBERED = 6  # Rounds to which a proposal is fitted.


class Weighed(NamedTuple):
    """Those of `drawn` points that lie in the event, and the total weight of the unanswered."""

    z: np.ndarray
    log_weights: np.ndarray
    drawn: int
    unanswered: float

    @classmethod
    def draw(cls, event: Event, proposal: Blend, count: int, rng: np.random.Generator) -> Self:
        z = proposal.draw(count, rng)
        log_ratio = log_normal(z) - proposal.log_density(z)
        log_factor, lost = event(z)
        inside = np.isfinite(log_factor)
        unanswered = float(np.exp(log_ratio[lost]).sum())
        return cls(z[inside], (log_ratio + log_factor)[inside], count, unanswered)

    @classmethod
    def join(cls, parts: Sequence["Weighed"]) -> Self:
        z, log_weights, counts, unanswered = zip(*parts, strict=True)
        return cls(np.vstack(z), np.concatenate(log_weights), sum(counts), sum(unanswered))

    @property
    def log_mass(self) -> float:
        if not len(self.z):
            return -np.inf
        return log_mean(self.log_weights) + float(np.log(len(self.z) / self.drawn))

    @property
    def efficiency(self) -> float:
        return effective_size(self.log_weights) / self.drawn

    @property
    def variance(self) -> float:
        """Of the mass, relative to its square."""
        return max(1 / self.efficiency - 1, 0) / (self.drawn - 1) if len(self.z) else np.inf

    def meets(self, cov: float) -> bool:
        return self.variance <= cov**2 and tail_index(self.log_weights) < HEAVY_TAIL


@dataclass(frozen=True)
class Sampler:
    """Rounds of at least `size` draws of z, each from a proposal fitted to the rounds before."""

    event: Event
    dimension: int
    size: int
    rng: np.random.Generator

    def wide(self, probability: float) -> Blend:
        """A density far wider than the prior, whose draws meet any region of this probability.

        They follow no slope of the margin, so a misleading one cannot hide a region from them.
        """
        depth = float(np.clip(-special.ndtri(probability), 3, 9))
        return Blend([(1, Part.sphere(self.dimension, depth / hit)) for hit in (2.0, 1.4)])

    def cover(self, *known: np.ndarray, groups: Sequence[np.ndarray] = ()) -> Regions:
        """A first proposal, over each set of `known` points from chains, and each region."""
        fits = [Part.fit(z, np.full(len(z), 1 / len(z)), self.rng, 0.05) for z in known if len(z)]
        return Regions.around(Blend([(1, part) for part in fits]), list(groups), self.rng)

    def rounds(self, regions: Regions, wide: Blend) -> Iterator[tuple[Weighed, bool]]:
        """Yield the estimate after each round, and whether it can be trusted.

        Rounds count once the proposal is seen to be good. A weight so heavy that it shows a
        neglected region starts the count again. The rounds end if no good proposal is found.
        """
        prior = 0.03, Part.sphere(self.dimension, 1)
        guard = [*regions.proposal(1).scaled(0.07), *wide.scaled(0.04), prior]
        size = max(self.size, 6 * self.dimension * len(regions.parts))
        attempts, settled = 0, False
        recent: list[Weighed] = []
        counted: list[Weighed] = []
        while attempts < _ATTEMPTS:
            proposal = Blend([*regions.proposal(0.25 if settled else 1).scaled(0.86), *guard])
            count = max(size, sum(part.drawn for part in counted) // 4)
            latest = Weighed.draw(self.event, proposal, count, self.rng)
            counted = [*counted, latest] if settled else []
            estimate = Weighed.join(counted or [latest])
            if settled:
                settled = estimate.efficiency > 0.008
            else:
                fit = min(4 * latest.efficiency, regions.worst_fit(latest.z, latest.log_weights))
                settled = fit > (0.15 if attempts < _ATTEMPTS / 2 else 0.06)
            if not settled:
                attempts, counted = attempts + 1, []
            yield estimate, len(counted) > 1
            recent = [*recent, latest][-_REMEMBERED:]
            pool = Weighed.join(recent)
            regions = regions.refitted(pool.z, pool.log_weights, len(recent), self.rng)

    def plain(self) -> Iterator[tuple[Weighed, bool]]:
        """The same for draws from the prior, which is all that a common event needs."""
        prior = Blend([(1, Part.sphere(self.dimension, 1))])
        total = Weighed.draw(self.event, prior, self.size, self.rng)
        while True:
            yield total, True
            more = Weighed.draw(self.event, prior, max(self.size, total.drawn // 4), self.rng)
            total = Weighed.join([total, more])
