"""One round of the search: advance every region, look for new ones, and choose the next runs."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import distance

from retrodict.population.archive import Archive
from retrodict.population.regions import Region, advance, pruned, seeded, split, summits
from retrodict.population.spline import quadratic_terms
from retrodict.problem.problem import Problem

_SEEDS = 3  # New regions tried in a round.
_MOST_REGIONS = 12


def survey(
    regions: Sequence[Region], archive: Archive, tried: np.ndarray, rng: np.random.Generator
) -> tuple[list[Region], np.ndarray]:
    """The regions after one more round, and the runs that regions have been started from."""
    moved = [advance(region, archive, rng) for region in regions]
    found = summits(archive, moved)
    found = found[~np.isin(found, tried)]
    if regions[0].age > 3:
        found = found[
            archive.runs.score[found] > archive.runs.score.max() - 15 - archive.x.shape[1]
        ]
    found = found[: min(_SEEDS, max(0, _MOST_REGIONS - len(moved)))]
    moved += [advance(seeded(archive, run, rng), archive, rng) for run in found]
    kept = [piece for region in pruned(moved, archive) for piece in split(region, rng)]
    return kept, np.concatenate([tried, found])


def design(regions: Sequence[Region], archive: Archive, batch: int) -> np.ndarray:
    """About `batch` points, shared among the regions whose emulators still need them."""
    needy = [region for region in regions if region.exponent < 1]
    count = max(fewest_runs(archive.problem) // 2, batch // len(needy))
    return np.concatenate([_spread(region, archive, count) for region in needy])


def fewest_runs(problem: Problem) -> int:
    """Enough for a good local fit: of the outputs' slopes, or of a log-likelihood's curvature."""
    axes = len(problem.model_axes)
    return 4 * axes + 4 if problem.has_residuals else 2 * quadratic_terms(axes)


def _spread(region: Region, archive: Archive, count: int) -> np.ndarray:
    """Points of the cloud, each in turn as far as can be from the runs and from the others."""
    x = archive.coordinates(region.cloud)
    centre, scale = x.mean(axis=0), np.linalg.pinv(np.linalg.qr(x - x.mean(axis=0), mode="r"))
    white = (x - centre) @ scale
    gaps = distance.cdist(white, (archive.x - centre) @ scale).min(axis=1)
    # Without this the outskirts would take every run.
    radii = np.linalg.norm(white, axis=1)
    favour = 1 / (radii + np.median(radii))
    chosen = []
    for _ in range(min(count, len(x))):
        chosen.append(np.argmax(gaps * favour))
        gaps = np.minimum(gaps, np.linalg.norm(white - white[chosen[-1]], axis=1))
    return region.cloud[np.unique(chosen)]
