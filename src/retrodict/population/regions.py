"""The search for the posterior's regions, each a cloud of points tempered on its own emulator."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import linalg, sparse, spatial
from scipy.cluster import vq
from scipy.spatial import distance

from retrodict.population.archive import Archive
from retrodict.population.emulator import Emulator, Recipe
from retrodict.population.mixture import log_normal, matrix_root
from retrodict.population.points import Points
from retrodict.population.staged import stages
from retrodict.population.tempering import MixtureKernel, Tempering

_WINDOW = 3.0  # How much wider than its cloud a region starts each round.
_NEGLIGIBLE = 9.0  # A region this far below the best, in log mass, does not matter.


@dataclass(frozen=True)
class Region:
    """A `cloud` of z from the emulated posterior, tempered to `exponent`.

    `drift` is its centre's last move, `peak` its best emulated log density, and `doubt` the
    emulator's error on it, times the exponent.
    """

    cloud: np.ndarray
    drift: np.ndarray
    exponent: float = 0.0
    peak: float = np.inf
    doubt: float = 0.0
    age: int = 0
    recipe: Recipe = Recipe()
    emulator: Emulator | None = field(default=None, compare=False)

    @cached_property
    def centre(self) -> np.ndarray:
        return self.cloud.mean(axis=0)

    @cached_property
    def root(self) -> np.ndarray:
        return matrix_root(np.atleast_2d(np.cov(self.cloud.T)))

    def whitened(self, z: np.ndarray) -> np.ndarray:
        return linalg.solve_triangular(self.root, (z - self.centre).T, lower=True).T

    def covers(self, z: np.ndarray) -> np.ndarray:
        """Whether each point is about as near to the cloud as its own points are to each other."""
        return self._nearest(z)[0] < 1.5 * np.quantile(self._spacings, 0.95)

    def ceiling(self, z: np.ndarray) -> np.ndarray:
        """A bound on the log density that falls away from the cloud, just fast enough to hold
        little mass. It keeps an emulator from inventing peaks where it has no runs."""
        gaps, nearest = self._nearest(z)
        dimension, distances = z.shape[1], np.maximum(gaps / self._spacings[nearest], 1)
        return self._heights[nearest] + 2 + dimension / 2 - (dimension + 2) * np.log(distances)

    def spans(self, z: np.ndarray) -> np.ndarray:
        """Whether each point lies within an ellipsoid that amply holds the cloud."""
        radii, own = (np.linalg.norm(self.whitened(points), axis=1) for points in (z, self.cloud))
        return radii < 1.3 * own.max()

    def log_mass(self, hope: float) -> float:
        """A rough log of the posterior mass here, raised by `hope` times its uncertainty."""
        dimension, exponent = len(self.centre), max(self.exponent, 1e-300)
        volume = np.log(np.diag(self.root)).sum()
        if hope and self.exponent < 1:
            return self.peak + volume + hope * (self.doubt + np.sqrt(dimension)) / exponent
        return self.peak + volume + dimension / 2 * np.log(exponent)

    @cached_property
    def _heights(self) -> np.ndarray:
        assert self.emulator is not None
        return self.emulator.log_likelihood(self.cloud) + log_normal(self.cloud)

    @cached_property
    def _spacings(self) -> np.ndarray:
        white = self.whitened(self.cloud)
        gaps = distance.cdist(white, np.unique(white, axis=0))
        return np.sort(gaps, axis=1)[:, :6].max(axis=1) + 1e-9

    def _nearest(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return vq.vq(self.whitened(z), self.whitened(self.cloud), check_finite=False)[::-1]


def stored(regions: Sequence[Region]) -> dict[str, np.ndarray]:
    names = [field.name for field in fields(Region) if field.compare]
    return {name: np.array([getattr(region, name) for region in regions]) for name in names}


def restored(arrays: dict[str, np.ndarray]) -> list[Region]:
    names = [field.name for field in fields(Region) if field.compare]
    regions = [Region(*row) for row in zip(*(arrays[name] for name in names), strict=True)]
    return [replace(region, recipe=Recipe(*map(int, region.recipe))) for region in regions]


def cloud_size(dimension: int) -> int:
    return 200 + 40 * dimension


def advance(region: Region, archive: Archive, rng: np.random.Generator) -> Region:
    """Refit the emulator, and temper towards its posterior for as long as it can be trusted.

    The path starts from the prior times a window about the last cloud. The window fades as the
    likelihood grows, so it steers the search but leaves no mark on the end.
    """
    emulator = Emulator(archive, region.cloud, region.recipe)
    axes, dimension = archive.problem.model_axes, archive.problem.dimension
    spread = _WINDOW**2 * region.root @ region.root.T + np.outer(region.drift, region.drift)
    window = np.zeros((len(axes), dimension))
    window[:, axes] = np.linalg.inv(matrix_root(spread[np.ix_(axes, axes)]))

    def log_window(z: np.ndarray) -> np.ndarray:
        return -np.square((z - region.centre) @ window.T).sum(axis=1) / 2

    def evaluate(z: np.ndarray) -> Points:
        score = emulator.log_likelihood(z) - log_window(z)
        return Points(z, np.where(emulator.survival(z) > 0.5, score, -np.inf))

    # A draw from the prior times the window solves a least-squares problem with random targets.
    design = np.vstack([np.eye(dimension), window])
    targets = rng.standard_normal((len(design), len(region.cloud)))
    targets[dimension:] += (window @ region.centre)[:, None]
    start = evaluate(np.linalg.lstsq(design, targets, rcond=1e-15)[0].T)
    if np.isfinite(start.score).sum() < 2 * dimension + 8:
        return replace(region, age=region.age + 1, exponent=0.0, emulator=emulator)

    kernel = MixtureKernel(
        evaluate,
        rng,
        memory=0.3,
        sweeps=8,
        components=4,
        log_base=lambda z: log_normal(z) + log_window(z),
    )
    tolerance = max(1.0, np.sqrt(len(axes)) / 1.5)
    path = stages(start, 0.0, Tempering(1.5), kernel, rng)
    for count, reached in enumerate(itertools.islice(path, 1, 30 + 2 * dimension)):
        error = reached.level * emulator.doubt(reached.points.z[:: max(1, len(start) // 100)])
        # A cloud that has run far beyond the emulator's knowledge would not find its way back.
        if error < 3 * tolerance or not count:
            stage, doubt = reached, error
        if error > tolerance:
            break
    points = stage.points
    if stage.level == 1 and doubt <= tolerance:
        points = _relaxed(points, kernel)
        doubt = emulator.doubt(points.z[:: max(1, len(start) // 100)])
    cloud = points.z
    peak = (points.score + log_window(cloud) + log_normal(cloud)).max()
    drift = cloud.mean(axis=0) - region.centre
    exponent = stage.level if doubt < 2 * tolerance else min(stage.level, 0.99)
    return Region(cloud, drift, exponent, peak, doubt, region.age + 1, emulator.recipe, emulator)


def _relaxed(points: Points, kernel: MixtureKernel) -> Points:
    """Let a cloud spread and climb, now that the window no longer holds it."""
    for _ in range(10):
        before, points = points, kernel.again(points, lambda points: points.score)
        spread = (
            np.linalg.slogdet(np.atleast_2d(np.cov(points.z.T)))[1]
            - np.linalg.slogdet(np.atleast_2d(np.cov(before.z.T)))[1]
        )
        rise = np.mean(
            points.score + kernel.log_base(points.z) - before.score - kernel.log_base(before.z)
        )
        if max(spread, rise) < 0.15 * np.sqrt(points.z.shape[1]):
            break
    return points


def split(region: Region, rng: np.random.Generator) -> list[Region]:
    """A region for each separate piece of the cloud."""
    size, dimension = region.cloud.shape
    distinct = np.unique(region.cloud, axis=0)
    if len(distinct) < size / 2:
        return [region]
    white, near = region.whitened(distinct), 8
    neighbours = spatial.KDTree(white).query(white, k=near)[1]
    links = np.ones(neighbours.size), neighbours.ravel(), np.arange(len(white) + 1) * near
    count, labels = sparse.csgraph.connected_components(sparse.csr_array(links), directed=False)
    pieces = [distinct[labels == label] for label in range(count)]
    pieces = [piece for piece in pieces if len(piece) > 2 * dimension + near]
    if len(pieces) < 2:
        return [region]
    return [
        replace(
            region,
            cloud=_like(piece, size, rng),
            drift=0 * region.drift,
            exponent=region.exponent * 0.99,
        )
        for piece in pieces
    ]


def pruned(regions: list[Region], archive: Archive) -> list[Region]:
    """Drop the regions that repeat a further advanced one, or have no hope of mattering."""
    best = archive.runs.score.max()
    # An emulator's promise counts for nothing until a run has borne it out.
    bar = max(replace(r, peak=min(r.peak, best)).log_mass(0) for r in regions) - _NEGLIGIBLE
    kept: list[Region] = []
    for region in sorted(regions, key=lambda region: -region.exponent):
        repeats = any(other.covers(region.cloud).mean() > 0.3 for other in kept)
        if region.log_mass(2) > bar and not repeats:
            kept.append(region)
    return kept


def summits(archive: Archive, regions: Sequence[Region]) -> np.ndarray:
    """The runs, best first, that beat all their neighbours and lie in no region."""
    runs, dimension = archive.runs, archive.x.shape[1]
    near = min(len(runs), 2 * dimension + 3)
    best = np.argsort(-runs.score)[: min(archive.good.sum(), 2000)]
    neighbours = spatial.KDTree(archive.x).query(archive.x[best], k=near)[1]
    found = best[runs.score[best] >= runs.score[neighbours].max(axis=1)]
    for region in regions:
        inside = region.spans if region.exponent == 1 else region.covers
        found = found[~inside(runs.z[found])]
    return found


def seeded(archive: Archive, run: int, rng: np.random.Generator) -> Region:
    """A small region about one run, which climbs that run's own hill."""
    z, axes = archive.runs.z, archive.problem.model_axes
    gaps = np.linalg.norm(z[:, axes] - z[run, axes], axis=1)
    gap = np.sort(gaps[gaps > 0])[: len(axes) + 1].mean()
    shape = cloud_size(z.shape[1]), z.shape[1]
    cloud = z[run] + gap / np.sqrt(len(axes)) / (2 * _WINDOW) * rng.standard_normal(shape)
    return Region(cloud, np.zeros(z.shape[1]))


def _like(piece: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """A cloud of `size` points with the shape of a smaller one."""
    first, second, third = piece[rng.integers(len(piece), size=(3, size))]
    return first + 0.3 * (second - third)
