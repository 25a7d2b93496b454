"""The plasma over the whole shot: its modes, amount, profile and centre, and the diagnostics."""

import numpy as np

from retrodict.report.chart import Axis, Chart, Image, Mark, Row, intervals
from retrodict.report.drawing import BLUE, INK, scaled_unit
from retrodict.report.plasma.player import colour_of
from retrodict.report.plasma.view import MOST_FRAMES, View

_MOST_DOTS = 12_000
_PALE = "#cccccc"


def shows_draws(view: View) -> bool:
    """Whether frequencies are single draws. Otherwise they are the 5%, 50% and 95% points."""
    return view.rec.has_draws and view.rec.time.size <= MOST_FRAMES


def modes(view: View) -> Chart:
    """A row for each mode. Frequencies are dots, so that both directions show."""
    table, threshold = view.quantiles, view.rec.machine.prior.event_threshold
    frequencies = view.movie.mode_frequency if shows_draws(view) else table["mode_frequency"]
    count, rows = table.sizes["mode"], []
    modal = ~view.history.diagnostics["free_form"].values
    for n in range(count):
        amplitude, colour = table["mode_amplitude"].values[..., n], colour_of(n)
        chance = np.where(view.lit[view.picks], table["mode_probability"].values[:, n], np.nan)
        present = (chance > 0.5) & modal
        forward = np.where(present, table["counter_clockwise"].values[:, n], np.nan)
        size = [*intervals(view.time, amplitude, colour), _rule(threshold)]
        odds = [
            Mark("band", view.time, [0 * chance, chance], colour, 0.3),
            Mark("line", view.time, forward, INK, label="probability of counter-clockwise"),
        ]
        top = view.extent(Axis(f"n = {n + 1}", low=0), amplitude, 2 * threshold)
        turning = np.where(modal, frequencies.values[..., n] / 1e3, np.nan)
        contents = {
            "Amplitude": (size, top),
            "Frequency (+ is counter-clockwise)": _frequencies(view, turning, present, colour),
            "Probability": (odds, Axis("", -0.03, 1.03)),
        }
        panels = [
            view.panel(marks, y, "" if n else title, bare=n < count - 1)
            for title, (marks, y) in contents.items()
        ]
        rows.append(Row(panels, 125, (3, 3, 1.7)))
    return Chart(rows)


def _frequencies(
    view: View, values: np.ndarray, present: np.ndarray, colour: str
) -> tuple[list[Mark], Axis]:
    """Values (draw or quantile, time) as dots, grey where the mode is too weak to have any."""
    time = np.broadcast_to(view.time, values.shape)
    if shows_draws(view):
        values = values[: _MOST_DOTS // len(view.time)]
        time = view.edges[:-1] + np.diff(view.edges) * np.random.default_rng(0).random(values.shape)
    marks = [_rule(0, dashed=False)]
    alpha, size = (0.8, 3.5) if values.size < 1000 else (0.4, 2)
    for shown, tint in ((~present, _PALE), (present, colour)):
        x, y = (part[:, shown].ravel() for part in (time, values))
        marks.append(Mark("dots", x, y, tint, alpha, size))
    # A present mode's frequency is far narrower than the prior, and sets the scale.
    scale = np.nan_to_num(np.abs(values[:, present] if present.any() else values))
    reach = 1.25 * np.quantile(scale, 0.995) or 1.0
    return marks, Axis("kHz", -reach, reach)


def bulk(view: View) -> Chart:
    """The inventory, the mean profile where there are draws, and the centre's two coordinates."""
    table, (name, unit) = view.quantiles, view.rec.field
    factor, per = scaled_unit(table["inventory"].values, "m⁻¹" if unit == "m^-3" else f"{unit} m²")
    amount = table["inventory"].values / factor
    y = view.extent(Axis(per, low=0), amount)
    panels = [view.panel(intervals(view.time, amount), y, "Inventory", bare=True)]
    if view.rec.has_draws:
        mean = view.profile.mean(axis=0)
        factor, unit = scaled_unit(mean[view.trusted[view.frames]], unit)
        nearest = np.searchsorted((view.frames[1:] + view.frames[:-1]) / 2, view.columns)
        top = mean[view.trusted[view.frames]].max() / factor or 1
        cells = (mean[nearest, 1:] + mean[nearest, :-1]).T / (2 * factor)
        image, y = (
            Image(cells, (0, top), label=f"{name} ({unit})"),
            Axis("r (m)", 0, view.radius[-1]),
        )
        panels.append(view.panel([], y, "Mean profile", bare=True, image=image))
    for axis, path in zip("xy", np.moveaxis(table["centre"].values, 2, 0), strict=True):
        y, first = view.extent(Axis(f"{axis} (m)"), path), axis == "x"
        panels.append(view.panel(intervals(view.time, path), y, "Centre" * first, bare=first))
    return Chart([Row([panel], 150 if panel.image else 100) for panel in panels])


def diagnostics(view: View) -> Chart:
    table = view.history.diagnostics
    series = [("misfit (%)", 100 * table["misfit"].values, 0)]
    if not view.rec.approximate:
        series[:0] = ("ESS", table["ess"].values, 0), ("R-hat", table["rhat"].values.clip(1, 10), 1)
    panels = [
        view.panel(
            [Mark("line", view.time, v, BLUE)], Axis(label, low), bare=v is not series[-1][1]
        )
        for label, v, low in series
    ]
    return Chart([Row([panel], 85) for panel in panels])


def _rule(level: float, dashed: bool = True) -> Mark:
    return Mark("rule", y=[level], colour=INK, alpha=0.6, size=0.8, dashed=dashed)
