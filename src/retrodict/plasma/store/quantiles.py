"""The statistics of each time's draws, which outlive the draws."""

from pathlib import Path

import numpy as np
import xarray as xr

from retrodict.plasma.settings import PriorSettings
from retrodict.plasma.store.reading import gather

LEVELS = np.array([0.05, 0.5, 0.95])
_PAIRS = 100_000  # Of a time and a draw, read at once.
_NAMES = "centre", "inventory", "mode_amplitude", "mode_frequency"
_DIMS = {
    "centre": ("quantile", "time", "axis"),
    "inventory": ("quantile", "time"),
    "mode_amplitude": ("quantile", "time", "mode"),
    "mode_frequency": ("quantile", "time", "mode"),
}
PUBLIC = [*_DIMS, "mode_probability", "counter_clockwise"]


def describe(folder: Path, table: xr.Dataset, prior: PriorSettings) -> xr.Dataset:
    """Quantiles over the draws, and for each mode:

    - `mode_probability`, that its amplitude passes the threshold;
    - `counter_clockwise`, the share of all draws that turn that way;
    - `strength` and `speed`, the medians of the amplitude and |frequency| in the draws that pass;
    - `coherent`, the probability that it passes, and turns at that speed;
    - `forward`, the probability that it does both, counter-clockwise.
    """
    step = max(1, _PAIRS // table.sizes["draw"])
    resolution = 1 / (prior.window * table.attrs["interval"])
    parts = []
    for start in range(0, table.sizes["time"], step):
        stretch = table.isel(time=slice(start, start + step))
        draws = gather(folder, stretch, lambda visit: visit.drawn(*_NAMES))
        parts.append(_statistics(draws.swapaxes(1, 2).copy(), prior.event_threshold, resolution))
    variables = {}
    for name in parts[0]:
        values = np.concatenate([part[name] for part in parts], axis=int(name in _DIMS))
        variables[name] = _DIMS.get(name, ("time", "mode")), values.astype(np.float32)
    coords = {"quantile": LEVELS, "axis": ["x", "y"], "mode": np.arange(prior.modes) + 1}
    return xr.Dataset(variables, coords)


def _statistics(draws: np.ndarray, threshold: float, resolution: float) -> dict[str, np.ndarray]:
    """From draws (time, component, draw)."""
    amplitude, frequency = np.split(draws[:, 3:], 2, axis=1)
    passing = amplitude > threshold
    middle = passing.sum(axis=2, keepdims=True) // 2
    strength, speed = (
        np.take_along_axis(np.sort(np.where(passing, values, np.nan)), middle, axis=2)
        for values in (amplitude, np.abs(frequency))
    )
    coherent = passing & (np.abs(np.abs(frequency) - speed) < resolution / 2)
    # Sorting is vectorised, and so several times faster than `np.quantile`'s partitions.
    ranks = LEVELS * (draws.shape[2] - 1)
    ordered, below, weight = np.sort(draws), ranks.astype(int), ranks % 1
    quantiles = (1 - weight) * ordered[..., below] + weight * ordered[..., below + 1]
    parts = np.split(np.moveaxis(quantiles, 2, 0), [2, 3, 3 + amplitude.shape[1]], axis=2)
    return dict(zip(_NAMES, parts, strict=True)) | {
        "inventory": parts[1][..., 0],
        "mode_probability": passing.mean(axis=2),
        "counter_clockwise": (frequency > 0).mean(axis=2),
        "strength": strength[..., 0],
        "speed": speed[..., 0],
        "coherent": coherent.mean(axis=2),
        "forward": (coherent & (frequency > 0)).mean(axis=2),
    }
