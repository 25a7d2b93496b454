"""Read draws at any times, each from the window that it is in at that time."""

from collections.abc import Callable, Iterator
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
import xarray as xr

from retrodict.plasma.store.blocks import Piece, open_block

_GOLDEN = (5**0.5 - 1) / 2


class Visit(NamedTuple):
    """The pairs of a time and a draw that are wanted from one window."""

    block: h5py.File
    number: int
    """The window's place in the block."""
    slots: slice
    """The stretch of the block's arrays that holds the times."""
    times: np.ndarray
    """(pair,), from the start of that stretch."""
    draws: np.ndarray
    """(pair,), as they are stored."""

    def drawn(self, *names: str) -> np.ndarray:
        """Some of `DRAWN` side by side, (pair, component)."""
        return np.hstack([self.block[name][self.slots][self.times, self.draws] for name in names])

    def series(self) -> Piece:
        """The window's series, on the stretch."""
        return {
            "amplitudes": self.block[f"amplitudes{self.number}"][()],
            "carrier": self.block["carrier"][self.number : self.number + 1],
            **{name: self.block[name][self.slots] for name in ("clock", "basis", "scale")},
        }


def gather(folder: Path, table: xr.Dataset, read: Callable[[Visit], np.ndarray]) -> np.ndarray:
    """`read`'s values (pair, ...) at every time and draw of a joined table: (time, draw, ...)."""
    values = None
    for visit, places in _visits(folder, table):
        found = read(visit)
        if values is None:
            shape = table.sizes["time"], table.sizes["draw"], *found.shape[1:]
            values = np.empty(shape, found.dtype)
        values[places] = found
    assert values is not None
    return values


def _visits(folder: Path, table: xr.Dataset) -> Iterator[tuple[Visit, tuple]]:
    """Each window that the table's times touch, with the places that it fills."""
    earlier, share, sample, order = (
        table[name].values for name in ("earlier", "share", "sample", "order")
    )
    home = table["home"].values
    # Multiples of the golden ratio spread any run of draws evenly over a seam.
    moved = (0.5 + _GOLDEN * table["draw"].values) % 1 < share[:, None]
    rows = np.r_[np.arange(len(share)), np.flatnonzero(share)]
    pieces = np.r_[earlier, earlier[share > 0] + 1]
    ranked = np.argsort(pieces, kind="stable")
    runs = np.split(ranked, np.flatnonzero(np.diff(pieces[ranked])) + 1)
    for index, group in groupby(runs, lambda run: int(home[pieces[run[0]], 0])):
        with open_block(folder, index) as block:
            for run in group:
                piece, times = pieces[run[0]], rows[run]
                _, number, shift = home[piece]
                time, draw = np.nonzero(moved[times] == (earlier[times] < piece)[:, None])
                if len(time):
                    slots = sample[times] + shift
                    stretch = slice(slots.min(), slots.max() + 1)
                    picks = slots[time] - stretch.start, order[piece, draw]
                    yield Visit(block, number, stretch, *picks), (times[time], draw)
