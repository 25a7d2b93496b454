"""How much each line changes across a gap in time, beyond what the times beside it predict."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from retrodict.plasma.faults.series import spread
from retrodict.plasma.sampling_rate import bridged

FLANK = 6  # Steps on each side that predict a change: enough for three or four frequencies.
FAR = 4  # A missing reading is bridged if there is one within this many samples.
LEAST = 0.01  # In the lines' unit. Noiseless traces are given this much noise.
_OUTLYING = 4.5


class Change(NamedTuple):
    """Rows are the gaps from sample t to t + width, columns are lines. NaN where unknown."""

    plain: np.ndarray
    surprise: np.ndarray
    blindness: np.ndarray
    """The variance that missing readings add to the surprise."""
    weights: np.ndarray
    """Those of the steps that made the prediction."""


class Stretch:
    """A few hundred samples (time, line), over which the plasma keeps its habits."""

    def __init__(self, values: np.ndarray) -> None:
        index = np.arange(len(values), dtype=float)
        self.filled = np.nan_to_num(bridged(index, values))
        known = np.where(np.isfinite(values), index[:, None], np.nan)
        since = index[:, None] - np.fmax.accumulate(known)
        until = np.fmin.accumulate(known[::-1])[::-1] - index[:, None]
        self.distance = np.nan_to_num(np.fmin(since, until), nan=len(values) + FAR)
        self.steps = np.diff(self.filled, axis=0)
        self.guessed = self.distance[1:] + self.distance[:-1] > 0
        self.pace = np.fmax(spread(np.where(self.guessed, np.nan, self.steps)), LEAST)
        self.flank = int(np.clip((~self.guessed).sum() // 25, 1, FLANK))

    def change(self, width: int) -> Change:
        """The change across every gap of this width, predicted from both sides."""

        def beside(steps: np.ndarray, beyond: float) -> np.ndarray:
            windows = _windows(steps, self.flank, beyond)
            return np.concatenate(
                [windows[: -width - self.flank], windows[width + self.flank :]], 2
            )

        return self._predicted(width, beside(self.steps / self.pace, 0), beside(self.guessed, 1))

    def innovations(self) -> Change:
        """Each step, predicted from those before it. The surprises are nearly independent."""
        known, guessed = (
            _windows(steps, 2 * self.flank, beyond)[: len(steps), :, ::-1]
            for steps, beyond in ((self.steps / self.pace, 0), (self.guessed, 1))
        )
        return self._predicted(1, known, guessed)

    def _predicted(self, width: int, known: np.ndarray, guessed: np.ndarray) -> Change:
        ends = np.maximum(self.distance[width:], self.distance[:-width])
        plain = np.where(ends > FAR, np.nan, self.filled[width:] - self.filled[:-width])
        weights = _filter(plain / self.pace, known, (ends == 0) & ~guessed.any(axis=2))
        blindness = (guessed @ weights**2 + ends**2) * self.pace**2
        return Change(plain, plain - known @ weights * self.pace, blindness, weights)


def matched(
    change: Change, variance: np.ndarray, steps: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The size and error of a pattern of `steps` that starts at each sample, from innovations."""
    trace, surprise = np.convolve(steps, np.append(1, -change.weights)), change.surprise
    weight = np.where(np.isnan(surprise), 0, 1 / variance)
    total, precision = (
        ndimage.correlate1d(rows, kernel, axis=0, mode="constant", origin=-(len(trace) // 2))
        for rows, kernel in ((np.nan_to_num(surprise) * weight, trace), (weight, trace**2))
    )
    precision += 1e-9
    return total / precision, precision**-0.5


def _windows(steps: np.ndarray, length: int, beyond: float) -> np.ndarray:
    """Row t holds the `length` steps before sample t."""
    padded = np.pad(steps, ((length, length), (0, 0)), constant_values=beyond)
    return sliding_window_view(padded, length, axis=0)


def _filter(target: np.ndarray, known: np.ndarray, usable: np.ndarray) -> np.ndarray:
    """One linear predictor for all lines, since they see the same frequencies.

    It is fitted twice, the second time away from whatever the first could not predict.
    """

    def fitted(entries: np.ndarray) -> np.ndarray:
        design = known[entries]
        # Low-passed traces would allow large weights, which any surprise then blows up.
        ridge = (2 + 0.02 * len(design)) * np.eye(known.shape[2])
        return np.linalg.solve(design.T @ design + ridge, design.T @ target[entries])

    residual = target - known @ fitted(usable)
    wild = np.abs(residual) > _OUTLYING * spread(residual)
    return fitted(usable & ~ndimage.maximum_filter1d(wild, 2 * known.shape[2] + 1, axis=0))


def scatter(rows: np.ndarray) -> np.ndarray:
    """The second moments of rows with NaN among them."""
    scaled = np.nan_to_num(rows) / np.sqrt(np.maximum(np.isfinite(rows).sum(axis=0), 1))
    return scaled.T @ scaled


def covariance(rows: np.ndarray) -> np.ndarray:
    """The lines' usual covariance: without outliers, and with no direction left too certain."""
    if len(rows):
        limit = _OUTLYING * np.maximum(spread(rows), LEAST)
        # Whole rows are shrunk, which keeps the patterns that the lines share.
        rows = rows / np.fmax.reduce((rows / limit) ** 2, axis=1, keepdims=True, initial=1.0)
    moments = scatter(rows)
    # The smallest eigenvalues are too small by chance, the more so with few rows.
    doubt = min(1.0, 0.02 + (1.5 * rows.shape[1] / max(len(rows), 1)) ** 2)
    bulk = np.linalg.eigvalsh(moments)[(len(moments) - 1) // 2]
    return moments + np.diag(doubt * np.diag(moments) + bulk / 2 + LEAST**2)
