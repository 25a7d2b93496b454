"""Cut a shot into blocks of times."""

from bisect import bisect
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import fft, ndimage

from retrodict.plasma.lines import columns, nodes_of, readings
from retrodict.plasma.machine import Machine
from retrodict.plasma.sampling_rate import bridged, unbroken
from retrodict.plasma.shot import Shot
from retrodict.plasma.stretch import Stretch

_FREQUENCY_BINS = 16  # For each sample that a window can hold.
_LEAST_NOISE = 0.003  # Fitted noise is at least this share of the instrument's largest signal.
_DARK = 0.01  # Times below this share of the largest size hold no plasma.


@dataclass(frozen=True, eq=False)
class Cutter:
    """A shot and its machine, with the shot-wide figures that every window needs."""

    shot: Shot
    machine: Machine
    averaged: int = 1
    """How many of the file's samples each of the shot's stands for."""

    @property
    def capacity(self) -> int:
        return self.machine.prior.window

    @cached_property
    def runs(self) -> list[range]:
        return unbroken(self.shot.time)

    @cached_property
    def blocks(self) -> list[range]:
        """The times that are stored together. With its margins, a block fills a window."""
        longest = self.capacity - 2 * (self.capacity // 8)
        edges = [np.linspace(run.start, run.stop, -(-len(run) // longest) + 1) for run in self.runs]
        return [range(*pair) for run in edges for pair in pairwise(run.round().astype(int))]

    def span(self, block: range) -> slice:
        """The block with its margins."""
        run = self.runs[bisect(self.runs, block.start, key=lambda run: run.stop)]
        return around(block, self.capacity, run)

    @cached_property
    def lines(self) -> np.ndarray:
        return self.shot.values[:, : columns(self.machine)[-1][1].stop]

    @cached_property
    def filled(self) -> np.ndarray:
        """The line readings with gaps bridged, for rough estimates. Dead channels stay NaN."""
        return bridged(self.shot.time, self.lines)

    @cached_property
    def size(self) -> np.ndarray:
        """The typical density at each time: the RMS over lines of its mean along each."""
        parts = [lines.integral(self.filled[:, part]) for lines, part in columns(self.machine)]
        lengths = nodes_of(self.machine, np.float64).weight.sum(axis=1) * self.machine.wall_radius
        size = np.sqrt(np.nanmean(np.hstack(parts) ** 2, axis=1) / np.mean(lengths**2))
        return np.maximum(size, 1e-3 * _largest(size) or 1.0)

    @cached_property
    def floor(self) -> np.ndarray:
        """Each line's least noise: the white part of its spectrum in the quieter stretches, or
        what it reads when there is no plasma."""
        floor = np.zeros(self.lines.shape[1])
        for line, trace in enumerate(self.lines.T):
            # Only its own samples, since bridged ones are smooth.
            if (length := min(32, len(own := trace[np.isfinite(trace)]))) > 1:
                pieces = own[: len(own) // length * length].reshape(-1, length)
                spectra = np.abs(fft.dct(pieces, norm="ortho"))[:, length // 2 :]
                floor[line] = np.quantile(np.median(spectra, axis=1) / 0.6745, 0.25)
        dark = self.size < _DARK * _largest(self.size)
        if dark.sum() >= 8:
            empty = readings(self.machine, np.ones(1), np.zeros((1, len(floor))))
            squares = np.ma.masked_invalid((self.lines[dark] - empty) ** 2)
            floor = np.maximum(floor, np.sqrt(squares.mean(axis=0).filled(0)))
        values = np.nan_to_num(self.filled)
        for _, part in columns(self.machine):
            floor[part] = np.maximum(
                floor[part], _LEAST_NOISE * _largest(np.abs(values[:, part]).max(axis=1)) or 1
            )
        return floor

    @cached_property
    def frequency_edges(self) -> np.ndarray:
        highest = self.machine.prior.max_frequency or 0.5 / np.median(np.diff(self.shot.time))
        return np.linspace(-highest, highest, _FREQUENCY_BINS * self.capacity + 1)

    def stretch(self, times: slice) -> Stretch:
        time, values = self.shot.time[times], self.shot.values[times]
        constants = self.floor, self.frequency_edges, self.averaged
        return Stretch(self.machine, time, values, self.filled[times], self.size[times], *constants)


def around(core: range, length: int, within: range) -> slice:
    """`length` times about the core, as far as there are any."""
    start = min(core.start - (length - len(core) + 1) // 2, within.stop - length)
    start = max(start, within.start)
    return slice(start, min(start + length, within.stop))


def _largest(series: np.ndarray) -> float:
    """The maximum, but for brief spikes."""
    return ndimage.median_filter(series, size=5, mode="mirror").max()
