"""Small operations on series (time, column) with readings missing."""

import numpy as np


def runs(mask: np.ndarray) -> list[tuple[int, int]]:
    """The start and stop of each run of True."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def block_means(values: np.ndarray, length: int) -> np.ndarray:
    """The means of what is present in each `length` rows. The last block may be short."""
    starts = np.arange(0, len(values), length)
    counts = np.add.reduceat(np.isfinite(values).astype(float), starts)
    return np.add.reduceat(np.nan_to_num(values), starts) / np.where(counts, counts, np.nan)


def means(values: np.ndarray) -> np.ndarray:
    """Each column's mean; NaN, without a warning, if it is empty."""
    return block_means(values, len(values))[0]


def spans(values: np.ndarray) -> np.ndarray:
    """Each column's range."""
    return np.fmax.reduce(values) - np.fmin.reduce(values)


def spread(values: np.ndarray) -> np.ndarray:
    """Each column's standard deviation about zero, from its median size."""
    middle = np.isfinite(values).sum(axis=0, keepdims=True) // 2
    return np.take_along_axis(np.sort(np.abs(values), axis=0), middle, axis=0)[0] / 0.6745
