"""How far the reconstruction can be trusted at each time."""

import numpy as np
from matplotlib.figure import Figure

from retrodict.report.drawing import BLUE, bin_starts, canvas, panel
from retrodict.report.plasma.view import MOST_TIMES, View


def diagnostics(view: View) -> Figure:
    """ESS, R-hat and misfit. A step that covers several times shows the worst of them."""
    table = view.rec.diagnostics
    starts = bin_starts(len(view.time), MOST_TIMES)
    rows = (
        ("ESS", np.fmin.reduceat(table["ess"].values, starts), 0),
        ("R-hat", np.fmax.reduceat(table["rhat"].values, starts), 1),
        ("misfit (%)", 100 * np.fmax.reduceat(table["misfit"].values, starts), 0),
    )
    figure, grid = canvas(4.2, len(rows), 1, hspace=0.18)
    for row, (label, values, floor) in enumerate(rows):
        axes = panel(figure, grid[row], y=label)
        values = np.where(np.isfinite(values), values, np.nan)
        axes.stairs(values, view.bin_edges(MOST_TIMES), baseline=None, color=BLUE, linewidth=1.2)
        low, high = np.fmin.reduce(values, initial=floor), np.fmax.reduce(values, initial=floor)
        axes.set_ylim(low, high + 0.1 * (high - low or 1))
        view.time_axis(axes, labelled=row == len(rows) - 1)
    return figure
