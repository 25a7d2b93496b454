"""A reconstruction in words."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from retrodict.plasma.doubts import Doubt
from retrodict.plasma.settings import SURE
from retrodict.plasma.units import kilohertz

if TYPE_CHECKING:
    from retrodict.plasma.reconstruction import Reconstruction

_MOST_LISTED = 8
_VAGUE = 0.25  # A prediction's standard deviation, over the channel's largest reading.
_UNFIT = {
    Doubt.RESIDUALS: "The model misses the data {when}. Look for a fringe jump or a faulty channel "
    "in the traces, noise stated too low, or a mode beyond [prior] modes.",
    Doubt.DEPTH: "The modes are too deep, or change too fast, for the model {when}. Check the "
    'traces for faults; if they are sound, try [prior] form = "free".',
    Doubt.MODE_NUMBER: "The probes see a mode beyond [prior] modes {when}, which the lines take "
    "for lower ones. Raise that setting.",
    Doubt.GAINS: "Gains a few percent off explain the data as well as a standing mode {when}. "
    "Give the lines a calibration_sd, and both stories will be weighed.",
    Doubt.CHANNEL: "Left out {when}, as at odds with the other channels: {names}. Mend the faulty "
    "ones, or set enabled = false, and run again.",
}
_DOUBTS = {
    "direction": "The direction is not settled.",
    "aliasing": "It is near the highest frequency that can be seen, so it may be an alias.",
    "mode number": "The lines cannot tell it from another mode number at that frequency.",
    "harmonic": "It may be a harmonic of a stronger event, and no mode of its own.",
    "frequency": "Its frequency is not settled.",
    "standing": "It hardly turns: a locked mode, or else wrong gains or offsets.",
    "drift": "Too little of a turn is seen to tell it from a drift.",
    "unmixed chains": "The chains did not mix there.",
}


def summarise(rec: "Reconstruction") -> str:
    """One sentence or two on each line, the verdict first."""
    parts = _verdict, _failures, _inputs, _repairs, _held_out, _centre, _events
    return "\n".join(line for part in parts for line in part(rec))


def _verdict(rec: "Reconstruction") -> list[str]:
    table, count = rec.diagnostics, rec.time.size
    lines = []
    if unfinished := rec.index.attrs["unfinished"]:
        lines.append(f"Unfinished: {unfinished} times are still to do. Run it again to resume.")
    if rec.approximate:
        lines.append(
            f"Approximate: a quick look at {count} times, from each window's peak and its "
            "curvature. Intervals may be too narrow, and other explanations missed; sample the "
            "shot before relying on it."
        )
    elif table["converged"].all():
        lines.append(
            f"Converged at all {count} times: ESS at least {table['ess'].min():.0f}, "
            f"R-hat at most {table['rhat'].max():.3f}."
        )
    else:
        lines.append(f"NOT converged at {int((~table['converged']).sum())} of {count} times.")
    if not rec.has_draws:
        lines.append("The draws were dropped; quantiles, traces and events remain.")
    return lines


def _failures(rec: "Reconstruction") -> list[str]:
    table, left_out, lines = rec.diagnostics, rec.traces["left_out"], []
    names = ", ".join(left_out["channel"].values[left_out.any("time")])
    for doubt, sentence in _UNFIT.items():
        if (times := table["doubt"].values == doubt.label).any():
            lines.append(sentence.format(when=_when(rec, times), names=names))
    if not table["fits"].all():
        lines.append("No events are sought at those times.")
    if not (rec.approximate or table["mixed"].all()):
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
    lines = list(rec.inputs["notes"])
    if dead := rec.inputs["dead"]:
        lines.append(f"Left out as dead: {', '.join(dead)}.")
    if (factor := rec.index.attrs["averaged"]) > 1:
        lines.append(f"The shot was averaged down {factor}-fold; [prior] max_rate sets that.")
    if blind := int(rec.diagnostics["misfit"].isnull().sum()):
        lines.append(f"{blind} times have no signal on any line, and rest on the prior.")
    return lines


def _repairs(rec: "Reconstruction") -> list[str]:
    jumps = [
        f"{jump.chord} by {jump.fringes:+g} at {_ms(jump.time)} ms"
        + (f" (probability {jump.probability:.2f})" if jump.probability < 0.99 else "")
        for jump in rec.fringe_jumps.itertuples()
    ]
    wrapped = rec.faults["kind"] == "wrapped"
    faults = [
        f"{kind} on {channel} "
        + _span(rows["start"].min(), rows["stop"].max())
        + (f" ({len(rows)} stretches)" if len(rows) > 1 else "")
        for (channel, kind), rows in rec.faults[~wrapped].groupby(["channel", "kind"], sort=False)
    ]
    lists = {
        "Wrapped phase unwrapped": (list(rec.faults["channel"][wrapped]), "faults"),
        "Fringe jumps repaired": (jumps, "fringe_jumps"),
        "Faulty readings left out": (faults, "faults"),
    }
    return [
        f"{title}: {'; '.join(items[:_MOST_LISTED])}{_more(len(items), table)}."
        for title, (items, table) in lists.items()
        if items
    ]


def _held_out(rec: "Reconstruction") -> list[str]:
    lines = []
    for row in rec.hold_out_check.itertuples():
        if not row.times:
            lines.append(f"Held out: {row.channel} has no reading of the plasma to predict.")
            continue
        lines.append(
            f"Held out: {row.channel} is predicted to {row.relative_rms:.1%} of its largest "
            f"reading (RMS), or {row.sigmas:.1f} standard deviations, and the 90% interval holds "
            f"{row.coverage:.0%} of its {row.times} readings of the plasma. "
            f"{_hold_out_verdict(row)}."
        )
    return lines


def _hold_out_verdict(row: Any) -> str:
    if row.disagrees:
        return "It DISAGREES: the channel or the model is wrong"
    if not row.agrees:
        return (
            "It is DOUBTFUL: the intervals do not hold here, though an unlucky fit could do that. "
            "Hold out other channels, and check the gains"
        )
    vague = row.relative_rms > _VAGUE * row.sigmas
    return "It agrees" + ", but within an interval so wide that this tests little" * bool(vague)


def _centre(rec: "Reconstruction") -> list[str]:
    from retrodict.plasma.events.timeline import Timeline

    line = Timeline(rec.index, rec.machine)
    times = np.flatnonzero(line.sound & ~line.unmixed)
    if not len(times):
        return []
    low, median, high = line["centre"][:, times]
    (x, y), (dx, dy) = median.mean(axis=0), (high - low).mean(axis=0) / 2
    lines = [
        f"The centre is near ({x:.3f}, {y:.3f}) m, known at each time to ±{dx:.2g} m in x and "
        f"±{dy:.2g} m in y (90%). The median misfit is {np.median(line['misfit'][times]):.1%}."
    ]
    if line.unplaced(times):
        lines.append("The lines do not settle the plasma's position along the chords.")
    return lines


def _events(rec: "Reconstruction") -> list[str]:
    from retrodict.plasma.events.timeline import Timeline

    events = rec.events[~rec.events["kind"].isin(["misfit", "unmixed"])]
    sure = events["probability"] > SURE
    rank = pd.DataFrame({"sure": sure, "size": events["amplitude"]})
    listed = events.loc[rank.sort_values(["sure", "size"]).index[-_MOST_LISTED:].sort_values()]
    lines = [_event(event) for event in listed.itertuples()]
    if len(events) > len(listed):
        lines.append(f"Those are the largest events{_more(len(events), 'events')}.")
    line = Timeline(rec.index, rec.machine)
    if listed["frequency"].notna().any():
        lines.append(
            f"Frequencies assume that nothing is faster than {kilohertz(line.folding)}, half the "
            "sampling rate: a faster mode would pass for a slower one."
        )
    if not line.lit.any():
        lines.append("No plasma is seen above the noise.")
    elif (line.sound & ~line["free_form"]).any() and not (sure & (events["kind"] == "mode")).any():
        scope = "other mode" if (sure & (events["kind"] == "wobble")).any() else "mode"
        lines.append(
            f"No {scope} passes an amplitude of {line.threshold:g} with a probability above "
            f"{SURE}. None was sought beyond n = {rec.machine.prior.modes}, or above "
            f"{kilohertz(line.highest)}."
        )
    return lines


def _event(event: Any) -> str:
    doubts, when = event.ambiguity.split(", "), _span(event.start, event.stop)
    if event.kind in ("growth", "collapse"):
        verb = "grows" if event.kind == "growth" else "collapses"
        what = f"Mode n = {event.mode} {verb} by {event.amplitude:.2g} {when}"
        if not event.mode:
            what = f"The plasma {verb} by {event.amplitude:.0%} of its largest inventory {when}"
    else:
        name = "A wobble (n = 1)" if event.kind == "wobble" else f"Mode n = {event.mode}"
        speed = kilohertz(abs(event.frequency))
        turning = f"+{speed}, counter-clockwise" if event.frequency > 0 else f"-{speed}, clockwise"
        if {"direction", "standing"} & set(doubts):
            turning = f"±{speed}"
        what = f"{name} is present {when}, with amplitude {event.amplitude:.2g}"
        what += "" if "drift" in doubts else f", at {turning}"
    chance = "above 0.99" if event.probability > 0.99 else f"{event.probability:.2f}"
    return " ".join([f"{what} (probability {chance}).", *filter(None, map(_DOUBTS.get, doubts))])


def _more(count: int, table: str) -> str:
    return f"; {count - _MOST_LISTED} more are in `{table}`" if count > _MOST_LISTED else ""


def _ms(time: float) -> str:
    return f"{1e3 * time:.6g}"


def _span(start: float, stop: float) -> str:
    return f"from {_ms(start)} to {_ms(stop)} ms" if stop > start else f"at {_ms(start)} ms"


def _when(rec: "Reconstruction", mask: np.ndarray) -> str:
    if mask.all():
        return "throughout"
    first, last = map(_ms, rec.time.values[mask][[0, -1]])
    return f"at {mask.mean():.1%} of the times, between {first} and {last} ms"
