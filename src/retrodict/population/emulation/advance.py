"""Move a region towards the posterior of a fresh emulator, at no run of the model."""

import itertools
from dataclasses import replace

import numpy as np

from retrodict.population.emulation.archive import Archive
from retrodict.population.emulation.emulator import Emulator
from retrodict.population.emulation.region import Region
from retrodict.population.mixture import log_normal, matrix_root
from retrodict.population.points import Points
from retrodict.population.staged import stages
from retrodict.population.tempering import MixtureKernel, Tempering

WINDOW = 3.0  # How much wider than its cloud a region starts each round.


class _Window:
    """The prior times a normal window about a region, on the axes that reach the model."""

    def __init__(self, region: Region, axes: np.ndarray) -> None:
        spread = WINDOW**2 * region.root @ region.root.T + np.outer(region.drift, region.drift)
        self._centre, self._whiten = region.centre, np.zeros((len(axes), len(spread)))
        self._whiten[:, axes] = np.linalg.inv(matrix_root(spread[np.ix_(axes, axes)]))

    def log_factor(self, z: np.ndarray) -> np.ndarray:
        return -np.square((z - self._centre) @ self._whiten.T).sum(axis=1) / 2

    def log_density(self, z: np.ndarray) -> np.ndarray:
        return log_normal(z) + self.log_factor(z)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Each draw solves a least-squares problem with random targets."""
        design = np.vstack([np.eye(len(self._centre)), self._whiten])
        targets = rng.standard_normal((len(design), count))
        targets[len(self._centre) :] += (self._whiten @ self._centre)[:, None]
        return np.linalg.lstsq(design, targets, rcond=1e-15)[0].T


def advance(region: Region, archive: Archive, rng: np.random.Generator) -> Region:
    """Temper towards the emulator's posterior for as long as the emulator can be trusted.

    The path starts from a window about the last cloud. The window fades as the likelihood grows,
    so it steers the search but leaves no mark on the end.
    """
    emulator, axes = Emulator(archive, region.cloud, region.recipe), archive.problem.model_axes
    window, (size, dimension) = _Window(region, axes), region.cloud.shape

    def evaluate(z: np.ndarray) -> Points:
        score = emulator.log_likelihood(z) - window.log_factor(z)
        return Points(z, np.where(emulator.survival(z) > 0.5, score, -np.inf))

    start = evaluate(window.draw(size, rng))
    if np.isfinite(start.score).sum() < 2 * dimension + 8:
        return replace(region, exponent=0.0, stalls=region.stalls + 1, emulator=emulator)
    kernel = MixtureKernel(evaluate, rng, memory=0.3, sweeps=8, log_base=window.log_density)
    tolerance, path = (
        max(1.0, np.sqrt(len(axes)) / 1.5),
        stages(start, 0.0, Tempering(1.5), kernel, rng),
    )
    for count, stage in enumerate(itertools.islice(path, 1, 30 + 2 * dimension)):
        error = stage.level * emulator.doubt(stage.points.z)
        # A cloud that has run far beyond the emulator's knowledge would not find its way back.
        if error < 3 * tolerance or not count:
            points, exponent, doubt = stage.points, stage.level, error
        if error > tolerance:
            break
    if exponent == 1 and doubt <= tolerance:
        points = _relaxed(points, kernel)
        doubt = emulator.doubt(points.z)
    if doubt > 2 * tolerance:
        exponent = min(exponent, 0.99)
    return Region(
        points.z,
        drift=points.z.mean(axis=0) - region.centre,
        exponent=exponent,
        peak=(points.score + window.log_density(points.z)).max(),
        doubt=doubt,
        record=max(exponent, region.record),
        stalls=region.stalls + (exponent < min(1, 2 * region.record)),
        recipe=emulator.recipe,
        emulator=emulator,
    )


def _relaxed(points: Points, kernel: MixtureKernel) -> Points:
    """Let a cloud spread and climb, now that the window no longer holds it."""

    def extent(points: Points) -> np.ndarray:
        log_volume = np.linalg.slogdet(np.atleast_2d(np.cov(points.z.T)))[1]
        return np.array([log_volume, np.mean(points.score + kernel.log_base(points.z))])

    memory = 1.0
    for _ in range(16):
        before, points = extent(points), kernel.again(points, lambda points: points.score)
        memory *= kernel.correlation
        if memory < 0.3 and (extent(points) - before).max() < 0.15 * np.sqrt(points.z.shape[1]):
            break
    return points
