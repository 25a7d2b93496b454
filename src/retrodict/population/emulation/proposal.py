"""Points to run, drawn nearly from the emulated posterior, with weights that owe it nothing.

A large pool is drawn from a mixture of known density, and points are picked from the pool with
known chances that follow the emulator. A true run's weight undoes both steps, so a poor emulator
costs runs but biases nothing.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import constants

from retrodict.population.emulation.region import Region
from retrodict.population.mixture import Mixture, log_normal, wider
from retrodict.population.weights import (
    effective_size,
    log_mean,
    normalised,
    quantile_index,
    resample,
)

_POOL_PER_POINT = 12  # Effective points in the pool for each that may be picked.
_LARGEST_POOL = 100_000
_ADAPTATIONS = 7
_LEAST_BLIND = 0.07  # The share of picks that ignore the emulator, and so show what it has missed.
_SKIRT = 0.06  # The share that follow a flatter posterior.


class Proposal(NamedTuple):
    """Points `z` in the order in which to run them; every beginning of it is a fair sample.

    The likelihood times exp(`log_factor`) is a point's weight, whose mean is the evidence.
    `emulated` is the emulator's log-likelihood. Points picked twice share an `origin`.
    `log_evidence` is the emulators' own, and `variance` what the pool adds to any estimate's.
    """

    z: np.ndarray
    log_factor: np.ndarray
    emulated: np.ndarray
    origin: np.ndarray
    log_evidence: np.ndarray
    variance: np.ndarray


class _Pool(NamedTuple):
    """Draws from a mixture. `log_ratio` is the prior's over it, and `home` each one's region."""

    z: np.ndarray
    home: np.ndarray
    log_ratio: np.ndarray
    emulated: np.ndarray
    survival: np.ndarray
    size: int  # Draws that fell outside the prior count too.

    def log_weights(self, exponent: float = 1.0) -> np.ndarray:
        return self.log_ratio + exponent * self.emulated + np.log(self.survival)

    @property
    def efficiency(self) -> float:
        return max(effective_size(self.log_weights()), 1) / self.size


def propose(regions: Sequence[Region], count: int, rng: np.random.Generator) -> Proposal:
    flat = 1 / wider(len(regions[0].centre))
    pool = _adapted_pool(regions, count, flat, rng)
    size = len(pool.z)
    blind = float(np.clip(2 * max(region.doubt for region in regions), _LEAST_BLIND, 0.4))
    chances = (1 - blind - _SKIRT) * normalised(pool.log_weights())
    chances += _SKIRT * normalised(pool.log_weights(flat)) + blind / size
    order = _tree_order(regions[0].whitened(pool.z), chances)
    quantiles = (rng.random() + constants.golden * np.arange(count)) % 1
    origin = order[quantile_index(chances[order], quantiles)]
    log_factor = pool.log_ratio[origin] - np.log(size * chances[origin])
    variance = np.array((1 / pool.efficiency - 1) / pool.size)
    log_evidence = np.array(log_mean(np.where(pool.survival > 0.8, pool.log_weights(), -np.inf)))
    return Proposal(
        pool.z[origin], log_factor, pool.emulated[origin], origin, log_evidence, variance
    )


def _adapted_pool(
    regions: Sequence[Region], count: int, flat: float, rng: np.random.Generator
) -> _Pool:
    """Refit each region's mixture to its draws, until a full pool has no outsize weights."""
    mixtures = [_skirted(r, r.cloud, np.zeros((2, len(r.cloud))), rng) for r in regions]
    shares, size = np.ones(len(regions)), 6 * sum(len(region.cloud) for region in regions)
    best = 0.0
    for step in range(_ADAPTATIONS):
        pool = _draw(regions, mixtures, shares, size, rng)
        weights = normalised(pool.log_weights())
        if (
            step > 1
            and weights.max() < 1 / count
            and pool.efficiency * size > _POOL_PER_POINT * count / 2
        ):
            break
        log_weights = np.array([pool.log_weights(), pool.log_weights(flat)])
        for index, region in enumerate(regions):
            own = (pool.home == index) & np.isfinite(pool.emulated)
            if own.sum() > len(region.cloud) / 2:
                mixtures[index] = _skirted(region, pool.z[own], log_weights[:, own], rng)
        shares = np.sqrt(np.bincount(pool.home, weights, len(regions)) + 1e-4)
        best = max(best, pool.efficiency)
        if step:
            size = int(min(_LARGEST_POOL, max(1.5 * size, _POOL_PER_POINT * count / best)))
    return pool


def _skirted(
    region: Region, z: np.ndarray, log_weights: np.ndarray, rng: np.random.Generator
) -> Mixture:
    """A mixture for the posterior, and a skirt for a flatter one that follows its ridges out."""
    fits, y, components = [], region.chart.forward(z), max(16, len(region.cloud) // 60)
    for row in log_weights:
        # Clipping keeps a few large weights from deciding the fit.
        clipped = normalised(np.minimum(row, np.sort(row)[-int(2 * np.sqrt(len(row)))]))
        kept, counts = np.unique(resample(clipped, max(2500, len(y) // 6), rng), return_counts=True)
        fits.append(Mixture.fit(y[kept], counts, components, rng))
    core, skirt = fits
    return Mixture.blend([(0.65, core), (0.25, skirt), (0.1, skirt.widened(wider(y.shape[1])))])


def _draw(
    regions: Sequence[Region],
    mixtures: list[Mixture],
    shares: np.ndarray,
    size: int,
    rng: np.random.Generator,
) -> _Pool:
    """Draw from each region's mixture, in its own chart, and a little from the prior."""
    shares = np.append(0.96 * shares / shares.sum(), 0.04)
    *counts, rest = rng.multinomial(size, shares)
    charts = [region.chart for region in regions]
    parts = [c.back(m.draw(n, rng)) for c, m, n in zip(charts, mixtures, counts, strict=True)]
    z = np.concatenate([*parts, rng.standard_normal((rest, parts[0].shape[1]))])
    z = rng.permutation(z[np.isfinite(z).all(axis=1)])
    densities = np.array(
        [
            m.log_density(c.forward(z)) + c.log_jacobian(z)
            for c, m in zip(charts, mixtures, strict=True)
        ]
    )
    log_proposal = np.logaddexp.reduce(
        np.vstack([densities, log_normal(z)]) + np.log(shares)[:, None]
    )
    home, emulated, survival = densities.argmax(axis=0), np.empty(len(z)), np.empty(len(z))
    for index, region in enumerate(regions):
        emulated[home == index], survival[home == index] = _emulated(region, z[home == index])
    log_ratio = log_normal(z) - log_proposal + np.log(len(z) / size)
    return _Pool(z, home, log_ratio, emulated, survival, size)


def _emulated(region: Region, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The emulated log-likelihood, kept from wild extrapolation, and a discount for failures."""
    emulator = region.emulator
    assert emulator is not None
    scores, survival = emulator.log_likelihood(z), emulator.survival(z)
    ceiling = region.ceiling(z) - log_normal(z)
    return np.minimum(scores, ceiling), np.maximum(np.sqrt(survival), 0.1)


def _tree_order(z: np.ndarray, weights: np.ndarray, depth: int = 7) -> np.ndarray:
    """An order that keeps neighbours together, so that evenly spaced picks are stratified."""
    order, cell = np.arange(len(z)), np.zeros(len(z))
    for level in range(depth):
        order = np.lexsort((z[:, level % z.shape[1]], cell))
        cell[order] = np.floor((np.cumsum(weights[order]) - weights[order] / 2) * 2 ** (level + 1))
    return order
