"""The separate regions in which a margin fails, each with a proposal of its own."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import spatial, special

from retrodict.population.rare.proposal import Blend, Part
from retrodict.population.weights import effective_size, flattened

MOST_REGIONS = 24
_FEWEST = 3  # The points that make a region.
_FITTED = 20  # The points that a proposal is fitted to, at least.


def separate(z: np.ndarray, fails: Callable[[np.ndarray], np.ndarray]) -> list[np.ndarray]:
    """Group failing points: two share a region if their midpoint fails too.

    In many dimensions the distance between two points says almost nothing, but this test is
    exact for convex regions.
    """
    z = z[np.argsort(np.square(z).sum(axis=1))]
    groups: list[np.ndarray] = []
    strays = 0
    while len(z) >= _FEWEST and len(groups) < MOST_REGIONS and strays < 4:
        joined = np.append(True, fails((z[0] + z[1:]) / 2))
        if joined.sum() >= _FEWEST:
            groups.append(z[joined])
        else:
            strays += 1
        z = z[~joined]
    if not groups:
        return []
    # Points on a shell round the safe region have no centre in it, and are best covered as one.
    solid = fails(np.array([group.mean(axis=0) for group in groups]))
    return [group for group, kept in zip(groups, solid, strict=True) if kept]


@dataclass(frozen=True)
class Regions:
    """A proposal for the `whole` event, and `parts` about each of the `centres` (k, dimension).

    A proposal that fits badly makes its region look unimportant. So each part learns from its own
    points alone, and keeps a share of the draws.
    """

    whole: Blend
    centres: np.ndarray
    parts: list[Part]
    masses: np.ndarray

    @classmethod
    def around(cls, whole: Blend, groups: list[np.ndarray], rng: np.random.Generator) -> Self:
        fits = [Part.fit(z, np.full(len(z), 1 / len(z)), rng, 0.2) for z in groups]
        centres = np.array([z.mean(axis=0) for z in groups])
        masses = np.ones(len(groups)) / max(len(groups), 1)
        return cls(whole, centres, [replace(part, scale=1.0) for part in fits], masses)

    def proposal(self, even: float) -> Blend:
        """All of them as one. The regions share the fraction `even` equally, the rest by mass."""
        if not self.parts:
            return self.whole
        shares = 0.7 * (even / len(self.parts) + (1 - even) * self.masses)
        return Blend([*self.whole.scaled(0.3), *zip(shares, self.parts, strict=True)])

    def worst_fit(self, z: np.ndarray, log_weights: np.ndarray) -> float:
        """The smallest effective share of the weighted points in any region."""
        own = [log_weights[inside] for inside in self._members(z) if inside.sum() >= _FITTED]
        return min((effective_size(w) / len(w) for w in own or [log_weights] if len(w)), default=0)

    def refitted(
        self, z: np.ndarray, log_weights: np.ndarray, rounds: int, rng: np.random.Generator
    ) -> Self:
        """Fitted to the weighted points of some `rounds`."""
        if len(z) < _FITTED:
            return self

        def fit(inside: np.ndarray, components: int) -> tuple[Part, np.ndarray]:
            weights = flattened(log_weights[inside], max(_FITTED, 0.4 * inside.sum() / rounds))
            return Part.fit(z[inside], weights, rng, most=components), weights @ z[inside]

        centres, parts, members = self.centres.copy(), list(self.parts), self._members(z)
        for index, inside in enumerate(members):
            if inside.sum() >= _FITTED:
                parts[index], centres[index] = fit(inside, 2)
        masses = members @ special.softmax(log_weights)
        return type(self)(Blend([(1, fit(np.ones(len(z), bool), 6)[0])]), centres, parts, masses)

    def _members(self, z: np.ndarray) -> np.ndarray:
        if not self.parts:
            return np.empty((0, len(z)), bool)
        nearest = spatial.distance.cdist(z, self.centres).argmin(axis=1)
        return nearest == np.arange(len(self.parts))[:, None]
