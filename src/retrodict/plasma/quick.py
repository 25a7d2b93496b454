"""The quick look: one climb to a window's peak, and Laplace's approximation about it."""

import numpy as np

from retrodict.plasma import review
from retrodict.plasma.learn import (
    Fit,
    find_modes,
    learn,
    with_default_prior,
    with_noise,
    with_smoothness,
    without_modes,
)
from retrodict.plasma.scan import Detail
from retrodict.plasma.window import Window

_DETAIL = Detail(bins=40, terms=4)
_STRAIN = 90  # The data inform some 40 amplitudes, and each adds about 1.
_UNLIKELY = 0.02  # A direction of rotation that is less probable gets no draws.


def glance(window: Window, floor: np.ndarray) -> Fit:
    """The peak from one start under the default smoothness, or if that fails, as `learn` has it."""
    start = with_default_prior(window)
    rough = without_modes(start, tolerance=3)
    fit = with_noise(find_modes(rough, start, _DETAIL), floor)
    if _strained(fit):
        fit = with_smoothness(fit.without(fit.slower_than(1)))
        fit = find_modes(fit, fit.window, _DETAIL)
    return learn(window, floor) if _strained(fit) or review.misses(fit, floor) else fit


def _strained(fit: Fit) -> bool:
    """Whether the peak lies far out in the prior, as a hollow or double-humped profile's may."""
    return bool(fit.peak.position @ fit.peak.position > _STRAIN)


def laplace(fit: Fit, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draws (draw, z) about the peak, and about its twins where a mode may turn either way."""
    held, modes = np.tile(fit.held, (count, 1)), fit.window.field.modes
    for mode, scan in fit.scans.items():
        chances = scan.mass.sum(axis=1)
        contrary = scan.frequencies * scan.frequencies[chances.argmax()] < 0
        if (chance := chances[contrary].sum()) > _UNLIKELY:
            held[rng.permutation(count) < chance * count, mode::modes] = scan.best(contrary)
    draws = []
    for story, size in zip(*np.unique(held, axis=0, return_counts=True), strict=True):
        same = np.array_equal(story, fit.held)
        twin = fit if same else fit.moved(fit.window, story)
        draws.append(np.c_[np.tile(story, (size, 1)), twin.peak.draws(size, rng)])
    return rng.permutation(np.concatenate(draws))
