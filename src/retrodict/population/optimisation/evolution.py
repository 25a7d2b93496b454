"""CMA-ES with restarts (Auger and Hansen 2005), which hands smooth basins to a local descent."""

import math
import statistics
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.spatial import distance

from retrodict.population.optimisation.descent import Box, Cost, bend, descend

_FIRST_ROUND = 16
_REPEATS = 24  # Runs that measure a noisy value.
_SAME_PLACE = 1e-4


@dataclass
class Basin:
    """Where some searches ended. `error` is the standard error of a noisy `value`."""

    x: np.ndarray
    value: float
    error: float = 0.0
    hits: int = 1


class _Reached(Exception):
    """The target has been met."""


class Search:
    """Looks for the least `cost` in a box, until several searches agree on it.

    Values within `tolerance` of each other count as equal, and one below `target` ends the search.
    A smooth cost gets at least `glances` quick searches, however well they agree.
    """

    def __init__(
        self,
        cost: Cost,
        box: Box,
        rng: np.random.Generator,
        *,
        population: int | None = None,
        tolerance: float = 0.0,
        target: float = -math.inf,
        glances: int = 0,
    ) -> None:
        self.basins: list[Basin] = []
        self._cost, self._box, self._rng, self._size = cost, box, rng, len(box.low)
        self._population = max(population or 4 + int(3 * math.log(self._size)), 6)
        self._tolerance, self._target, self._glances = tolerance, target, glances
        self._lowest = Basin(np.full(self._size, np.nan), math.inf, hits=0)
        self._smooth, self._first = True, math.inf

    @property
    def best(self) -> Basin:
        """The answer so far. A noisy function's lowest run is merely its luckiest."""
        if not self.basins:
            return self._lowest
        best = self._leader
        return best if best.error or best.value <= self._lowest.value else self._lowest

    def run(self, start: np.ndarray | None, spread: float, agree: int, restarts: int) -> list[str]:
        """Search from `start` and then from elsewhere. Returns the reasons for doubt.

        A small `spread` keeps every search near `start`.
        """
        visited: list[np.ndarray] = []
        population, agree = self._population, min(agree, 1 + restarts)
        try:
            for index in range(1 + restarts):
                near = index == 0 or spread < 0.1
                visited.append(start if start is not None and near else self._far_from(visited))
                quick = self._smooth and index < max(agree, self._glances)
                found = self._attempt(visited[-1], spread, population, quick=quick)
                # Among many minima, small populations often agree on one beside the lowest.
                rugged = sum(not self._equal(b, self._leader) for b in self.basins) > 2
                least = min(self._glances * self._smooth + (agree + 1) * rugged, 1 + restarts)
                if self._agreed(agree) and index + 1 >= least:
                    return []
                if found:
                    visited.append(found.x)
                    # A larger population sees through more ruggedness, and more noise.
                    agrees = found is self._leader and (found.hits > 1 or len(self.basins) == 1)
                    if found.error or not (quick or (agrees and not rugged)):
                        population *= 2
        except _Reached:
            self.basins = [self._lowest]
            return []
        if not self.basins:
            return ["Every run failed or gave the same value. Narrow the bounds or the priors."]
        return [
            f"The searches ended in {len(self.basins)} different places, and too few of them in "
            "the best, so there may be a better one."
        ]

    @property
    def _leader(self) -> Basin:
        return min(self.basins, key=lambda basin: basin.value)

    def _values(self, x: np.ndarray) -> np.ndarray:
        values = self._cost(x)
        if values.min() < self._lowest.value:
            self._lowest = Basin(x[values.argmin()], float(values.min()), hits=0)
        if values.min() <= self._target:
            raise _Reached
        return values

    def _far_from(self, visited: list[np.ndarray]) -> np.ndarray:
        candidates = self._rng.uniform(0.1, 0.9, (4, self._size))
        gaps = distance.cdist(candidates, visited).min(axis=1) if visited else [0]
        return candidates[np.argmax(gaps)]

    def _attempt(
        self, start: np.ndarray, spread: float, population: int, *, quick: bool
    ) -> Basin | None:
        """One run of CMA-ES. A `quick` one hands over as soon as it has seen the value vary."""
        best, polished = Basin(start, math.inf), None
        centres, levels = [], []
        patience = wait = 10 + 30 * self._size // population
        for x, values, width in self._generations(start, spread, population):
            order = np.argsort(values, kind="stable")
            if values.min() < best.value:
                best = Basin(x[order[0]], float(values.min()))
            centres.append(x[order[: population // 2]].mean(axis=0))
            levels.append(values[order[population // 4]])
            if self._smooth and polished is None and (quick or width < self._handover()):
                self._first = min(self._first, best.value) if quick else self._first
                polished, smooth = self._polish(best)
                if smooth:
                    return self._record(polished)
                self._smooth = bool(self.basins) and not quick
            if width < _SAME_PLACE and (known := self._known(best)) and known.value <= best.value:
                return self._record(best)
            if width < 1e-12 or _level(values, levels, self._margin(best.value) / 1e3):
                break
            if _stalled(levels, wait):
                if self._noisy(best, values):
                    return self._record(self._measured(np.mean(centres[-patience:], axis=0), best))
                if (wait := 2 * wait) > 4 * patience:
                    break
        if not levels:
            return None
        return self._record(polished if polished and polished.value < best.value else best)

    def _handover(self) -> float:
        """The spread at which a thorough search has chosen its basin."""
        gaps = distance.pdist([basin.x for basin in self.basins] or [np.zeros(1)], "chebyshev")
        return min(2e-3, gaps.min(initial=1) / 50)

    def _generations(
        self, start: np.ndarray, spread: float, population: int
    ) -> Iterator[tuple[np.ndarray, np.ndarray, float]]:
        """Each generation's points and values, and its largest sd along an axis."""
        # A plateau or a failing region shows no way out, so start again anywhere.
        for _ in range(20):
            strategy = _Strategy(start, spread, population, self._box, self._rng)
            # The driver gives up if all of its first round fails, so that is made wide.
            wide = max(_FIRST_ROUND - population, 0) if math.isinf(self._lowest.value) else 0
            x = np.vstack([strategy.ask(), start, self._rng.random((wide, self._size))])
            values = self._values(x)
            if values[: population + 1].min() < values[: population + 1].max():
                break
            start = x[values.argmin()] if values.min() < values[0] else self._rng.random(self._size)
        else:
            return
        for _ in range(1000 + 300 * self._size**2 // population):
            yield x, values, strategy.tell(values[:population])
            x = strategy.ask()
            values = self._values(x)

    def _polish(self, start: Basin) -> tuple[Basin, bool]:
        """Descend, and say whether that ended in a smooth minimum."""
        odd, even = bend(self._values, start.x, start.value, self._box, self._rng)
        if not abs(even[0]) < 0.1 * abs(odd[0]) + abs(even[1]) / 8 + 1e-14 * abs(start.value):
            return start, False
        gain = (self._margin(0.0) - self._tolerance) / 1e3 + self._tolerance / 1e7
        x, value = descend(self._values, start.x, start.value, self._box, gain=gain)
        odd, even = bend(self._values, x, value, self._box, self._rng)
        # Four times the step gives 16 times the rise in a bowl, 4 at a kink, and 1 for noise.
        rounding = 1e-14 * abs(value)
        bowl = even[1] > 10 * even[0] - 10 * rounding and even[0] > -rounding
        bottom = odd[1] ** 2 <= (even[1] + rounding) * self._margin(value) < math.inf
        return Basin(x, value), bool(bowl and bottom)

    def _repeated(self, x: np.ndarray, count: int) -> np.ndarray:
        """The values at points that the journal can just tell apart."""
        nudges = 1e-10 * self._rng.standard_normal((count, self._size))
        values = self._values(self._box.clip(x + nudges))
        return values[np.isfinite(values)]

    def _noisy(self, best: Basin, generation: np.ndarray) -> bool:
        spread = np.quantile(generation, 0.5, method="lower") - best.value
        return bool(np.abs(self._repeated(best.x, 4) - best.value).max(initial=0) > 0.1 * spread)

    def _measured(self, centre: np.ndarray, otherwise: Basin) -> Basin:
        """A noisy search's lowest run is luck, so its answer is the mean of fresh runs."""
        if len(values := self._repeated(centre, _REPEATS)) < 2:
            return otherwise
        return Basin(centre, float(values.mean()), float(values.std(ddof=1) / len(values) ** 0.5))

    def _margin(self, value: float) -> float:
        """The difference below which values are equal. Near 0, only the first runs give a scale."""
        scale = abs(self._first) if math.isfinite(self._first) else 0.0
        return self._tolerance + 1e-11 * abs(value) + 1e-14 * scale

    def _equal(self, one: Basin, other: Basin) -> bool:
        margin = self._margin(one.value) + 3 * math.hypot(one.error, other.error)
        return abs(one.value - other.value) <= margin

    def _known(self, found: Basin) -> Basin | None:
        for basin in self.basins:
            gap = np.abs(found.x - basin.x).max()
            if gap < _SAME_PLACE or (found.error and gap < 0.1 and self._equal(found, basin)):
                return basin
        return None

    def _record(self, found: Basin) -> Basin:
        if (known := self._known(found)) is None:
            self.basins.append(found)
            return found
        known.hits += 1
        # Of two noisy answers, the later comes from the larger population.
        if found.error or found.value < known.value:
            known.x, known.value, known.error = found.x, found.value, found.error
        return known

    def _agreed(self, agree: int) -> bool:
        level = [basin for basin in self.basins if self._equal(basin, self._leader)]
        hits = sum(basin.hits for basin in level)
        if len(level) == len(self.basins):
            return hits >= agree
        # In a rugged landscape the minima next to the lowest are often equal to each other.
        return self._leader.hits >= agree or hits >= agree + 2


def _level(values: np.ndarray, levels: list[float], margin: float) -> bool:
    """Whether the better half of this generation, and the last few, have one value."""
    recent = [*levels[-5:], values.min(), np.quantile(values, 0.5, method="higher")]
    return len(levels) >= 5 and max(recent) <= min(recent) + margin < math.inf


def _stalled(levels: list[float], wait: int) -> bool:
    earlier, later = levels[-2 * wait : -wait], levels[-wait:]
    return len(earlier) == wait and statistics.median(later) >= statistics.median(earlier)


class _Strategy:
    """cma's ask and tell, with no output and no use of NumPy's global generator."""

    def __init__(
        self, start: np.ndarray, spread: float, population: int, box: Box, rng: np.random.Generator
    ) -> None:
        import cma  # It loads Matplotlib, which a search by residuals never needs.

        idle = [0.5] * (len(start) == 1)  # cma needs two dimensions.
        options = {
            "bounds": [[*box.low, *np.floor(idle)], [*box.high, *np.ceil(idle)]],
            "popsize": population,
            "randn": lambda *shape: rng.standard_normal(shape),
            "seed": np.nan,
            "AdaptSigma": cma.sigma_adaptation.CMAAdaptSigmaCSA,  # The other rule uses np.random.
            "verbose": -10,
        }
        self._box = box
        self._cma = cma.CMAEvolutionStrategy([*start, *idle], spread, options)

    def ask(self) -> np.ndarray:
        with warnings.catch_warnings(action="ignore"):
            self._asked = self._cma.ask()
        return self._box.clip(np.array(self._asked)[:, : len(self._box.low)])

    def tell(self, values: np.ndarray) -> float:
        """Returns the largest sd along an axis. Ranks are all that is used; failures come last."""
        with warnings.catch_warnings(action="ignore"):
            self._cma.tell(self._asked, np.unique(values, return_inverse=True)[1].tolist())
        return float(self._cma.stds[: len(self._box.low)].max())
