"""Move a region towards the posterior of a fresh emulator, at no run of the model."""

import itertools
from dataclasses import replace

import numpy as np

from retrodict.population.emulation.archive import Archive
from retrodict.population.emulation.emulator import Emulator
from retrodict.population.emulation.region import Region, cloud_size, log_volume
from retrodict.population.mixture import log_normal, matrix_root
from retrodict.population.points import Points
from retrodict.population.staged import stages
from retrodict.population.tempering import MixtureKernel, Tempering

WINDOW = 3.0  # How much wider than its cloud a region starts each round.
_SURE = 0.5  # An emulator's error, in log-likelihood, at which its weights will be even.
_WAIT = 3
_SHRINKING = np.log(4)
_LARGEST_CLOUD = 4000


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
    so it steers the search but leaves no mark on the end. A settled cloud needs no path.
    """
    emulator, axes = Emulator(archive, region.cloud, region.recipe), archive.problem.model_axes
    window, tolerance = _Window(region, axes), max(1.0, np.sqrt(len(axes)) / 1.5)

    def evaluate(z: np.ndarray) -> Points:
        score = emulator.log_likelihood(z) - window.log_factor(z)
        return Points(z, np.where(emulator.survival(z) > 0.5, score, -np.inf))

    kernel = MixtureKernel(
        evaluate, rng, memory=0.3, sweeps=8, components=32, log_base=window.log_density
    )
    points, exponent, mixed = evaluate(region.cloud), 1.0, True
    if not (region.settled and region.doubt < _SURE and np.isfinite(points.score).all()):
        start = evaluate(window.draw(cloud_size(len(region.centre)), rng))
        if np.isfinite(start.score).sum() < 2 * len(region.centre) + 8:
            return replace(region, exponent=0.0, stalls=region.stalls + 1, emulator=emulator)
        # A log-likelihood shows a second peak only to runs spaced like the two peaks.
        least = (
            -np.inf
            if archive.problem.has_residuals
            else log_volume(region.cloud) - len(axes) * _SHRINKING
        )
        points, exponent = _tempered(start, kernel, emulator, tolerance, least)
    if exponent == 1 and emulator.doubt(points.z) <= tolerance:
        points, mixed = _relaxed(points, kernel, axes)
    doubt = exponent * emulator.doubt(points.z)
    # Runs that only teach are cheaper than a weighted sample that is thrown away, for a while.
    if doubt > (_SURE if region.stalls < _WAIT else 2) * tolerance:
        exponent = min(exponent, 0.99)
    return Region(
        points.z,
        drift=points.z.mean(axis=0) - region.centre,
        exponent=exponent,
        peak=(peak := (points.score + window.log_density(points.z)).max()),
        rise=max(peak - region.peak, 0),
        doubt=doubt,
        record=max(exponent, region.record),
        stalls=region.stalls + (exponent < min(1, 2 * region.record)),
        mixed=mixed,
        recipe=emulator.recipe,
        emulator=emulator,
    )


def _tempered(
    start: Points, kernel: MixtureKernel, emulator: Emulator, tolerance: float, least: float
) -> tuple[Points, float]:
    path = stages(start, 0.0, Tempering(1.5), kernel, kernel.rng)
    for count, stage in enumerate(itertools.islice(path, 1, 30 + 2 * start.z.shape[1])):
        doubt = stage.level * emulator.doubt(stage.points.z)
        # A cloud that has run far beyond the emulator's knowledge would not find its way back.
        if doubt < 3 * tolerance or not count:
            reached = stage
        if doubt > tolerance or log_volume(stage.points.z) < least:
            break
    return reached.points, reached.level


def _relaxed(points: Points, kernel: MixtureKernel, axes: np.ndarray) -> tuple[Points, bool]:
    """Let a cloud spread and climb until it stops, and say whether it did.

    A cloud that moves slowly is doubled, since more points support a finer mixture.
    """

    def extent(points: Points) -> np.ndarray:
        height = np.mean(points.score + kernel.log_base(points.z))
        return np.array([2 * log_volume(points.z), height])

    memory, dimension = 1.0, points.z.shape[1]
    variances = np.linalg.eigvalsh(np.atleast_2d(np.cov(points.z[:, axes].T)))
    if variances[0] < min(1e-4 * variances[-1], 100 * variances[-1] ** 2):
        # A cloud on a ridge that bends within its length mixes at once, but spreads only slowly.
        kernel = replace(kernel, memory=-1, sweeps=12)
    for _ in range(12):
        before, points = extent(points), kernel.again(points, lambda points: points.score)
        memory *= kernel.correlation
        if (extent(points) - before).max() > 4 * np.sqrt(dimension / len(points)):
            memory = 1.0
        if memory < 0.3:
            return points, True
        if 0.6 < kernel.correlation < 1 and len(points) < _LARGEST_CLOUD / 2:
            points = points[np.repeat(np.arange(len(points)), 2)]
    return points, False
