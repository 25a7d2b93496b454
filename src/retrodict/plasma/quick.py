"""The quick look: one climb to a window's peak, and Laplace's approximation about it."""

from dataclasses import replace

import numpy as np

from retrodict.plasma import review
from retrodict.plasma.learn import (
    Fit,
    learn,
    with_modes,
    with_noise,
    with_smoothness,
    without_modes,
)
from retrodict.plasma.smoothness import CENTRE_SD, Smoothness
from retrodict.plasma.window import Window

_ROUGH = {"bins": 48, "terms": 4}


def glance(window: Window, floor: np.ndarray) -> Fit:
    """`learn` from one start and in one round, unless that leaves the data unexplained."""
    start = replace(window, spread=Smoothness().spread(window.machine, CENTRE_SD))
    fit = with_modes(without_modes(start, tolerance=3), start, **_ROUGH)
    fit = with_smoothness(with_noise(fit, floor), Smoothness())[0]
    return learn(window, floor) if review.misses(fit, floor) else fit


def laplace(fit: Fit, count: int, rng: np.random.Generator) -> np.ndarray:
    return np.c_[np.tile(fit.held, (count, 1)), fit.peak.draws(count, rng)]
