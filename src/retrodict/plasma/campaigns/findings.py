"""What the catalogue keeps of a finished shot."""

from typing import TYPE_CHECKING, Any

import numpy as np

from retrodict.plasma.campaigns.likeness import outline
from retrodict.plasma.settings import SURE

if TYPE_CHECKING:
    from retrodict.plasma.reconstruction import Reconstruction

MODAL = ("mode", "wobble")


def findings(rec: "Reconstruction") -> dict[str, Any]:
    """The shot's row, its events and its outline, in plain values. It needs no draws."""
    from retrodict.plasma.events.timeline import Timeline  # A catalogue is read without SciPy.

    time, median = rec.time.values, rec.quantiles.sel(quantile=0.5)
    trusted = rec.diagnostics["fits" if rec.approximate else "converged"].values
    # Without readings the inventory is only the prior's, and so is the centre without a plasma.
    known = trusted & rec.diagnostics["misfit"].notnull().values
    lit = Timeline(rec.index, rec.machine).lit
    inventory, centre = median["inventory"].values[:, None], median["centre"].values * lit[:, None]
    row = {
        "converged": bool(rec.converged),
        "trusted_share": float(trusted.mean()),
        "times": len(time),
        "start": float(time[0]),
        "stop": float(time[-1]),
        "peak_inventory": _largest(inventory[known]),
        "peak_displacement": _largest(np.hypot(*centre[known & lit].T)),
        "fringe_jumps": len(rec.fringe_jumps),
        "faults": len(rec.faults),
    }
    traces = {"inventory": inventory, "position": centre / rec.machine.wall_radius} | _modes(rec)
    return {
        "row": row,
        "modes": rec.machine.prior.modes,
        "events": rec.events.to_dict("records"),
        "outline": outline(time, traces, known),
    }


def _modes(rec: "Reconstruction") -> dict[str, np.ndarray]:
    """Each mode's amplitude and speed during its events. Elsewhere they are the prior's, so 0."""
    time, median = rec.time.values, rec.quantiles["mode_amplitude"].sel(quantile=0.5).values
    amplitude, speed = np.zeros((2, *median.shape))
    for event in rec.events.itertuples():
        if event.kind in MODAL and event.probability >= SURE:
            place = slice(time.searchsorted(event.start), time.searchsorted(event.stop, "right"))
            amplitude[place, event.mode - 1] = median[place, event.mode - 1]
            speed[place, event.mode - 1] = np.nan_to_num(abs(event.frequency))  # A drift has none.
    return {"amplitude": amplitude, "frequency": speed}


def _largest(values: np.ndarray) -> float:
    return float(values.max()) if values.size else np.nan
