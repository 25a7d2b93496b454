"""The most probable parameters, and the other peaks that were found."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Mode:
    """One local maximum of the posterior density.

    `weight` is its share of the mass of all the modes found, by Laplace's approximation.
    """

    parameters: dict[str, np.ndarray]
    latent: np.ndarray
    log_density: float
    weight: float


@dataclass(frozen=True)
class MostProbable:
    """The distinct modes, the highest first.

    `space` says which density they maximise: that of the "parameters", or that of "z" if some
    prior has no density.
    """

    modes: list[Mode]
    space: str
    evaluations: int
    rounds: int
    warnings: list[str]

    @property
    def parameters(self) -> dict[str, np.ndarray]:
        return self.modes[0].parameters

    @property
    def converged(self) -> bool:
        return not self.warnings
