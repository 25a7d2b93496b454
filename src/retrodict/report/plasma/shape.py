"""Where the plasma is: its cross-section, radial profile and centre."""

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import Circle

from retrodict.report.drawing import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    bands,
    bin_starts,
    canvas,
    colour_bar,
    panel,
    scaled_unit,
)
from retrodict.report.plasma.view import MOST_TIMES, View

_GRID = 49
_SECTION_DRAWS = 160
_MOST_CHORDS = 64


def cross_section(view: View) -> Figure:
    """The field at the instant: its mean with the lines of sight, two draws, and its sd."""
    machine, (name, unit) = view.rec.machine, view.rec.field
    wall = machine.wall_radius
    axis = np.linspace(-wall, wall, _GRID)
    points = (axis + 1j * axis[:, None]).ravel()
    # Points beyond the wall take the value just inside it, so that the rim is not jagged.
    points *= wall / np.maximum(1.001 * np.abs(points), wall)
    draws = view.instant.isel(draw=slice(_SECTION_DRAWS)).density(points.real, points.imag).values
    factor, unit = scaled_unit(draws, unit)
    draws = draws.reshape(-1, _GRID, _GRID) / factor
    mean, spread = draws.mean(axis=0), draws.std(axis=0)
    top = max(mean.max(), draws[0].max(), draws[-1].max())

    figure, grid = canvas(2.9, 1, 5, width_ratios=[1, 1, 1, 0.3, 1], wspace=0.08)
    pictures = {
        0: ("Mean", mean, "viridis", top),
        1: ("One draw", draws[0], "viridis", top),
        2: ("Another draw", draws[-1], "viridis", top),
        4: ("Standard deviation", spread, "magma", spread.max()),
    }
    reach = wall * _GRID / (_GRID - 1)
    ticks = float(f"{0.53 * wall:.1g}") * np.array([-1, 0, 1])
    for column, (title, values, colours, highest) in pictures.items():
        axes = panel(figure, grid[column], title, "x (m)", "" if column else "y (m)")
        image = axes.imshow(
            values,
            colours,
            vmin=0,
            vmax=highest,
            origin="lower",
            extent=(-reach, reach, -reach, reach),
            interpolation="bilinear",
        )
        image.set_clip_path(axes.add_patch(Circle((0, 0), wall, fill=False, color=INK)))
        axes.set(xticks=ticks, yticks=ticks)
        axes.tick_params(labelleft=column == 0)
        if column in (2, 4):
            colour_bar(axes, image, f"{name} ({unit})")
    for instrument, colour in zip(machine.line_instruments, ("white", ORANGE), strict=False):
        segments = instrument.segments(wall)
        shown = list(segments[bin_starts(len(segments), _MOST_CHORDS)])
        figure.axes[0].add_collection(LineCollection(shown, color=colour, linewidth=0.5, alpha=0.6))
    return figure


def profile(view: View) -> Figure:
    """The radial profile at the instant with its bands, and its mean over time."""
    history = view.sketch.profile(view.radius).values.mean(axis=0)
    factor, unit = scaled_unit(view.profile, view.rec.field[1])
    label, distance = f"{view.rec.field[0]} ({unit})", "distance from the centre (m)"
    figure, grid = canvas(3.2, 1, 2, width_ratios=[2, 3], wspace=0.22)

    axes = panel(figure, grid[0], f"At {view.when}", distance, label)
    bands(axes, view.radius, view.profile / factor)
    axes.set(xlim=(0, view.radius[-1]), ylim=(0, None))

    axes = panel(figure, grid[1], "Mean over time", y=distance)
    edges = np.r_[0, (view.radius[1:] + view.radius[:-1]) / 2, view.radius[-1]]
    image = axes.pcolormesh(view.bin_edges(MOST_TIMES), edges, history.T / factor, vmin=0)
    view.time_axis(axes, shaded=False)
    colour_bar(axes, image, label)
    return figure


def centre(view: View) -> Figure:
    """The centre's draws at the instant, beside the prior and close up, and its path in time."""
    machine = view.rec.machine
    cloud, path = view.instant.centre.values[:, 0], view.overview.centre.values
    figure, grid = canvas(5.4, 2, 2, width_ratios=[1, 3], wspace=0.25, hspace=0.42)

    wide = panel(figure, grid[0, 0], "Against the prior", "x (m)", "y (m)")
    close = panel(figure, grid[1, 0], "Close up", "x (m)", "y (m)")
    for axes in (wide, close):
        axes.plot(*cloud.T, ".", color=BLUE, markersize=3, markeredgewidth=0, alpha=0.5)
        axes.set_aspect("equal", adjustable="datalim")
        axes.locator_params(nbins=3)
    spread = machine.prior.centre_sd or machine.wall_radius / 8
    wide.add_patch(Circle(machine.prior.centre, spread, fill=False, color=GREY, linestyle="--"))
    wide.plot(*machine.prior.centre, "+", color=GREY)

    for row, name in enumerate("xy"):
        axes = panel(figure, grid[row, 1], f"{name} over time", y=f"{name} (m)")
        bands(axes, view.time[view.picks], path[..., row])
        view.time_axis(axes)
    return figure
