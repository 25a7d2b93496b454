"""What was found in a shot: events and faults along time, and the posterior against the prior."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special

from retrodict.plasma.settings import SURE
from retrodict.report import scatter
from retrodict.report.chart import Axis, Chart, Mark, Panel, Row, grid, named_rows, segments
from retrodict.report.drawing import BLUE, ORANGE, VERMILION
from retrodict.report.plasma.view import View, in_ms

_STYLES = {
    f"event, probability above {SURE}": (BLUE, 1.0),
    "less sure": (BLUE, 0.35),
    "fringe jump or fault": (ORANGE, 1.0),
    "failure": (VERMILION, 1.0),
}


def timeline(view: View) -> Chart | None:
    """A row for each kind of event or fault, with a bar for each."""
    rec, (sure, unsure, mended, failed) = view.rec, _STYLES
    events, jumps = rec.events, rec.fringe_jumps
    style = np.where(events["probability"] > SURE, sure, unsure)
    parts = (
        events.assign(
            kind=[f"{k} n = {n}" if n else k for k, n in events[["kind", "mode"]].to_numpy()],
            style=np.where(events["kind"].isin(["misfit", "unmixed"]), failed, style),
        ).sort_values(["mode", "start"]),
        jumps.assign(kind="fringe jump", start=jumps["time"], stop=jumps["time"], style=mended),
        rec.faults.assign(style=mended),
    )
    bars = pd.concat(part[["kind", "start", "stop", "style"]] for part in parts)
    if bars.empty:
        return None
    rows, names = pd.factorize(bars["kind"])
    # An instant must still show.
    pad = max(np.diff(view.edges).min() / 2, np.ptp(view.edges) / 1000)
    starts, stops = in_ms(bars["start"]) - pad, in_ms(bars["stop"]) + pad
    marks = [
        segments((starts[k], stops[k]), (rows[k],) * 2, colour, alpha=alpha, size=13, label=label)
        for label, (colour, alpha) in _STYLES.items()
        if (k := (bars["style"] == label).to_numpy()).any()
    ]
    panel = view.panel([], named_rows(list(names)))
    return Chart([Row([replace(panel, marks=marks)], 24 * len(names) + 6)])


def timed(table: pd.DataFrame) -> pd.DataFrame:
    """A table with its times in ms, and frequencies in kHz."""
    times = [name for name in ("start", "stop", "time") if name in table]
    table = table.assign(**{name: [f"{t:.7g}" for t in in_ms(table[name])] for name in times})
    if "frequency" in table:
        table = table.assign(
            frequency=table["frequency"] / 1e3, mode=table["mode"].replace(0, None)
        )
    return table.rename(columns={n: f"{n} (ms)" for n in times} | {"frequency": "frequency (kHz)"})


def against_prior(view: View) -> Chart:
    """The draws of the centre and of the amplitudes, pooled over the trusted times."""
    machine, settings = view.rec.machine, view.rec.machine.prior
    pooled = np.isin(view.frames, view.survey) & view.trusted[view.frames]
    pooled = pooled if pooled.any() else view.trusted[view.frames]
    cloud, panels = scatter.Cloud(pd.DataFrame(), "posterior"), []
    sd = settings.centre_sd or machine.wall_radius / 8
    centres = view.movie.centre.values[:, pooled].reshape(-1, 2).T
    for name, mean, values in zip("xy", settings.centre, centres, strict=True):
        axis = Axis(f"centre's {name} (m)").fitted([values, mean + sd * np.array([-2.5, 2.5])])
        prior = mean + sd * special.ndtri(scatter.LEVELS)
        panels.append(scatter.marginal(axis, [(cloud, values)], prior))
    amplitudes = view.movie.mode_amplitude.values[:, pooled].reshape(-1, settings.modes).T
    for n, values in enumerate(amplitudes, 1):
        axis = Axis(f"amplitude, n = {n}", 1e-4, 1, log=True)
        panel = scatter.marginal(axis, [(cloud, values.clip(1e-4, 1))], np.zeros(0))
        panels.append(_with_scale(panel, settings.mode_amplitude / n))
    return grid(panels, 3, 100)


def _with_scale(panel: Panel, scale: float) -> Panel:
    ends = [0, panel.y.high or 1]
    line = Mark(
        "line", [scale] * 2, ends, ORANGE, size=2, dashed=True, label="prior's median scale"
    )
    return replace(panel, marks=[*panel.marks, line])
