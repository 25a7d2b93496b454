"""A shot in outline, and how far apart two outlines are."""

from typing import Any

import numpy as np

STRETCHES = 16
# The difference of each kind that counts as 1. Scales taken from the campaign's own spread would
# blow up the noise in whatever it does not vary.
_INVENTORY, _DURATION, _POSITION, _AMPLITUDE, _FREQUENCY = 0.1, 0.2, 0.02, 0.05, 0.2

Outline = dict[str, Any]


def outline(time: np.ndarray, traces: dict[str, np.ndarray], trusted: np.ndarray) -> Outline:
    """Means of each trace (time, component) over equal stretches of the shot, as plain lists."""
    # The stretches of a very short shot share their times.
    starts = np.searchsorted(time, np.linspace(time[0], time[-1], STRETCHES, endpoint=False))
    with np.errstate(invalid="ignore"):
        counts = np.add.reduceat(trusted.astype(int), starts)[:, None]
        means = {
            name: np.add.reduceat(np.where(trusted[:, None], values, 0), starts) / counts
            for name, values in traces.items()
        }
    return {name: mean.tolist() for name, mean in means.items()} | {"duration": np.ptp(time)}


def differences(first: Outline, second: Outline) -> dict[str, float]:
    """The `distance` and its parts, over the stretches that both have. NaN if there are none."""
    a, b = ({name: np.array(v) for name, v in each.items()} for each in (first, second))
    both = np.isfinite(a["inventory"] + b["inventory"])[:, 0]
    if not both.any():
        return {"distance": np.nan}
    peak = np.nanmax([a["inventory"], b["inventory"]])
    # A frequency matters as far as both shots have that mode.
    shared = np.minimum(a["amplitude"], b["amplitude"]).clip(max=_AMPLITUDE) / _AMPLITUDE
    faster = np.maximum(a["frequency"], b["frequency"]).clip(min=1.0)
    gaps = {
        "inventory": (a["inventory"] - b["inventory"]) / (peak or 1) / _INVENTORY,
        "position": (a["position"] - b["position"]) / _POSITION,
        "amplitudes": (a["amplitude"] - b["amplitude"]) / _AMPLITUDE,
        "frequencies": shared * (a["frequency"] - b["frequency"]) / faster / _FREQUENCY,
    }
    parts = {name: np.sqrt((gap[both] ** 2).sum(axis=1).mean()) for name, gap in gaps.items()}
    parts["duration"] = abs(np.log(a["duration"] / b["duration"])) / _DURATION
    return {"distance": float(np.linalg.norm(list(parts.values())))} | parts
