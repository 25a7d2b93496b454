"""Cut a shot into blocks of times, and windows out of it."""

from bisect import bisect
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import fft, ndimage

from retrodict.plasma.lines import Measured, columns, nodes_of, readings
from retrodict.plasma.machine import Machine
from retrodict.plasma.probes import ProbeFit, fit_probes
from retrodict.plasma.sampling_rate import bridged, unbroken
from retrodict.plasma.shot import Shot
from retrodict.plasma.window import ORDERS, Window, modal_field
from retrodict.problem.noise import variance

_FREQUENCY_BINS = 16  # For each sample that a window can hold.
_LEAST_NOISE = 0.003  # Fitted noise is at least this share of the instrument's largest signal.
_DARK = 0.01  # Times below this share of the largest size hold no plasma.
_LEAST_TREND = 0.03
_NOISE_GUESS = 0.03  # Of the largest signal at the time.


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

    def around(self, core: range, length: int) -> slice:
        """`length` times about the core, as far as they are unbroken."""
        run = self.runs[bisect(self.runs, core.start, key=lambda run: run.stop)]
        start = max(run.start, min(core.start - (length - len(core) + 1) // 2, run.stop - length))
        return slice(start, min(start + length, run.stop))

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
        values, length = np.nan_to_num(self.filled), min(32, len(self.filled))
        pieces = values[: len(values) // length * length].reshape(-1, length, values.shape[1])
        spectra = np.abs(fft.dct(pieces, axis=1, norm="ortho"))[:, length // 2 :]
        floor = np.quantile(np.median(spectra, axis=1) / 0.6745, 0.25, axis=0)
        dark = self.size < _DARK * _largest(self.size)
        if dark.sum() >= 8:
            empty = readings(self.machine, np.ones(1), np.zeros((1, len(floor))))
            floor = np.fmax(floor, np.sqrt(((self.filled[dark] - empty) ** 2).mean(axis=0)))
        for _, part in columns(self.machine):
            floor[part] = np.maximum(
                floor[part], _LEAST_NOISE * _largest(np.abs(values[:, part]).max(axis=1)) or 1
            )
        return floor

    @cached_property
    def frequency_edges(self) -> np.ndarray:
        highest = self.machine.prior.max_frequency or 0.5 / np.median(np.diff(self.shot.time))
        return np.linspace(-highest, highest, _FREQUENCY_BINS * self.capacity + 1)

    def probes(self, times: slice) -> ProbeFit:
        """The probes' fit over a stretch, which should be as long as a full window."""
        edges, modes = self.frequency_edges, self.machine.prior.modes
        middles = (edges[1:] + edges[:-1]) / 2
        time, values = self.shot.time[times], self.shot.values[times, self.lines.shape[1] :]
        if self.machine.magnetics is None:
            return ProbeFit(
                np.full((modes, len(middles)), 1 / len(middles)), middles, values, values
            )
        basis = _legendre(_position(time)).T
        terms = self.machine.magnetics.noise_terms()
        stated = np.nan if terms is None else variance(values, *terms) / self.averaged
        # Where the probes resolve them, higher modes are fitted too, as a check on the density's.
        resolved = (np.isfinite(values).any(axis=0).sum() - 1) // 2
        numbers = 1 + np.arange(np.clip(resolved, modes, modes + 4))
        pattern = np.exp(-1j * np.outer(self.machine.magnetics.angles, numbers))
        noise = np.broadcast_to(np.sqrt(stated), values.shape)
        return fit_probes(values, noise, pattern, time - time.mean(), basis, middles)

    def window(self, times: slice, probes: ProbeFit, capacity: int) -> Window:
        """The window of these times, with a unit spread for `learn` to replace."""
        time = self.shot.time[times]
        position = _position(time)
        basis = _legendre(position)
        exact = len(time) == ORDERS
        knots = _legendre(position if exact else np.polynomial.chebyshev.chebpts1(ORDERS))
        trend = np.linalg.lstsq(basis.T, np.log(self.size[times]))[0]
        # A small trend is mostly the modes' oscillation, which the profile would have to undo.
        trend[1:] *= np.abs(trend[1:]) > _LEAST_TREND
        level = np.exp(trend @ basis)
        padding = (0, capacity - len(time))
        basis = np.pad(basis, ((0, 0), padding))
        data = np.pad(self.lines[times], (padding, (0, 0)), constant_values=np.nan)
        noise = np.repeat(self._noise(times)[:, None], capacity, axis=1)
        return Window(
            Measured(self.machine, np.pad(level, padding, mode="edge"), data, noise),
            time=np.pad(time - (time[0] + time[-1]) / 2, padding),
            basis=basis,
            knots=knots,
            knot_weights=np.linalg.solve(knots, basis),
            spread=np.ones((modal_field(self.machine).size, ORDERS)),
            frequency_edges=self.frequency_edges,
            frequency_cdf=probes.cdf(self.machine.prior.modes),
        )

    def instant(self, index: int) -> Measured:
        times = slice(index, index + 1)
        return Measured(
            self.machine, self.size[times], self.lines[times], self._noise(times)[:, None]
        )

    def _noise(self, times: slice) -> np.ndarray:
        """The noise terms (4, line). Where they are to be fitted, `constant` is a first guess."""
        noise = np.zeros((4, self.lines.shape[1]))
        for lines, part in columns(self.machine):
            terms = lines.noise_terms()
            if terms is None:
                noise[0, part] = (
                    _NOISE_GUESS * np.abs(np.nan_to_num(self.filled[times, part])).max()
                )
                noise[3, part] = self.floor[part]
            else:
                noise[:, part] = terms / np.sqrt(self.averaged)
                # A purely relative noise would vanish with the plasma.
                noise[3, part] += self.floor[part] * (terms[0] + terms[3] == 0) / 10
        return noise


def _largest(series: np.ndarray) -> float:
    """The maximum, but for brief spikes."""
    return ndimage.median_filter(series, size=5, mode="mirror").max()


def _legendre(position: np.ndarray) -> np.ndarray:
    """Legendre polynomials with unit mean square on [−1, 1], (order, position)."""
    norms = np.sqrt(2 * np.arange(ORDERS) + 1)
    return (np.polynomial.legendre.legvander(position, ORDERS - 1) * norms).T


def _position(time: np.ndarray) -> np.ndarray:
    return (2 * time - time[0] - time[-1]) / (time[-1] - time[0] or 1.0)
