"""One chord's offset between its gaps, from the slips' sizes and from what its level must be.

The offsets form a Markov chain, whose state is the error left by the likeliest slips.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import ndimage, special

from retrodict.plasma.faults.evidence import FINE, GRID, NEAR, Lines, Verdict
from retrodict.plasma.faults.search import Slip
from retrodict.plasma.faults.series import block_means

TRUSTED = 0.95  # A stretch whose offset is less sure than this is left out.
_SETTLED = 0.999  # Slips this sure need no help from the profile.
_MISCOUNTED = 0.1  # The chance that a chord which is lit in a dark start has a wrong count.
_DARK, _DRIFT = 0.05, 0.1  # A share of the brightest time; what a baseline wanders, in the unit.
_BLOCK = 8

Expectation = Callable[[int, slice, list[int]], np.ndarray]
"""From a chord, some times and the chords not to rely on, the likelihood of each of GRID."""


class Part(NamedTuple):
    """A chord between two gaps, and the gap that leads to it."""

    slip: Slip
    times: slice
    offset: float
    trust: float
    """The probability that the offset is right."""
    jump: float
    probability: float


def settle(
    values: np.ndarray, chord: int, slips: list[Slip], lines: Lines, expect: Expectation | None
) -> list[Part]:
    """The chord's parts in order of time. `values` have had the likeliest slips undone."""
    own = sorted((slip for slip in slips if slip.chord == chord), key=lambda slip: slip.after)
    baseline = _Baseline(values[:, : lines.chords], chord)
    # Unless the shot starts dark, a wrong first count cannot be told from a slip that was missed.
    miscounted = baseline.dark[0] and abs(baseline.trace[0]) > 0.5
    first = Verdict(0.0, lines.size_prior(GRID, _MISCOUNTED * miscounted), False)
    chain = [Slip(chord, -1, 0, -0.5, first), *own]
    stops = [slip.before + 1 for slip in own] + [len(values)]
    times = [slice(slip.after, stop) for slip, stop in zip(chain, stops, strict=True)]
    evidence = [baseline.likelihood(span) for span in times]
    open_questions = [n for n, slip in enumerate(chain) if n and slip.verdict.sureness < _SETTLED]
    if expect and open_questions:
        unsure = [s.chord for s in slips if s.verdict.sureness < TRUSTED and s.chord != chord]
        # Parts that surely share an offset ask once, or a flaw of the model would count many times.
        for start, stop in pairwise([0, *open_questions, len(chain)]):
            longest = start + int(np.argmax([span.stop - span.start for span in times[start:stop]]))
            evidence[longest] *= expect(chord, times[longest], unsure)
    states, steps = _smooth([slip.verdict.errors for slip in chain], evidence)

    parts, undone, offset, unexplained = [], 0.0, 0.0, False
    # How near the truth counts as right: in the unit, and as a share of the size.
    reach, leeway = (NEAR, 0.0) if lines.whole else (0.5, 0.15)
    for slip, span, state, step in zip(chain, times, states, steps, strict=True):
        undone += slip.verdict.size
        jump = _best(undone + GRID - offset, state, reach, lines.whole)
        offset += jump
        trust = state[np.abs(undone + GRID - offset) <= reach + leeway * abs(offset)].sum()
        if not baseline.allows(span, offset - undone):
            trust, unexplained = 0.0, unexplained or trust > 0.5
        error = np.abs(slip.verdict.size + GRID - jump)
        probability = step[error <= reach + leeway * abs(jump)].sum()
        parts.append(Part(slip, span, offset, trust, jump, min(probability, 1.0)))
    # A slip that no gap accounts for could be anywhere.
    return [part._replace(trust=0.0) for part in parts] if unexplained else parts


def _smooth(
    kernels: list[np.ndarray], evidence: list[np.ndarray]
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The posteriors of each state and of each step into it, by the forward–backward pass."""
    earlier = [(GRID == 0).astype(float)]
    for kernel, likelihood in zip(kernels, evidence, strict=True):
        earlier.append(_normalised(np.convolve(earlier[-1], kernel, "same") * likelihood))
    states, steps, later = [], [], np.ones(len(GRID))
    for index in reversed(range(len(kernels))):
        states.append(_normalised(earlier[index + 1] * later))
        later = later * evidence[index]
        steps.append(_normalised(kernels[index] * np.correlate(later, earlier[index], "same")))
        later = _normalised(np.correlate(later, kernels[index], "same"))
    return states[::-1], steps[::-1]


def _normalised(mass: np.ndarray) -> np.ndarray:
    return mass / mass.sum()


def _best(jumps: np.ndarray, mass: np.ndarray, reach: float, whole: bool) -> float:
    """The likeliest jump; 0 if it is too small to be one, or no whole number where it must be."""
    near = ndimage.uniform_filter1d(mass, 2 * int(reach * FINE) + 1, mode="constant")
    jump = jumps[(near * (jumps % 1 == 0) if whole else near).argmax()]
    about = np.abs(jumps - jump) <= reach
    if abs(jump) <= reach or mass[about].sum() < 0.25:
        return 0.0
    return float(jump if whole else np.average(jumps[about], weights=mass[about]))


class _Baseline:
    """What a chord must read: nothing while the others are dark, and never much less."""

    def __init__(self, values: np.ndarray, chord: int) -> None:
        means = block_means(values, _BLOCK)
        self.trace, others = means[:, chord], np.delete(means, chord, axis=1)
        self.peak = np.median(np.nan_to_num(np.fmax.reduce(np.abs(means))))
        self.slack = _DRIFT + 0.03 * self.peak
        # Traces that swing about zero are no densities.
        self.positive = np.mean(np.fmin.reduce(means) < -3 * self.slack) <= 0.5
        self.returns = not others.size and abs(self.trace[0]) < _DARK * self.peak
        # Of many chords, one may still be miscounted.
        ranked = np.sort(np.nan_to_num(np.abs(others), nan=0.0), axis=1)
        glow = ranked[:, -1 - (others.shape[1] >= 4)] if others.size else np.ones(len(means))
        watched = np.isfinite(others).sum(axis=1) > others.shape[1] / 2
        self.dark = watched & (glow < _DARK * glow.max()) & np.isfinite(self.trace)
        self.noise = np.hypot(_DRIFT, glow)

    def _blocks(self, times: slice) -> np.ndarray:
        """The blocks with a reading that lie wholly in these times."""
        blocks = np.arange(-(-times.start // _BLOCK), times.stop // _BLOCK)
        return blocks[np.isfinite(self.trace[blocks])]

    def likelihood(self, times: slice) -> np.ndarray:
        """Of each offset in GRID. None is ruled out, since baselines have faults of their own."""
        blocks, likelihood = self._blocks(times), np.ones(len(GRID))
        if len(blocks) and self.positive:
            likelihood *= special.ndtr((self.trace[blocks].min() - GRID) / self.slack + 3)
        if len(dark := blocks[self.dark[blocks]]):
            darkest = dark[self.noise[dark].argmin()]
            likelihood *= np.exp(-(((self.trace[darkest] - GRID) / self.noise[darkest]) ** 2) / 2)
        if len(blocks) and self.returns and blocks[-1] >= len(self.trace) - 2:
            # A lone trace that starts dark ends dark as often as not.
            gone = np.exp(-(((self.trace[blocks[-1]] - GRID) / self.slack) ** 2) / 2)
            likelihood *= 1 + gone * self.peak / (np.sqrt(2 * np.pi) * self.slack)
        return likelihood + 1e-4

    def allows(self, times: slice, offset: float) -> bool:
        """Whether the chord, less this offset, reads what it must. If not, it slipped unseen."""
        blocks = self._blocks(times)
        level = self.trace[blocks] - offset
        lit = self.dark[blocks] & (np.abs(level) > 5 * self.noise[blocks])
        return not (lit | (self.positive & (level < -5 * self.slack))).any()
