"""The azimuthal modes: amplitude, signed frequency and radial shape."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from retrodict.plasma.summary import VISIBLE
from retrodict.report.drawing import BLUE, GREY, INK, bands, canvas, panel
from retrodict.report.plasma.view import View

EDGE = 0.05
"""Radial shapes end where the profile falls below this share of its peak."""
_EMPTY = 0.02  # Of the most plasma at any time.
_DOTS = 8000


def modes(view: View) -> Figure:
    """A row for each mode. Frequencies are single draws, so that both directions show."""
    amplitude, frequency = view.overview.mode_amplitude.values, view.overview.mode_frequency.values
    mean = view.profile.mean(axis=0)
    inside = slice(np.flatnonzero(mean >= EDGE * mean.max())[-1] + 1)
    shapes = view.instant.mode_profile(view.radius).values[:, 0, :, inside]
    # Without a plasma, amplitudes only repeat the prior.
    visible = (amplitude > VISIBLE) & (view.amount > _EMPTY * view.amount.max())[:, None]
    count = amplitude.shape[2]
    figure, grid = canvas(
        0.9 + 1.35 * count, count, 3, width_ratios=[3, 3, 2], wspace=0.3, hspace=0.18
    )
    titles = "Amplitude", "Frequency (+ is counter-clockwise)", f"Shape at {view.when}"
    for mode in range(count):
        labels = f"n = {mode + 1}\namplitude", "frequency (kHz)", "amplitude"
        size, turning, shape = (
            panel(figure, grid[mode, column], "" if mode else titles[column], y=labels[column])
            for column in range(3)
        )
        bands(size, view.time[view.picks], amplitude[..., mode])
        bands(shape, view.radius[inside], shapes[:, mode])
        for axes in (size, shape):
            axes.axhline(VISIBLE, color=INK, linestyle=":", linewidth=0.8)
            axes.set_ylim(0, 1.1 * max(axes.dataLim.y1, 2 * VISIBLE))
        _frequencies(turning, view, frequency[..., mode] / 1e3, visible[..., mode])
        last = mode == count - 1
        view.time_axis(size, labelled=last)
        view.time_axis(turning, labelled=last)
        shape.tick_params(labelbottom=last)
        shape.set_xlabel("distance from the centre (m)" if last else "", fontsize=9)
    return figure


def _frequencies(axes: Axes, view: View, frequency: np.ndarray, visible: np.ndarray) -> None:
    """Draws (draw, time) as dots, faded where the mode is too weak to have a frequency."""
    modal = ~view.rec.diagnostics["free_form"].values[view.picks]
    if not modal.any():
        axes.text(0.5, 0.5, "free-form: no frequency", ha="center", transform=axes.transAxes)
        axes.set_yticks([])
        return
    present = visible[:, modal].mean(axis=0) > 0.5
    # Each dot takes a random draw and a random place within its time's stretch.
    rng = np.random.default_rng(0)
    columns = np.resize(np.flatnonzero(modal), _DOTS)
    rows, picks = rng.integers(len(frequency), size=_DOTS), view.picks[columns]
    time = view.edges[picks] + rng.random(_DOTS) * np.diff(view.edges)[picks]
    values, strong = frequency[rows, columns], visible[rows, columns]
    for shown, colour, alpha in ((~strong, GREY, 0.12), (strong, BLUE, 0.3)):
        axes.plot(time[shown], values[shown], ".", color=colour, alpha=alpha, ms=3, mew=0)
    # A present mode's frequency is far narrower than the prior, and sets the scale.
    scale = frequency[:, modal][:, present] if present.any() else values
    reach = 1.25 * np.quantile(np.abs(scale), 0.995) or 1.0
    axes.axhline(0, color=INK, linewidth=0.5)
    axes.set_ylim(-reach, reach)
