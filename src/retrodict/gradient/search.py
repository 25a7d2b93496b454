"""Multi-start search for the peaks of a posterior."""

import time
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from retrodict.errors import InputError
from retrodict.gradient.optimise import Peak, Quadratic, climb

_NEGLIGIBLE = 8.0  # A peak this far below the heaviest, in log mass, does not matter.
_PERSISTENCE = 64  # The most starts, as a multiple of the least.
_UNSEEN = 0.01


class Search(NamedTuple):
    peaks: list[Peak]
    """The distinct peaks that matter, the heaviest first."""
    settled: bool
    """False if starts were still finding new peaks, and had found the best only once."""


@dataclass
class _Height:
    """Peaks of one height: mirror images, or points along a ridge."""

    log_density: float
    visits: int = 0


def search(
    quadratic: Quadratic, dimension: int, starts: int, deadline: float, rng: np.random.Generator
) -> Search:
    """Climb from the prior's median and its draws, until new starts stop finding new peaks.

    The share of starts that ended at a height of their own estimates the chance that another
    would too (Good–Turing).
    """
    peaks: list[Peak] = []
    heights: list[_Height] = []
    for count in range(1, _PERSISTENCE * starts + 1):
        peak = climb(quadratic, rng.standard_normal(dimension) * (count > 1))
        if np.isfinite(peak.log_density):
            _visit(heights, peak.log_density)
            peaks = _mattering([*peaks, peak])
        lone = sum(height.visits == 1 for height in heights)
        exhausted = bool(peaks) and lone <= _UNSEEN * count
        if (count >= starts and exhausted) or (peaks and time.monotonic() > deadline):
            break
    if not peaks:
        raise InputError(
            f"The log density or its gradient is not finite at any of {count} draws from the "
            "prior. Check that the model gives finite values across the prior, and narrow the "
            "prior where it cannot."
        )
    best = max(heights, key=lambda height: height.log_density)
    return Search(peaks, settled=exhausted or best.visits > 1)


def _visit(heights: list[_Height], log_density: float) -> None:
    same = [height for height in heights if abs(height.log_density - log_density) < 0.2]
    if not same:
        heights.append(_Height(log_density))
    (same or heights)[-1].visits += 1


def _mattering(found: list[Peak]) -> list[Peak]:
    found.sort(key=lambda peak: -peak.log_mass)
    peaks: list[Peak] = []
    for peak in found[:32]:
        heavy = peak.log_mass > found[0].log_mass - _NEGLIGIBLE
        if heavy and all(known.distance(peak.position) > 1 for known in peaks):
            peaks.append(peak)
    return peaks
