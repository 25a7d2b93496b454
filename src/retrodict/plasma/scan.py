"""The linearised evidence for one mode over a grid of frequencies and scales."""

from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.special import logsumexp, ndtr, ndtri

from retrodict.plasma.window import ORDERS, SCALE_SPREAD, Linearised, Window, conditional

_SCALE_EDGES = ndtr(np.r_[-np.inf, -2:-0.5:0.5, -0.5:3.6:0.25, np.inf])
_EVEN_BINS, _PROBE_BINS, _FINE_BINS = 64, 12, 14


class Scan(NamedTuple):
    """Cells of a mode's (frequency, scale) plane; edges are quantiles of the prior."""

    frequency_edges: np.ndarray
    scale_edges: np.ndarray
    log_evidence: np.ndarray
    """(frequency, scale): relative to the mode's absence."""

    @property
    def log_prior(self) -> np.ndarray:
        area = np.outer(np.diff(self.frequency_edges), np.diff(self.scale_edges))
        return np.log(np.maximum(area, 1e-300))

    @property
    def total(self) -> float:
        return float(logsumexp(self.log_evidence + self.log_prior))

    def best(self) -> np.ndarray:
        """The most probable cell's two standard normal coordinates."""
        joint = self.log_evidence + self.log_prior
        row = logsumexp(joint, axis=1).argmax()
        frequency, scale = _middles(self.frequency_edges), _middles(self.scale_edges)
        return ndtri([frequency[row], scale[joint[row].argmax()]])


def scan_mode(window: Window, linear: Linearised, held: np.ndarray, mode: int) -> Scan:
    """Integrate out every amplitude, with the other modes' frequencies and scales as `held`."""
    information, pull = _marginalise(window, linear, held, mode)
    cdf, hertz = window.frequency_cdf[mode], window.frequency_edges
    spread = window.spread[window.field.mode(mode)]
    scales = np.exp(SCALE_SPREAD * ndtri(_middles(_SCALE_EDGES)))

    def evaluate(edges: np.ndarray) -> Scan:
        frequencies = np.interp(_middles(edges), cdf, hertz)
        gains, along = _spectrum(window, information, pull, frequencies, spread)
        growth = 1 + scales[:, None] ** 2 * gains[:, None]
        evidence = (scales[:, None] * along[:, None]) ** 2 / growth - np.log(growth)
        return Scan(edges, _SCALE_EDGES, evidence.sum(-1) / 2)

    # A strong mode's peak is narrower than an even bin, and may have a twin at the opposite sign.
    peak = np.interp(ndtr(held[mode]), cdf, hertz)
    width = (hertz[-1] - hertz[0]) / _EVEN_BINS
    fine = peak + 1.5 * width * np.sinh(np.linspace(-2, 2, _FINE_BINS + 1)) / np.sinh(2)
    even = np.linspace(hertz[0], hertz[-1], _EVEN_BINS + 1)
    by_probes = np.arange(1, _PROBE_BINS) / _PROBE_BINS
    return evaluate(np.sort(np.r_[np.interp(np.r_[even, fine, -fine], hertz, cdf), by_probes]))


def _marginalise(
    window: Window, linear: Linearised, held: np.ndarray, mode: int
) -> tuple[np.ndarray, np.ndarray]:
    """The mode's information (time, part, time, part) and pull (time, part), the rest free."""
    field, own = window.field, window.field.mode(mode)
    precision, pull, cos, sin, scales = map(np.asarray, conditional(window, linear, held))
    information, times = (
        np.moveaxis(np.asarray(linear.information), 2, 0),
        np.arange(len(window.time)),
    )
    rest = np.ones(field.size * ORDERS, bool)
    rest[own.start * ORDERS : own.stop * ORDERS] = False
    rows = information[:, own]
    rows = cos.T[:, None] * rows - sin.T[:, None] * rows[..., field.partner]
    cross = rows[..., None] * (window.basis.T[:, None, None] * scales)
    factor = linalg.cholesky(precision[rest][:, rest], lower=True, check_finite=False)
    both = np.vstack([cross.reshape(-1, len(rest))[:, rest], pull[rest]])
    white = linalg.solve_triangular(factor, both.T, lower=True, check_finite=False)
    shared = -(white.T @ white)
    marginal = shared[:-1, :-1].reshape(*rows.shape[:2], *rows.shape[:2])
    marginal[times, :, times] += information[:, own, own]
    return marginal, np.asarray(linear.pull)[own].T + shared[-1, :-1].reshape(rows.shape[:2])


def _spectrum(
    window: Window,
    information: np.ndarray,
    pull: np.ndarray,
    frequencies: np.ndarray,
    spread: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Eigenvalues of the envelope's information at each frequency, and the pull along them."""
    count, (times, parts) = len(frequencies), pull.shape
    angle = 2 * np.pi * frequencies[:, None, None] * window.time
    waves = np.concatenate([np.cos(angle) * window.basis, np.sin(angle) * window.basis], axis=1)
    # Turning is cos·1 + sin·i, which takes (cos or sin, order, part) to (order, part).
    unit = np.eye(ORDERS * parts)
    turn = np.vstack([unit, np.kron(np.eye(ORDERS * parts // 2), [[0, -1], [1, 0]])])
    turn = turn * spread.T.ravel()
    half = waves.reshape(-1, times) @ information.reshape(times, -1)
    gram = waves[:, None] @ half.reshape(count, -1, times, parts)
    gains, axes = np.linalg.eigh(turn.T @ gram.reshape(count, len(turn), len(turn)) @ turn)
    along = ((waves @ pull).reshape(count, 1, -1) @ turn) @ axes
    return np.maximum(gains, 0), along[:, 0]


def _middles(edges: np.ndarray) -> np.ndarray:
    return np.clip((edges[1:] + edges[:-1]) / 2, 1e-12, 1 - 1e-12)
