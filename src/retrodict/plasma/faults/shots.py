"""Mend a whole shot, with what its machine says of the lines."""

from dataclasses import replace
from functools import partial

import numpy as np

from retrodict.errors import InputError
from retrodict.plasma.faults.evidence import GRID, MOST_LINES, Lines
from retrodict.plasma.faults.fringes import Jump, repair
from retrodict.plasma.faults.glitches import Flaw, flat_stretches, leave_out, spikes
from retrodict.plasma.faults.offsets import TRUSTED
from retrodict.plasma.faults.profile import Geometry
from retrodict.plasma.faults.series import block_means, means, runs
from retrodict.plasma.faults.traces import fault_table, jump_table, rough_unit
from retrodict.plasma.faults.wrapping import is_wrapped, unwrap
from retrodict.plasma.machine import Machine
from retrodict.plasma.sampling_rate import unbroken
from retrodict.plasma.shot import Shot

_FEWEST_LINES = 6  # Fewer cannot check each other's levels.
_NARROW, _BROAD = 0.11, 0.22  # The sizes of sudden features, in wall radii.


def mend(shot: Shot, machine: Machine) -> Shot:
    """The shot with its fringe jumps repaired and its faulty readings left out, all listed."""
    mending = _Mending(shot, machine)
    for instrument, span in machine.spans:
        empty = float(instrument is machine.shine_through)
        mending.leave_out(flat_stretches(mending.values[:, span], empty), span)
    groups = _groups(np.isfinite(mending.values[:, : machine.line_count]).any(axis=0))
    for group in groups:
        mending.unwrap(group)
        mending.repair(group)
    for _, span in machine.spans:
        mending.leave_out(spikes(mending.values[:, span], mending.bursts), span)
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


def _expect(
    geometry: Geometry,
    values: np.ndarray,
    units: np.ndarray,
    chord: int,
    times: slice,
    unsure: list[int],
) -> np.ndarray:
    """How well each offset of a chord fits the profile that the other lines show at these times."""
    count = np.isfinite(values[times]).sum(axis=0)
    seen = count > count[chord] / 2
    seen[unsure] = False
    if not count[chord] or seen.sum() < _FEWEST_LINES:
        return np.ones(len(GRID))
    levels = means(values[times]) * units
    trials = levels[chord] - GRID * units[chord]
    likelihood = geometry[seen].likelihood(levels[seen], seen[:chord].sum(), trials)
    # A brief mean keeps much of the modes, which the profile's model allows for poorly.
    return likelihood ** min(1.0, count[chord] / 16)


class _Mending:
    """A shot's readings while they are mended, and the record of what was done."""

    def __init__(self, shot: Shot, machine: Machine) -> None:
        self.shot, self.machine, self.values = shot, machine, shot.values.copy()
        self.bursts = unbroken(shot.time)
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

    def integrals(self, group: np.ndarray, times: slice = slice(None)) -> np.ndarray:
        pairs = zip(self.machine.line_instruments, self.machine.spans, strict=False)
        parts = [lines.integral(self.values[times, span]) for lines, (_, span) in pairs]
        return np.hstack(parts)[:, group]

    def unwrap(self, group: np.ndarray) -> None:
        chords = group[group < len(self.fringes)]
        fringes = self.fringes[chords]
        turns = self.values[:, chords] / fringes
        if not len(chords) or not (wrapped := is_wrapped(turns, self.bursts)).any():
            return
        loose, folded = unwrap(turns, wrapped), chords[wrapped]
        lost = (np.isnan(turns) & np.isfinite(self.values[:, chords])).any(axis=1)
        self.values[:, folded] = (turns * fringes)[:, wrapped]
        doubts = [(slice(*run), 0.0) for run in runs(lost)]
        doubts += [(span, self._count(group, folded, span)) for span in loose]
        for n, chord in enumerate(folded):
            self.flaws.append(Flaw(int(chord), "wrapped", slice(0, len(turns)), np.nan))
            self.leave_out([Flaw(n, "doubtful", *d) for d in doubts if d[1] < TRUSTED], folded)
        if np.isnan(self.values[:, group]).all():
            raise InputError(
                f"{self.shot.name}: the interferometer's phase is wrapped, and neither a time "
                "without plasma nor the profile's shape tells how many fringes each chord has "
                "counted. Export the shot from before the plasma forms, or unwrap the phase."
            )

    def _count(self, group: np.ndarray, folded: np.ndarray, span: slice) -> float:
        """Add the fringes that give the smoothest profile, and return how sure they are."""
        fringes = np.zeros(len(self.weights))
        fringes[folded] = self.fringes[folded]
        levels = means(self.integrals(group, span))
        seen, levels = group[np.isfinite(levels)], levels[np.isfinite(levels)]
        if not fringes[seen].any():
            return 1.0
        counts, trust = self.geometry[seen].counts(levels, (fringes / self.weights)[seen])
        self.values[span, seen] += counts * fringes[seen]
        return trust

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
        lines = Lines(len(chords), whole, narrow, broad)
        expect = partial(_expect, geometry, values, units)
        offsets, jumps, flaws = repair(values, unbroken(self.shot.time[rows]), lines, expect)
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
        glow = np.nan_to_num(means(integrals.T))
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
