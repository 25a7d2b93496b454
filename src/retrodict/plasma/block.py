"""Sample the windows of one block of times, and judge them."""

import functools
from dataclasses import dataclass

import numpy as np

from retrodict.gradient.chains import Chains, Goal, run_chains
from retrodict.gradient.optimise import climb
from retrodict.gradient.target import Target
from retrodict.plasma import draws, review
from retrodict.plasma.cut import Cutter
from retrodict.plasma.field import Field
from retrodict.plasma.lines import Measured, columns, line_integrals
from retrodict.plasma.machine import Machine
from retrodict.plasma.plan import Part, Planner
from retrodict.plasma.probes import ProbeFit
from retrodict.plasma.snapshot import Snapshot
from retrodict.plasma.store import Piece
from retrodict.plasma.watch import in_batches

CHAINS = 4
# Gradients for each effective sample after which a window is given up as not converged.
_PATIENCE, _FREE_FORM_PATIENCE = 400, 4000


@dataclass(frozen=True)
class Block:
    """The work on one block. Its result depends on its own random stream and on no other block."""

    cutter: Cutter
    times: range
    ess: int
    rng: np.random.Generator

    @classmethod
    def of(cls, cutter: Cutter, index: int, *, seed: int, ess: int, quick: bool = False) -> "Block":
        return cls(cutter, cutter.blocks[index], ess, np.random.default_rng([seed, index]))

    def pieces(self) -> list[Piece]:
        """The block's windows in order, each cut to the times that it answers for."""
        pieces: list[Piece] = []
        for part in Planner(self.cutter, self._probes).parts(self.times):
            pieces += map(self._free_form, part) if isinstance(part, range) else [self._modal(part)]
        return pieces

    @functools.cached_property
    def _span(self) -> slice:
        return self.cutter.around(self.times, self.cutter.capacity)

    @functools.cached_property
    def _probes(self) -> ProbeFit:
        return self.cutter.probes(self._span)

    def _modal(self, part: Part) -> Piece:
        window, first = part.fit.window, part.core.start - part.times.start
        keep = slice(first, first + len(part.core))
        chains = self._sample(*part.fit.start(CHAINS, self.rng), _PATIENCE)
        z = np.concatenate(chains.trace.position)
        # Thinning in order of the strongest mode's direction keeps each direction's share.
        strongest = z[:, window.field.modes : window.held].mean(axis=0).argmax()
        z = self._thin(z[np.argsort(z[:, strongest])])

        piece, measured = draws.of_window(window, z, keep), window.measured.at(keep)
        readings = _readings(window.field, measured, piece)
        piece |= self._record(part.core, measured, readings, measured.variance(readings.mean(0)))
        piece["left_out"][:, list(part.left_out)] = True
        shortcut = np.mean([review.shortcut_error(window, one) for one in z[:16]])
        span = np.ptp(self.cutter.shot.time[self._span])
        modes = (draws.kept(piece, piece[name]) for name in ("mode_amplitude", "mode_frequency"))
        mistaken = review.mistaken(self._probes, span, *modes)
        piece["fits"] &= ~mistaken & (shortcut <= review.SHORTCUT_LIMIT and part.plausible)
        return piece | self._mixing(chains, keep) | {"free_form": np.zeros(len(part.core), bool)}

    def _free_form(self, index: int) -> Piece:
        snapshot = Snapshot(self.cutter.instant(index))
        peak = climb(snapshot.quadratic, np.zeros(snapshot.dimension))
        chains = self._sample(*snapshot.started([peak], CHAINS, self.rng), _FREE_FORM_PATIENCE)
        z = self._thin(np.concatenate(chains.trace.position))
        frequencies = [
            np.interp(self.rng.random(self.ess), cdf, self.cutter.frequency_edges)
            for cdf in self._probes.cdf(snapshot.field.modes)
        ]
        piece = draws.of_snapshot(snapshot, z, np.transpose(frequencies))
        readings = _readings(snapshot.field, snapshot.measured, piece)
        variance = draws.snapshot_variance(snapshot, z)
        piece |= self._record(range(index, index + 1), snapshot.measured, readings, variance)
        return piece | self._mixing(chains, slice(1)) | {"free_form": np.ones(1, bool)}

    def _sample(self, target: Target, starts: np.ndarray, patience: int) -> Chains:
        gradients = patience * max(self.ess, 200)
        goal = Goal(self.ess, max_draws=gradients // (10 * CHAINS), max_gradients=gradients)
        return run_chains([target], [starts], goal, self.rng)[0]

    def _thin(self, draws: np.ndarray) -> np.ndarray:
        """`ess` evenly spaced draws, shuffled."""
        picks = (np.arange(self.ess) + self.rng.random()) * len(draws) / self.ess
        return draws[self.rng.permutation(picks.astype(int))]

    def _mixing(self, chains: Chains, keep: slice) -> Piece:
        ess, rhat = chains.ess[keep].min(axis=1), chains.rhat[keep].max(axis=1)
        mixed = (ess >= self.ess) & (rhat <= chains.rhat_limit) & (not chains.divergent)
        return {"ess": ess, "rhat": rhat, "mixed": mixed}

    def _record(
        self, core: range, measured: Measured, readings: np.ndarray, variance: np.ndarray
    ) -> Piece:
        """The traces and their fit, with the probes after the lines."""
        shot, rows = self.cutter.shot, np.array(core) - self._span.start
        predicted = readings.mean(axis=0)
        return {
            "window": np.full(len(core), core.start),
            "fits": ~review.poor_fit(measured.data, predicted, variance),
            "misfit": _misfit(measured.machine, measured.data, predicted),
            "fit": np.hstack([predicted, self._probes.predicted[rows]]),
            "fit_sd": np.hstack([readings.std(axis=0), 0 * self._probes.predicted[rows]]),
            "noise": np.hstack([np.sqrt(variance), self._probes.noise[rows]]),
            "left_out": np.zeros((len(core), len(shot.channels)), bool),
        }


def _readings(field: Field, measured: Measured, piece: Piece) -> np.ndarray:
    """(draw, time, line)."""
    coefficients = draws.kept(piece, draws.expand(field, piece))
    integrals = in_batches(functools.partial(line_integrals, field, measured.machine), coefficients)
    return measured.read(integrals)


def _misfit(machine: Machine, data: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """The RMS residual of each time, over the largest signal of each instrument at that time."""
    data = np.ma.masked_invalid(data)
    shares = [
        (data - predicted)[:, part] / np.abs(data[:, part]).max(axis=1, keepdims=True)
        for _, part in columns(machine)
    ]
    return np.sqrt((np.ma.hstack(shares) ** 2).mean(axis=1)).filled(np.nan)
