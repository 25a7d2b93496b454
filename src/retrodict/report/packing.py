"""Charts in the form that charts.js reads: JSON, with the numbers in one compressed buffer."""

import base64
import zlib
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

import numpy as np

from retrodict.report.chart import PALETTES, Axis, Box, Chart, Image, Mark, Panel


def pack(charts: Iterable[Chart]) -> dict[str, Any]:
    buffer = _Buffer()
    packed = [_chart(chart, buffer) for chart in charts]
    numbers = base64.b64encode(zlib.compress(b"".join(buffer.offsets), 2)).decode()
    return {"charts": packed, "palettes": PALETTES, "numbers": numbers}


class _Buffer:
    """Arrays of unsigned integers, end to end. Equal arrays, such as the times, are kept once."""

    def __init__(self) -> None:
        self.offsets: dict[bytes, int] = {}
        self._size = 0

    def add(self, shares: np.ndarray, size: int) -> dict[str, Any]:
        """Store numbers between 0 and 1 in `size` bytes each. The highest code is a gap."""
        missing = 256**size - 1
        codes = np.where(~np.isfinite(shares), missing, np.rint(shares.clip(0, 1) * (missing - 1)))
        content = codes.astype(f"<u{size}").tobytes()
        content += bytes(-len(content) % 4)  # JavaScript's arrays must be aligned.
        if content not in self.offsets:
            self.offsets[content] = self._size
            self._size += len(content)
        return {"offset": self.offsets[content], "size": size, "shape": shares.shape}


def _chart(chart: Chart, buffer: _Buffer) -> dict[str, Any]:
    frames = chart.frames and vars(chart.frames) | {"times": chart.frames.times.tolist()}
    return {
        "width": chart.width,
        "height": chart.height,
        "key": [_style(mark) for mark in chart.key],
        "keyCorner": chart.key_corner,
        "frames": frames,
        "panels": [_panel(panel, box, buffer) for panel, box in chart.placed],
    }


def _panel(panel: Panel, box: Box, buffer: _Buffer) -> dict[str, Any]:
    def along(axis: Axis, values: Any) -> dict[str, Any]:
        """Places from one panel's length before the axis to one beyond it."""
        low, high = axis.ends
        with np.errstate(over="ignore"):
            shares = ((np.atleast_1d(axis.scaled(values)) - low) / (high - low) + 1) / 3
        return buffer.add(shares, 4 if axis.time else 2)

    return {
        "box": box._asdict(),
        "title": panel.title,
        "x": _axis(panel.x),
        "y": _axis(panel.y),
        "image": panel.image and _image(panel.image, buffer),
        "marks": [
            _style(mark) | {"x": along(panel.x, mark.x), "y": along(panel.y, mark.y)}
            for mark in panel.marks
        ],
    }


def _axis(axis: Axis) -> dict[str, Any]:
    low, high = axis.ends
    names = None if axis.names is None else list(axis.names.items())
    return asdict(axis) | {"low": low, "high": high, "names": names}


def _style(mark: Mark) -> dict[str, Any]:
    return {name: value for name, value in vars(mark).items() if name not in ("x", "y")}


def _image(image: Image, buffer: _Buffer) -> dict[str, Any]:
    low, high = map(float, image.limits)
    values = buffer.add((image.values - low) / (high - low), 1)
    return vars(image) | {"values": values, "limits": (low, high)}
