"""Mend a whole shot, with what its machine says of the lines."""

from dataclasses import replace

import numpy as np

from retrodict.errors import InputError
from retrodict.plasma.faults.evidence import Lines
from retrodict.plasma.faults.fringes import MOST_LINES, Jump, is_wrapped, repair, unwrap
from retrodict.plasma.faults.glitches import Flaw, flat_stretches, leave_out, spikes
from retrodict.plasma.faults.offsets import TRUSTED
from retrodict.plasma.faults.profile import Geometry
from retrodict.plasma.faults.search import block_means
from retrodict.plasma.faults.traces import fault_table, jump_table, rough_unit
from retrodict.plasma.machine import Machine
from retrodict.plasma.shot import Shot

_FEWEST_LINES = 6  # Fewer cannot check each other's levels.
_NARROW, _BROAD = 0.11, 0.22  # The sizes of sudden features, in wall radii.


def mend(shot: Shot, machine: Machine) -> Shot:
    """The shot with its fringe jumps repaired and its faulty readings left out, all listed."""
    mending = _Mending(shot, machine)
    for instrument, span in machine.spans:
        lines = instrument in machine.line_instruments
        empty = instrument.reading(np.zeros(len(instrument.names)))[0] if lines else 0.0  # type: ignore[attr-defined]
        mending.leave_out(flat_stretches(mending.values[:, span], empty), span)
    groups = _groups(np.isfinite(mending.values[:, : len(mending.weights)]).any(axis=0))
    for group in groups:
        mending.unwrap(group)
        mending.repair(group)
    for _, span in machine.spans:
        mending.leave_out(spikes(mending.values[:, span]), span)
    for group in groups:
        mending.check_gains(group)
    return replace(
        shot,
        values=mending.values,
        jumps=jump_table(mending.jumps, shot.time, shot.channels),
        faults=fault_table(mending.flaws, shot.time, shot.channels),
    )


def _groups(alive: np.ndarray) -> list[np.ndarray]:
    """The live lines, dealt into groups that each cover the whole plasma."""
    lines = np.flatnonzero(alive)
    count = -(-len(lines) // MOST_LINES)
    return [lines[first::count] for first in range(count)]


class _Mending:
    """A shot's readings while they are mended, and the record of what was done."""

    def __init__(self, shot: Shot, machine: Machine) -> None:
        self.shot, self.machine, self.values = shot, machine, shot.values.copy()
        self.jumps: list[Jump] = []
        self.flaws: list[Flaw] = []
        instruments = machine.line_instruments
        self.weights = np.concatenate([lines.weights for lines in instruments])
        ends = np.concatenate([lines.segments(machine.wall_radius) for lines in instruments])
        self.geometry = Geometry(
            ends @ [1, 1j] / machine.wall_radius,
            np.array([lines.kind for lines in instruments for _ in lines.names]),
            np.concatenate([lines.calibration_sds for lines in instruments]),
            complex(*machine.prior.centre) / machine.wall_radius,
        )
        chords = machine.interferometer
        self.fringes = np.empty(0) if chords is None else chords.fringes

    def leave_out(self, flaws: list[Flaw], columns: slice | np.ndarray) -> None:
        index = np.arange(self.values.shape[1])[columns]
        flaws = [flaw._replace(column=int(index[flaw.column])) for flaw in flaws]
        leave_out(self.values, flaws)
        self.flaws += flaws

    def integrals(self, group: np.ndarray) -> np.ndarray:
        pairs = zip(self.machine.line_instruments, self.machine.spans, strict=False)
        parts = [lines.integral(self.values[:, span]) for lines, (_, span) in pairs]
        return np.hstack(parts)[:, group]

    def unwrap(self, group: np.ndarray) -> None:
        chords = group[group < len(self.fringes)]
        fringes = self.fringes[chords]
        turns = self.values[:, chords] / fringes
        if not len(chords) or not (wrapped := is_wrapped(turns)).any():
            return
        anchored = unwrap(turns, wrapped)
        folded, span = chords[wrapped], slice(0, len(turns))
        self.values[:, folded] = (turns * fringes)[:, wrapped]
        self.flaws += [Flaw(int(chord), "wrapped", span, np.nan) for chord in folded]
        if anchored:
            return
        sizes = np.zeros(len(group))
        sizes[: len(chords)] = fringes * wrapped / self.weights[chords]
        levels = block_means(self.integrals(group), len(turns))[0]
        counts, trust = self.geometry[group].counts(levels, sizes)
        self.values[:, chords] += counts[: len(chords)] * np.nan_to_num(fringes)
        if trust < TRUSTED and len(folded) == len(group):
            raise InputError(
                f"{self.shot.name}: the interferometer's phase is wrapped, and neither a time "
                "without plasma nor the profile's shape tells how many fringes each chord has "
                "counted. Export the shot from before the plasma forms, or unwrap the phase."
            )
        if trust < TRUSTED:
            self.leave_out([Flaw(n, "doubtful", span, trust) for n in range(len(folded))], folded)

    def repair(self, group: np.ndarray) -> None:
        chords = group[group < len(self.fringes)]
        # Rows that only faster instruments fill would be so many holes.
        rows = np.flatnonzero(np.isfinite(self.values[:, chords]).any(axis=1))
        if len(rows) < 4:
            return
        whole = bool(np.isfinite(self.fringes[chords]).all())
        sizes = self.fringes[chords] if whole else rough_unit(self.values[:, chords])
        units = sizes / self.weights[chords]
        units = np.append(units, np.full(len(group) - len(chords), np.median(units)))
        values, geometry = self.integrals(group)[rows] / units, self.geometry[group]
        scale = np.outer(units, units) / np.median(units) ** 2
        narrow, broad = (geometry.covariance(length) / scale for length in (_NARROW, _BROAD))

        def expect(chord: int, times: slice, offsets: np.ndarray) -> np.ndarray:
            count = np.isfinite(values[times]).sum(axis=0)
            seen = count > count[chord] / 2
            if not count[chord] or seen.sum() < _FEWEST_LINES:
                return np.ones(len(offsets))
            levels = np.nansum(values[times], axis=0) / np.maximum(count, 1) * units
            trials = levels[chord] - offsets * units[chord]
            likelihood = geometry[seen].likelihood(levels[seen], seen[:chord].sum(), trials)
            # Short parts in a row would count one flaw of the model many times.
            return likelihood ** min(1.0, count[chord] / 16)

        offsets, jumps, flaws = repair(values, Lines(len(chords), whole, narrow, broad), expect)
        self.values[np.ix_(rows, chords)] -= offsets * sizes
        sizes = np.ones(len(chords)) if whole else sizes
        self.jumps += [
            Jump(int(chords[column]), rows[sample], size * sizes[column], probability)
            for column, sample, size, probability in jumps
        ]
        spans = [slice(rows[flaw.times.start], rows[flaw.times.stop - 1] + 1) for flaw in flaws]
        self.leave_out([f._replace(times=s) for f, s in zip(flaws, spans, strict=True)], chords)

    def check_gains(self, group: np.ndarray) -> None:
        """Leave out, one by one, the lines whose levels no smooth profile explains."""
        integrals = self.integrals(group)
        glow = np.nan_to_num(block_means(integrals.T, len(group))[0])
        bright = integrals[glow > 0.3 * np.quantile(glow, 0.98)]
        # A line that is often missing has its level from other times than the rest.
        kept = np.flatnonzero(np.isfinite(bright).sum(axis=0) > 0.8 * len(bright))
        if len(bright) < 8 or len(kept) < _FEWEST_LINES:
            return
        levels = block_means(bright, -(-len(bright) // 2))
        for _ in range(len(kept) // 5):
            if not (found := self.geometry[group[kept]].wrong_gain(levels[:, kept])):
                return
            line, gain = found
            self.leave_out([Flaw(kept[line], "gain", slice(0, len(integrals)), gain)], group)
            kept = np.delete(kept, line)
