"""Derivatives along lines, from polynomials fitted at steps that suit the function.

Polynomials of every degree are fitted to the nearest few, and to ever more, of a line's points.
Each fit's error is its distance from the next two degrees plus the noise that it amplifies, and the
least is kept. How fast the errors fall with the degree tells where the next steps should lie.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

_EPSILON = np.finfo(float).eps
_RATIO = math.exp(
    0.47
)  # Between neighbouring steps. A rational one would alias periodic functions.
_RUNGS = 6  # Steps in a full ladder.
_DEGREE = 2 * _RUNGS
_TINY = _RATIO**-20  # A step of this share of the largest shows little but noise.
_FINEST = 2.0**-37  # Relative to x. The journal takes points much closer than this to be one.
_ROUNDS = 8


class Fit(NamedTuple):
    """What a line's points say of each output, as arrays (m,)."""

    value: np.ndarray
    error: np.ndarray
    reach: np.ndarray  # The largest step used.
    variation: np.ndarray  # The largest change of the output within that reach.
    decay: np.ndarray  # The factor by which each further degree reduces the error.
    noise: np.ndarray


@dataclass(frozen=True)
class Site:
    """The point of differentiation, the outputs there, and the bounds on x."""

    x: np.ndarray
    centre: np.ndarray
    low: np.ndarray
    high: np.ndarray


class Line:
    """The derivative of the given `order` in t of f(x + t·direction), at t = 0.

    The entries of `direction` are zero or powers of two, so that the steps are exact. The first
    steps reach t = 1, and none passes `ceiling`.
    """

    def __init__(
        self, site: Site, direction: np.ndarray, order: int, ceiling: float, tolerance: float
    ) -> None:
        self.direction, self.fit = direction, _no_fit(len(site.centre))
        self._site, self._order, self._ceiling, self._tolerance = site, order, ceiling, tolerance
        moved = direction != 0
        self._x, self._step = site.x[moved], direction[moved]
        ends = np.sort((np.array([site.low, site.high])[:, moved] - self._x) / self._step, axis=0)
        self._bounds = np.array([-ends[0].max(), ends[1].min()])
        self._finest = _FINEST * np.abs(self._x / self._step).max()
        self._t, self._rises = np.zeros(1), np.zeros((1, len(site.centre)))

    @property
    def room(self) -> np.ndarray:
        """How far t may go down and up, within the bounds and short of where runs fail."""
        room, good = self._bounds.copy(), self._good
        for side, t in enumerate((-self._t, self._t)):
            if len(beyond := t[~good & (t > t[good].max())]):
                room[side] = max(t[good].max(), beyond.min() / 30)
        return room

    def ask(self) -> np.ndarray:
        """The next values of t, or none if more would not help."""
        top = min(self.room.max(), self._ceiling)
        if len(self._t) == 1:
            return self._new(min(1, top) * np.append(_RATIO ** -np.arange(4.0), _TINY))
        fit, size = self.fit, np.abs(self._site.centre)
        if np.isinf(fit.error).all():
            return self._new(min(1, top) * np.append(_RATIO ** -np.arange(4.0), _TINY) / 30)
        steps = np.abs(self._t[1:])
        relative = fit.error * fit.reach**self._order / np.maximum(fit.variation, 1e-300)
        noisy = fit.noise > 1e3 * _EPSILON * (size + fit.variation)
        if not (seen := relative < 0.1).any():
            # Steps that are too large and steps that are too small both show only scatter.
            wider = np.geomspace(steps.max(), top, 4)[1:] * (top > 2 * steps.max())
            finer = steps.min() * _RATIO ** -np.array([10, 12.5, 15]) if noisy.any() else []
            return self._new(np.append(wider, finer if steps.min() > 1e-12 else []))
        # Two more tiny steps tell noise from fine structure, and measure it well.
        finer = (
            _TINY * _RATIO ** -np.array([2, 4.5]) if noisy.any() and steps.min() > _TINY / 2 else []
        )
        enough = self._tolerance if len(self._t) > 2 * _RUNGS + 2 else self._tolerance**1.4
        if np.quantile(relative[seen], 0.9) < enough:
            return self._new(np.array(finer))
        return self._new(np.append(self._ladder(seen, top), finer))

    def tell(self, t: np.ndarray, values: np.ndarray) -> None:
        self._t = np.append(self._t, t)
        self._rises = np.vstack([self._rises, values - self._site.centre])
        good = np.flatnonzero(self._good)
        good = good[np.argsort(np.abs(self._t[good]), kind="stable")]
        with np.errstate(all="ignore"):
            t, rises = self._t[good], self._rises[good]
            fit = _best_fit(t, rises, self._site.centre, self._order)
            self.fit = fit._replace(error=np.maximum(fit.error, _kink(t, rises)))

    def points(self, t: np.ndarray) -> np.ndarray:
        site = self._site
        return np.clip(site.x + t[:, None] * self.direction, site.low, site.high)

    @property
    def _good(self) -> np.ndarray:
        return np.isfinite(self._rises.sum(axis=1))

    def _ladder(self, seen: np.ndarray, top: float) -> np.ndarray:
        """The steps that complete a ladder at which truncation and noise would balance."""
        fit = self.fit
        wanted = (fit.noise[seen] / fit.variation[seen]) ** (1 / _DEGREE)
        wishes = fit.reach[seen] * np.clip(1.2 * wanted / fit.decay[seen], 1e-2, 1e3)
        rung = math.floor(math.log(min(top, float(np.quantile(wishes, 0.25))), _RATIO) + 1e-9)
        # A smooth function is served by any steps in the region. Others need the very best.
        smooth = len(self._t) < 2 * _RUNGS and (wanted < 1e-13 ** (1 / _DEGREE)).any()
        spacing, slack = (1, _RATIO**2) if smooth else (0.5, 1)
        steps = _RATIO ** (rung - spacing * np.arange(_RUNGS))
        held = np.abs(self._t[self._good])
        near = (held < 1.1 * max(slack, _RATIO) * steps[0]) & (held > 0.9 * steps[-1] / slack)
        steps = np.array([step for step in steps if len(self._new(np.array([step])))])
        count = min(max(_RUNGS - near.sum() // 2, 0), len(steps))
        return steps[np.arange(count) * len(steps) // max(count, 1)]

    def _new(self, steps: np.ndarray) -> np.ndarray:
        """Two untried values of t for each step, on one side if the other has no room."""
        room, steps = self.room, steps[steps > self._finest]
        side = 1 if room[1] >= room[0] else -1
        t = side * np.append(steps, np.where(steps <= room.min(), -steps, steps / _RATIO**2.5))
        for x, step in zip(self._x, self._step, strict=True):
            t = ((x + t * step) - x) / step
        return t[~np.isclose(t[:, None], self._t, rtol=0.05, atol=0).any(axis=1)]


def refine(lines: Sequence[Line], fn: Callable[[np.ndarray], np.ndarray]) -> None:
    """Evaluate what all the lines ask for in one batch, until they ask for no more."""
    for _ in range(_ROUNDS):
        asked = {line: t for line in lines if len(t := line.ask())}
        if not (lines := list(asked)):
            return
        values = fn(np.vstack([line.points(t) for line, t in asked.items()]))
        parts = np.split(values, np.cumsum([len(t) for t in asked.values()])[:-1])
        for (line, t), part in zip(asked.items(), parts, strict=True):
            line.tell(t, part)


class Stencil:
    """The lines behind the Jacobian (`order` 1) or the Hessian (2) of all outputs.

    `first` holds each axis's first step, and `ceiling` its largest. A line is left alone once its
    relative error is below `tolerance`.
    """

    def __init__(
        self, site: Site, order: int, first: np.ndarray, ceiling: np.ndarray, tolerance: float
    ) -> None:
        self._site, self._order, self._tolerance = site, order, tolerance
        self._first = _power_of_two(first)
        self._axes = [
            Line(site, direction, order, most, tolerance)
            for direction, most in zip(np.diag(self._first), ceiling / self._first, strict=True)
        ]
        self._diagonals: dict[tuple[int, int], Line] = {}

    def measure(self, fn: Callable[[np.ndarray], np.ndarray]) -> None:
        refine(self._axes, fn)
        if self._order == 2:
            reach = np.array([np.quantile(line.fit.reach, 0.25) for line in self._axes])
            side = [1 if line.room[1] >= line.room[0] else -1 for line in self._axes]
            steps = np.diag(side * self._first * _power_of_two(reach / 2))
            for i, j in itertools.combinations(range(len(steps)), 2):
                line = Line(self._site, steps[i] + steps[j], 2, 2.0, self._tolerance)
                self._diagonals[i, j] = line
            refine(list(self._diagonals.values()), fn)

    def derivatives(self) -> tuple[np.ndarray, np.ndarray]:
        """Values and errors, (m, n) or (m, n, n). What is not measured yet is NaN ± inf."""
        value, error = (
            np.stack([line.fit[:2] for line in self._axes], -1) / self._first**self._order
        )
        if self._order == 1:
            return value, error
        values, errors = (np.full((*value.shape, value.shape[1]), a) for a in (np.nan, np.inf))
        index = np.arange(value.shape[1])
        values[:, index, index], errors[:, index, index] = value, error
        for (i, j), line in self._diagonals.items():
            a, b = line.direction[[i, j]]
            mixed = (line.fit.value - a * a * value[:, i] - b * b * value[:, j]) / (2 * a * b)
            doubt = (line.fit.error + a * a * error[:, i] + b * b * error[:, j]) / abs(2 * a * b)
            values[:, i, j] = values[:, j, i] = mixed
            errors[:, i, j] = errors[:, j, i] = doubt
        return values, errors

    def unresolved(self) -> np.ndarray:
        """Whether each axis has an error comparable with all that some output was seen to do."""
        lines = [((axis,), line) for axis, line in enumerate(self._axes)]
        lines += list(self._diagonals.items())  # type: ignore[arg-type]
        seen = np.max([line.fit.variation / line.fit.reach**self._order for _, line in lines], 0)
        poor = np.zeros(len(self._axes), dtype=bool)
        for axes, line in lines:
            doubtful = (line.fit.error > 0.03 * seen) & (line.fit.variation > 0)
            poor[list(axes)] |= (doubtful | np.isinf(line.fit.error)).any()
        return poor


def _power_of_two(size: np.ndarray) -> np.ndarray:
    return 2.0 ** np.round(np.log2(size))


def _no_fit(outputs: int) -> Fit:
    return Fit(*(np.full(outputs, fill) for fill in (np.nan, np.inf, 1.0, 0.0, 1.0, 0.0)))


class _Window:
    """The least-squares polynomials of each degree through some points, in rows by degree."""

    def __init__(self, t: np.ndarray, rises: np.ndarray, order: int) -> None:
        self.reach, self.variation = np.abs(t).max(), np.abs(rises).max(axis=0)
        count = min(len(t), _DEGREE + 1)
        q, r = np.linalg.qr(np.vander(t / self.reach, count, increasing=True), mode="complete")
        r = r[:count] + np.diag(_EPSILON**2 * (np.diag(r) == 0))  # Clustered points lose a rank.
        weights = linalg.solve_triangular(r, np.eye(count)[order], trans="T")
        weights *= math.factorial(order) / self.reach**order
        parts = q.T @ rises
        self.values = np.cumsum(weights[:, None] * parts[:count], axis=0)
        self.gains = np.sqrt(np.cumsum(weights**2))[:, None]
        left = np.cumsum(np.vstack([0 * parts[:1], parts[:0:-1] ** 2]), axis=0)[::-1][:count]
        # Outputs that are rounded to the centre's value hide their noise, and count as one.
        self._free = (rises != 0).sum(axis=0) - np.arange(count)[:, None]
        self.misfits = np.sqrt(left / np.maximum(self._free, 1))

    def noise(self) -> np.ndarray:
        """The least upper bound, at 95%, that any degree puts on the noise."""
        free = np.arange(2, max(self._free.max(), 2) + 1)
        margin = np.sqrt(free / special.chdtri(free, 0.95))[np.maximum(self._free - 2, 0)]
        return np.where(self._free >= 2, self.misfits * margin, np.inf).min(axis=0)

    def fit(self, noise: np.ndarray, order: int) -> Fit:
        plain, next_up, richer = (self.values[order:][i:][: -2 + i or None] for i in range(3))
        scatter = self.gains[order + 2 :] * np.maximum(noise, self.misfits[order + 2 :])
        change = np.maximum(np.abs(next_up - plain), np.abs(richer - plain))
        errors = np.nan_to_num(change + scatter, nan=np.inf, posinf=np.inf)
        values = np.where(change > scatter / 2, richer, plain)
        degrees = order + 1 + np.arange(len(errors))[:, None]
        decay = ((errors * self.reach**order / self.variation) ** (1 / degrees)).min(axis=0)
        best = errors.argmin(axis=0), np.arange(errors.shape[1])
        reach = np.full_like(noise, self.reach)
        return Fit(values[best], errors[best], reach, self.variation, decay, noise)


def _kink(t: np.ndarray, rises: np.ndarray) -> np.ndarray | float:
    """Half the jump in slope, where the three smallest steps agree on one.

    What they show of a jump would grow with the step if it were curvature, and fall if noise.
    """
    if len(t) < 7 or (t[1:7:2] * t[2:7:2] > 0).any():
        return 0.0
    slopes = rises[1:7] / np.abs(t[1:7, None])
    jumps = (slopes[::2] + slopes[1::2]) / 2
    return np.where(np.ptp(jumps, axis=0) < 0.05 * np.abs(jumps[0]), np.abs(jumps[0]), 0)


def _best_fit(t: np.ndarray, rises: np.ndarray, centre: np.ndarray, order: int) -> Fit:
    """The fit of least error, from points in order of their distance from t = 0."""
    best = _no_fit(len(centre))
    sizes = range(len(t), order + 3, -2)[::-1]
    windows = [_Window(t[:size], rises[:size], order) for size in sizes]
    noise = np.min([best.error, *(window.noise() for window in windows)], axis=0)
    # With too few changes to judge by, all of them may be noise.
    noise = np.minimum(noise, np.abs(rises).max(axis=0))
    for window in windows:
        rounding = _EPSILON / 2 * (np.abs(centre) + window.variation)
        fit = window.fit(np.maximum(noise, rounding), order)
        # Wide steps can miss a narrow feature, so they must agree with the finer ones.
        clash = np.abs(fit.value - best.value) > 3 * (fit.error + best.error)
        best = Fit(*np.where((fit.error <= best.error) & ~clash, fit, best))
    return best
