"""One round of the search: advance every region, look for new ones, and choose the next runs."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse, spatial

from retrodict.population.emulation.advance import WINDOW, advance
from retrodict.population.emulation.archive import Archive
from retrodict.population.emulation.region import Region, cloud_size
from retrodict.population.emulation.spline import quadratic_terms
from retrodict.population.mixture import cloud_root
from retrodict.problem.problem import Problem

MOST_REGIONS = 12
_SEEDS = 3  # New regions tried in a round.
_NEGLIGIBLE = 9.0  # A region this far below the best, in log mass, does not matter.
_PATIENCE = 4  # The stalls that a region is allowed once another has settled.


def survey(
    regions: Sequence[Region],
    archive: Archive,
    tried: np.ndarray,
    rng: np.random.Generator,
    *,
    early: bool,
) -> tuple[list[Region], np.ndarray]:
    """The regions after one more round, and the runs from which regions have been started.

    In an `early` round any hilltop may start one, and later only those nearly as high as the best.
    """
    moved = [advance(region, archive, rng) for region in regions]
    found = _hilltops(archive, moved, np.inf if early else 15 + archive.x.shape[1])
    count = min(max(_SEEDS, len(unclaimed(archive, moved))), max(0, MOST_REGIONS - len(moved)))
    found = found[~np.isin(found, tried)][:count]
    moved += [advance(_seeded(archive, run, rng), archive, rng) for run in found]
    kept = [piece for region in pruned(moved, archive) for piece in _split(region, rng)]
    return kept, np.concatenate([tried, found])


def unclaimed(archive: Archive, regions: Sequence[Region]) -> np.ndarray:
    """The runs that are about as good as the best, but stand apart from every region."""
    return _hilltops(archive, regions, 3)


def scout(
    archive: Archive, regions: Sequence[Region], factor: float, rng: np.random.Generator
) -> list[Region]:
    """A region about the run that is highest for its distance from the settled regions, if that
    run's depth is below the trend by `factor`. It may lie on the slope of an unseen mode."""
    runs, radii = archive.runs, np.full(len(archive.runs), np.inf)
    for region in regions:
        x = archive.coordinates(region.cloud)
        white = np.linalg.solve(cloud_root(x), (archive.x - x.mean(axis=0)).T)
        radii = np.minimum(radii, np.linalg.norm(white, axis=0))
    far = np.flatnonzero(archive.good & (radii > 3 + np.sqrt(archive.x.shape[1])))
    if len(far) < 10:
        return []
    depths = np.log(1 + runs.score.max() - runs.score[far])
    trend = np.vander(np.log(radii[far]), 3)
    surprise = trend @ np.linalg.lstsq(trend, depths)[0] - depths
    run = far[surprise.argmax()]
    scouts = [run] if surprise.max() > np.log(factor) else []
    return [replace(_seeded(archive, run, rng), peak=runs.score[run]) for run in scouts]


def design(regions: Sequence[Region], archive: Archive, batch: int) -> np.ndarray:
    """Runs for the regions whose emulators still need them, each with its share of `batch`."""
    fewest = fewest_runs(archive.problem) // 2
    # Beside a settled region, most others turn out to be its outskirts.
    share = batch // (len(regions) + 2 * any(region.settled for region in regions))
    return np.concatenate(
        [
            _spread(region, archive, max(fewest, share if region.record else 0))
            for region in regions
            if not region.settled
        ]
    )


def fewest_runs(problem: Problem) -> int:
    """Enough for a good local fit: of the outputs' slopes, or of a log-likelihood's curvature."""
    axes = len(problem.model_axes)
    return 4 * axes + 4 if problem.has_residuals else 2 * quadratic_terms(axes)


def _spread(region: Region, archive: Archive, count: int) -> np.ndarray:
    """Points of the cloud, each in turn as far as can be from the runs and from the others."""
    x = archive.coordinates(region.cloud)
    centre, scale = x.mean(axis=0), np.linalg.pinv(np.linalg.qr(x - x.mean(axis=0), mode="r"))
    white = (x - centre) @ scale
    gaps = spatial.distance.cdist(white, (archive.x - centre) @ scale).min(axis=1)
    # Without this the outskirts would take every run.
    radii = np.linalg.norm(white, axis=1)
    favour = 1 / (radii + np.median(radii))
    chosen = []
    for _ in range(min(count, len(x))):
        chosen.append(np.argmax(gaps * favour))
        gaps = np.minimum(gaps, np.linalg.norm(white - white[chosen[-1]], axis=1))
    return region.cloud[np.unique(chosen)]


def _split(region: Region, rng: np.random.Generator) -> list[Region]:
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
    for region in sorted(regions, key=lambda region: (-region.exponent, -region.log_mass(0))):
        repeats = bool(kept) and np.any([k.covers(region.cloud) for k in kept], axis=0).mean() > 0.5
        beaten = any(other.settled and other.peak > best - 3 for other in kept)
        stalled = beaten and not region.settled and region.stalls >= _PATIENCE
        if region.log_mass(2) > bar and not (repeats or stalled):
            kept.append(region)
    return kept


def _hilltops(archive: Archive, regions: Sequence[Region], depth: float) -> np.ndarray:
    """The runs within `depth` of the best that beat all their neighbours and lie in no region."""
    runs, near = archive.runs, min(len(archive.runs), 2 * archive.x.shape[1] + 3)
    best = np.argsort(-runs.score, kind="stable")[:2000]
    best = best[runs.score[best] > runs.score[best[0]] - depth]
    neighbours = spatial.KDTree(archive.x).query(archive.x[best], k=near)[1]
    found = best[runs.score[best] >= runs.score[neighbours].max(axis=1)]
    for region in regions:
        inside = region.spans if region.settled else region.covers
        found = found[~inside(runs.z[found])]
    return found


def _seeded(archive: Archive, run: int, rng: np.random.Generator) -> Region:
    """A small region about one run, which climbs that run's own hill."""
    z, axes = archive.runs.z, archive.problem.model_axes
    gaps = np.linalg.norm(z[:, axes] - z[run, axes], axis=1)
    gap = np.sort(gaps[gaps > 0])[: len(axes) + 1].mean()
    shape = cloud_size(z.shape[1]), z.shape[1]
    cloud = z[run] + gap / np.sqrt(len(axes)) / (2 * WINDOW) * rng.standard_normal(shape)
    return Region(cloud, np.zeros(z.shape[1]))


def _like(piece: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """A cloud of `size` points with the shape of a smaller one."""
    first, second, third = piece[rng.integers(len(piece), size=(3, size))]
    return first + 0.3 * (second - third)
