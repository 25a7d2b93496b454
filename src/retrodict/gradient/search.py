"""The search for a posterior's peaks, from batches of starts."""

import math
from dataclasses import dataclass

import numpy as np

from retrodict.errors import InputError
from retrodict.gradient.ascent import ascend
from retrodict.gradient.checkpoints import Arrays
from retrodict.gradient.curvature import Curvature
from retrodict.gradient.gaussian import Gaussian

STARTS = 32
NEGLIGIBLE = 8.0
"""A peak this far below the heaviest, in log mass, does not matter."""
_PERSISTENCE = 32  # The most starts, as a multiple of the least.
_UNSEEN = 0.01
# Visits to a peak that matters end the search, whatever else it finds, if they are a quarter of
# all, or within these bounds.
_CONVINCING = (10, 60)
_KEPT = {True: 32, False: 8}  # Regular peaks, and the others.
_DEAR = 100  # The dimension from which a curvature costs more than a round of climbing.
_LOST = 3  # After so many lost climbs, the rest of a batch would tell little.
_SPREADS = (1.0, 0.3, 1.0, 1.5)
_WIDENINGS = (3.0, 6.0, 12.0, 24.0)


@dataclass(eq=False)
class Peak:
    """Where climbs ended, with Laplace's approximation there.

    It is `regular` if the gradient vanishes, unlike at a wall or a kink, or in a funnel's neck.
    It is `lost` if it is no summit of any kind: the climb was given up, or vanished into a neck.
    """

    frame: Gaussian
    log_density: float
    regular: bool
    lost: bool
    visits: int = 1

    @property
    def log_mass(self) -> float:
        return self.log_density + self.frame.log_volume

    def holds(self, z: np.ndarray, value: np.ndarray | float) -> np.ndarray:
        """Whether points lie within one sd of it. Only a regular peak's curvature can tell."""
        level = np.abs(value + 1 - self.log_density) < 1.1
        return self.regular & level & ((self.frame.whiten(z) ** 2).sum(axis=-1) < 1)


class Search:
    """The distinct `peaks` so far: the regular ones by mass, then the others by height."""

    def __init__(self, curvature: Curvature, tolerance: float = 5e-3) -> None:
        self.curvature, self.density, self.rng = curvature, curvature.density, curvature.rng
        self.peaks: list[Peak] = []
        self.first = np.zeros(self.density.dimension)
        """The first start at which the density was finite."""
        self._tolerance, self._settled, self._lost = tolerance, True, 0
        self._heights: list[float] = []

    def run(self, starts: int) -> None:
        """Climb from batches of starts, until they stop finding new peaks."""
        problem, scanned = self.density.problem, []
        for batch in range(_PERSISTENCE):
            scattered = self._scattered(starts, _SPREADS)
            scattered[0] *= batch > 0
            self.climb(scattered)
            if not self.peaks:
                continue
            if not problem.has_prior and self.peaks[0].regular:
                # With no prior to give a scale, only a peak's own width says where else to look.
                self.climb(self.peaks[0].frame.position(self._scattered(starts, _WIDENINGS)))
            if self.peaks[0] not in scanned:
                scanned.append(self.peaks[0])
                self.climb(self._in_line(self.peaks[0]))
            visits = self._best_visits()
            self._settled = self._exhausted() or visits > 1
            convinced = visits >= np.clip(len(self._heights) / 4, *_CONVINCING)
            if self._exhausted() or convinced or self.density.spent:
                return
        if not self.peaks:
            raise InputError(
                f"The log density or its gradient is not finite at any of {_PERSISTENCE * starts} "
                f"starts. {problem.explain(self.first)} Check that the model gives finite values "
                + ("across the prior, or narrow it." if problem.has_prior else "near `initial`.")
            )

    def warnings(self) -> list[str]:
        """One, if starts were still finding new peaks, and had not found the best twice."""
        if self._settled:
            return []
        return [
            "The posterior has many peaks, and a better one than was found may have been missed. "
            "Narrow the prior, or sample with a larger rd.HMC(starts=)."
        ]

    def climb(self, starts: np.ndarray) -> None:
        """Follow the starts uphill, all under the curvature at the highest of them."""
        if not len(starts):
            return
        climbers, dimension = self._finite(starts), self.density.dimension
        gains, scale = np.full(len(climbers["value"]), np.inf), np.ones(dimension)
        rounds, limit, lost = 0, np.clip(1000 // dimension, 10, 60), self._lost
        while len(gains) and self._lost < lost + _LOST:
            lead = climbers["value"].argmax()
            others = np.arange(len(gains)) != lead
            spent = self.density.spent and gains[lead] < np.inf
            # A posterior's log density scatters by more than a crawl along a ridge would add.
            least = self._tolerance * (1 if rounds < 4 else 4 * dimension)
            stalled = gains[lead] < least or rounds == limit or spent
            frame, promised = self._guide(_rows(climbers, lead), scale, stalled or gains[lead] < 1)
            if stalled or promised < self._tolerance:
                regular = promised < 0.1 and frame.resolved
                kink = gains[lead] < 0.1 and frame.scale.min() > 1e-8 and dimension <= _DEAR
                self._add(Peak(frame, climbers["value"][lead], regular, not (regular or kink)))
                going = others & (not spent)
            else:
                before, climbers = climbers["value"], self._advance(frame, climbers)
                # A low gain means little for those that climbed under another's curvature.
                gains = np.maximum(climbers["value"] - before, self._tolerance * others)
                going, scale = np.ones_like(others), frame.scale
            going[going] = ~self._ended(_rows(climbers, going), gains[going])
            rounds = rounds + 1 if going[lead] else 0
            climbers, gains = _rows(climbers, going), gains[going]

    def _guide(self, lead: Arrays, scale: np.ndarray, slowed: bool) -> tuple[Gaussian, float]:
        """The curvature to climb under, and what Newton's step would gain for the leader.

        Where a fresh one is dear, the best peak's serves until the leader slows.
        """
        if len(scale) > _DEAR and self.peaks and self.peaks[0].regular and not slowed:
            return self.peaks[0].frame, math.inf
        frame = self.curvature.at(lead["position"], scale)
        return frame, float((frame.pull(lead["gradient"]) ** 2).sum() / 2)

    def _exhausted(self) -> bool:
        """The share of starts that ended at a height of their own estimates the chance that
        another would too (Good–Turing). Where climbs get lost instead, heights mean nothing."""
        gaps = np.diff(np.sort(self._heights), prepend=-np.inf, append=np.inf) > 0.01
        lone = (gaps[1:] & gaps[:-1]).sum()
        return lone <= _UNSEEN * len(self._heights) or (self._lost > 0 and lone <= self._lost + 3)

    def _best_visits(self) -> int:
        highest = max(self.peaks, key=lambda peak: peak.log_density)
        if not highest.regular:
            return highest.visits
        floor = self.peaks[0].log_mass - NEGLIGIBLE
        return max(peak.visits for peak in self.peaks if peak.regular and peak.log_mass >= floor)

    def _in_line(self, peak: Peak) -> np.ndarray:
        """The other crests on the line through the median and a peak.

        In many dimensions no random start lands near a narrow mode, but a second solution is
        often the first with its signs or its size changed.
        """
        line = np.linspace(-2, 2, 65)[:, None] * peak.frame.mean
        value = np.pad(self.density(line)[0], 1, constant_values=-np.inf)
        crests = (value[1:-1] > value[:-2]) & (value[1:-1] > value[2:])
        return line[crests & (np.abs(line - peak.frame.mean).max(axis=1) > 0)]

    def _scattered(self, count: int, spreads: tuple[float, ...]) -> np.ndarray:
        pairs = self.rng.standard_normal((math.ceil(count / 2), self.density.dimension))
        pairs *= np.resize(spreads, len(pairs))[:, None]
        return np.vstack([pairs, -pairs])[:count]

    def _finite(self, starts: np.ndarray) -> Arrays:
        """The starts that have a finite density, if need be after moving towards the median."""
        for _ in range(8):
            value, gradient = self.density(starts)
            finite = np.abs(value) + np.abs(gradient).sum(axis=1) < 1e100
            if finite.mean() >= 0.5:
                break
            starts = np.where(finite[:, None], starts, starts / 8)
        if finite.any() and not self.peaks:
            self.first = starts[finite.argmax()]
        return _rows({"position": starts, "value": value, "gradient": gradient}, finite)

    def _advance(self, frame: Gaussian, climbers: Arrays) -> Arrays:
        # The cheaper a fresh curvature is, the sooner it pays.
        iterations = np.clip(self.density.dimension, 12, 25)
        return self.density.remember(
            f"climb-{len(climbers['value'])}",
            lambda: ascend(self.density, frame, climbers, self._tolerance, iterations),
        )

    def _add(self, peak: Peak) -> None:
        z, value = peak.frame.mean, peak.log_density
        for known in self.peaks:
            if known.holds(z, value) or (not peak.regular and self._on_slope(z, value, known)):
                self._visit(known, 1)
                return
        self._heights.append(peak.log_density)
        self._lost += peak.lost
        found = sorted(
            [*self.peaks, peak], key=lambda p: -(p.log_mass if p.regular else p.log_density)
        )
        self.peaks = [
            p
            for kind, count in _KEPT.items()
            for p in [q for q in found if q.regular == kind][:count]
        ]

    def _visit(self, peak: Peak, count: int) -> None:
        peak.visits += count
        self._heights += [peak.log_density] * count

    def _ended(self, climbers: Arrays, gains: np.ndarray) -> np.ndarray:
        """Which climbers have reached a known peak, or cannot reach one that matters."""
        z, value = climbers["position"], climbers["value"]
        ended = np.zeros(len(z), dtype=bool)
        for peak in self.peaks if len(z) else ():
            near = ~ended & (peak.holds(z, value) if peak.regular else gains < 0.1 * z.shape[1])
            if not peak.regular:
                near[near] = [self._on_slope(z[i], value[i], peak) for i in np.flatnonzero(near)]
            self._visit(peak, int(near.sum()))
            ended |= near
        for best in (peak for peak in self.peaks if not peak.lost):
            # How much wider another peak could be: no more than the prior, if there is one.
            bounded = self.density.problem.has_prior and best.regular
            room = max(0.0, -best.frame.log_volume) if bounded else 10 + 3 * z.shape[1]
            hopeless = ~ended & (value + 10 * gains + room < best.log_density - NEGLIGIBLE)
            self._heights += value[hopeless].tolist()
            ended |= hopeless
        return ended

    def _on_slope(self, z: np.ndarray, value: float, peak: Peak) -> bool:
        """Whether the straight way from z to a peak never leads downhill."""
        shares = np.geomspace(0.01, 0.9, self.density.batch)[:, None]
        return bool((self.density(z + shares * (peak.frame.mean - z))[0] > value - 0.1).all())


def _rows(arrays: Arrays, chosen: np.ndarray | np.integer) -> Arrays:
    return {name: values[chosen] for name, values in arrays.items()}
