"""Whether one change across a gap is the plasma's, or a slip of one chord's count.

The plasma's change is a mixture of Gaussians over the lines: the usual one, and rarer ones for
a collapse, a change of shape and a local lump. Other chords may have slipped too. Sizes are in
fringes; where the fringe is unknown, in a sixth of the largest signal.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from retrodict.plasma.faults.changes import Stretch, covariance, scatter
from retrodict.plasma.faults.series import spread

MOST_LINES = 48  # Work grows as the cube of the lines weighed together.
FINE = 16  # Sizes are weighed on a grid of this many points to the unit.
GRID = np.arange(-32 * FINE, 32 * FINE + 1) / FINE
NEAR = 0.15  # An error this small leaves a count right.
_BROKEN = 0.03  # The share of slips that are no whole number of fringes.
_SHARES = 0.02, 0.07, 0.25, 0.8  # Of the plasma's level: how much its shape may suddenly change.
_MOST_COMPANIONS = 6
_TAILS = 12  # Degrees of freedom: the covariances are estimates.

Gap = tuple[int, int]


@dataclass(frozen=True, eq=False)
class Lines:
    """What is known of the lines apart from their readings.

    Attributes
    ----------
    chords : how many of them, from the first, can slip.
    whole : whether the unit is the fringe, so that slips are whole numbers.
    narrow, broad : the lines' covariances under small and under large features of the plasma.
    """

    chords: int
    whole: bool
    narrow: np.ndarray
    broad: np.ndarray

    @property
    def kinship(self) -> np.ndarray:
        """How much of the same plasma two lines see, from 0 to 1."""
        scale = np.sqrt(np.diag(self.narrow))
        return self.narrow / np.outer(scale, scale)

    def size_density(self, size: np.ndarray, variance: np.ndarray | float) -> np.ndarray:
        """The prior density of a slip's size, as measured with this variance."""
        if not self.whole:
            return 3 / np.pi / (9 + size**2) * special.expit(8 * (np.abs(size) - 0.5))
        count = np.maximum(np.abs(size).round(), 1)
        near = np.exp(-((np.abs(size) - count) ** 2) / (2 * variance))
        whole = near / np.sqrt(2 * np.pi * variance) / count**2 / (2 * special.zeta(2))
        return (1 - _BROKEN) * whole + _BROKEN * 1.5 / np.pi / (1.5**2 + size**2)

    def size_prior(self, sizes: np.ndarray, chance: float) -> np.ndarray:
        """The prior probability of each size on the grid, if a slip has this chance."""
        mass = self.size_density(sizes, 1 / (2 * np.pi * FINE**2)) / FINE
        if self.whole:
            # Between whole numbers, keep the broken slips alone.
            mass = np.where(sizes % 1 == 0, mass, self.size_density(sizes, 1e-9) / FINE)
        return np.where(sizes == 0, 1 - chance, chance * mass)


class Verdict(NamedTuple):
    """The posterior of a slip, from the samples about its gap alone."""

    size: float
    """The likeliest size, which is 0 unless a slip is likelier than not."""
    errors: np.ndarray
    """The probability that the true size exceeds `size` by each value of GRID."""
    shared: bool
    """Whether every chord slipped alike, as when their reference does."""

    @property
    def sureness(self) -> float:
        """The probability that `size` is right."""
        return float(self.errors[np.abs(GRID) <= NEAR].sum())


class Mixture(NamedTuple):
    """The lines' unforeseen change, and the Gaussians from which the plasma's part of it comes."""

    surprise: np.ndarray
    covariances: np.ndarray
    weights: np.ndarray


class _Stories(NamedTuple):
    """For each story of the other lines, its log weight and what it makes of the slip."""

    log_weight: np.ndarray
    mean: np.ndarray
    variance: np.ndarray

    def log_likelihood(self, sizes: np.ndarray) -> np.ndarray:
        """(story, size), by Student's t and up to a constant."""
        variance = self.variance[:, None] + (0.5 / FINE) ** 2
        misfit = np.log1p((sizes - self.mean[:, None]) ** 2 / variance / _TAILS)
        return self.log_weight[:, None] - np.log(variance) / 2 - (_TAILS + 1) / 2 * misfit


def judge(change: Mixture, chord: int, lines: Lines, chance: float) -> Verdict:
    """Weigh a slip of `chord`, whose prior probability is `chance`, as a part of this change."""
    surprise, covariances, weights = change
    seen = np.flatnonzero(np.isfinite(surprise))
    surprise, covariances = surprise[seen], covariances[:, seen][:, :, seen]
    slips = seen < lines.chords
    company = np.where(slips, 0.01 + 0.25 * lines.kinship[chord, seen], 0.0)
    table, log_weight = _tableau(surprise, covariances, np.log(weights))
    own = _with_company(table, log_weight, int(np.searchsorted(seen, chord)), company, lines)
    common = _all_alike(table, log_weight, slips, lines)
    stories = _Stories(*map(np.concatenate, zip(own, common, strict=True)))

    peak, zero = stories.log_weight, stories.log_likelihood(np.zeros(1))[:, 0]
    leading = np.union1d(np.argsort(peak)[-16:], np.argsort(zero)[-8:])
    stories = _Stories(*(part[leading] for part in stories))
    # The grid must reach the measured size, however large that is.
    centre = float(np.round(stories.mean[stories.log_weight.argmax()] / 16) * 16)
    size = _likeliest(centre + GRID, _posterior(stories, centre + GRID, lines, chance))
    best = leading[stories.log_likelihood(np.array([size])).argmax()]
    errors = _posterior(stories, size + GRID, lines, chance)
    return Verdict(size, errors, bool(size and best >= len(own.mean)))


def _posterior(stories: _Stories, sizes: np.ndarray, lines: Lines, chance: float) -> np.ndarray:
    log_likelihood = stories.log_likelihood(sizes)
    mass = np.exp(log_likelihood - log_likelihood.max()).sum(axis=0)
    mass *= lines.size_prior(sizes, chance)
    return mass / mass.sum()


def _likeliest(sizes: np.ndarray, mass: np.ndarray) -> float:
    if mass[sizes == 0].sum() > 0.5:
        return 0.0
    return float(sizes[np.where(sizes == 0, 0, mass).argmax()])


def plasma_changes(stretch: Stretch, gap: Gap, lines: Lines, sudden: float) -> Mixture:
    """The change between two samples. `sudden` is the prior probability of a rare one."""
    start, width = gap[0], gap[1] - gap[0]
    change = stretch.change(width)
    apart = np.abs(np.arange(len(change.plain)) - start) - width - stretch.flank
    usual, local = (
        covariance(change.surprise[(apart >= 0) & (apart < reach)])
        + np.diag(change.blindness[start])
        for reach in (np.inf, 24)
    )
    nearby = scatter(change.surprise[(apart >= 0) & (apart < 12)])
    # Modes that start or stop at once leave the plain changes that the flanks would have foretold.
    unforetold = covariance(change.plain[apart >= 0])
    # A prediction that is far beyond the usual ones is itself uncertain.
    foretold = np.nan_to_num(change.plain - change.surprise)
    misled = np.outer(foretold[start], foretold[start])
    bold = np.maximum(np.abs(foretold[start]) - 3 * spread(foretold), 0)
    before = stretch.filled[max(start - 3, 0) : start + 1].mean(axis=0)
    level = max(np.quantile(np.abs(stretch.filled[[*gap]]), 0.8, axis=1).max(), 0.1)
    ripple = stretch.filled[start] - before
    scaled = usual + (np.outer(before, before) + np.outer(ripple, ripple)) / 4
    shapes, lumps = reshapings(lines)
    families: list[tuple[float, Any]] = [
        (0.6, [usual, local]),
        (0.3, [usual + nearby]),
        (0.1, [3 * usual, usual + np.diag(bold**2)]),
        (3 * sudden, [10 * usual, usual + unforetold, usual + misled]),
        (sudden / 2, [times * (usual + np.diag(np.diag(usual))) for times in (25, 250)]),
        (sudden / 2, [scaled, scaled + misled + unforetold, 2 * scaled + misled + nearby]),
        (sudden / 2, scaled + level**2 * shapes),
        (sudden, usual + level**2 * lumps),
    ]
    if not lines.whole:
        families.append(
            (0.01 * len(usual), usual + nearby + _lone(stretch, gap, nearby - 2 * usual))
        )
    return mixture(change.surprise[start], families)


def mixture(surprise: np.ndarray, families: Sequence[tuple[float, Any]]) -> Mixture:
    """From families of covariances, each of which shares a weight."""
    weights = np.concatenate([np.full(len(kin), min(w, 0.6) / len(kin)) for w, kin in families])
    return Mixture(surprise, np.concatenate([kin for _, kin in families]), weights)


def reshapings(lines: Lines) -> tuple[np.ndarray, np.ndarray]:
    """The covariances of changes of shape, and of local lumps, in a plasma of level 1."""
    envelopes = lines.kinship[:, :, None] * lines.kinship[:, None, :]
    shapes = np.concatenate([share**2 * np.array([lines.narrow, lines.broad]) for share in _SHARES])
    return shapes, np.concatenate([share**2 * envelopes * lines.narrow for share in (0.15, 0.5)])


def _lone(stretch: Stretch, gap: Gap, unrest: np.ndarray) -> np.ndarray:
    """Covariances under which one line moves by itself, as it may while the plasma is restless.

    Without a known fringe, only its size tells a slip from such a move.
    """
    ends = stretch.filled[np.clip([gap[0] - 24, gap[1] + 24], 0, len(stretch.filled) - 1)]
    trend = float(np.median(ends[1] - ends[0])) * (len(unrest) > 2) * (gap[1] - gap[0]) / 16
    each = np.eye(len(unrest))
    return np.clip(100 * np.diag(unrest).mean(), min(trend**2, 0.7), 0.7) * each[:, :, None] * each


def _tableau(
    surprise: np.ndarray, covariances: np.ndarray, log_prior: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each precision matrix bordered by the surprise, with χ² in the corner, and its log weight."""
    bordered = np.column_stack([np.eye(len(surprise)), surprise])
    table = bordered.T @ np.linalg.inv(covariances) @ bordered
    return table, log_prior - np.linalg.slogdet(covariances)[1] / 2


def _with_company(
    table: np.ndarray, log_weight: np.ndarray, chord: int, company: np.ndarray, lines: Lines
) -> _Stories:
    """Free the chord's offset, then those of the chords that fit worst, one after another.

    This is Goodnight's (1979) sweep: a swept line's row holds its offset and minus its variance.
    """
    table, each = table.copy(), np.arange(len(table))
    freed, line = np.zeros((len(table), len(company)), dtype=bool), np.full(len(table), chord)
    others, stories = np.arange(len(company)) != chord, []
    for _ in range(1 + min(_MOST_COMPANIONS, int(np.count_nonzero(company)) - 1)):
        row, pivot = table[each, line], table[each, line, line]
        table -= row[:, :, None] * row[:, None, :] / pivot[:, None, None]
        table[each, line] = table[each, :, line] = row / pivot[:, None]
        table[each, line, line] = -1 / pivot
        freed[each, line] = True
        log_weight = log_weight + np.log(2 * np.pi / pivot) / 2
        offset, diagonal = table[:, :-1, -1], np.abs(np.einsum("sii->si", table)[:, :-1])
        prior = np.where(freed & others, company * lines.size_density(offset, diagonal), 1.0)
        total = log_weight - table[:, -1, -1] / 2 + np.log(prior).sum(axis=1)
        stories.append((total, offset[:, chord].copy(), diagonal[:, chord]))
        line = np.where(freed | (company == 0), -1, offset**2 / diagonal).argmax(axis=1)
    return _Stories(*map(np.concatenate, zip(*stories, strict=True)))


def _all_alike(
    table: np.ndarray, log_weight: np.ndarray, slips: np.ndarray, lines: Lines
) -> _Stories:
    """The stories in which all chords share one offset. A few lines cannot tell it from plasma."""
    if not lines.whole or slips.sum() < 4:
        return _Stories(*np.empty((3, 0)))
    row = slips @ table[:, :-1]
    pivot = row[:, :-1] @ slips
    misfit = table[:, -1, -1] - row[:, -1] ** 2 / pivot
    total = log_weight + np.log(0.01) + np.log(2 * np.pi / pivot) / 2 - misfit / 2
    return _Stories(total, row[:, -1] / pivot, 1 / pivot)
