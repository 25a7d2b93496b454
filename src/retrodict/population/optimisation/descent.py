"""Local descent within a box, by quasi-Newton steps on batches of finite differences."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

# Points (n, dimension) to values (n,), which are +inf where the function fails.
Cost: TypeAlias = Callable[[np.ndarray], np.ndarray]

_EPSILON = np.finfo(float).eps
_FINEST = 1e-10  # The journal takes points much closer than this to be one.
_RADIUS = 0.3


@dataclass(frozen=True)
class Box:
    """Bounds, which may be infinite, on coordinates whose plausible values fill the unit cube."""

    low: np.ndarray
    high: np.ndarray

    def __getitem__(self, axes: np.ndarray) -> "Box":
        return Box(self.low[axes], self.high[axes])

    def clip(self, x: np.ndarray) -> np.ndarray:
        return np.clip(x, self.low, self.high)

    def touches(self, x: np.ndarray, margin: float = 0.0) -> np.ndarray:
        return (x - self.low <= margin) | (self.high - x <= margin)

    def neighbours(self, x: np.ndarray, step: np.ndarray | float, *, central: bool) -> np.ndarray:
        """A point along each axis, then if `central` a second, on the same side near a bound."""
        first = np.where(x + 2 * step <= self.high, step, -step)
        second = np.where(self.clip(x - first) == x - first, -first, 2 * first)
        return x + np.vstack([np.diag(first), np.diag(second)] if central else [np.diag(first)])


def slopes(x: np.ndarray, points: np.ndarray, rises: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """First and second derivatives (..., dimension) from the rises (..., n) at `neighbours`.

    Where one of two points failed, the slope is the other's. What is not known is NaN.
    """
    steps = (points - x).sum(axis=1)
    quotients = np.where(np.isfinite(rises), rises, np.nan) / steps
    if len(points) == len(x):
        return quotients, np.full_like(quotients, np.nan)
    (a, b), (over_a, over_b) = np.split(steps, 2), np.split(quotients, 2, axis=-1)
    both = (b * over_a - a * over_b) / (b - a)
    return np.where(np.isnan(both), np.fmax(over_a, over_b), both), 2 * (over_a - over_b) / (a - b)


def newton_step(
    root: np.ndarray, gradient: np.ndarray, x: np.ndarray, box: Box, radius: float
) -> np.ndarray:
    """The step s, of about `radius` at most, that lowers gradient·s + |root·s|²/2 in the box."""
    step = np.zeros(len(x))
    free = ~(((x <= box.low) & (gradient > 0)) | ((x >= box.high) & (gradient < 0)))
    while free.any():
        slope = gradient + root.T @ (root @ step)
        move = np.zeros(len(x))
        move[free] = _damped(root[:, free], slope[free], radius)
        wall = np.where(move > 0, box.high, box.low) - x
        with np.errstate(over="ignore"):
            shares = np.divide(wall - step, move, out=np.full(len(x), np.inf), where=move != 0)
        if shares[first := shares.argmin()] >= 1:
            return step + move
        step += shares[first] * move
        # A little past the wall, so that clipping lands on it exactly.
        step[first], free[first] = wall[first] * (1 + 4 * _EPSILON), False
    return step


def descend(
    cost: Cost, x: np.ndarray, value: float, box: Box, *, gain: float = 0.0
) -> tuple[np.ndarray, float]:
    """BFGS until a step gains less than `gain` or than rounding."""
    points = box.neighbours(x, 1e-5, central=True)
    gradient, curvature = np.nan_to_num(slopes(x, points, cost(points) - value))
    diagonal = np.maximum(np.abs(curvature), np.abs(gradient) / _RADIUS)
    if not diagonal.any():
        return x, value
    hessian, central = np.diag(np.maximum(diagonal, 1e-10 * diagonal.max())), False
    for _ in range(100 + 30 * len(x)):
        step = newton_step(_root(hessian), gradient, x, box, _RADIUS)
        least = max(gain, 10 * _EPSILON * abs(value))
        moved, lower = x, value
        if -gradient @ step > least and np.abs(step).max() > _FINEST:
            moved, lower = _line_search(cost, x, value, step, gradient @ step, box)
        stuck = value - lower <= least
        if stuck and central:
            return moved, lower
        # The bias of forward differences ends the descent short of the minimum.
        central |= stuck
        slope = _gradient(cost, moved, lower, np.diag(hessian), box, central=central)
        if not stuck:
            hessian = _updated(hessian, moved - x, gradient, slope, lower - value)
        x, value, gradient = moved, lower, slope
    return x, value


def bend(cost: Cost, x: np.ndarray, value: float, box: Box, rng: np.random.Generator) -> np.ndarray:
    """The slopes and second differences at two small steps along a random line, as (2, 2)."""
    line = rng.choice([-1e-6, 1e-6], len(x)) * rng.uniform(0.5, 1, len(x)) * ~box.touches(x, 4e-6)
    rises = cost(x + np.array([[1], [4], [-1], [-4]]) * line).reshape(2, 2) - value
    with np.errstate(invalid="ignore"):
        return np.array([(rises[0] - rises[1]) / 2, rises[0] + rises[1]])


def _damped(root: np.ndarray, gradient: np.ndarray, radius: float) -> np.ndarray:
    """Levenberg's step. The root's singular values keep digits that its square would lose."""
    _, values, vectors = np.linalg.svd(root, full_matrices=False)
    along = vectors @ gradient
    enough = np.linalg.norm(along) / radius
    damping = enough * np.append(0, 1.5 ** np.arange(-150.0, 1))[:, None]
    with np.errstate(all="ignore"):
        steps = along / (values**2 + damping + 1e-300)
        return -steps[np.argmax(np.linalg.norm(steps, axis=1) <= radius * (1 + 1e-9))] @ vectors


def _root(hessian: np.ndarray) -> np.ndarray:
    scale = np.sqrt(np.diag(hessian))
    values, vectors = np.linalg.eigh(hessian / np.outer(scale, scale))
    return np.sqrt(np.maximum(np.abs(values), _EPSILON))[:, None] * vectors.T * scale


def _gradient(
    cost: Cost, x: np.ndarray, value: float, curvature: np.ndarray, box: Box, *, central: bool
) -> np.ndarray:
    balanced = 2 * np.sqrt(_EPSILON * abs(value) / curvature)
    step = np.clip(100 * balanced, 1e-8, 1e-4) if central else np.clip(balanced, _FINEST, 1e-6)
    points = box.neighbours(x, step, central=central)
    gradient = slopes(x, points, cost(points) - value)[0]
    if np.isnan(gradient).any() and not central:
        return _gradient(cost, x, value, curvature, box, central=True)
    return np.nan_to_num(gradient)


def _line_search(
    cost: Cost, x: np.ndarray, value: float, step: np.ndarray, slope: float, box: Box
) -> tuple[np.ndarray, float]:
    """The lowest point along `step`, closely, since a run is cheap beside a gradient."""
    tried, length = {0.0: value}, 1.0
    for _ in range(8):
        tried[length] = cost(box.clip(x + length * step)[None])[0]
        lengths = sorted(tried)
        index = int(np.argmin([tried[t] for t in lengths]))
        best = lengths[index]
        if index == 0 or len(tried) == 2:
            t = lengths[1]
            bow = 2 * (tried[t] - value - slope * t)
            length = t * np.clip(-slope * t / bow if bow > 0 else 4, 0.1, 4)
        else:
            three = np.array(lengths[min(index + 2, len(lengths)) - 3 :][:3])
            if not np.isfinite(values := [tried[each] for each in three]).all():
                break
            first = np.diff(values) / np.diff(three)
            bow = 2 * (first[1] - first[0]) / (three[2] - three[0])
            length = min(three[:2].mean() - first[0] / bow if bow > 0 else np.inf, 4 * best)
        if index and (abs(length - best) < 0.15 * best or length <= 0 or length in tried):
            break
        if length * np.abs(step).max() < _FINEST / 10:
            break
    return box.clip(x + best * step), float(tried[best])


def _updated(
    hessian: np.ndarray, step: np.ndarray, before: np.ndarray, after: np.ndarray, rise: float
) -> np.ndarray:
    """The BFGS update, from the gradients `before` and `after` a step and the value's `rise`."""
    change = after - before
    if step @ change <= 0:
        return hessian
    # A cubic gives the curvature at the step's end (Zhang, Deng and Chen 1999). BFGS is slow to
    # forget a curvature that has fallen, so all of it is scaled down alike.
    trend = np.clip(1 + (3 * (before + after) @ step - 6 * rise) / (step @ change), 0.3, 3)
    hessian, change = hessian * min(trend, 1), change * trend
    pushed = hessian @ step
    updated = hessian + np.outer(change, change / (step @ change))
    updated -= np.outer(pushed, pushed / (step @ pushed))
    return updated if (np.diag(updated) > 0).all() else hessian
