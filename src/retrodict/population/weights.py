"""Importance weights: their effective size, their tail, and resampling."""

import numpy as np
from scipy import optimize, special

HEAVY_TAIL = 0.7
"""The `tail_index` above which the weights' mean cannot be trusted."""


def normalised(log_weights: np.ndarray) -> np.ndarray:
    """Weights that sum to one. At least one must be finite."""
    weights = np.exp(log_weights - log_weights.max())
    return weights / weights.sum()


def log_mean(log_weights: np.ndarray) -> float:
    return float(special.logsumexp(log_weights) - np.log(len(log_weights)))


def effective_size(log_weights: np.ndarray) -> float:
    """Kish's effective sample size."""
    if not np.isfinite(log_weights).any():
        return 0.0
    return float(1 / np.square(normalised(log_weights)).sum())


def flattened(log_weights: np.ndarray, size: float) -> np.ndarray:
    """Weights raised to the largest power, up to 1, that leaves this effective size.

    A fit to a few heavy points would be worse than the proposal that drew them.
    """
    if effective_size(log_weights) >= size:
        return normalised(log_weights)
    if size >= len(log_weights) - 1e-6:
        return normalised(0 * log_weights)
    power = optimize.brentq(lambda power: effective_size(power * log_weights) - size, 0, 1)
    return normalised(power * log_weights)


def resample(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """`count` indices in ascending order, by systematic resampling."""
    return quantile_index(weights, (np.arange(count) + rng.random()) / count)


def quantile_index(weights: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
    """The index at each quantile in [0, 1) of a discrete distribution."""
    cumulative = np.cumsum(weights)
    return np.searchsorted(cumulative / cumulative[-1], quantiles, side="right")


def moments(z: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and covariance of rows, under weights that sum to one."""
    mean = weights @ z
    return mean, (weights * (z - mean).T) @ (z - mean)


def tail_index(log_weights: np.ndarray) -> float:
    """Hill's estimate of the weights' Pareto shape k.

    Unlike a generalised Pareto fit, it is small when the largest weights are nearly equal.
    """
    finite = np.sort(log_weights[np.isfinite(log_weights)])
    count = int(min(len(finite) / 5, np.sqrt(len(finite))))
    return float(finite[-count:].mean() - finite[-count - 1]) if count >= 2 else np.inf
