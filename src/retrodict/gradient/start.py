"""Where chains begin: a Gaussian for each mode that matters."""

import math

import numpy as np

from retrodict.gradient.density import Density
from retrodict.gradient.elbo import Fit, balanced, maximise, resized
from retrodict.gradient.gaussian import Gaussian
from retrodict.gradient.search import NEGLIGIBLE, Peak, Search

_DRAWS = 32


def modes(search: Search) -> list[Fit]:
    """The Gaussians of the modes that matter, the heaviest first.

    In a hierarchical model the highest point may be far from the mass, or infinitely high. Where
    Laplace's approximation fits badly, a variational one competes with it.
    """
    weighed = weigh(search, search.peaks)
    peak, fit = weighed[0]
    if sum(peak.regular for peak, _ in weighed) <= 1 and _poor(peak, fit):
        scale = np.minimum(search.curvature.at(search.first, fit.frame.scale).scale, 0.1)
        rival = _variational(search, Gaussian.diagonal(search.first, scale))
        if rival.bound >= fit.bound + (len(weighed) > 1):
            return [rival]
    return [fit for _, fit in weighed]


def weigh(search: Search, peaks: list[Peak]) -> list[tuple[Peak, Fit]]:
    """The peaks that may matter. A hopeful estimate of each mass is set against wary ones."""
    noise = balanced(_DRAWS, search.density.dimension, search.rng)
    fits = [resized(search.density, peak.frame, noise) for peak in peaks]
    laplace = np.array([peak.log_mass if peak.regular else -math.inf for peak in peaks])
    bounds = np.array([fit.bound for fit in fits])
    hopeful, wary = np.maximum(bounds, laplace), np.maximum(bounds, laplace - NEGLIGIBLE)
    order = np.argsort(-wary, kind="stable")
    return [
        (peaks[i], fits[i]) for i in order if i == order[0] or hopeful[i] > wary.max() - NEGLIGIBLE
    ]


def scatter(
    density: Density, frames: list[Gaussian], chains: int, rng: np.random.Generator
) -> np.ndarray:
    """Draws shared among the frames, each pulled in while the density there is too low."""
    own = [frames[chain % len(frames)] for chain in range(chains)]
    centres = np.array([frame.mean for frame in own])
    offsets = np.array([frame.colour(rng.standard_normal(density.dimension)) for frame in own])
    floor = density(centres)[0] - 2 * density.dimension - 10
    for _ in range(20):
        value, gradient = density(centres + offsets)
        sound = (value > floor) & np.isfinite(value + gradient.sum(axis=1))
        if sound.all():
            break
        offsets[~sound] *= -0.5
    return centres + offsets * sound[:, None]


def _poor(peak: Peak, fit: Fit) -> bool:
    return not peak.regular or fit.bound < peak.log_mass - 1 - 0.05 * len(peak.frame.mean)


def _variational(search: Search, start: Gaussian) -> Fit:
    density = search.density
    fitting, judging = (balanced(_DRAWS, density.dimension, search.rng) for _ in range(2))
    return resized(density, maximise(density, start, fitting, full=False, rounds=4).frame, judging)
