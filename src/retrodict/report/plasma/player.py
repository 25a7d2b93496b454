"""The plasma at one time after another: cross-sections, profiles and the centre."""

import numpy as np

from retrodict.report.chart import (
    QUANTILES,
    Axis,
    Chart,
    Frames,
    Image,
    Mark,
    Panel,
    Row,
    intervals,
    segments,
)
from retrodict.report.drawing import GREY, INK, ORANGE, SERIES, bin_starts, scaled_unit
from retrodict.report.plasma.view import View, in_ms

SECTION_DRAWS = 48
EDGE = 0.05
"""Modes' profiles end where the plasma's falls below this share of its peak."""
_GRID = 45
_MOST_CHORDS = 64
_DISTANCE = "distance from the centre (m)"


def player(view: View) -> Chart:
    rows = (
        Row(_sections(view), 198),
        Row([_profile(view), _modes(view), _centre(view)], 215, (4, 4, 2.8)),
    )
    times = in_ms(view.movie.time)
    first = int(np.searchsorted(view.frames, view.position))
    return Chart(rows, frames=Frames(times, _labels(view, times), first))


def _labels(view: View, times: np.ndarray) -> list[str]:
    failed = "does NOT fit" if view.rec.approximate else "NOT converged"
    remarks = {
        "approximate": np.full(len(times), view.rec.approximate),
        failed: view.doubtful[view.frames],
        "free-form": view.movie.diagnostics["free_form"].values,
    }
    return [
        ", ".join([f"{time:.7g} ms", *(text for text in remarks if remarks[text][k])])
        for k, time in enumerate(times)
    ]


def _fields(view: View) -> np.ndarray:
    """The field on a square of cells that holds the wall, (draw, frame, y, x)."""
    wall = view.rec.machine.wall_radius
    axis = wall * (2 * np.arange(_GRID) + 1 - _GRID) / _GRID
    points = axis + 1j * axis[:, None]
    # Cells on the rim take the value just inside the wall, so that the picture is not jagged.
    near = np.abs(points) < wall * (1 + 3 / _GRID)
    points = points[near] * wall / np.maximum(1.001 * np.abs(points[near]), wall)
    values = view.movie.isel(draw=slice(SECTION_DRAWS)).density(points.real, points.imag).values
    fields = np.zeros((*values.shape[:2], _GRID, _GRID), np.float32)
    fields[:, :, near] = values / _unit(view)[0]
    return fields


def _unit(view: View) -> tuple[float, str]:
    """What the field is divided by, and its label."""
    factor, unit = scaled_unit(view.profile.mean(axis=0)[_trusted(view)], view.rec.field[1])
    return factor, f"{view.rec.field[0]} ({unit})"


def _trusted(view: View) -> np.ndarray:
    return view.trusted[view.frames]


def _sections(view: View) -> list[Panel]:
    fields, wall, label = _fields(view), view.rec.machine.wall_radius, _unit(view)[1]
    mean, spread = fields.mean(axis=0), fields.std(axis=0, ddof=min(len(fields) - 1, 1))
    level = 0, mean[_trusted(view)].max() or 1
    widest = np.quantile(spread[_trusted(view)].max(axis=(1, 2)), 0.9) or 1
    images = {
        "Mean, with the lines": Image(mean, level, disc=True),
        "One draw": Image(fields[0], level, disc=True),
        "Another draw": Image(fields[-1], level, label=label, disc=True),
        "Standard deviation": Image(spread, (0, widest), "spread", label, disc=True),
    }
    return [
        Panel(
            [] if column else _lines(view),
            Axis("x (m)", -wall, wall),
            Axis("y (m)", -wall, wall, bare=column > 0),
            title,
            image,
            square=True,
        )
        for column, (title, image) in enumerate(images.items())
    ]


def _lines(view: View) -> list[Mark]:
    machine, marks = view.rec.machine, []
    for instrument, colour in zip(machine.line_instruments, ("#ffffff", ORANGE), strict=False):
        lines = instrument.segments(machine.wall_radius)
        x, y = lines[bin_starts(len(lines), _MOST_CHORDS)].T
        marks.append(segments(x, y, colour, alpha=0.5, size=0.8))
    return marks


def _profile(view: View) -> Panel:
    factor, label = _unit(view)
    spread = np.quantile(view.profile / factor, QUANTILES, axis=0)
    y = Axis(label, low=0).fitted([spread[:, _trusted(view)]])
    marks = intervals(view.radius, spread, INK, moving="y")
    return Panel(marks, Axis(_DISTANCE, 0, view.radius[-1]), y, "Radial profile")


def _modes(view: View) -> Panel:
    radius, mean = view.radius[::2], view.profile.mean(axis=0)[:, ::2]
    shapes = view.movie.isel(draw=slice(SECTION_DRAWS)).mode_profile(radius).values
    # A hollow plasma is thin at its centre too, and only the outside is cut off.
    dense = mean >= EDGE * mean.max(axis=1, keepdims=True)
    inside = np.logical_or.accumulate(dense[:, ::-1], axis=1)[:, ::-1]
    spread = np.where(inside[:, None], np.quantile(shapes, [0.05, 0.5, 0.95], axis=0), np.nan)
    marks = [
        mark
        for n in range(shapes.shape[2])
        for mark in intervals(radius, spread[:, :, n], colour_of(n), f"n = {n + 1}", "y")
    ]
    highest = np.quantile(np.nan_to_num(spread[2, _trusted(view)]).max(axis=(1, 2)), 0.95)
    top = 1.1 * max(highest, 2 * view.rec.machine.prior.event_threshold)
    reach = radius[np.flatnonzero(inside[_trusted(view)].any(axis=0)).max(initial=1)]
    return Panel(marks, Axis(_DISTANCE, 0, reach), Axis("amplitude", 0, top), "Mode profiles")


def colour_of(index: int) -> str:
    """The colour of mode n = index + 1."""
    return (*SERIES, GREY, INK)[index]


def _centre(view: View) -> Panel:
    cloud = view.movie.centre.values.T
    seen = cloud[:, _trusted(view)].reshape(2, -1)
    path = cloud.mean(axis=2)[:, _trusted(view) | view.lit[view.frames]]
    shown = np.hstack([np.quantile(seen, [0.002, 0.998], axis=1).T, path])
    low, high = shown.min(axis=1), shown.max(axis=1)
    middle, reach = (low + high) / 2, 0.55 * (high - low).max()
    x, y = (Axis(f"{n} (m)", at - reach, at + reach) for n, at in zip("xy", middle, strict=True))
    marks = [
        Mark("dots", path[0], path[1], colour=GREY, alpha=0.7, size=2.5),
        Mark("dots", cloud[0], cloud[1], colour=INK, alpha=0.55, size=3.5, moving="xy"),
    ]
    return Panel(marks, x, y, "Centre", square=True)
