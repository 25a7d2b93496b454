"""The linearised evidence for one mode over a grid of frequencies and scales."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.special import ndtr, ndtri

from retrodict.plasma.window import ORDERS, SCALE_SPREAD, Linearised, Window, conditional

_SCALE_EDGES = ndtr(np.r_[-np.inf, -2:-0.5:0.5, -0.5:3.6:0.25, np.inf])
_COARSE, _PROBE_BINS, _FINE_BINS = 64, 12, 14
_NEGLIGIBLE = 0.003  # Information, over the prior's.


class Detail(NamedTuple):
    bins: int
    """Even cells of frequency. There are finer ones about the present frequency."""
    terms: int
    """The mode's complex amplitudes that are counted: those that the data see best."""


class Scan(NamedTuple):
    """Cells of a mode's (frequency, scale) plane; edges are quantiles of the prior."""

    frequency_edges: np.ndarray
    scale_edges: np.ndarray
    log_evidence: np.ndarray
    """(frequency, scale): relative to the mode's absence."""
    frequencies: np.ndarray
    """The cells' middles, in Hz."""

    @property
    def log_prior(self) -> np.ndarray:
        area = np.outer(np.diff(self.frequency_edges), np.diff(self.scale_edges))
        return np.log(np.maximum(area, 1e-300))

    @property
    def total(self) -> float:
        joint = self.log_evidence + self.log_prior
        return float(joint.max() + np.log(np.exp(joint - joint.max()).sum()))

    @property
    def mass(self) -> np.ndarray:
        """(frequency, scale): the cells' probabilities."""
        return np.exp(self.log_evidence + self.log_prior - self.total)

    @property
    def high_scale(self) -> float:
        """The standard normal coordinate of a scale that the mode seldom passes."""
        below = np.cumsum(self.mass.sum(axis=0))[:-1]
        return ndtri(_middles(self.scale_edges))[(below < 0.98).sum()]

    def best(self, allowed: np.ndarray | bool = True) -> np.ndarray:
        """The two standard normal coordinates of the best cell at an `allowed` frequency."""
        mass = self.mass
        row = (mass.sum(axis=1) * allowed).argmax()
        frequency, scale = _middles(self.frequency_edges), _middles(self.scale_edges)
        return ndtri([frequency[row], scale[mass[row].argmax()]])


def scan_modes(
    window: Window, linear: Linearised, held: np.ndarray, modes: Iterable[int], detail: Detail
) -> dict[int, Scan]:
    """Scan each mode with every amplitude integrated out, and the other modes as `held`."""
    projection = [np.asarray(part) for part in conditional(window, linear, held)]
    return {
        mode: _scan(window, _marginalise(window, linear, projection, mode), held, mode, detail)
        for mode in modes
    }


def _scan(
    window: Window, likelihood: "_Marginal", held: np.ndarray, mode: int, detail: Detail
) -> Scan:
    cdf, hertz = window.frequency_cdf[mode], window.frequency_edges
    # A strong mode's peak is narrower than an even bin, and may have a twin at the opposite sign.
    peak = np.interp(ndtr(held[mode]), cdf, hertz)
    width = (hertz[-1] - hertz[0]) / _COARSE
    fine = peak + 1.5 * width * np.sinh(np.linspace(-2, 2, _FINE_BINS + 1)) / np.sinh(2)
    even = np.linspace(hertz[0], hertz[-1], detail.bins + 1)
    by_probes = np.arange(1, _PROBE_BINS) / _PROBE_BINS
    edges = np.sort(np.r_[np.interp(np.r_[even, fine, -fine], hertz, cdf), by_probes])

    frequencies = np.interp(_middles(edges), cdf, hertz)
    gains, along = _spectrum(window, mode, likelihood, frequencies, detail.terms)
    growth = 1 + _SCALES[:, None] ** 2 * gains[:, None]
    evidence = (_SCALES[:, None] * along[:, None]) ** 2 / growth - np.log(growth)
    return Scan(edges, _SCALE_EDGES, evidence.sum(-1) / 2, frequencies)


class _Marginal(NamedTuple):
    """A mode's likelihood with the rest free. Its information is `own` less sharedᵀ·shared."""

    own: np.ndarray
    """(time, part, part)."""
    shared: np.ndarray
    """(row, time, part)."""
    pull: np.ndarray
    """(time, part)."""


def _marginalise(window: Window, linear: Linearised, projection: list, mode: int) -> _Marginal:
    field, own = window.field, window.field.mode(mode)
    precision, pull, cos, sin, scales = projection
    rest = np.diag(precision) > 1 + _NEGLIGIBLE
    rest[own.start * ORDERS : own.stop * ORDERS] = False
    columns = np.asarray(linear.modal)[:, own.start - field.slow : own.stop - field.slow]
    columns = np.ascontiguousarray(columns.transpose(0, 2, 1), float)
    coefficient, order = np.divmod(np.flatnonzero(rest), ORDERS)
    weight = scales[coefficient, order, None] * window.basis[order]
    cross = (weight * cos[coefficient])[..., None] * columns[coefficient]
    cross -= (weight * sin[coefficient])[..., None] * columns[field.partner[coefficient]]
    both = np.c_[cross.reshape(len(cross), columns[0].size), pull[rest]]
    factor = linalg.cholesky(precision[rest][:, rest], lower=True, check_finite=False)
    white = linalg.solve_triangular(factor, both, lower=True, check_finite=False)
    shared = np.ascontiguousarray(white[:, :-1]).reshape(cross.shape)
    left = np.asarray(linear.pull)[own].T - np.tensordot(white[:, -1], shared, 1)
    return _Marginal(columns[own].swapaxes(0, 1), shared, left)


def _spectrum(
    window: Window, mode: int, likelihood: _Marginal, frequencies: np.ndarray, terms: int
) -> tuple[np.ndarray, np.ndarray]:
    """Eigenvalues of the envelope's information at each frequency, and the pull along them.

    Each pair of parts is one complex number c, on which a 2 × 2 block acts as α·c + β·c̄. Turning
    by θ leaves α, and multiplies β by exp(−2iθ).
    """
    own, spread = likelihood.own, window.spread[window.field.mode(mode)][::2]
    (a, b), (c, d) = ((own[:, row::2, 0::2], own[:, row::2, 1::2]) for row in (0, 1))
    alpha, beta = (a + d + 1j * (c - b)) / 2, (a - d + 1j * (c + b)) / 2
    sizes = np.einsum("tss->s", alpha.real)[:, None] * spread**2
    shape, order = np.divmod(np.argsort(-sizes, axis=None)[:terms], ORDERS)
    waves = spread[shape, order] * window.basis[order].T  # (time, term)
    pairs = waves[:, :, None] * waves[:, None]
    back = np.exp(-2j * np.pi * np.outer(frequencies, window.time))

    alpha = (alpha[:, shape][:, :, shape] * pairs).sum(axis=0)
    beta = np.tensordot(back**2, beta[:, shape][:, :, shape] * pairs, 1)
    columns = np.stack([alpha + beta, 1j * (alpha - beta)], axis=2).swapaxes(1, 3)
    information = np.ascontiguousarray(columns).view(float).reshape(len(back), 2 * len(shape), -1)
    rows = np.concatenate([likelihood.shared, likelihood.pull[None]]).view(complex)
    rows = np.tensordot(back, rows[..., shape] * waves, (1, 1)).view(float)
    gains, axes = np.linalg.eigh(information - rows[:, :-1].mT @ rows[:, :-1])
    return np.maximum(gains, 0), (rows[:, -1:] @ axes)[:, 0]


def _middles(edges: np.ndarray) -> np.ndarray:
    return np.clip((edges[1:] + edges[:-1]) / 2, 1e-12, 1 - 1e-12)


_SCALES = np.exp(SCALE_SPREAD * ndtri(_middles(_SCALE_EDGES)))
