"""A short stretch of a shot, and the windows in it."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from retrodict.plasma.lines import Measured, calibration_sds, columns
from retrodict.plasma.machine import Machine
from retrodict.plasma.probes import ProbeFit, fit_probes
from retrodict.plasma.window import ORDERS, Window, legendre, modal_field, position
from retrodict.problem.noise import variance

_LEAST_TREND = 0.03
_NOISE_GUESS = 0.03  # Of the largest signal at the time.


@dataclass(frozen=True, eq=False)
class Stretch:
    """Unbroken times, with what `Cutter` knows of them from the whole shot, under its names."""

    machine: Machine
    time: np.ndarray
    values: np.ndarray
    filled: np.ndarray
    size: np.ndarray
    floor: np.ndarray
    frequency_edges: np.ndarray
    averaged: int

    def __setstate__(self, state: dict) -> None:
        vars(self).update(state, machine=_first_equal(state["machine"]))

    @cached_property
    def probes(self) -> ProbeFit:
        edges, modes = self.frequency_edges, self.machine.prior.modes
        middles = (edges[1:] + edges[:-1]) / 2
        time, values = self.time, self.values[:, len(self.floor) :]
        if self.machine.magnetics is None:
            return ProbeFit(
                np.full((modes, len(middles)), 1 / len(middles)), middles, values, values
            )
        terms = self.machine.magnetics.noise_terms()
        stated = np.nan if terms is None else variance(values, *terms) / self.averaged
        # Where the probes resolve them, higher modes are fitted too, as a check on the density's.
        resolved = (np.isfinite(values).any(axis=0).sum() - 1) // 2
        numbers = 1 + np.arange(np.clip(resolved, modes, modes + 4))
        pattern = np.exp(-1j * np.outer(self.machine.magnetics.angles, numbers))
        noise = np.broadcast_to(np.sqrt(stated), values.shape)
        return fit_probes(values, noise, pattern, time - time.mean(), middles)

    def window(self, times: slice, capacity: int) -> Window:
        """The window of these times, with a unit spread for `learn` to replace."""
        time = self.time[times]
        where = position(time)
        basis = legendre(where)
        exact = len(time) == ORDERS
        knots = legendre(where if exact else np.polynomial.chebyshev.chebpts1(ORDERS))
        trend = np.linalg.lstsq(basis.T, np.log(self.size[times]))[0]
        # A small trend is mostly the modes' oscillation, which the profile would have to undo.
        trend[1:] *= np.abs(trend[1:]) > _LEAST_TREND
        level = np.exp(trend @ basis)
        padding = (0, capacity - len(time))
        basis = np.pad(basis, ((0, 0), padding))
        data = np.pad(
            self.values[times, : len(self.floor)], (padding, (0, 0)), constant_values=np.nan
        )
        noise = np.repeat(self._noise(times)[:, None], capacity, axis=1)
        return Window(
            Measured(self.machine, np.pad(level, padding, mode="edge"), data, noise),
            time=np.pad(time - (time[0] + time[-1]) / 2, padding),
            basis=basis,
            knots=knots,
            knot_weights=np.linalg.solve(knots, basis),
            spread=np.ones((modal_field(self.machine).size, ORDERS)),
            frequency_edges=self.frequency_edges,
            frequency_cdf=self.probes.cdf(self.machine.prior.modes),
        )

    def instant(self, index: int) -> Measured:
        times = slice(index, index + 1)
        noise = self._noise(times)
        noise[2] = np.hypot(noise[2], calibration_sds(self.machine))
        data = self.values[times, : len(self.floor)]
        return Measured(self.machine, self.size[times], data, noise[:, None])

    def _noise(self, times: slice) -> np.ndarray:
        """The noise terms (4, line). Where they are to be fitted, `constant` is a first guess."""
        noise = np.zeros((4, len(self.floor)))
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


@lru_cache(maxsize=16)
def _first_equal(machine: Machine) -> Machine:
    """Each compiled call compares its machine with the one it knows: quickly, if they are one."""
    return machine
