"""Compare one reconstruction with the plasma that it came from."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from retrodict.plasma.scoring.cases import Case
from retrodict.plasma.settings import SURE
from retrodict.plasma.synthetic import Mode, Plasma
from retrodict.plasma.synthetic.shots import TRUTH_FLOOR

if TYPE_CHECKING:
    from retrodict.plasma.reconstruction import Reconstruction

LEVELS = 20, 50, 80, 90, 95, 99
"""The intervals whose coverage is counted, in percent."""
FOUND, OPEN, MISSED = "found", "direction open", "missed"

_WAVES = "mode", "wobble"
_CLAIMS = *_WAVES, "growth", "collapse"
_TIMES, _POINTS = 6, 160
# A frequency is right to within this share of itself, or this share of a turn over the shot.
_RELATIVE, _TURNS = 0.05, 0.1

Row = dict[str, Any]


class Score(NamedTuple):
    """A shot's row, a row for each thing that happened in it, and one for each reported event."""

    shot: Row
    features: list[Row]
    events: list[Row]


def score(case: Case, folder: Path) -> Score:
    """Judge the finished run in `folder`."""
    from retrodict.plasma import devices
    from retrodict.plasma.reconstruction import load

    devices.prepare()
    rec = load(folder)
    time = rec.time.values
    features, events = match(case.plasma, rec.events, time)
    for row, mode in zip(features, case.plasma.modes, strict=False):
        row |= _amplitude(rec, mode)
    false = [event["kind"] for event in events if not event["real"]]
    shot = {
        "converged": rec.converged,
        "mixed": bool(rec.diagnostics["mixed"].all()),
        "fits": bool(rec.diagnostics["fits"].all()),
        "false_modes": sum(kind in _WAVES for kind in false),
        "false_events": len(false),
        "fault_listed": bool(len(rec.faults) or len(rec.fringe_jumps)),
    }
    return Score(shot | accuracy(rec, case.plasma), features, events)


def unscored(case: Case, time: np.ndarray, error: str) -> Score:
    """A shot that failed has not converged, and has missed everything."""
    features, _ = match(case.plasma, pd.DataFrame({"kind": [], "probability": []}), time)
    return Score({"converged": False, "failure": error}, features, [])


def accuracy(rec: "Reconstruction", plasma: Plasma) -> Row:
    """The density's errors, as shares of its peak, and its coverage, where there is plasma."""
    picks = np.linspace(0, rec.time.size - 1, 2 * _TIMES + 1).round().astype(int)[1::2]
    order = np.arange(_POINTS) + 0.5
    spiral = np.sqrt(order / _POINTS) * np.exp(1j * np.pi * (3 - np.sqrt(5)) * order)
    x, y = rec.machine.wall_radius * np.array([spiral.real, spiral.imag])
    truth = plasma.density(x, y, rec.time.values[picks, None])
    inside = truth > TRUTH_FLOOR * truth.max()
    draws = rec.isel(time=picks).density(x, y).values[:, inside] / truth.max()
    truth = truth[inside] / truth.max()
    error = draws.mean(axis=0) - truth
    # Ranks need no interpolation between draws, which would narrow the intervals.
    rank = ((draws < truth).sum(axis=0) + 0.5) / (len(draws) + 1)
    shift = rec.quantiles["centre"].sel(quantile=0.5).values - plasma.centre(rec.time.values)
    return {
        "error": np.sqrt(np.mean(error**2)),
        "spread": np.sqrt(draws.var(axis=0).mean()),
        "bias": error.sum() / truth.sum(),
        "centre_error": np.sqrt(np.average((shift**2).sum(1), weights=plasma.level(rec.time) ** 2)),
    } | {f"covered_{level}": np.mean(np.abs(rank - 0.5) < level / 200) for level in LEVELS}


def match(plasma: Plasma, table: pd.DataFrame, time: np.ndarray) -> tuple[list[Row], list[Row]]:
    """The plasma's features with what became of each, and the reported events with whether each
    is `real`. A real mode at a wrong frequency counts against the feature, not as a false event."""
    reported = table[table["kind"].isin(_CLAIMS) & (table["probability"] > SURE)]
    events: list[Row] = [row | {"real": False} for row in reported.to_dict("records")]
    features = []
    for kind, n, wave in _features(plasma):
        own = [event for event in events if _is_about(event, kind, n, wave, time)]
        row: Row = {"kind": kind, "mode": n, "outcome": MISSED}
        if wave is not None:
            amplitude = wave.amplitude_at(time)
            frequency = np.average(wave.frequency_at(time), weights=amplitude)
            row |= {"amplitude": amplitude.max(), "frequency": frequency}
        # The longest event that is right stands for the feature, or else the longest.
        for event in sorted(own, key=lambda event: event["stop"] - event["start"]):
            event["real"], outcome = True, FOUND if wave is None else _outcome(wave, event, time)
            if outcome in (FOUND, OPEN) or row["outcome"] not in (FOUND, OPEN):
                row |= {f"reported_{name}": event[name] for name in ("frequency", "start", "stop")}
                row |= {"outcome": outcome, "ambiguity": event["ambiguity"]}
        features.append(row)
    return features, events


def _features(plasma: Plasma) -> Iterator[tuple[str, int, Mode | None]]:
    """The kind and n of each thing that happens, modes first. n is 0 for the whole plasma."""
    yield from (("mode", mode.n, mode) for mode in plasma.modes)
    radius, frequency = plasma.wobble
    if radius:
        yield "wobble", 1, Mode(1, radius / plasma.separatrix, frequency)
    spans = [(0, plasma.startup, plasma.collapse), *((m.n, m.start, m.stop) for m in plasma.modes)]
    for n, *ends in spans:
        for kind, end in zip(("growth", "collapse"), ends, strict=True):
            if end is not None:
                yield kind, n, None


def _is_about(event: Row, kind: str, n: int, wave: Mode | None, time: np.ndarray) -> bool:
    if wave is None:
        return (event["kind"], event["mode"]) == (kind, n)
    # Mode 1 moves the centre, so either is reported as the other. A slow wobble is no excuse for
    # a fast mode 1, though. A drift claims no frequency.
    apart = abs(abs(event["frequency"]) - abs(wave.frequency)) * np.ptp(time) > 0.5
    return event["kind"] in _WAVES and event["mode"] == n and (kind == "mode" or not apart)


def _outcome(mode: Mode, event: Row, time: np.ndarray) -> str:
    true, said = float(mode.frequency_at((event["start"] + event["stop"]) / 2)), event["frequency"]
    rate = 1 / np.median(np.diff(time))
    folded = (true + rate / 2) % rate - rate / 2
    tolerance = max(_RELATIVE * abs(folded), _TURNS * rate / len(time))
    if np.isnan(said):
        return "no frequency"
    if abs(abs(said) - abs(folded)) > tolerance:
        return "wrong frequency"
    if abs(true) > rate / 2:
        return "aliased"
    if "direction" in event["ambiguity"]:
        return OPEN
    return FOUND if said * true > 0 else "wrong direction"


def _amplitude(rec: "Reconstruction", mode: Mode) -> Row:
    """The amplitude's quantiles over the truth, at the middle of the mode's life."""
    if mode.n > rec.machine.prior.modes:
        return {}
    truth = mode.amplitude_at(rec.time.values)
    middle = round(np.average(np.arange(len(truth)), weights=truth))
    quantiles = rec.quantiles["mode_amplitude"].sel(mode=mode.n).values[:, middle]
    return dict(zip(("ratio_low", "ratio", "ratio_high"), quantiles / truth[middle], strict=True))
