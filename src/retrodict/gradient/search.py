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
_CONVINCING = 12  # Visits to the heaviest peak that end the search, however many others there are.
_ROUNDS, _ITERATIONS = 60, 25
_PEAKS, _IRREGULAR = 32, 4
_SPREADS = (1.0, 0.3, 1.0, 1.5)
_WIDENINGS = (3.0, 6.0, 12.0, 24.0)


@dataclass(eq=False)
class Peak:
    """Where climbs ended, with Laplace's approximation there.

    It is `regular` if the gradient vanishes, unlike at a wall or a kink, or in a funnel's neck.
    """

    frame: Gaussian
    log_density: float
    regular: bool
    visits: int = 1

    @property
    def log_mass(self) -> float:
        return self.log_density + self.frame.log_volume


class Search:
    """The distinct peaks found so far, the heaviest first."""

    def __init__(self, curvature: Curvature, tolerance: float = 1e-3) -> None:
        self.curvature, self.density, self.rng = curvature, curvature.density, curvature.rng
        self.peaks: list[Peak] = []
        self.first = np.zeros(self.density.dimension)
        """The first start at which the density was finite."""
        self._tolerance, self._settled = tolerance, True
        self._heights: list[float] = []

    def run(self, starts: int) -> None:
        """Climb from batches of starts, until they stop finding new peaks.

        The share of starts that ended at a height of their own estimates the chance that another
        would too (Good–Turing).
        """
        for batch in range(_PERSISTENCE):
            self.climb(self._starts(starts, first=batch == 0))
            if self.peaks and not self.density.problem.has_prior:
                # With no prior to give a scale, only a peak's own width says where else to look.
                frame = self.peaks[0].frame
                self.climb(frame.position(self._scattered(starts, _WIDENINGS)))
            gaps = np.diff(np.sort(self._heights), prepend=-np.inf, append=np.inf) > 0.2
            exhausted = (gaps[1:] & gaps[:-1]).sum() <= _UNSEEN * len(self._heights)
            visits = self.peaks[0].visits if self.peaks else 0
            if visits and (exhausted or visits >= _CONVINCING or self.density.spent):
                break
        if not self.peaks:
            problem = self.density.problem
            raise InputError(
                f"The log density or its gradient is not finite at any of {_PERSISTENCE * starts} "
                f"starts. {problem.explain(self.first)} Check that the model gives finite values "
                + ("across the prior, or narrow it." if problem.has_prior else "near `initial`.")
            )
        self._settled = exhausted or visits > 1 or not self.peaks[0].regular

    def warnings(self) -> list[str]:
        """One, if starts were still finding new peaks, and had found the best only once."""
        if self._settled:
            return []
        return [
            "The posterior has many peaks, and a better one than was found may have been missed. "
            "Narrow the prior, or sample with a larger rd.HMC(starts=)."
        ]

    def climb(self, starts: np.ndarray) -> None:
        """Follow the starts uphill, all under the curvature at the highest of them."""
        climbers = self._finite(starts)
        gains, scale = np.full(len(climbers["value"]), np.inf), np.ones(starts.shape[1])
        for remaining in range(_ROUNDS + len(gains), -1, -1):
            if not len(gains):
                break
            lead = climbers["value"].argmax()
            frame = self.curvature.at(climbers["position"][lead], scale)
            scale, promised = frame.scale, _promise(frame, climbers["gradient"][lead])
            last = not remaining or (self.density.spent and gains[lead] < np.inf)
            if min(promised, gains[lead]) < self._tolerance or last:
                self._add(Peak(frame, climbers["value"][lead], regular=promised < 0.1))
                going = (np.arange(len(gains)) != lead) & (not last)
            else:
                before, climbers = climbers["value"], self._advance(frame, climbers)
                gains = climbers["value"] - before
                # A low gain means little for those that climbed under another's curvature.
                gains[(gains < self._tolerance) & (np.arange(len(gains)) != lead)] = self._tolerance
                going = np.ones(len(gains), dtype=bool)
            going[going] = ~self._ended(_rows(climbers, going), gains[going])
            climbers, gains = _rows(climbers, going), gains[going]

    def _starts(self, count: int, first: bool) -> np.ndarray:
        """Draws from the prior at several widths. The very first is its median."""
        starts = self._scattered(count, _SPREADS)
        starts[0] *= not first
        return starts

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
        return self.density.remember(
            f"climb-{len(climbers['value'])}",
            lambda: ascend(self.density, frame, climbers, self._tolerance, _ITERATIONS),
        )

    def _add(self, peak: Peak) -> None:
        self._heights.append(peak.log_density if peak.regular else 0.0)
        self.peaks.append(peak)
        self.peaks.sort(key=lambda peak: (not peak.regular, -peak.log_mass))
        del self.peaks[_PEAKS:]

    def _ended(self, climbers: Arrays, gains: np.ndarray) -> np.ndarray:
        """Which climbers have reached a known peak, or cannot reach one that matters."""
        z, value = climbers["position"], climbers["value"]
        ended = np.zeros(len(z), dtype=bool)
        for peak in self.peaks if len(z) else ():
            near = (peak.frame.whiten(z) ** 2).sum(axis=1) < 1
            near &= ~ended & (value < peak.log_density + 0.1) & (value > peak.log_density - 2)
            for row in np.flatnonzero(~near & ~ended & (gains < 0.1) & (not peak.regular)):
                near[row] = self._on_slope(z[row], value[row], peak)
            peak.visits += int(near.sum())
            self._heights += [peak.log_density if peak.regular else 0.0] * int(near.sum())
            ended |= near
        if self.peaks and self.peaks[0].regular:
            # No peak is much wider than the prior.
            best, bounded = self.peaks[0], self.density.problem.has_prior
            room = max(0.0, -best.frame.log_volume) if bounded else 3 * z.shape[1]
            hopeless = ~ended & (value + 10 * gains + room < best.log_density - NEGLIGIBLE)
            self._heights += value[hopeless].tolist()
            ended |= hopeless
        if sum(not peak.regular for peak in self.peaks) >= _IRREGULAR:
            ended |= gains < 0.1
        return ended

    def _on_slope(self, z: np.ndarray, value: float, peak: Peak) -> bool:
        """Whether the straight way from z to a peak never leads downhill."""
        shares = np.geomspace(0.01, 0.9, self.density.batch)[:, None]
        return bool((self.density(z + shares * (peak.frame.mean - z))[0] > value - 0.1).all())


def _promise(frame: Gaussian, gradient: np.ndarray) -> float:
    """What Newton's step would gain."""
    return float((frame.pull(gradient) ** 2).sum() / 2)


def _rows(arrays: Arrays, chosen: np.ndarray) -> Arrays:
    return {name: values[chosen] for name, values in arrays.items()}
