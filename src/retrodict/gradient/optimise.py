"""Levenberg–Marquardt ascent of a log density."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

Quadratic = Callable[[np.ndarray], tuple]
"""Maps z to the log density, its gradient and a positive definite curvature."""


@dataclass(frozen=True)
class Peak:
    """A local maximum, with the curvature there."""

    position: np.ndarray
    log_density: float
    curvature: np.ndarray

    @cached_property
    def log_mass(self) -> float:
        """Laplace's estimate of the posterior mass around the peak, up to a constant."""
        return self.log_density - np.linalg.slogdet(self.curvature)[1] / 2

    def distance(self, position: np.ndarray) -> float:
        """How far a point is, in standard deviations."""
        offset = position - self.position
        return float(np.sqrt(offset @ self.curvature @ offset))

    def draws(self, count: int, rng: np.random.Generator, spread: float = 1.0) -> np.ndarray:
        """From Laplace's approximation, (draw, z)."""
        white = spread * rng.standard_normal((len(self.position), count))
        return self.position + linalg.solve_triangular(linalg.cholesky(self.curvature), white).T


def climb(
    quadratic: Quadratic, start: np.ndarray, *, tolerance: float = 0.01, iterations: int = 200
) -> Peak:
    """Climb until a nearly undamped step gains less than `tolerance` in log density.

    The damping is a multiple of the identity, the prior's own precision, and follows Nielsen's
    gain-ratio rule. A start that is not finite gives a peak with a log density of −inf.
    """
    position, damping = start, 1.0
    value, gradient, curvature = _evaluate(quadratic, position)
    identity = np.eye(len(start))
    for _ in range(iterations if np.isfinite(value) else 0):
        # Rounding in a huge curvature must not outweigh the damping.
        damping = max(damping, 1e-12 * np.trace(curvature))
        factor = linalg.cho_factor(curvature + damping * identity, check_finite=False)
        step = linalg.cho_solve(factor, gradient, check_finite=False)
        promised = (gradient + damping * step) @ step / 2
        if promised < tolerance / (1 + damping):
            break
        trial = _evaluate(quadratic, position + step)
        ratio = (trial[0] - value) / promised
        if ratio > 0:
            position, (value, gradient, curvature) = position + step, trial
            damping *= max(0.1, 1 - (2 * min(ratio, 1) - 1) ** 3)
        else:
            damping = 6 * max(damping, 0.5)
    return Peak(position, value, curvature)


def _evaluate(quadratic: Quadratic, position: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    value, gradient, curvature = map(np.asarray, quadratic(position))
    finite = np.isfinite(value + gradient.sum() + curvature.sum())
    return float(value) if finite else -np.inf, gradient, curvature
