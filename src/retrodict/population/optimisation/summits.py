"""A black-box posterior's peaks: by climbs on its residuals if it has them, else by CMA-ES."""

from dataclasses import replace

import numpy as np
from scipy.spatial import distance
from scipy.stats import qmc

from retrodict.population.optimisation.bowl import Peak
from retrodict.population.optimisation.climb import Asking, Climber, together
from retrodict.population.optimisation.differences import Site, Stencil
from retrodict.population.optimisation.evolution import Search
from retrodict.population.optimisation.landscape import Landscape, Spot
from retrodict.population.optimisation.smoothing import roughness, smoothed
from retrodict.runtime.driver import Exhausted

_RELEVANT = 12.0  # Peaks whose log density is further below the best are not reported.
_LEVEL = 0.01  # Log densities this close are equal.
_WAVE = 4  # Climbs that share rounds.
_ROUGH = 1e-7


class Summits:
    """`find` leaves the distinct `peaks`, the highest first, and any `warnings`."""

    def __init__(self, landscape: Landscape, seed: int, batch: int | None) -> None:
        self.landscape, self._batch = landscape, batch
        self.peaks: list[Peak] = []
        self.warnings: list[str] = []
        self.exhausted = False
        self._rng = np.random.default_rng(seed)
        self._size = len(landscape.model_axes)
        self._sequence = qmc.Halton(self._size, rng=self._rng)

    def find(self, *, hessians: bool = False) -> None:
        """With `hessians`, each peak's curvature is measured, not left at Gauss–Newton's."""
        landscape, problem = self.landscape, self.landscape.problem
        landscape.evaluate.driver.announce("searching")
        try:
            with np.errstate(all="ignore"):
                if problem.has_residuals and self._size:
                    self._by_residuals()
                    hessians &= not problem.stochastic
                else:
                    self._by_evolution()
                    hessians |= len(self._relevant()) > 1  # Their weights need them.
                for peak in self._relevant() if hessians else []:
                    peak.root = _curvature_root(landscape, peak)
                self._check_edge()
        except Exhausted as limit:
            self.warnings, self.exhausted = [str(limit)], True
        lowest = landscape.lowest
        known = min((peak.spot.cost for peak in self.peaks), default=np.inf)
        if not self.peaks or (self.exhausted and lowest.cost < known - _LEVEL):
            size = len(lowest.y)
            if landscape.problem.has_residuals and np.isfinite(lowest.cost):
                lowest = landscape.with_best_noise(lowest)
            self.peaks = [Peak(lowest, np.eye(size), np.zeros(size), settled=False)]
        self.peaks = self._relevant()

    def _relevant(self) -> list[Peak]:
        peaks = sorted(self.peaks, key=lambda peak: peak.spot.cost)
        near = [peak for peak in peaks[1:] if peak.spot.cost < peaks[0].spot.cost + _RELEVANT]
        return peaks[:1] + [peak for peak in near if peak.settled]

    def _check_edge(self) -> None:
        """Warn if the best peak is only the last place before the model fails."""
        landscape, evaluate = self.landscape, self.landscape.evaluate
        expected = evaluate.problem.failures == "impossible"
        if expected or not (self.peaks and evaluate.driver.failures):
            return
        y = self._relevant()[0].spot.y
        # Three failures in a row tell an edge from runs that fail by chance.
        near = [landscape.box.neighbours(y, step, central=True) for step in (1e-4, 2e-4, 4e-4)]
        failed = evaluate(landscape.latent(np.vstack(near))).failed
        if failed is not None and failed.reshape(3, -1).all(axis=0).any():
            self.warnings.append(
                "The peak lies where the model begins to fail, so the true one may lie beyond. "
                'Mend it or, if those parameters cannot be true, declare failures="impossible".'
            )

    def _by_residuals(self) -> None:
        wave = max(_WAVE, (self._batch or 0) // self._size)
        if not (starts := self._starts(wave, tries=20)):
            self.warnings.append("The density is zero at every point tried. Check the priors.")
            return
        error = roughness(self.landscape, starts[0], self._rng)
        climber = Climber(self.landscape, error, self.peaks)
        hops: list[Spot] = []
        climbs = found_at = 0
        while climbs < 40 + 20 * self._size:
            before = min((peak.spot.cost for peak in self.peaks), default=np.inf)
            # A hop starts near the best peak, so its return there says less.
            votes = [(spot, 1.0) for spot in starts] + [(spot, 0.5) for spot in hops]
            together(self.landscape, [self._climb(climber, *vote) for vote in votes])
            climbs += wave
            if self.peaks[0].spot.cost < before - _LEVEL:
                found_at = climbs
            if self._convinced(climbs, found_at):
                break
            starts, hops = self._starts(wave - wave // 2, tries=1), self._hops(wave // 2)
        rugged = sum(peak.settled and not len(peak.flat_axes) for peak in self.peaks) > 2
        if self._top_hits() < (0.35 * climbs if rugged and self._odd() else 2):
            self.warnings.append(
                f"Few of {climbs} climbs reached the highest peak, so there may be a higher one. "
                "Narrow the priors, or compare other seeds."
            )
        self._finish(climber)

    def _climb(self, climber: Climber, spot: Spot, hits: float) -> Asking[None]:
        peak = yield from climber.climb(spot)
        signal = np.linalg.norm(self.landscape.weights(peak.spot) * peak.spot.values)
        shaken = climber.roughness * signal > _LEVEL or not peak.settled
        if (climber.roughness > _ROUGH and shaken) or self.landscape.problem.stochastic:
            reach = 9 + 2 * self._size
            near = (p for p in self.peaks if p.settled and p.distance(peak.spot.y) < reach)
            peak = next(near, None) or (yield from smoothed(self.landscape, peak, self._rng))
        self._record(peak, hits)

    def _starts(self, count: int, tries: int) -> list[Spot]:
        """Good points of the prior that are far from any better one, the best first."""
        landscape, spots = self.landscape, []
        for _ in range(tries):
            quantiles = np.full((count * (2 + self._size // 2), len(landscape.box.low)), 0.5)
            quantiles[:, landscape.model_axes] = self._sequence.random(len(quantiles))
            tried = landscape.spots(landscape.at_quantiles(quantiles))
            if spots := [spot for spot in tried if spot.cost < np.inf]:
                break
        spots = sorted(spots, key=lambda spot: spot.cost)[: max(count, len(spots) // 2)]
        if not spots:
            return []
        y = np.array([spot.y for spot in spots])
        gaps = np.where(np.tri(len(y), k=-1), distance.cdist(y, y), np.inf).min(axis=1)
        return [spots[index] for index in np.argsort(-gaps, kind="stable")[:count]]

    def _hops(self, count: int) -> list[Spot]:
        """The best peak with some axes drawn afresh: often only a part of a fit is wrong."""
        landscape, best, axes = self.landscape, self.peaks[0], self.landscape.model_axes
        stuck = landscape.box.touches(best.spot.y)
        stuck[best.flat_axes] = True
        shape = 3 * count, len(stuck)
        chosen = self._rng.random(shape) < np.where(stuck, 0.8, 0.2)
        chosen[np.arange(len(chosen)), self._rng.choice(axes, len(chosen))] = True
        chosen[:, landscape.noise_axes] = False
        y = np.where(chosen, landscape.at_quantiles(self._rng.random(shape)), best.spot.y)
        spots = landscape.spots(y)
        chosen_spots = [min(spots[i::count], key=lambda spot: spot.cost) for i in range(count)]
        return [spot for spot in chosen_spots if spot.cost < np.inf]

    def _record(self, found: Peak, hits: float) -> None:
        for index, peak in enumerate(self.peaks):
            if _same(peak, found):
                better = min(peak, found, key=lambda each: (not each.settled, each.spot.cost))
                self.peaks[index] = better
                better.hits = peak.hits + hits
                break
        else:
            self.peaks.append(replace(found, hits=hits))
        self.peaks.sort(key=lambda peak: peak.spot.cost)

    def _top_hits(self) -> float:
        return sum(p.hits for p in self.peaks if p.spot.cost < self.peaks[0].spot.cost + _LEVEL)

    def _odd(self) -> bool:
        """Whether the best peak looks like a poor local one: flat, on a bound, or a bad fit."""
        best, axes = self.peaks[0], self.landscape.model_axes
        stuck = np.isin(axes, best.flat_axes) | self.landscape.box.touches(best.spot.y)[axes]
        return stuck.any() or _patterned(self.landscape, best.spot)

    def _convinced(self, climbs: int, found_at: int) -> bool:
        """The more climbs go astray, the longer the best peak must stand."""
        best, hits = self.peaks[0], self._top_hits()
        astray = 1 - hits / sum(peak.hits for peak in self.peaks)
        flat = np.isin(self.landscape.model_axes, best.flat_axes)
        if flat.any() and _patterned(self.landscape, best.spot):
            # Climbs agree on a plateau too, where some part of the model does nothing.
            astray = np.inf if flat.all() else max(astray, 0.5)
        wait = (15 * self._size if self._odd() else 8) * astray
        # Where there are several modes, there may be one more.
        modes = len(self._relevant())
        return hits >= 3 and climbs >= 6 * modes * (modes > 1) and climbs - found_at >= wait - 3

    def _finish(self, climber: Climber) -> None:
        """Take the best peaks to the last digits, and leave an edge or a kink to CMA-ES."""
        landscape, peaks = self.landscape, self._relevant()
        landscape.evaluate.driver.announce("refining")
        if not landscape.problem.stochastic and climber.roughness <= _ROUGH:
            ends = together(landscape, [climber.climb(p.spot, precise=True) for p in peaks])
            self.peaks = []
            for peak, end in zip(peaks, ends, strict=True):
                self._record(end, peak.hits)
            if not self.peaks[0].settled or landscape.reports_variance:
                best = self.peaks[0]
                search = self._search()
                self.warnings += search.run(best.spot.y, 0.01, 2, 4)
                (spot,) = landscape.spots(search.best.x[None])
                self.peaks[0] = replace(best, spot=spot, settled=True)
        elif not peaks[0].settled:
            self.warnings.append(
                "The model's scatter hides where the peak lies. Reduce it, or if it is random, "
                "declare the model with rd.stochastic so that it counts as noise."
            )

    def _search(self, glances: int = 0) -> Search:
        landscape = self.landscape
        return Search(
            landscape.costs,
            landscape.box,
            self._rng,
            population=self._batch,
            tolerance=_LEVEL / 10,
            glances=glances,
        )

    def _by_evolution(self) -> None:
        search = self._search(glances=8)
        try:
            self.warnings += search.run(None, 0.2, 3, 15)
        finally:
            size = len(self.landscape.box.low)
            for basin in search.basins:
                spot = Spot(basin.x, np.empty(0), None, basin.value)
                # Until it is measured, a peak is taken to be a hundredth as wide as the prior.
                self.peaks.append(Peak(spot, 100 * np.eye(size), np.zeros(size), settled=True))


def _curvature_root(landscape: Landscape, peak: Peak) -> np.ndarray:
    """A root of the cost's Hessian, made positive, from steps of about a posterior sd.

    Where the box has bounds, the peak's own root must be diagonal.
    """
    spot, box, ones = peak.spot, landscape.box, np.ones(len(peak.root))
    root = np.linalg.qr(np.vstack([peak.root, np.diag(ones)]), mode="r")
    root *= np.sign(np.diag(root))[:, None]
    bounds = ((ends - spot.y) * np.diag(root) for ends in (box.low, box.high))
    stencil = Stencil(Site(0 * ones, np.array([spot.cost]), *bounds), 2, ones, 8 * ones, 0.03)

    def cost(steps: np.ndarray) -> np.ndarray:
        return landscape.costs(box.clip(spot.y + np.linalg.solve(root, steps.T).T))[:, None]

    stencil.measure(cost)
    (hessian,), (error,) = stencil.derivatives()
    if not np.isfinite(error).all():
        return root
    values, vectors = np.linalg.eigh(hessian)
    return np.sqrt(np.abs(values))[:, None] * vectors.T @ root


def _patterned(landscape: Landscape, spot: Spot) -> bool:
    """Whether the residuals are too large, or too like their neighbours, to be noise."""
    residuals = landscape.weights(spot) * (landscape.problem.observed - spot.values)
    residuals = residuals[np.isfinite(residuals)]
    squares, limit = residuals @ residuals, 2.5 / len(residuals) ** 0.5
    large = squares > len(residuals) * (1 + 2 * limit)
    return large or residuals[1:] @ residuals[:-1] > limit * squares


def _same(one: Peak, other: Peak) -> bool:
    if one is other or np.abs(one.spot.y - other.spot.y).max() < 1e-7:
        return True
    if max(one.distance(other.spot.y), other.distance(one.spot.y)) < 1:
        return abs(one.spot.cost - other.spot.cost) < 3
    # Climbs end all along a curved ridge.
    level = abs(one.spot.cost - other.spot.cost) < _LEVEL
    return level and bool(len(one.flat_axes) and len(other.flat_axes))
