"""Proposals for rare events, which differ from the prior in a few directions and in radius."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special

from retrodict.population.mixture import Mixture, log_normal
from retrodict.population.weights import moments

_WHOLE = 3  # Up to this dimension every direction is fitted.
_DIRECTIONS = 8


@dataclass(frozen=True)
class Part:
    """A `mixture` along the columns of `basis`, times a centred normal of sd `scale` across."""

    basis: np.ndarray
    mixture: Mixture | None
    scale: float

    @classmethod
    def sphere(cls, dimension: int, scale: float) -> Self:
        return cls(np.empty((dimension, 0)), None, scale)

    @classmethod
    def fit(
        cls,
        z: np.ndarray,
        weights: np.ndarray,
        rng: np.random.Generator,
        worth: float = 1.0,
        most: int = 6,
    ) -> Self:
        """Cover weighted points, of which each is `worth` that many independent ones."""
        basis = _directions(z, weights, worth)
        along, rest = z @ basis, z.shape[1] - basis.shape[1]
        across = weights @ np.square(z - along @ basis.T).sum(axis=1)
        fitted = Mixture.fit(along, weights, most, rng)
        # Behind its boundary a failure region has the prior's tail, which a close fit would miss.
        covariances = fitted.roots @ fitted.roots.transpose(0, 2, 1) + 0.6 * np.eye(basis.shape[1])
        loose = replace(fitted, roots=np.linalg.cholesky(covariances))
        scale = float(np.sqrt(across / rest)) if rest and len(z) > basis.shape[1] else 1.0
        return cls(basis, Mixture.blend([(0.5, fitted), (0.5, loose)]), scale)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        z = self.scale * rng.standard_normal((count, len(self.basis)))
        if self.mixture is None:
            return z
        return z + (self.mixture.draw(count, rng) - z @ self.basis) @ self.basis.T

    def log_density(self, z: np.ndarray) -> np.ndarray:
        along, rest = z @ self.basis, len(self.basis) - self.basis.shape[1]
        across = log_normal(z / self.scale) - log_normal(along / self.scale)
        across -= rest * np.log(self.scale)
        return across if self.mixture is None else across + self.mixture.log_density(along)


@dataclass(frozen=True)
class Blend:
    """Parts, each with its share of the draws."""

    parts: Sequence[tuple[float, Part]]

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        counts = rng.multinomial(count, self._shares)
        pairs = zip(counts, self.parts, strict=True)
        return np.vstack([part.draw(n, rng) for n, (_, part) in pairs])

    def log_density(self, z: np.ndarray) -> np.ndarray:
        terms = [part.log_density(z) for _, part in self.parts]
        return special.logsumexp(terms, axis=0, b=self._shares[:, None])

    def scaled(self, total: float) -> list[tuple[float, Part]]:
        """The parts, with shares that sum to `total`."""
        return [(total * s, part) for s, (_, part) in zip(self._shares, self.parts, strict=True)]

    @property
    def _shares(self) -> np.ndarray:
        shares = np.array([share for share, _ in self.parts])
        return shares / shares.sum()


def _directions(z: np.ndarray, weights: np.ndarray, worth: float) -> np.ndarray:
    """The mean's direction, and those whose variance is beyond what chance gives."""
    dimension = z.shape[1]
    if dimension <= _WHOLE:
        return np.eye(dimension)
    mean, covariance = moments(z, weights)
    values, vectors = np.linalg.eigh(covariance)
    # Chance spreads the square roots of equal eigenvalues this far (Marchenko and Pastur).
    chance = 1.3 * np.sqrt(dimension * np.square(weights).sum() / worth) + 0.05
    excess = np.abs(np.sqrt(np.maximum(values, 0) / (values.mean() + 1e-300)) - 1) - chance
    chosen = np.argsort(-excess)[: min(_DIRECTIONS, int((excess > 0).sum()))]
    return np.linalg.qr(np.column_stack([mean, vectors[:, chosen]]))[0]
