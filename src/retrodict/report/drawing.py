"""What all figures share: colours, layout, units and credible bands.

Matplotlib takes longer to import than most reports take to write, so it is imported on first use.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.cm import ScalarMappable
    from matplotlib.figure import Figure
    from matplotlib.gridspec import GridSpec

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE, ORANGE, VERMILION = "#0072b2", "#e69f00", "#d55e00"
GREEN, PURPLE, SKY = "#009e73", "#cc79a7", "#56b4e9"
SERIES = BLUE, ORANGE, GREEN, PURPLE, SKY, VERMILION
INK, GREY = "#222222", "#999999"

_WIDTH, _LEFT, _RIGHT, _TOP, _BOTTOM = 11.0, 1.15, 0.95, 0.35, 0.55  # inches
_RAISED = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def canvas(height: float, rows: int, columns: int, **spacing: Any) -> tuple[Figure, GridSpec]:
    """A figure with a grid for its panels. Fixed margins draw twice as fast as a layout engine."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(_WIDTH, height))
    left, right = _LEFT / _WIDTH, 1 - _RIGHT / _WIDTH
    bottom, top = _BOTTOM / height, 1 - _TOP / height
    grid = figure.add_gridspec(
        rows, columns, left=left, right=right, bottom=bottom, top=top, **spacing
    )
    return figure, grid


def panel(figure: Figure, place: Any, title: str = "", x: str = "", y: str = "") -> Axes:
    """Axes whose labels are plain text, since they may hold a user's names and units."""
    axes = figure.add_subplot(place)
    # A title with a given height saves Matplotlib from measuring every tick to place it.
    axes.set_title(title, loc="left", y=1, fontsize=10, parse_math=False)
    axes.set_xlabel(x, fontsize=9, parse_math=False)
    axes.set_ylabel(y, fontsize=9, parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=8)
    axes.locator_params(nbins=5)
    axes.ticklabel_format(useOffset=False)
    return axes


def colour_bar(axes: Axes, image: ScalarMappable, label: str, **options: Any) -> None:
    """A colour bar just to the right of the axes, which keep their size."""
    from matplotlib.ticker import MaxNLocator

    place = axes.inset_axes((1.02, 0, 0.2 / axes.get_position().width / _WIDTH, 1))
    bar = axes.figure.colorbar(image, cax=place, ticks=MaxNLocator(4), **options)
    bar.set_label(label, fontsize=9, parse_math=False)
    place.tick_params(labelsize=8)


def bands(axes: Axes, x: np.ndarray, draws: np.ndarray) -> None:
    """The median of draws (draw, x), with central 50% and 90% intervals."""
    lowest, low, median, high, highest = np.quantile(draws, [0.05, 0.25, 0.5, 0.75, 0.95], axis=0)
    for lower, upper, alpha in ((lowest, highest, 0.2), (low, high, 0.35)):
        # The edge keeps a lone point's interval visible.
        axes.fill_between(x, lower, upper, color=BLUE, alpha=alpha, linewidth=6 * (len(x) == 1))
    axes.plot(x, median, color=BLUE, linewidth=1, marker=marker_for(x))


def marker_for(x: np.ndarray) -> str:
    """A marker, where there are too few points to make a line."""
    return "." if len(x) < 5 else ""


def scaled_unit(values: np.ndarray, unit: str) -> tuple[float, str]:
    """A power of ten to divide the values by, and the unit that results, as in 10¹⁹ m⁻³."""
    largest = np.abs(values[np.isfinite(values)]).max(initial=0)
    power = int(np.floor(np.log10(largest))) if largest else 0
    unit = unit.replace("^-2", "⁻²").replace("^-3", "⁻³")
    if abs(power) < 3:
        return 1.0, unit
    return 10.0**power, f"10{str(power).translate(_RAISED)} {unit}"


def bin_starts(count: int, most: int) -> np.ndarray:
    """The first index of each of at most `most` nearly equal runs, for `ufunc.reduceat`."""
    return np.linspace(0, count, min(count, most), endpoint=False).astype(int)
