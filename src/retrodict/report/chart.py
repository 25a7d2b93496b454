"""A figure as plain data, which the browser draws in a page and Matplotlib draws in Python.

Layout and limits are settled here, so that both draw the same picture. Lengths are in pixels, at
100 to the inch.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from retrodict.report.drawing import BLUE, INK

WIDTH = 1100
# Stops of Matplotlib's viridis, magma and RdBu_r, all of which colour-blind readers can follow.
PALETTES = {
    "level": "#440154 #472d7b #3b528b #2c728e #21918c #28ae80 #5ec962 #addc30 #fde725",
    "spread": "#000004 #1d1147 #51127c #832681 #b73779 #e75263 #fc8961 #fec488 #fcfdbf",
    "signed": "#053061 #2166ac #4393c3 #92c5de #d1e5f0 #f7f7f7 #fddbc7 #f4a582 #d6604d #b2182b "
    "#67001f",
}
QUANTILES = 0.05, 0.25, 0.5, 0.75, 0.95

_LEFT, _NAMES, _RIGHT, _BAR, _TITLE, _BOTTOM, _GAP = 68, 122, 14, 72, 26, 48, 12
_NAME_LENGTH = 15


@dataclass(frozen=True)
class Mark:
    """Something drawn in a panel, with gaps at NaN.

    Parameters
    ----------
    kind
        A "line" or "dots" through (x, y), for each row of y; a "band" between y's two rows;
        "spans" from the panel's foot to its top, between each pair in x; or a "rule" across the
        panel at each y.
    moving
        Which of x and y have a leading axis of frames.
    """

    kind: Literal["line", "dots", "band", "spans", "rule"]
    x: ArrayLike = ()
    y: ArrayLike = ()
    colour: str = BLUE
    alpha: float = 1.0
    size: float = 1.5
    dashed: bool = False
    label: str = ""
    moving: Literal["", "y", "xy"] = ""


@dataclass(frozen=True)
class Image:
    """Cells (row, column), or (frame, row, column), that fill a panel from its axes' low ends.

    A `label` asks for a colour bar. A `disc` is smoothed, and cut to the circle within the panel.
    """

    values: np.ndarray
    limits: tuple[float, float]
    palette: str = "level"
    label: str = ""
    disc: bool = False


@dataclass(frozen=True)
class Axis:
    """Limits that are left out follow the marks.

    `names` replace the numbers at the ticks. A `bare` axis shows no text, and `time` axes zoom
    together in a page.
    """

    label: str = ""
    low: float | None = None
    high: float | None = None
    log: bool = False
    names: Mapping[float, str] | None = None
    bare: bool = False
    time: bool = False

    def scaled(self, values: ArrayLike) -> np.ndarray:
        """Values on the scale along which the axis is linear."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.log10(np.asarray(values, float)) if self.log else np.asarray(values, float)

    @property
    def ends(self) -> tuple[float, float]:
        """A fitted axis's limits, on that scale."""
        return tuple(self.scaled(np.array([self.low, self.high])).tolist())

    def fitted(self, values: Sequence[ArrayLike]) -> "Axis":
        """The axis with both limits, and with names cut to fit. Long ones keep their ends."""
        names = self.names and {
            float(at): name if len(name) <= _NAME_LENGTH else f"{name[:5]}…{name[-9:]}"
            for at, name in self.names.items()
        }
        given = [limit for limit in (self.low, self.high) if limit is not None]
        if len(given) == 2 and given[0] != given[1]:
            return replace(self, names=names)
        seen = np.concatenate([self.scaled(part).ravel() for part in (given, *values)])
        seen = seen[np.abs(seen) < 1e300]
        low, high = (seen.min(), seen.max()) if seen.size else (0.0, 1.0)
        margin = 0.05 * (high - low) if high - low > 1e-13 * abs(high) else 0.1 * abs(high) or 1
        ends = np.array([low - margin, high + margin])
        low, high = (10 ** ends.clip(-300, 300) if self.log else ends).tolist()
        if len(given) == 1:
            low, high = (given[0], high) if self.high is None else (low, given[0])
        return replace(self, low=low, high=high, names=names)


@dataclass(frozen=True)
class Panel:
    """Marks on a pair of axes, over an image if there is one. A `square` keeps its shape."""

    marks: Sequence[Mark] = ()
    x: Axis = Axis()
    y: Axis = Axis()
    title: str = ""
    image: Image | None = None
    square: bool = False

    def fitted(self) -> "Panel":
        x, y = self.x.fitted([m.x for m in self.marks]), self.y.fitted([m.y for m in self.marks])
        return replace(self, x=x, y=y)


class Row(NamedTuple):
    """Panels side by side, each `height` tall. `shares` divide the width; None leaves a gap."""

    panels: Sequence[Panel | None]
    height: float = 200
    shares: Sequence[float] = ()


class Box(NamedTuple):
    left: float
    top: float
    width: float
    height: float


@dataclass(frozen=True)
class Frames:
    """The `times` and `labels` of a moving chart's frames, and the one that it opens on."""

    times: np.ndarray
    labels: Sequence[str]
    first: int = 0


@dataclass(frozen=True)
class Chart:
    """Rows of panels. A key explains the labelled marks."""

    rows: Sequence[Row]
    width: float = WIDTH
    frames: Frames | None = None
    placed: list[tuple[Panel, Box]] = field(init=False, default_factory=list)
    height: float = field(init=False, default=0)

    def __post_init__(self) -> None:
        top, keyed = 6.0, False
        for row in self.rows:
            panels = [panel for panel in row.panels if panel]
            if not keyed and any(map(_labelled, panels)):
                top, keyed = top + _TITLE, True
            top += _TITLE * any(panel.title for panel in panels)
            self.placed.extend(self._place(row, top))
            top += row.height + (_GAP if all(panel.x.bare for panel in panels) else _BOTTOM)
        object.__setattr__(self, "height", top)

    @property
    def key(self) -> list[Mark]:
        """A mark for each label."""
        marks = (m for row in self.rows for p in row.panels if p for m in p.marks if m.label)
        return list({mark.label: mark for mark in marks}.values())

    @property
    def key_corner(self) -> tuple[float, float]:
        """The key's left and top: above the first labelled panel, as far as its width allows."""
        box = next((box for panel, box in self.placed if _labelled(panel)), Box(0, 0, 0, 0))
        titled = any(panel.title for panel, other in self.placed if other.top == box.top)
        room = self.width - sum(46 + 8 * len(m.label) for m in self.key) - 240 * bool(self.frames)
        return max(min(box.left, room), 0), box.top - 6 - _TITLE * (1 + titled)

    def _place(self, row: Row, top: float) -> Iterator[tuple[Panel, Box]]:
        """Rows with as many panels share their margins, so that their columns line up."""
        alike = [other.panels for other in self.rows if len(other.panels) == len(row.panels)]
        margins = np.max([[_margins(panel) for panel in panels] for panels in alike], axis=0)
        shares = np.array(row.shares or np.ones(len(row.panels)))
        widths = (self.width - margins.sum()) * shares / shares.sum()
        left = 0.0
        for panel, (before, after), width in zip(row.panels, margins, widths, strict=True):
            if panel:
                size = (min(width, row.height),) * 2 if panel.square else (width, row.height)
                yield panel.fitted(), Box(*map(float, (left + before, top, *size)))
            left += before + width + after


def _labelled(panel: Panel) -> bool:
    return any(mark.label for mark in panel.marks)


def _margins(panel: Panel | None) -> tuple[float, float]:
    if panel is None:
        return 0, 0
    left = (
        0 if panel.y.bare else _LEFT if panel.y.names is None else _NAMES if panel.y.names else 24
    )
    return left, _RIGHT + _BAR * bool(panel.image and panel.image.label)


def grid(panels: Sequence[Panel], columns: int, height: float = 170) -> Chart:
    """Panels in reading order."""
    columns = min(columns, max(len(panels), 2))
    padded = [*panels, *[None] * (-len(panels) % columns)]
    return Chart([Row(padded[at : at + columns], height) for at in range(0, len(padded), columns)])


def intervals(
    x: ArrayLike,
    quantiles: np.ndarray,
    colour: str = BLUE,
    label: str = "",
    moving: Literal["", "y"] = "",
) -> list[Mark]:
    """A median within nested bands, from an odd number of rising quantiles (quantile, ..., x)."""
    middle = len(quantiles) // 2
    pairs = (np.stack([quantiles[k], quantiles[-1 - k]], axis=-2) for k in range(middle))
    bands = [Mark("band", x, pair, colour, 0.22, moving=moving) for pair in pairs]
    return [*bands, Mark("line", x, quantiles[middle], colour, label=label, moving=moving)]


def segments(
    x: Sequence[ArrayLike], y: Sequence[ArrayLike], colour: str = INK, **style: Any
) -> Mark:
    """Separate straight lines, from (x[0], y[0]) to (x[1], y[1])."""
    ends = np.reshape(np.broadcast_arrays(*x, np.nan, *y, np.nan), (2, 3, -1))
    across, up = ends.swapaxes(1, 2).reshape(2, -1)
    return Mark("line", across, up, colour, **style)


def path(x: ArrayLike, y: ArrayLike) -> list[Mark]:
    """Dots joined by a line."""
    return [Mark("line", x, y), Mark("dots", x, y, size=6)]


def counting_axis(label: str, count: int) -> Axis:
    """An axis of 0, 1, 2 and so on, with no ticks between them."""
    return Axis(label, names={k: str(k) for k in range(count)} if count < 9 else None)


def named_rows(names: Sequence[str], most: int = 40) -> Axis:
    """An axis that points down, with a name at 0, 1, 2 and so on, or at `most` of those."""
    stride = max(1, -(-len(names) // most))
    return Axis(low=len(names) - 0.5, high=-0.5, names=dict(list(enumerate(names))[::stride]))
