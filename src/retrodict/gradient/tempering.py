"""What the chains move in: one metric, or for several modes, a ladder of tempered densities.

The ladder runs from q, a mixture of the modes' Gaussians, to the posterior p, as q^(1−β)·p^β.
Fresh draws of q enter at β = 0 and exchanges carry them up, so q sets only the speed. Unlike a
ladder that starts from the prior, it keeps each mode's weight on the way, however their widths
differ.
"""

from dataclasses import dataclass

import numpy as np

from retrodict.gradient.density import Density
from retrodict.gradient.gaussian import Gaussian
from retrodict.gradient.kernels import Point


@dataclass(frozen=True)
class Mixture:
    frames: list[Gaussian]
    log_weights: np.ndarray

    def terms(self, z: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """Each component's weighted log density (component, row), and its white coordinates."""
        whites = [frame.whiten(z) for frame in self.frames]
        offsets = self.log_weights - [frame.log_volume for frame in self.frames]
        return offsets[:, None] - np.vecdot(whites, whites) / 2, whites

    def log_density(self, z: np.ndarray) -> np.ndarray:
        return np.logaddexp.reduce(self.terms(z)[0])

    def position(self, modes: np.ndarray, white: np.ndarray) -> np.ndarray:
        return _select(modes, [frame.position(white) for frame in self.frames])


class Single:
    """The posterior in the white coordinates of one frame."""

    def __init__(self, density: Density, frame: Gaussian, rows: int) -> None:
        self._density, self._frame = density, frame
        self.modes = np.zeros(rows, dtype=int)

    def __call__(self, white: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        value, gradient = self._density(self._frame.position(white))
        return value, self._frame.pull(gradient)

    def position(self, white: np.ndarray) -> np.ndarray:
        return self._frame.position(white)

    def enter(self, z: np.ndarray, rng: np.random.Generator) -> Point:
        white = self._frame.whiten(z)
        return Point(white, *self(white))

    def exchange(self, point: Point, rng: np.random.Generator) -> Point:
        return point


class Ladder:
    """Rungs of chains, the posterior's first. Each row moves in the frame of its own mode.

    Given the mode, a row's log density is −|white|²/2 + β·log(p/q).
    """

    def __init__(self, density: Density, mixture: Mixture, rungs: int, chains: int) -> None:
        self._density, self._mixture, self._chains = density, mixture, chains
        self._betas = np.repeat(1 - np.arange(rungs) / rungs, chains)
        self.modes = np.zeros(rungs * chains, dtype=int)

    def __call__(self, white: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        z, frames = self.position(white), self._mixture.frames
        value, gradient = self._density(z)
        terms, whites = self._mixture.terms(z)
        log_q = np.logaddexp.reduce(terms)
        for frame, share, own in zip(frames, np.exp(terms - log_q), whites, strict=True):
            gradient = gradient + share[:, None] * frame.push(own)
        score = _select(self.modes, [frame.pull(gradient) for frame in frames])
        tempered = self._betas * (value - log_q) - np.vecdot(white, white) / 2
        return tempered, self._betas[:, None] * score - white

    def position(self, white: np.ndarray) -> np.ndarray:
        return self._mixture.position(self.modes, white)

    def enter(self, z: np.ndarray, rng: np.random.Generator) -> Point:
        """Draw each row's mode given its position."""
        terms, whites = self._mixture.terms(z)
        self.modes = (terms + rng.gumbel(size=terms.shape)).argmax(axis=0)
        white = _select(self.modes, whites)
        return Point(white, *self(white))

    def exchange(self, point: Point, rng: np.random.Generator) -> Point:
        """Offer a fresh draw of q to the lowest rung, and each rung's state to the next."""
        mixture, chains = self._mixture, self._chains
        modes = (mixture.log_weights + rng.gumbel(size=(chains, len(mixture.frames)))).argmax(1)
        fresh = mixture.position(modes, rng.standard_normal((chains, self._density.dimension)))
        value, gradient = self._density(fresh)
        usable = np.isfinite(value + gradient.sum(axis=1))
        ratios = np.concatenate(
            [
                (point.value + np.vecdot(point.white, point.white) / 2) / self._betas,
                np.where(usable, value - mixture.log_density(fresh), -np.inf),
            ]
        )
        order = np.arange(len(ratios)).reshape(-1, chains)
        for upper in reversed(range(len(order) - 1)):
            pair = order[upper : upper + 2]
            gain = (ratios[pair[1]] - ratios[pair[0]]) / (len(order) - 1)
            pair[:] = np.where(np.log(rng.random(chains)) < gain, pair[::-1], pair)
        return self.enter(np.vstack([self.position(point.white), fresh])[order[:-1].ravel()], rng)


def _select(modes: np.ndarray, options: list[np.ndarray]) -> np.ndarray:
    return np.asarray(options)[modes, np.arange(len(modes))]
