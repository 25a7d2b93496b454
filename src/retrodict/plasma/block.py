"""Sample the windows of one block of times, and judge them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from retrodict.gradient.chains import Chains, Goal, run_chains
from retrodict.gradient.optimise import climb
from retrodict.gradient.target import Target
from retrodict.plasma import devices, draws, quick, review
from retrodict.plasma.cut import Cutter
from retrodict.plasma.doubts import Doubt
from retrodict.plasma.learn import learn
from retrodict.plasma.lines import Measured, columns
from retrodict.plasma.machine import Machine
from retrodict.plasma.plan import Part, Planner
from retrodict.plasma.sampler import watched_times
from retrodict.plasma.snapshot import Snapshot
from retrodict.plasma.store import Piece
from retrodict.plasma.stretch import Stretch

CHAINS = 4
# Gradients for each effective sample after which a window is given up as not converged.
_PATIENCE, _FREE_FORM_PATIENCE = 300, 4000
_MISFIT_PATIENCE = 30  # No amount of sampling converges a window that misses its data.
_BRIEF = Goal(ess=1, max_draws=30)  # A quick look's chains at a free-form time.


@dataclass(frozen=True)
class Block:
    """The work on one block. Its result depends on its own random stream and on no other block."""

    stretch: Stretch
    times: range
    """Within the stretch."""
    offset: int
    """Where the stretch begins in the shot."""
    ess: int
    rng: np.random.Generator
    quick: bool = False

    @classmethod
    def of(cls, cutter: Cutter, index: int, *, seed: int, ess: int, quick: bool = False) -> Self:
        block = cutter.blocks[index]
        span = cutter.span(block)
        times = range(block.start - span.start, block.stop - span.start)
        rng = np.random.default_rng([seed, index])
        return cls(cutter.stretch(span), times, span.start, ess, rng, quick)

    def pieces(self) -> list[Piece]:
        """The block's windows in order."""
        pieces: list[Piece] = []
        planner = Planner(self.stretch, quick.glance if self.quick else learn)
        with devices.sampling() as advance:
            for part in planner.parts(self.times):
                if isinstance(part, range):
                    pieces += (self._free_form(index, advance) for index in part)
                else:
                    pieces.append(self._modal(part, advance))
        return pieces

    def _modal(self, part: Part, advance: Callable) -> Piece:
        window, first = part.fit.window, part.core.start - part.times.start
        keep = slice(first, first + len(part.core))
        if self.quick:
            z, mixing = quick.laplace(part.fit, self.ess, self.rng), _unsampled(len(part.core))
        else:
            z, mixing = self._window_draws(part, keep, advance)
        piece, measured = draws.of_window(window, z, keep), window.measured.at(keep)
        readings, shortcut = review.readings(window, z, 8 if self.quick else 48)
        readings = readings[:, keep]
        piece |= self._record(part.core, measured, readings, measured.variance(readings.mean(0)))
        piece["left_out"][:, list(part.left_out)] = True
        modes = (draws.kept(piece, piece[name]) for name in ("mode_amplitude", "mode_frequency"))
        threshold = window.machine.prior.event_threshold
        mistaken = review.mistaken(
            self.stretch.probes, np.ptp(self.stretch.time), threshold, *modes
        )
        overall = max(part.doubt, Doubt.DEPTH * (not shortcut <= review.SHORTCUT_LIMIT))
        piece |= _verdict(piece["doubt"], Doubt.MODE_NUMBER * mistaken, overall)
        return piece | mixing | {"free_form": np.zeros(len(part.core), bool)}

    def _window_draws(self, part: Part, keep: slice, advance: Callable) -> tuple[np.ndarray, Piece]:
        window = part.fit.window
        sound = not (part.doubt or review.misses(part.fit, self.stretch.floor))
        patience = _PATIENCE if sound else _MISFIT_PATIENCE
        chains = self._sample(*part.fit.start(CHAINS, self.rng), patience, advance)
        z = np.concatenate(chains.trace.position)
        # Thinning in order of the strongest mode's direction keeps each direction's share.
        strongest = z[:, window.field.modes : window.held].mean(axis=0).argmax()
        times, watched = np.arange(window.count)[keep], watched_times(window)
        nearest = np.searchsorted(watched, times, "right") - 1, np.searchsorted(watched, times)
        return self._thin(z[np.argsort(z[:, strongest])]), self._mixing(chains, np.array(nearest))

    def _free_form(self, index: int, advance: Callable) -> Piece:
        snapshot = Snapshot.of(self.stretch.instant(index))
        peak = climb(snapshot.quadratic, np.zeros(snapshot.dimension))
        started = snapshot.started([peak], CHAINS, self.rng)
        if self.quick:  # Laplace's draws would light the empty blobs, and miss the data by far.
            chains = run_chains(*started, _BRIEF, self.rng, advance=advance)
            mixing = _unsampled(1)
        else:
            chains = self._sample(*started, _FREE_FORM_PATIENCE, advance)
            mixing = self._mixing(chains, np.zeros((1, 1), int))
        z = self._thin(np.concatenate(chains.trace.position))
        frequencies = [
            np.interp(self.rng.random(self.ess), cdf, self.stretch.frequency_edges)
            for cdf in self.stretch.probes.cdf(snapshot.field.modes)
        ]
        piece = draws.of_snapshot(snapshot, z, np.transpose(frequencies))
        readings, variance = draws.snapshot_readings(snapshot, z)
        piece |= self._record(range(index, index + 1), snapshot.measured, readings, variance)
        return piece | mixing | {"free_form": np.ones(1, bool)}

    def _sample(
        self, target: Target, starts: np.ndarray, patience: int, advance: Callable
    ) -> Chains:
        gradients = patience * max(self.ess, 200)
        goal = Goal(self.ess, max_draws=gradients // (5 * CHAINS), max_gradients=gradients)
        return run_chains(target, starts, goal, self.rng, advance=advance)

    def _thin(self, draws: np.ndarray) -> np.ndarray:
        """`ess` evenly spaced draws, shuffled."""
        picks = (np.arange(self.ess) + self.rng.random()) * len(draws) / self.ess
        return draws[self.rng.permutation(picks.astype(int))]

    def _mixing(self, chains: Chains, nearest: np.ndarray) -> Piece:
        """Each time takes the worse of the watched times beside it, `nearest` (side, time)."""
        ess, rhat = chains.ess[nearest].min(axis=(0, 2)), chains.rhat[nearest].max(axis=(0, 2))
        mixed = (ess >= self.ess) & (rhat <= chains.rhat_limit) & (not chains.divergent)
        return {"ess": ess, "rhat": rhat, "mixed": mixed}

    def _record(
        self, core: range, measured: Measured, readings: np.ndarray, variance: np.ndarray
    ) -> Piece:
        """The traces and their fit, with the probes after the lines."""
        probes, predicted = self.stretch.probes, readings.mean(axis=0)
        return {
            "window": np.full(len(core), self.offset + core.start),
            **_verdict(Doubt.RESIDUALS * review.poor_fit(measured.data, predicted, variance)),
            "misfit": _misfit(measured.machine, measured.data, predicted),
            "fit": np.hstack([predicted, probes.predicted[core]]),
            "fit_sd": np.hstack([readings.std(axis=0), 0 * probes.predicted[core]]),
            "noise": np.hstack([np.sqrt(variance), probes.noise[core]]),
            "left_out": np.zeros(self.stretch.values[core].shape, bool),
        }


def _verdict(*doubts: np.ndarray | int) -> Piece:
    doubt = np.max(np.broadcast_arrays(*doubts), axis=0).astype(np.uint8)
    return {"doubt": doubt, "fits": doubt == Doubt.NONE}


def _unsampled(count: int) -> Piece:
    unknown = np.full(count, np.nan)
    return {"ess": unknown, "rhat": unknown, "mixed": np.zeros(count, bool)}


def _misfit(machine: Machine, data: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """The RMS residual of each time, over the largest signal of each instrument at that time."""
    data = np.ma.masked_invalid(data)
    shares = [
        (data - predicted)[:, part] / np.abs(data[:, part]).max(axis=1, keepdims=True)
        for _, part in columns(machine)
    ]
    return np.sqrt((np.ma.hstack(shares) ** 2).mean(axis=1)).filled(np.nan)
