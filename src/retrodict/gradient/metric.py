"""The condition number κ of a metric, and better metrics from draws.

For a Gaussian with standard deviations σᵢ in white coordinates, κ = σ_max·(Σ σᵢ⁻⁴)^¼, and HMC's
steps for each draw grow in proportion. A perfect metric has κ = dimension^¼.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from retrodict.gradient.gaussian import Gaussian

_REPAYS = 0.85  # A change of metric must bring κ down to this share.
_RANK = 128
_ROWS = 512


class Sample(NamedTuple):
    """Rows of z, chain after chain, and the gradients of the log density there."""

    position: np.ndarray
    gradient: np.ndarray

    def white(self, frame: Gaussian) -> tuple[np.ndarray, np.ndarray]:
        """The same in a frame's white coordinates, centred."""
        white, score = frame.whiten(self.position), frame.pull(self.gradient)
        return white - white.mean(axis=0), score - score.mean(axis=0)

    def thinned(self, rows: int) -> "Sample":
        step = math.ceil(len(self.position) / rows)
        return Sample(self.position[::step], self.gradient[::step])


def widest(first: np.ndarray, second: np.ndarray) -> float:
    """σ_max, from two independent sets of centred rows.

    The direction is found on each set and measured on the other, which keeps its choice from
    fitting noise.
    """
    widths = [(b @ _principal(a, 1)[:, 0]).std() for a, b in ((first, second), (second, first))]
    # The largest of many noisy estimates runs high.
    widest_axis = np.sqrt((np.vstack([first, second]) ** 2).mean(axis=0).max()) / 1.2
    return max(float(np.mean(widths)), float(widest_axis))


def width(frame: Gaussian, sample: Sample) -> float:
    return widest(*np.array_split(sample.thinned(_ROWS).white(frame)[0], 2))


def measured_kappa(width: float, step_size: float, acceptance: float, score: np.ndarray) -> float:
    """κ from the acceptance rate P at the step size h, and the white gradients of the draws.

    Plain leapfrog has κ = (σ_max / h)·2^(7/4)·√Φ⁻¹(1 − P/2). Ours feels Σ (σᵢ⁻² − 1)² in place of
    Σ σᵢ⁻⁴, and the difference follows from Σ σᵢ⁻², the mean square of the gradient.
    """
    felt = 2**1.75 * math.sqrt(special.ndtri(1 - max(acceptance, 1e-3) / 2)) / step_size
    dimension, total = score.shape[1], np.vecdot(score, score).mean()
    return width * max(felt**4 + 2 * total - dimension, total**2 / dimension) ** 0.25


def predicted_kappa(frame: Gaussian, sample: Sample) -> float:
    """κ under any metric, untried: for independent gradients, (g·g′)² has the mean Σ σᵢ⁻⁴."""
    white, score = sample.thinned(_ROWS).white(frame)
    first, second = np.array_split(score, 2)
    return widest(*np.array_split(white, 2)) * float(((first @ second.T) ** 2).mean()) ** 0.25


def improve(frame: Gaussian, sample: Sample, form: str) -> tuple[Gaussian, float]:
    """The metric to go on with, and its predicted κ. It is `frame` unless a change repays.

    Each candidate is fitted to half of the chains and judged on the rest, cheapest first.
    """
    dimension = len(frame.mean)
    sample = sample.thinned(max(2 * _ROWS, 4 * dimension if form == "dense" else 0))
    fitting, judging = map(Sample, *(np.array_split(part, 2) for part in sample))
    kappa, chosen = predicted_kappa(frame, judging), None
    rank = dimension if form == "dense" else _RANK
    fits: list[Callable[[Sample], Gaussian]] = [] if form == "dense" else [_diagonal]
    if form != "diagonal":
        fits += [lambda s: _corrected(frame, s, rank), lambda s: _corrected(_diagonal(s), s, rank)]
    for fit in fits if np.ptp(fitting.position, axis=0).all() else ():
        if kappa * _REPAYS < 1.1 * dimension**0.25:
            break
        if (predicted := predicted_kappa(fit(fitting), judging)) < _REPAYS * kappa:
            kappa, chosen = predicted, fit
    return (frame if chosen is None else chosen(sample)), kappa


def matched(frame: Gaussian, sample: Sample) -> Gaussian:
    """The frame at the sample's place and overall width, which κ does not feel.

    The gradients take out all of a Gaussian's sampling noise.
    """
    white, score = sample.white(frame)
    frame = frame.widened(
        math.sqrt(white.std() / score.std()) if white.any() and score.any() else 1
    )
    shift = frame.colour(frame.pull(sample.gradient.mean(axis=0)))
    return replace(frame, mean=sample.position.mean(axis=0) + shift)


def _diagonal(sample: Sample) -> Gaussian:
    """The scales under which draws and gradients are equally wide, as for a standard normal."""
    spread, steepness = sample.position.std(axis=0), sample.gradient.std(axis=0)
    scale = np.where(steepness > 0, np.sqrt(spread / steepness), spread)
    return Gaussian.diagonal(sample.position.mean(axis=0), scale)


def _corrected(frame: Gaussian, sample: Sample, rank: int) -> Gaussian:
    """The same for all directions: Σ·Cov(gradient)·Σ = Cov(z), exact for a Gaussian.

    White draws and gradients cancel where the frame is right, so their sum shows where it is not.
    """
    white, score = sample.white(frame)
    count, dimension = white.shape
    basis = _principal(white + score, min(rank, dimension, count // 2))
    # With few draws, some directions are seen in the draws and missed in the gradients.
    ridge = (min(0.3, (dimension / count) ** 2 / 4) + 1e-9) * np.eye(basis.shape[1])
    spread, steepness = (x.T @ x / count + ridge for x in (white @ basis, score @ basis))
    values, turn = np.linalg.eigh(steepness)
    root = turn * np.maximum(values, 1e-9) ** 0.5
    values, inner = np.linalg.eigh(root.T @ spread @ root)
    factor = np.linalg.solve(root.T, inner * np.maximum(values, 1e-18) ** 0.25)
    turn, stretch, _ = np.linalg.svd(factor)
    return replace(frame.stretched(basis @ turn, stretch), mean=sample.position.mean(axis=0))


def _principal(rows: np.ndarray, count: int) -> np.ndarray:
    """The leading right singular vectors, as columns, through the smaller Gram matrix."""
    wide = len(rows) < rows.shape[1]
    gram = rows @ rows.T if wide else rows.T @ rows
    leading = [len(gram) - count, len(gram) - 1]
    vectors = linalg.eigh(gram, subset_by_index=leading, check_finite=False)[1]
    return np.linalg.qr(rows.T @ vectors)[0] if wide else vectors
