"""The readings against the fit: every instrument, and the channels that were mended or held out."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from retrodict.plasma.instruments import Emission, Instrument
from retrodict.report.chart import Axis, Chart, Image, Mark, Panel, Row, grid, named_rows
from retrodict.report.drawing import BLUE, INK, SKY, VERMILION, bin_starts, scaled_unit
from retrodict.report.plasma.view import View

MOST_TRACES, MOST_SINGLES = 16, 8
_MOST_DOTS = 400  # Longer traces are lines.
_MAP_ROWS = 100
_WORST = 5.0  # The end of the residuals' colour scale.


def traces(view: View, instrument: Instrument) -> Chart:
    """Stacked traces with their fit, above every channel's residuals."""
    names = instrument.names
    table = view.rec.traces.sel(channel=list(names))
    residuals = ((table["observed"] - table["fit"]) / table["noise"]).values
    worst = np.nansum(residuals**2, axis=0).argmax()
    shown = np.union1d(bin_starts(len(names), MOST_TRACES), [worst])

    table = table.isel(time=view.picks, channel=shown)
    factor, unit = scaled_unit(table["observed"].values, _unit(view, instrument))
    observed, fit, spacing = _stacked(*(table[k].values.T / factor for k in ("observed", "fit")))
    rows = replace(
        named_rows([names[channel] for channel in shown]),
        low=np.fmax.reduce(fit, axis=None, initial=len(shown) - 0.5) + 0.3,
        high=np.fmin.reduce(fit, axis=None, initial=-0.5) - 0.3,
    )
    marks = [_readings(view, observed), Mark("line", view.time, fit, BLUE, size=1.1, label="fit")]
    stack = view.panel(marks, rows, f"Readings ({unit}), in rows {spacing:g} apart", bare=True)
    image = Image(_cells(view, residuals), (-_WORST, _WORST), "signed", "(reading − fit) / noise")
    below = view.panel([], named_rows(names, 11), "Residuals", image=image)
    return Chart([Row([stack], max(150, 24 * len(shown))), Row([below], 160)])


def mended(view: View) -> list[str]:
    """The channels with fringe jumps, then those with other faults."""
    found = [*view.rec.fringe_jumps["chord"], *view.rec.faults["channel"]]
    return [name for name in dict.fromkeys(found) if name in view.rec.machine.channels]


def singles(view: View, names: Sequence[str]) -> Chart:
    """A panel for each of a few channels, in its own unit."""
    return grid([_single(view, name) for name in names[:MOST_SINGLES]], 1 + (len(names) > 2))


def _single(view: View, name: str) -> Panel:
    trace = view.history.traces.sel(channel=name)
    instrument = next(part for part in view.rec.machine.instruments if name in part.names)
    factor, unit = scaled_unit(trace["raw"].values, _unit(view, instrument))
    raw, observed, fit = (trace[key].values / factor for key in ("raw", "observed", "fit"))
    if name in view.rec.held_out:
        reach = 1.645 * np.hypot(trace["noise"].values, trace["fit_sd"].values) / factor
        marks = [
            Mark("band", view.time, [fit - reach, fit + reach], SKY, 0.4, label="90% of readings"),
            _readings(view, raw),
            Mark("line", view.time, fit, BLUE, label="prediction"),
        ]
    else:
        marks = [
            Mark("line", view.time, raw, VERMILION, size=1.2, label="as read"),
            replace(_readings(view, observed), label="repaired"),
            Mark("line", view.time, fit, BLUE, size=1.2, label="fit"),
        ]
    return view.panel(marks, Axis(unit), name)


def _unit(view: View, instrument: Instrument) -> str:
    emission = isinstance(instrument, Emission)
    return view.rec.field[1].removesuffix("/m") if emission else instrument.unit


def _readings(view: View, values: np.ndarray) -> Mark:
    # A line would not show a slow channel, which has gaps between all its samples.
    slow = np.isnan(np.diff(values)).all(axis=-1) & np.isfinite(values).any(axis=-1)
    if (short := len(view.time) <= _MOST_DOTS) or slow.any():
        return Mark("dots", view.time, values, INK, 0.75, 3 if short else 1.5, label="readings")
    return Mark("line", view.time, values, INK, 0.45, 1, label="readings")


def _stacked(observed: np.ndarray, fit: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Each channel about its row's number, on a y axis that points down; and the rows' spacing."""
    both = np.ma.masked_invalid(np.hstack([observed, fit]))
    ranges = np.ma.ptp(both, axis=1).filled(0)
    spacing = float(f"{np.quantile(ranges, 0.9) or ranges.max() or 1:.2g}")
    rows = (np.arange(len(ranges)) + both.mean(axis=1).filled(0) / spacing)[:, None]
    return rows - observed / spacing, rows - fit / spacing, spacing


def _cells(view: View, residuals: np.ndarray) -> np.ndarray:
    """A cell that covers several residuals shows their RMS, with the sign of their sum."""
    channels = bin_starts(residuals.shape[1], _MAP_ROWS)

    def total(values: np.ndarray) -> np.ndarray:
        by_time = np.add.reduceat(np.nan_to_num(values), view.columns, dtype=float)
        return np.add.reduceat(by_time, channels, axis=1).T[::-1]

    with np.errstate(invalid="ignore"):
        size = np.sqrt(total(residuals**2) / total(np.isfinite(residuals)))
    return np.copysign(size, total(residuals))
