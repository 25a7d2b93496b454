"""Laplace's approximation at a point, from products with the Hessian or the Gauss–Newton matrix.

The Hessian's products are differences of gradients, so they compile nothing and need no forward
mode. A low-rank metric comes from a randomised eigendecomposition, and never forms the matrix.
"""

from dataclasses import dataclass, replace

import numpy as np

from retrodict.gradient.density import Density
from retrodict.gradient.gaussian import Gaussian

_STEP = 1e-3  # Of a difference, in standard deviations.
_CHEAPLY_DENSE, _DENSE = 400, 2000
_RANKS = (128, 512)
_PROBES = 16


@dataclass(frozen=True)
class Curvature:
    """Fits Gaussians in one `form`: "auto", "diagonal", "low-rank" or "dense"."""

    density: Density
    rng: np.random.Generator
    form: str = "auto"
    gauss_newton: bool = False

    def at(self, z: np.ndarray, scale: np.ndarray) -> Gaussian:
        """The Gaussian centred on z. `scale` is a guess at each axis's conditional sd."""
        frame = self._equilibrated(Gaussian.diagonal(z, scale))
        if self.form == "diagonal":
            return frame
        if self.form == "dense" or (self.form == "auto" and len(z) <= _CHEAPLY_DENSE):
            return self._along(frame, np.eye(len(z)), frame)
        # Where data inform few directions, the prior is already right in all the others.
        ranks = [rank for rank in _RANKS if rank == _RANKS[0] or 3 * rank < len(z)]
        for rank in ranks if self.density.problem.has_prior else ():
            fit = self._leading(Gaussian.diagonal(z, 1.0), rank, frame)
            if (np.abs(np.log(fit.stretch)) > 0.1).sum() <= rank - _PROBES:
                return fit
        if self.form == "auto" and len(z) <= _DENSE:
            return self._along(frame, np.eye(len(z)), frame)
        return self._leading(frame, _RANKS[0], frame)

    def _equilibrated(self, frame: Gaussian) -> Gaussian:
        """Rescale the axes until each row of the matrix has a norm of about one."""
        for _ in range(8):
            signs = self.rng.choice([-1.0, 1.0], (_PROBES, len(frame.mean)))
            norms = np.sqrt((self._products(frame, signs, frame) ** 2).mean(axis=0))
            norms = np.where(norms > 0, np.maximum(norms, self._floor(frame.scale**2)), 1.0)
            frame = replace(frame, scale=frame.scale / np.sqrt(norms))
            if np.abs(np.log(norms)).max() < 2:
                break
        return frame

    def _leading(self, frame: Gaussian, rank: int, local: Gaussian) -> Gaussian:
        """Correct a diagonal frame along the directions in which it is furthest out."""
        probes = self.rng.standard_normal((min(rank, len(frame.mean)), len(frame.mean)))
        basis = np.linalg.qr((self._products(frame, probes, local) - probes).T)[0]
        return self._along(frame, basis, local)

    def _along(self, frame: Gaussian, basis: np.ndarray, local: Gaussian) -> Gaussian:
        """Correct a diagonal frame within the span of orthonormal columns."""
        matrix = self._products(frame, basis.T, local) @ basis
        values, turn = np.linalg.eigh((matrix + matrix.T) / 2)
        vectors = basis @ turn
        precision = np.maximum(np.abs(values), self._floor(frame.scale**2 @ vectors**2))
        return replace(frame, vectors=vectors, stretch=precision**-0.5).pruned()

    def _floor(self, prior_precision: np.ndarray) -> np.ndarray:
        """No direction is taken to be more than twice as wide as the prior."""
        return np.maximum(prior_precision / 4 * self.density.problem.has_prior, 1e-14)

    def _products(self, frame: Gaussian, rows: np.ndarray, local: Gaussian) -> np.ndarray:
        """Rows times the matrix, in a diagonal frame. `local` sets the differences' steps."""
        z, directions = frame.mean, rows * frame.scale
        if self.gauss_newton:
            products = self.density.gauss_newton(z, directions)
        else:
            steps = _STEP / np.abs(directions / local.scale).max(axis=1, keepdims=True)
            products = self._differences(z, directions, steps)
            if not np.isfinite(products).all():  # The guess of the scale may have been far out.
                closer = self._differences(z, directions, steps * 1e-5)
                products = np.where(np.isfinite(products), products, closer)
        products = products * frame.scale
        return np.where(np.abs(products) < 1e150, products, 0.0)

    def _differences(self, z: np.ndarray, directions: np.ndarray, steps: np.ndarray) -> np.ndarray:
        offsets = directions * steps
        below, above = np.split(self.density(z + np.vstack([-offsets, offsets]))[1], 2)
        return (below - above) / (2 * steps)
