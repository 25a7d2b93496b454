"""An instrument's readings against the fit."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from retrodict.plasma.instruments import Emission, Instrument
from retrodict.report.drawing import (
    BLUE,
    GREY,
    INK,
    bin_starts,
    canvas,
    colour_bar,
    marker_for,
    panel,
    scaled_unit,
)
from retrodict.report.plasma.view import View

MOST_POINTS = 400
"""Longer traces are drawn as envelopes, with a stretch in full beside them."""
MOST_TRACES = 16
_ZOOM = 60
_MAP_ROWS = 100
_WORST = 5.0  # The end of the residuals' colour scale.
_NAME_LENGTH = 14


def traces(view: View, instrument: Instrument) -> Figure:
    """Stacked traces with their fit, every channel's residuals, and all channels at the instant."""
    names = instrument.names
    table = view.rec.traces.sel(channel=list(names))
    unit = instrument.unit
    if isinstance(instrument, Emission):
        unit = view.rec.field[1].removesuffix("/m")
    factor, unit = scaled_unit(table["observed"].values, unit)
    observed, fit, noise = (table[name].values / factor for name in ("observed", "fit", "noise"))
    residuals = (observed - fit) / noise

    shown = _shown_channels(residuals)
    stack_height = max(1.5, 0.24 * len(shown))
    figure, grid = canvas(
        stack_height + 3.4, 2, 2, height_ratios=[stack_height, 1.8], width_ratios=[5, 2]
    )
    grid.update(hspace=1.4 / (stack_height + 1.8), wspace=0.42)
    long = len(view.time) > MOST_POINTS
    rows_observed, rows_fit, spacing = _stacked(observed[:, shown], fit[:, shown])
    title = f"Readings and fit ({unit}), in rows {spacing:g} apart"
    whole = panel(figure, grid[0, 0] if long else grid[0, :], title)
    _name_rows(whole, np.arange(len(shown)), [names[channel] for channel in shown])
    whole.set_ylim(
        np.fmax.reduce(rows_observed, axis=None, initial=len(shown) - 0.5) + 0.2,
        np.fmin.reduce(rows_observed, axis=None, initial=-0.5) - 0.2,
    )
    view.time_axis(whole)
    if long:
        _envelopes(whole, view, rows_observed, rows_fit)
        near = slice(max(view.position - _ZOOM // 2, 0), view.position + _ZOOM // 2)
        zoom = panel(figure, grid[0, 1], f"Around {view.when}")
        _points(zoom, view.time[near], rows_observed[near], rows_fit[near])
        view.time_axis(zoom)
        zoom.set(xlim=view.time[near][[0, -1]], ylim=whole.get_ylim(), yticks=[])
        zoom.locator_params(axis="x", nbins=3)
    else:
        _points(whole, view.time, rows_observed, rows_fit)

    _residual_map(panel(figure, grid[1, 0], "Residuals"), view, residuals, names)
    axes = panel(figure, grid[1, 1], f"At {view.when}", "channel, in order", f"reading ({unit})")
    _across(axes, observed[view.position], fit[view.position], noise[view.position])
    return figure


def _shown_channels(residuals: np.ndarray) -> np.ndarray:
    """Evenly spread channels, and the one that fits worst."""
    worst = np.nansum(residuals**2, axis=0).argmax()
    return np.union1d(bin_starts(residuals.shape[1], MOST_TRACES), [worst])


def _stacked(observed: np.ndarray, fit: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Each channel about its row's number, on a y axis that points down; and the rows' spacing."""
    both = np.ma.masked_invalid(np.vstack([observed, fit]))
    ranges = np.ma.ptp(both, axis=0).filled(0)
    spacing = float(f"{np.quantile(ranges, 0.9) or ranges.max() or 1:.2g}")
    rows = np.arange(len(ranges)) + np.ma.median(both, axis=0).filled(0) / spacing
    return rows - observed / spacing, rows - fit / spacing, spacing


def _points(axes: Axes, time: np.ndarray, observed: np.ndarray, fit: np.ndarray) -> None:
    times = np.repeat(time, observed.shape[1])
    axes.plot(times, observed.ravel(), ".", color=INK, markersize=3, markeredgewidth=0, alpha=0.7)
    axes.plot(time, fit, color=BLUE, linewidth=0.9, marker=marker_for(time), fillstyle="none")


def _envelopes(axes: Axes, view: View, observed: np.ndarray, fit: np.ndarray) -> None:
    """The range of each channel in each stretch of time, which no oscillation can alias."""
    starts = bin_starts(len(view.time), MOST_POINTS)
    time = np.repeat(view.bin_edges(MOST_POINTS), 2)[1:-1]
    for values, colour, width in ((observed, GREY, 1.2), (fit, BLUE, 0.5)):
        low, high = (np.repeat(end.reduceat(values, starts), 2, 0) for end in (np.fmin, np.fmax))
        for lower, upper in zip(low.T, high.T, strict=True):
            axes.fill_between(time, lower, upper, color=colour, linewidth=width, alpha=0.8)


def _residual_map(axes: Axes, view: View, residuals: np.ndarray, names: tuple[str, ...]) -> None:
    """A cell that covers several residuals shows their RMS, with the sign of their sum."""
    times, channels = bin_starts(len(residuals), MOST_POINTS), bin_starts(len(names), _MAP_ROWS)

    def total(values: np.ndarray) -> np.ndarray:
        by_time = np.add.reduceat(np.nan_to_num(values), times, dtype=float)
        return np.add.reduceat(by_time, channels, axis=1).T

    counts = np.ma.masked_equal(total(np.isfinite(residuals)), 0)
    cells = np.copysign(np.ma.sqrt(total(residuals**2) / counts), total(residuals))
    edges = view.bin_edges(MOST_POINTS), np.r_[channels, len(names)] - 0.5
    image = axes.pcolormesh(*edges, cells, cmap="RdBu_r", vmin=-_WORST, vmax=_WORST)
    axes.set_facecolor(GREY)
    axes.invert_yaxis()
    named = np.arange(0, len(names), -(-len(names) // 14))
    _name_rows(axes, named, [names[channel] for channel in named])
    view.time_axis(axes, shaded=False)
    colour_bar(axes, image, "(reading − fit) / noise", extend="both")


def _across(axes: Axes, observed: np.ndarray, fit: np.ndarray, noise: np.ndarray) -> None:
    number = np.arange(len(fit)) + 1
    axes.vlines(number, observed - noise, observed + noise, color=GREY, linewidth=1)
    axes.plot(number, observed, ".", color=INK, markersize=4, markeredgewidth=0)
    axes.plot(number, fit, color=BLUE, linewidth=0.9, marker=marker_for(number), fillstyle="none")
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    axes.yaxis.set_label_position("right")
    axes.yaxis.tick_right()
    axes.spines["left"].set_visible(False)
    axes.spines["right"].set_visible(True)


def _name_rows(axes: Axes, rows: np.ndarray, names: list[str]) -> None:
    """Long names keep their ends, where channels usually differ."""
    short = [name if len(name) <= _NAME_LENGTH else f"{name[:4]}…{name[-9:]}" for name in names]
    axes.set_yticks(rows, short, parse_math=False)
