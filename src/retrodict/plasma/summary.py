"""A reconstruction in words."""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from retrodict.plasma.reconstruction import Reconstruction

VISIBLE = 0.02
"""A mode counts as present where its amplitude passes this."""
_MOST_TIMES = 2000


def summarise(rec: "Reconstruction") -> str:
    """One sentence or two on each line, the verdict first."""
    sample = rec.isel(time=slice(None, None, -(-rec.time.size // _MOST_TIMES)))
    return "\n".join([*_verdict(rec), *_inputs(rec), *_findings(sample)])


def _verdict(rec: "Reconstruction") -> list[str]:
    table, count = rec.diagnostics, rec.time.size
    lines = []
    if unfinished := rec.index.attrs["unfinished"]:
        lines.append(f"Unfinished: {unfinished} times are still to do. Run it again to resume.")
    if table["converged"].all():
        lines.append(
            f"Converged at all {count} times: ESS at least {table['ess'].min():.0f}, "
            f"R-hat at most {table['rhat'].max():.3f}."
        )
    else:
        lines.append(f"NOT converged at {int((~table['converged']).sum())} of {count} times.")
    if not table["fits"].all():
        lines.append(
            f"The model misses the data {_when(rec, ~table['fits'].values)}. Look for a fringe "
            "jump or a faulty channel in the traces, noise stated too low, or a mode beyond "
            "[prior] modes."
        )
    left_out = rec.traces["left_out"]
    if left_out.any():
        names = ", ".join(left_out["channel"].values[left_out.any("time")])
        lines.append(
            f"Left out {_when(rec, left_out.any('channel').values)}, as at odds with the other "
            f"channels: {names}. Mend the faulty ones, or set enabled = false, and run again."
        )
    if not table["mixed"].all():
        lines.append(
            f"The chains did not mix {_when(rec, ~table['mixed'].values)}. Do not rely on those "
            "times; a narrower [prior] or another instrument may settle them."
        )
    if free := int(table["free_form"].sum()):
        reason = (
            ", because no profile with modes fits there. Either the plasma is far from round, or "
            "the channels' gains disagree: check them before trusting the shape"
        )
        asked = rec.machine.prior.form == "free"
        lines.append(f"{free} times have a free-form field{'' if asked else reason}.")
    return lines


def _inputs(rec: "Reconstruction") -> list[str]:
    lines = []
    if dead := rec.index.attrs["dead"]:
        lines.append(f"Left out as dead: {dead}.")
    if (factor := rec.index.attrs["averaged"]) > 1:
        lines.append(f"The shot was averaged down {factor}-fold; [prior] max_rate sets that.")
    if blind := int(rec.diagnostics["misfit"].isnull().sum()):
        lines.append(f"{blind} times have no signal on any line.")
    return lines


def _findings(rec: "Reconstruction") -> list[str]:
    """The centre and the modes, over the times that converged and hold a plasma."""
    amount = rec.isel(draw=slice(20)).inventory.mean("draw").values
    sound = rec.diagnostics["converged"].values & (amount > 0.1 * amount.max())
    if not sound.any():
        return []
    rec = rec.isel(time=np.flatnonzero(sound))
    centre = rec.centre
    (x, y), (dx, dy) = centre.mean(["draw", "time"]).values, centre.std("draw").mean("time").values
    lines = [
        f"The centre is near ({x:.3f}, {y:.3f}) m, known at each time to ±{dx:.2g} m in x and "
        f"±{dy:.2g} m in y. The median misfit is {rec.diagnostics['misfit'].median():.1%}."
    ]
    if not sound.all():
        lines.insert(0, "What follows covers the times that converged and hold a plasma.")
    modal = np.flatnonzero(~rec.diagnostics["free_form"].values)
    return lines + (_modes(rec.isel(time=modal)) if modal.size else [])


def _modes(rec: "Reconstruction") -> list[str]:
    amplitudes, frequencies = rec.mode_amplitude.values, rec.mode_frequency.values
    present = (amplitudes > VISIBLE).mean(axis=0) > 0.9
    lines, step = [], rec.index.attrs["interval"]
    for mode in np.flatnonzero(present.any(axis=0)):
        times = present[:, mode]
        amplitude, frequency = amplitudes[:, times, mode], frequencies[:, times, mode]
        low, high = np.quantile(amplitude, [0.05, 0.95])
        forward = (frequency > 0).mean()
        if np.median(np.abs(frequency)) * step < 0.002:
            turning = "almost no frequency: a locked mode, or else wrong gains or offsets"
        elif min(forward, 1 - forward) < 0.05:
            name, chance = max(
                ("counter-clockwise", forward), ("clockwise", 1 - forward), key=lambda pair: pair[1]
            )
            turning = f"{np.median(frequency) / 1e3:+.3g} kHz, {name} in {chance:.1%} of draws"
        else:
            turning = (
                f"±{np.median(np.abs(frequency)) / 1e3:.3g} kHz; the direction is not settled "
                f"({forward:.0%} counter-clockwise)"
            )
        lines.append(
            f"Mode n = {mode + 1} is present {_when(rec, times)}, with amplitude "
            f"{np.median(amplitude):.2g} ({low:.2g} to {high:.2g}), at {turning}."
        )
    return lines or [f"No mode passes an amplitude of {VISIBLE} with a probability above 0.9."]


def _when(rec: "Reconstruction", mask: np.ndarray) -> str:
    if mask.all():
        return "throughout"
    first, last = 1e3 * rec.time.values[mask][[0, -1]]
    return f"at {mask.mean():.1%} of the times, between {first:.6g} and {last:.6g} ms"
