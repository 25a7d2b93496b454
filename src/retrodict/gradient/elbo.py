"""Gaussians that maximise the evidence lower bound (ELBO).

The bound is averaged over fixed draws, so it is an ordinary smooth function: L-BFGS climbs it,
with no learning rate to choose and with a plain test of convergence.
"""

import functools
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from retrodict.gradient.ascent import ascend
from retrodict.gradient.density import Density
from retrodict.gradient.gaussian import Gaussian

_ITERATIONS = 25


class Fit(NamedTuple):
    frame: Gaussian
    bound: float
    """The ELBO, on the scale of a peak's `log_mass`."""
    settled: bool = True


def balanced(count: int, dimension: int, rng: np.random.Generator) -> np.ndarray:
    """Standard normal rows with the exact mean and variances, and covariances if there is room."""
    half = rng.standard_normal((count // 2, dimension))
    if len(half) >= dimension:
        half = np.linalg.qr(half)[0]
    return np.vstack([half, -half]) / np.sqrt((half**2).mean(axis=0))


def resized(density: Density, frame: Gaussian, noise: np.ndarray) -> Fit:
    """The frame at its best overall width, where white·gradient averages −1 on each axis."""
    best = Fit(frame, -math.inf)
    for _ in range(10):
        if not frame.resolved:
            break
        value, gradient = density(frame.position(noise))
        pull = -np.vecdot(noise, frame.pull(gradient)) / noise.shape[1]
        finite = np.isfinite(value + pull)
        if finite.mean() < 0.25:
            frame = frame.widened(0.25)
            continue
        # Beside a wall, this is the bound of the Gaussian's possible part.
        bound = value[finite].mean() + math.log(finite.mean()) + _entropy(frame)
        if bound < best.bound:
            break
        best, factor = Fit(frame, bound), np.clip(pull[finite].mean(), 0.25, 9) ** -0.5
        if abs(math.log(factor)) < 0.1 or (factor > 1 and not finite.all()):
            break
        frame = frame.widened(factor)
    return best


def maximise(
    density: Density, start: Gaussian, noise: np.ndarray, *, full: bool, rounds: int
) -> Fit:
    """The best diagonal or full Gaussian near `start`.

    Each round works relative to the last one's answer, which keeps it well conditioned.
    """
    dimension, frame = noise.shape[1], start
    if not full:
        conditional = np.sqrt((start.push(noise) ** 2).mean(axis=0))
        frame = Gaussian.diagonal(start.mean, 1 / conditional)
    origin = np.zeros((1, dimension * (dimension + 1 if full else 2)))
    plain, bound = Gaussian.diagonal(origin[0], 1.0), -math.inf
    for _ in range(rounds):
        family = _Full(frame) if full else _Diagonal(frame, start if start.stretch.size else frame)
        objective = functools.partial(_bound, density, family, noise)
        value, gradient = objective(origin)
        if not np.isfinite(value + gradient.sum()):
            frame = frame.widened(0.25)
            continue
        climber = {"position": origin, "value": value, "gradient": gradient}
        end = density.remember(
            "variational", functools.partial(ascend, objective, plain, climber, 1e-5, _ITERATIONS)
        )
        frame, bound = family.gaussian(end["position"][0]), float(end["value"][0])
        if bound - value[0] < 1e-3 or density.spent:
            return Fit(frame, bound, settled=bound - value[0] < 1e-3)
    return Fit(frame, bound, settled=False)


class _Diagonal(NamedTuple):
    """A shift, in the white coordinates of `guide`, then the logarithms of the scales' factors."""

    base: Gaussian
    guide: Gaussian

    def gaussian(self, numbers: np.ndarray) -> Gaussian:
        shift, log_factors = np.split(numbers, 2)
        mean = self.base.mean + self.guide.colour(shift)
        return Gaussian.diagonal(mean, self.base.scale * np.exp(log_factors))

    def place(self, numbers: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, float]:
        frame = self.gaussian(numbers)
        return noise * frame.scale + frame.mean, _entropy(frame)

    def slope(self, numbers: np.ndarray, noise: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        by_scale = (noise * gradient).mean(axis=0) * self.gaussian(numbers).scale + 1
        return np.concatenate([self.guide.pull(gradient.mean(axis=0)), by_scale])


class _Full(NamedTuple):
    """A white shift, then an upper triangular factor with the logarithms of its diagonal."""

    base: Gaussian

    def gaussian(self, numbers: np.ndarray) -> Gaussian:
        shift, factor = self._parts(numbers)
        vectors, stretch, _ = np.linalg.svd(factor.T)
        return replace(self.base.stretched(vectors, stretch), mean=self.base.position(shift))

    def place(self, numbers: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, float]:
        shift, factor = self._parts(numbers)
        entropy = _entropy(self.base) + np.log(factor.diagonal()).sum()
        return self.base.position(noise @ factor + shift), entropy

    def slope(self, numbers: np.ndarray, noise: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        score = self.base.pull(gradient)
        by_factor = np.triu(noise.T @ score) / len(noise)
        np.fill_diagonal(by_factor, by_factor.diagonal() * self._parts(numbers)[1].diagonal() + 1)
        return np.concatenate([score.mean(axis=0), by_factor.ravel()])

    def _parts(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows = numbers.reshape(-1, len(self.base.mean))
        return rows[0], np.triu(rows[1:], 1) + np.diag(np.exp(rows[1:].diagonal()))


def _bound(
    density: Density, family: _Diagonal | _Full, noise: np.ndarray, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    z, entropy = family.place(rows[0], noise)
    value, gradient = density(z)
    return np.array([value.mean() + entropy]), family.slope(rows[0], noise, gradient)[None]


def _entropy(frame: Gaussian) -> float:
    return frame.log_volume + len(frame.mean) / 2
