"""Mixtures of Student-t densities, fitted to weighted points and used as proposals."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import special

from retrodict.population.weights import moments, quantile_index

_BLOCK = 2000  # Points handled at once, which bounds the memory.


@dataclass(frozen=True)
class Mixture:
    """Components with `weights` (k,), `means` (k, d) and scale matrices `roots` @ `roots`ᵀ."""

    weights: np.ndarray
    means: np.ndarray
    roots: np.ndarray

    @classmethod
    def fit(cls, z: np.ndarray, weights: np.ndarray, most: int, rng: np.random.Generator) -> Self:
        """Expectation–maximisation, with as many components as the points support, to `most`."""
        z, weights = z[weights > 0], weights[weights > 0] / weights.sum()
        size, dimension = 1 / np.square(weights).sum(), z.shape[1]
        mean, covariance = moments(z, weights)
        root = matrix_root(covariance)
        count = int(np.clip(size / ((dimension + 1) * (4 + dimension / 2)), 1, most))
        if count == 1:
            return cls(np.ones(1), mean[None], root[None])
        white = np.linalg.solve(root, (z - mean).T).T
        # Seeds in plain coordinates line up along a thin ridge, and white ones part thin modes.
        trials = [
            cls._improved(white, weights, _seeded_shares(space, weights, count, rng), 3)
            for space in (z, white)
        ]
        _, shares = max(trials, key=lambda trial: weights @ trial[0].log_density(white))
        fitted, _ = cls._improved(white, weights, shares, 6)
        return cls(fitted.weights, mean + fitted.means @ root.T, root @ fitted.roots)

    @classmethod
    def standard(cls, dimension: int) -> Self:
        """The prior of z, with heavier tails."""
        return cls(np.ones(1), np.zeros((1, dimension)), np.eye(dimension)[None])

    @classmethod
    def blend(cls, parts: Sequence[tuple[float, Self]]) -> Self:
        weights = np.concatenate([share * part.weights for share, part in parts])
        means = np.concatenate([part.means for _, part in parts])
        return cls(weights / weights.sum(), means, np.concatenate([p.roots for _, p in parts]))

    def widened(self, factor: float) -> Self:
        return replace(self, roots=factor * self.roots)

    def guarded(self) -> Self:
        """With wider copies and one component over all, so that no point is a trap for a chain."""
        mean, between = moments(self.means, self.weights)
        within = np.einsum("k,kij,klj->il", self.weights, self.roots, self.roots)
        whole = type(self)(np.ones(1), mean[None], matrix_root(between + within)[None])
        factor = wider(len(mean))
        return self.blend(
            [(0.75, self), (0.17, self.widened(factor)), (0.08, whole.widened(factor))]
        )

    def log_density(self, z: np.ndarray) -> np.ndarray:
        if len(z) > _BLOCK:
            return np.concatenate([self.log_density(part) for part in np.array_split(z, 2)])
        terms = self._log_terms(self._distances(z))
        top = terms.max(axis=0)
        return top + np.log(np.exp(terms - top).sum(axis=0))

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        component = quantile_index(self.weights, rng.random(count))
        scale = np.sqrt(self._dof / rng.chisquare(self._dof, count))
        return self.means[component] + self._noise(component, scale, rng)

    def nudge(self, z: np.ndarray, step: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A Crank–Nicolson step, of size up to 1, that is reversible under the mixture."""
        distances = self._distances(z)
        component = np.argmax(self._log_terms(distances) + rng.gumbel(size=distances.shape), 0)
        spread = self._dof + distances[component, np.arange(len(z))]
        scale = np.sqrt(spread / rng.chisquare(self._dof + z.shape[1], len(z)))
        means = self.means[component]
        return (
            means
            + np.sqrt(1 - step**2)[:, None] * (z - means)
            + self._noise(component, step * scale, rng)
        )

    @property
    def _dof(self) -> float:
        # In many dimensions a fixed value would put most draws at the wrong radius.
        return 6 + 1.5 * self.means.shape[1]

    @cached_property
    def _log_heights(self) -> np.ndarray:
        return np.log(self.weights) - np.linalg.slogdet(self.roots)[1]

    @cached_property
    def _inverses(self) -> np.ndarray:
        return np.linalg.inv(self.roots)

    def _distances(self, z: np.ndarray) -> np.ndarray:
        """Squared Mahalanobis distances, (k, n)."""
        white = self._inverses @ (z.T - self.means[:, :, None])
        return np.einsum("kdn,kdn->kn", white, white)

    def _log_terms(self, distances: np.ndarray) -> np.ndarray:
        dof, dimension = self._dof, self.means.shape[1]
        power = (dof + dimension) / 2
        constant = special.gammaln(power) - special.gammaln(dof / 2)
        constant -= dimension / 2 * np.log(dof * np.pi)
        return (constant + self._log_heights)[:, None] - power * np.log1p(distances / dof)

    def _noise(
        self, component: np.ndarray, scale: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        noise = scale[:, None] * rng.standard_normal((len(scale), self.means.shape[1]))
        for index, root in enumerate(self.roots):
            noise[component == index] = noise[component == index] @ root.T
        return noise

    @classmethod
    def _improved(
        cls, z: np.ndarray, weights: np.ndarray, shares: np.ndarray, steps: int
    ) -> tuple[Self, np.ndarray]:
        """The mixture after some steps from the points' `shares` (k, n), and their new shares."""
        for _ in range(steps):
            fitted = cls._maximised(z, shares * weights, 1 / np.square(weights).sum())
            shares = special.softmax(fitted._log_heights[:, None] - fitted._distances(z) / 2, 0)
        return fitted, shares

    @classmethod
    def _maximised(cls, z: np.ndarray, shares: np.ndarray, size: float) -> Self:
        shares = shares[shares.sum(axis=1) * size > 0.5]
        weights = shares.sum(axis=1)
        means = shares @ z / weights[:, None]
        offsets = z.T - means[:, :, None]
        scatter = (offsets * shares[:, None]) @ offsets.transpose(0, 2, 1)
        # A component with few points borrows the shape of all; one with many hardly does.
        counts = (size * weights)[:, None, None]
        borrowed = np.minimum(1, (z.shape[1] + 1) / counts) ** 3
        own = scatter / weights[:, None, None]
        covariances = (1 - borrowed) * own + borrowed * scatter.sum(axis=0)
        return cls(weights, means, np.linalg.cholesky(covariances + 1e-10 * np.eye(z.shape[1])))


def matrix_root(covariance: np.ndarray) -> np.ndarray:
    """A Cholesky factor, also of a covariance that too few distinct points have left singular."""
    return np.linalg.cholesky(covariance + np.diag(1e-12 * np.diag(covariance) + 1e-24))


def cloud_root(rows: np.ndarray) -> np.ndarray:
    """`matrix_root` of the covariance of equally weighted rows."""
    return matrix_root(np.atleast_2d(np.cov(rows.T)))


def wider(dimension: int) -> float:
    """A scale that reaches well past a density's tails, and still overlaps it."""
    return 1 + 2 / np.sqrt(dimension)


def log_normal(z: np.ndarray) -> np.ndarray:
    """The log density of the standard normal prior."""
    return -(np.einsum("nd,nd->n", z, z) + z.shape[1] * np.log(2 * np.pi)) / 2


def _seeded_shares(
    z: np.ndarray, weights: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Each point's membership, (count, n), of the nearest of some k-means++ seeds."""
    distances, nearest = [], np.ones(len(z))
    for _ in range(count):
        seed = z[quantile_index(weights * nearest + 1e-300, rng.random(1))]
        distances.append(np.square(z - seed).sum(axis=1))
        nearest = np.min(distances, axis=0)
    return (np.array(distances) == nearest).astype(float)
