"""L-BFGS ascent from many starts at once, each with a trust radius of its own."""

from collections import deque
from collections.abc import Callable

import numpy as np

from retrodict.gradient.checkpoints import Arrays
from retrodict.gradient.gaussian import Gaussian

Objective = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""Maps rows to their values and gradients."""

_MEMORY = 6


def ascend(
    objective: Objective, frame: Gaussian, climbers: Arrays, tolerance: float, iterations: int
) -> Arrays:
    """Advance each climber until its next step promises less than `tolerance`.

    `climbers` holds finite rows of "position", "value" and "gradient". The covariance of `frame`
    is the first guess at the inverse curvature. A step that fails is shortened in the next
    iteration, so no climber waits for another.
    """
    z, value, gradient = (climbers[name].copy() for name in ("position", "value", "gradient"))
    slope, size, radius = frame.pull(gradient), np.ones(len(z)), np.ones(len(z))
    active = np.ones(len(z), dtype=bool)
    memory: deque[tuple[np.ndarray, ...]] = deque(maxlen=_MEMORY)
    for _ in range(iterations):
        white = _direction(memory, slope, size)
        move = frame.colour(white)
        reach = np.abs(move).max(axis=1)
        share = np.minimum(1.0, radius / reach)
        promised = share * np.vecdot(white, slope)
        active &= (promised > tolerance) | ((share < 1) & (radius >= 1))
        if not active.any():
            break
        trial, new_value, new_gradient = z + move * share[:, None], value.copy(), gradient.copy()
        new_value[active], new_gradient[active] = objective(trial[active])
        gain, new_slope = new_value - value, frame.pull(new_gradient)
        better = (gain > 1e-4 * promised) & np.isfinite(gain + np.vecdot(new_slope, new_slope))
        # After a failure, go to the top of the parabola through what is now known.
        shrink = np.fmax(np.minimum(promised / (promised - gain) / 2, 0.5), 0.1)
        radius = np.where(better, np.maximum(radius, 2 * share * reach), shrink * share * reach)

        step, change = white * share[:, None], slope - new_slope
        curving = np.vecdot(step, change)
        usable = better & (curving > 0)
        size = np.where(usable, curving / np.vecdot(change, change), size * (1 + 2 * better))
        pair = step / curving[:, None], step, change
        memory.append(tuple(np.where(usable[:, None], part, 0.0) for part in pair))
        z[better], value[better] = trial[better], new_value[better]
        gradient[better], slope[better] = new_gradient[better], new_slope[better]
    return {"position": z, "value": value, "gradient": gradient}


def _direction(memory: deque, slope: np.ndarray, size: np.ndarray) -> np.ndarray:
    """The two-loop recursion (Nocedal, 1980)."""
    direction, weights = slope.copy(), []
    for scaled, _, change in reversed(memory):
        weights.append(np.vecdot(scaled, direction)[:, None])
        direction -= weights[-1] * change
    direction *= size[:, None]
    for (scaled, step, change), weight in zip(memory, reversed(weights), strict=True):
        direction += weight * step - np.vecdot(change, direction)[:, None] * scaled
    return direction
