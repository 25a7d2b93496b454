"""Charts as Matplotlib figures."""

import io
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Circle, Patch
from matplotlib.ticker import MaxNLocator

from retrodict.report.chart import PALETTES, Axis, Box, Chart, Image, Mark, Panel

_DPI = 100
_POINTS = 72 / _DPI
_ROUND = 1, 2, 5, 10
_PLAIN: dict[str, Any] = {"parse_math": False}  # Labels hold users' names and units.


class _Shown(Figure):
    """A figure that a notebook shows although pyplot does not know of it."""

    def _repr_png_(self) -> bytes:
        self.savefig(picture := io.BytesIO(), format="png")
        return picture.getvalue()


class Drawing:
    """A chart's `figure`, at the frame that the chart opens on until `seek` moves it."""

    def __init__(self, chart: Chart) -> None:
        self.chart = chart
        self.figure = _Shown(figsize=(chart.width / _DPI, chart.height / _DPI), dpi=_DPI)
        self._axes = [self._frame(*placed) for placed in chart.placed]
        left, top = chart.key_corner[0] / chart.width, 1 - chart.key_corner[1] / chart.height
        self._caption = self.figure.text(0.985, top - 8 / chart.height, "", ha="right", va="top")
        if key := chart.key:
            legend = self.figure.legend(
                [_swatch(mark) for mark in key],
                [mark.label for mark in key],
                loc="upper left",
                bbox_to_anchor=(left - 10 / chart.width, top),
                ncols=len(key),
                frameon=False,
                fontsize=9,
            )
            for text in legend.get_texts():
                text.set_parse_math(False)
        self._marks: list[Artist] = []
        self.seek(chart.frames.first if chart.frames else 0)

    def seek(self, frame: int) -> list[Artist]:
        """Draw a frame. Returns the artists that may differ from one frame to the next."""
        for artist in self._marks:
            artist.remove()
        self._marks = []
        images: list[Artist] = []
        for axes, (content, _) in zip(self._axes, self.chart.placed, strict=True):
            if content.image:
                values = content.image.values
                axes.images[0].set_data(values[frame] if values.ndim > 2 else values)
                images += axes.images
            marks = [artist for mark in content.marks for artist in _draw(axes, mark, frame)]
            if content.image and content.image.disc:
                for artist in marks:
                    artist.set_clip_path(axes.images[0].get_clip_path())
            self._marks += marks
        if self.chart.frames:
            self._caption.set_text(self.chart.frames.labels[frame])
        return [*images, *self._marks, self._caption]

    def _frame(self, content: Panel, box: Box) -> Axes:
        width, height = self.chart.width, self.chart.height
        foot = 1 - (box.top + box.height) / height
        axes = self.figure.add_axes(
            (box.left / width, foot, box.width / width, box.height / height)
        )
        # A title with a given height saves Matplotlib from measuring every tick to place it.
        axes.set_title(content.title, loc="left", y=1, fontsize=9.5, weight="bold", **_PLAIN)
        axes.spines[["top", "right"]].set_visible(False)
        axes.spines[:].set_color("#777777")
        axes.tick_params(labelsize=8, color="#777777")
        axes.ticklabel_format(useOffset=False)
        for name, axis, room in (
            ("x", content.x, box.width / 55),
            ("y", content.y, box.height / 32),
        ):
            _set_axis(axes, name, axis, room)
        if content.image:
            _add_image(axes, content.image, box)
        return axes


def draw(chart: Chart) -> Figure:
    return Drawing(chart).figure


def _set_axis(axes: Axes, name: str, axis: Axis, room: float) -> None:
    ruler = getattr(axes, f"{name}axis")
    if axis.log:
        axes.set(**{f"{name}scale": "log"})
    else:
        ruler.get_major_locator().set_params(nbins=max(int(room), 3), steps=_ROUND)
    if axis.names is not None:
        ruler.set_ticks(list(axis.names), list(axis.names.values()), **_PLAIN)
    if axis.bare:
        ruler.set_tick_params(which="both", label1On=False, tick1On=name == "x")
    else:
        ruler.set_label_text(axis.label, fontsize=9, **_PLAIN)
    axes.set(**{f"{name}lim": (axis.low, axis.high)})


def _add_image(axes: Axes, image: Image, box: Box) -> None:
    colours = LinearSegmentedColormap.from_list(image.palette, PALETTES[image.palette].split())
    drawn = axes.imshow(
        np.zeros((1, 1)),
        colours.with_extremes(bad="#bbbbbb"),
        clim=image.limits,
        origin="lower",
        extent=(*axes.get_xlim(), *axes.get_ylim()),
        aspect="auto",
        interpolation="bicubic" if image.disc else "nearest",
        interpolation_stage="data",
    )
    if image.disc:
        drawn.set_clip_path(Circle((0.5, 0.5), 0.5, transform=axes.transAxes))
        axes.spines[:].set_visible(False)
    if image.label:
        place = axes.inset_axes((1 + 10 / box.width, 0, 10 / box.width, 1))
        bar = axes.figure.colorbar(drawn, cax=place, ticks=MaxNLocator(4, steps=_ROUND))
        bar.set_label(image.label, fontsize=9, **_PLAIN)
        place.spines[:].set_visible(False)
        place.tick_params(labelsize=8, length=0)


def _draw(axes: Axes, mark: Mark, frame: int) -> list[Artist]:
    x, y = np.atleast_1d(mark.x), np.atleast_1d(mark.y)
    x, y = x[frame] if "x" in mark.moving else x, y[frame] if mark.moving else y
    colour: dict[str, Any] = {"color": mark.colour, "alpha": mark.alpha}
    size, dashes = mark.size * _POINTS, "--" if mark.dashed else "-"
    if mark.kind == "line":
        ends: dict[str, Any] = {"solid_capstyle": "butt", "marker": "." * (len(x) == 1)}
        return [*axes.plot(x, y.T, lw=size, ls=dashes, **ends, **colour)]
    if mark.kind == "dots":
        return [*axes.plot(x, y.T, "o", markersize=size, markeredgewidth=0, **colour)]
    if mark.kind == "band":
        return [axes.fill_between(x, *y, linewidth=6 * (len(x) == 1), **colour)]
    if mark.kind == "rule":
        return [axes.axhline(level, lw=size, ls=dashes, **colour) for level in y]
    spans = [(start, stop - start) for start, stop in x.reshape(-1, 2)]
    # The edge shows one time in thousands, which is narrower than a pixel.
    tints: dict[str, Any] = {"fc": (mark.colour, mark.alpha), "ec": (mark.colour, 0.6), "lw": 0.7}
    return [axes.broken_barh(spans, (0, 1), transform=axes.get_xaxis_transform(), **tints)]


def _swatch(mark: Mark) -> Artist:
    if mark.kind in ("band", "spans"):
        return Patch(color=mark.colour, alpha=max(mark.alpha, 0.3), linewidth=0)
    if mark.kind == "dots":
        return Line2D([], [], color=mark.colour, linestyle="", marker="o", markersize=4)
    width = min(mark.size, 8) * _POINTS
    return Line2D([], [], color=mark.colour, lw=width, ls="--" if mark.dashed else "-")
