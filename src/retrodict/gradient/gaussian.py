"""A Gaussian approximation to a posterior, whose precision is the sampler's metric."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

_SMALL = 64  # Up to this dimension, one dense product is cheaper than the factors.


@dataclass(frozen=True, eq=False)
class Gaussian:
    """The map from white coordinates z = mean + scale·(I + V·(stretch − 1)·Vᵀ)·white.

    V holds orthonormal `vectors` as columns: none for a diagonal metric, a few for a low-rank
    one, and a full set for a dense one. The methods take rows.
    """

    mean: np.ndarray
    scale: np.ndarray
    vectors: np.ndarray
    stretch: np.ndarray

    @classmethod
    def diagonal(cls, mean: np.ndarray, scale: np.ndarray | float) -> Self:
        return cls(mean, scale * np.ones(len(mean)), np.zeros((len(mean), 0)), np.zeros(0))

    @property
    def form(self) -> str:
        dimension, rank = self.vectors.shape
        return "diagonal" if rank == 0 else "dense" if rank == dimension else f"rank {rank}"

    @cached_property
    def log_volume(self) -> float:
        return float(np.log(self.scale).sum() + np.log(self.stretch).sum())

    @property
    def resolved(self) -> bool:
        """Whether 64-bit floats can tell its draws apart."""
        narrowest = self.scale * self.stretch.min(initial=1.0)
        return bool((narrowest > 1e-14 * np.abs(self.mean)).all())

    def colour(self, white: np.ndarray) -> np.ndarray:
        """Displacements in z, from white ones."""
        if self._root is not None:
            return white @ self._root
        return self._turn(white, self.stretch) * self.scale

    def position(self, white: np.ndarray) -> np.ndarray:
        return self.colour(white) + self.mean

    def whiten(self, z: np.ndarray) -> np.ndarray:
        return self._turn((z - self.mean) / self.scale, 1 / self.stretch)

    def pull(self, gradient: np.ndarray) -> np.ndarray:
        """Gradients in white coordinates, from those in z."""
        if self._root is not None:
            return gradient @ self._root.T
        return self._turn(gradient * self.scale, self.stretch)

    def push(self, gradient: np.ndarray) -> np.ndarray:
        """The inverse of `pull`."""
        return self._turn(gradient, 1 / self.stretch) / self.scale

    def widened(self, factor: float) -> Self:
        return replace(self, scale=self.scale * factor)

    def stretched(self, vectors: np.ndarray, stretch: np.ndarray) -> Self:
        """This Gaussian, stretched along orthonormal columns of its white coordinates."""
        basis = np.linalg.qr(np.hstack([self.vectors, vectors]))[0]
        rows = basis.T + (basis.T @ vectors * (stretch - 1)) @ vectors.T
        turn, singular, _ = np.linalg.svd((self._turn(rows, self.stretch) @ basis).T)
        return replace(self, vectors=basis @ turn, stretch=singular).pruned()

    def pruned(self) -> Self:
        """Without the vectors that cost time and change next to nothing."""
        if len(self.mean) <= _SMALL:
            return self
        kept = np.abs(np.log(self.stretch)) > math.log(1.01)
        return replace(self, vectors=self.vectors[:, kept], stretch=self.stretch[kept])

    def _turn(self, rows: np.ndarray, stretch: np.ndarray) -> np.ndarray:
        if not len(stretch):
            return rows
        return rows + (rows @ self.vectors * (stretch - 1)) @ self.vectors.T

    @cached_property
    def _root(self) -> np.ndarray | None:
        dimension, rank = self.vectors.shape
        if dimension > max(_SMALL, 2 * rank):
            return None
        return self._turn(np.eye(dimension), self.stretch) * self.scale
