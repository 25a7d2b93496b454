"""A region of the posterior, followed by a cloud of points."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg
from scipy.cluster import vq
from scipy.spatial import distance

from retrodict.population.chart import Chart
from retrodict.population.emulation.emulator import Emulator, Recipe
from retrodict.population.mixture import cloud_root, log_normal


@dataclass(frozen=True)
class Region:
    """A `cloud` of z from the emulated posterior, tempered to `exponent`.

    `drift` is its centre's last move, `peak` its best emulated log density, `rise` that one's last
    gain, and `doubt` the emulator's error on it, times the exponent. `record` is its highest
    exponent so far, and `stalls` counts the rounds that hardly raised that. It has not `mixed` if
    its cloud was still spreading.
    """

    cloud: np.ndarray
    drift: np.ndarray
    exponent: float = 0.0
    peak: float = np.inf
    rise: float = 0.0
    doubt: float = 0.0
    record: float = 0.0
    stalls: int = 0
    mixed: bool = True
    recipe: Recipe = field(default_factory=Recipe)
    emulator: Emulator | None = field(default=None, compare=False)

    @cached_property
    def centre(self) -> np.ndarray:
        return self.cloud.mean(axis=0)

    @cached_property
    def root(self) -> np.ndarray:
        return cloud_root(self.cloud)

    @property
    def settled(self) -> bool:
        return bool(self.exponent == 1)

    @cached_property
    def chart(self) -> Chart:
        return Chart.choose(self.cloud, np.full(len(self.cloud), 1 / len(self.cloud)))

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
        if hope and self.exponent < 1:
            return (
                self.peak
                + log_volume(self.cloud)
                + hope * (self.rise + (self.doubt + np.sqrt(dimension)) / exponent)
            )
        return self.peak + log_volume(self.cloud) + dimension / 2 * np.log(exponent)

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


_STORED = [field.name for field in fields(Region) if field.compare]


def stored(regions: Sequence[Region]) -> dict[str, np.ndarray]:
    """Plain arrays for the journal. Emulators are left out, since each round fits its own."""
    return {
        f"region {index} {name}": np.asarray(getattr(region, name))
        for index, region in enumerate(regions)
        for name in _STORED
    }


def restored(arrays: dict[str, Any]) -> list[Region]:
    count = sum(name.startswith("region") for name in arrays) // len(_STORED)
    regions = [
        Region(*(arrays[f"region {i} {name}"][()] for name in _STORED)) for i in range(count)
    ]
    return [replace(region, recipe=Recipe(*map(int, region.recipe))) for region in regions]


def cloud_size(dimension: int) -> int:
    return 200 + 40 * dimension


def log_volume(cloud: np.ndarray) -> float:
    return float(np.log(cloud_root(cloud).diagonal()).sum())
