"""Clouds of parameter values: histograms, and the corner plot."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from retrodict.report.chart import WIDTH, Axis, Chart, Mark, Panel, Row
from retrodict.report.drawing import BLUE, ORANGE, bin_starts

MOST_CORNER = 6
LEVELS = special.ndtr(special.ndtri(0.95) * np.linspace(-2, 2, 33))
"""The quantiles that describe a prior. Those at `CENTRAL` bound its central 90%."""
CENTRAL = [8, 24]
_MOST_DOTS = 1500
_BINS = 32


class Cloud(NamedTuple):
    """Points, with a column for each parameter."""

    points: pd.DataFrame
    label: str
    colour: str = BLUE
    alpha: float = 0.3


def axis_for(name: str, values: np.ndarray) -> Axis:
    """Logarithmic for values that are nearer a lognormal than a normal, over two decades."""
    values = values[np.isfinite(values)]
    if not len(values):
        return Axis(name).fitted([])
    low, median, high = np.quantile(values, [0.002, 0.5, 0.998])
    log = bool(values.min() > 0 and high > 100 * low and high > 10 * median)
    return Axis(name, log=log).fitted([[low, high]])


def marginal(axis: Axis, columns: Sequence[tuple[Cloud, np.ndarray]], prior: np.ndarray) -> Panel:
    """Histograms, and the density of a prior that is given by its quantiles at `LEVELS`."""
    edges = np.linspace(*axis.ends, _BINS + 1)
    bounds = 10**edges if axis.log else edges
    x = np.repeat(bounds, 2)[1:-1]
    marks, top = [], 0.0
    for cloud, values in columns:
        shares = np.repeat(np.histogram(axis.scaled(values), edges)[0], 2) / max(len(values), 1)
        marks.append(Mark("band", x, [0 * shares, shares], cloud.colour, 0.55, label=cloud.label))
        top = max(top, shares.max())
    if np.isfinite(prior).any():
        shares = np.diff(np.interp(bounds, prior, LEVELS))
        middles = (x[::2] * x[1::2]) ** 0.5 if axis.log else (x[::2] + x[1::2]) / 2
        marks.append(Mark("line", middles, shares, ORANGE, size=2, label="prior"))
    return Panel(marks, axis, Axis(low=0, high=1.1 * top or 1, names={}))


def corner(
    clouds: Sequence[Cloud],
    names: Sequence[str],
    priors: Mapping[str, np.ndarray] | None = None,
    marked: Cloud | None = None,
) -> Chart:
    """Each pair of the parameters as dots, under each one's histogram. `marked` has only dots."""
    axes = {}
    for name in names:
        count = max(len(cloud.points) for cloud in clouds)
        # Each cloud weighs the same in the limits, however few its points.
        pooled = [np.resize(cloud.points[name].to_numpy(float), count) for cloud in clouds]
        axes[name] = axis_for(name, np.concatenate(pooled))
    dotted = [
        cloud._replace(points=cloud.points.iloc[bin_starts(len(cloud.points), _MOST_DOTS)])
        for cloud in (*clouds, marked)
        if cloud and len(cloud.points)
    ]
    side = min((WIDTH - 68) / len(names) - 14, 250)
    rows = []
    for row, name in enumerate(names):
        across = {other: replace(axes[other], bare=row < len(names) - 1) for other in names}
        panels = [
            Panel(_dots(dotted, other, name), across[other], replace(axes[name], bare=column > 0))
            for column, other in enumerate(names[:row])
        ]
        columns = [(cloud, cloud.points[name].to_numpy(float)) for cloud in clouds]
        own = marginal(across[name], columns, (priors or {}).get(name, np.zeros(0)))
        panels.append(replace(own, y=replace(own.y, bare=row > 0)))
        rows.append(Row([*panels, *[None] * (len(names) - row - 1)], 0.82 * side))
    return Chart(rows, max(68 + len(names) * (side + 14), 460))


def _dots(clouds: Sequence[Cloud], x: str, y: str) -> list[Mark]:
    return [
        Mark(
            "dots",
            cloud.points[x].to_numpy(float),
            cloud.points[y].to_numpy(float),
            cloud.colour,
            cloud.alpha if len(cloud.points) > 600 else 0.6,
            size=3 if len(cloud.points) > 100 else 5,
            label=cloud.label,
        )
        for cloud in clouds
    ]
