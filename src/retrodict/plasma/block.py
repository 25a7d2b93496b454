"""Sample the windows of one block of times, and gather what is stored of them."""

import functools
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from retrodict.gradient.chains import Chains, Goal, run_chains
from retrodict.gradient.target import Target
from retrodict.plasma import review
from retrodict.plasma.cut import Cutter
from retrodict.plasma.field import Field
from retrodict.plasma.learn import Fit
from retrodict.plasma.lines import Measured, columns, line_integrals, readings
from retrodict.plasma.machine import Machine
from retrodict.plasma.plan import plan
from retrodict.plasma.probes import ProbeFit
from retrodict.plasma.snapshot import Snapshot
from retrodict.plasma.store import Piece
from retrodict.plasma.watch import in_batches
from retrodict.plasma.window import Window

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

    def pieces(self) -> list[Piece]:
        """The block's windows in order, each cut to the times that it answers for."""
        pieces: list[Piece] = []
        for core, keep, fit in plan(self.cutter, self.times, self._probes, self.cutter.capacity):
            pieces += map(self._free_form, core) if fit is None else [self._modal(fit, core, keep)]
        return pieces

    @functools.cached_property
    def _span(self) -> slice:
        return self.cutter.around(self.times, self.cutter.capacity)

    @functools.cached_property
    def _probes(self) -> ProbeFit:
        return self.cutter.probes(self._span)

    def _modal(self, fit: Fit, core: range, keep: slice) -> Piece:
        window = fit.window
        chains = self._sample(*fit.start(CHAINS, self.rng), _PATIENCE)
        draws = np.concatenate(chains.trace.position)
        # Thinning in order of the strongest mode's direction keeps each direction's share.
        strongest = draws[:, window.field.modes : window.held].mean(axis=0).argmax()
        draws = self._thin(draws[np.argsort(draws[:, strongest])])
        coefficients = in_batches(functools.partial(_coefficients, window), draws)[
            :, : window.count
        ]
        carrier = in_batches(functools.partial(_frequencies, window), draws)[:, None]
        piece = _describe(window.field, coefficients)
        piece["mode_frequency"] = _with_drift(
            carrier, piece["mode_phase"], window.time[: window.count]
        )
        piece = {name: values[:, keep] for name, values in piece.items()}

        measured = window.measured.at(keep)
        predicted = _mean_readings(window.field, measured, piece["coefficients"])
        shortcut = np.mean([review.shortcut_error(window, z) for z in draws[:16]])
        variance = measured.variance(predicted)
        verdict = self._verdict(chains, keep, measured, predicted, variance)
        verdict["fits"] &= shortcut <= review.SHORTCUT_LIMIT
        span = np.ptp(self.cutter.shot.time[self._span])
        verdict["fits"] &= ~review.mistaken(
            self._probes, span, piece["mode_amplitude"], piece["mode_frequency"]
        )
        return piece | verdict | self._traces(core, predicted, variance, free_form=False)

    def _free_form(self, index: int) -> Piece:
        snapshot = Snapshot(self.cutter.instant(index))
        guess = np.zeros((1, snapshot.dimension))
        chains = self._sample(*snapshot.started(guess, CHAINS, self.rng), _FREE_FORM_PATIENCE)
        draws = self._thin(np.concatenate(chains.trace.position))
        heights, variance = (
            in_batches(functools.partial(fn, snapshot), draws) for fn in (_heights, _variance)
        )
        piece = _describe(snapshot.field, heights[:, None])
        # One instant says nothing of frequencies, so they are as the probes leave them.
        edges, quantiles = (
            self.cutter.frequency_edges,
            self.rng.random((snapshot.field.modes, self.ess)),
        )
        frequencies = [
            np.interp(u, cdf, edges)
            for u, cdf in zip(quantiles, self._probes.cdf(snapshot.field.modes), strict=True)
        ]
        piece["mode_frequency"] = np.transpose(frequencies)[:, None]
        predicted = _mean_readings(snapshot.field, snapshot.measured, piece["coefficients"])
        verdict = self._verdict(chains, slice(1), snapshot.measured, predicted, variance.mean(0))
        return (
            piece
            | verdict
            | self._traces(range(index, index + 1), predicted, variance.mean(0), free_form=True)
        )

    def _sample(self, target: Target, starts: np.ndarray, patience: int) -> Chains:
        budget = max(self.ess, 500)
        goal = Goal(self.ess, max_draws=8 * budget, max_gradients=patience * budget)
        return run_chains([target], [starts], goal, self.rng)[0]

    def _thin(self, draws: np.ndarray) -> np.ndarray:
        """`ess` evenly spaced draws, shuffled."""
        picks = (np.arange(self.ess) + self.rng.random()) * len(draws) / self.ess
        return draws[self.rng.permutation(picks.astype(int))]

    def _verdict(
        self,
        chains: Chains,
        keep: slice,
        measured: Measured,
        predicted: np.ndarray,
        variance: np.ndarray,
    ) -> Piece:
        ess, rhat = chains.ess[keep].min(axis=1), chains.rhat[keep].max(axis=1)
        return {
            "level": measured.level,
            "ess": ess,
            "rhat": rhat,
            "mixed": (ess >= self.ess) & (rhat <= chains.rhat_limit) & (not chains.divergent),
            "fits": ~review.poor_fit(measured.data, predicted, variance),
            "misfit": _misfit(measured.machine, measured.data, predicted),
        }

    def _traces(
        self, core: range, predicted: np.ndarray, variance: np.ndarray, free_form: bool
    ) -> Piece:
        rows = np.array(core) - self._span.start
        return {
            "time": self.cutter.shot.time[core],
            "window": np.full(len(core), core.start),
            "free_form": np.full(len(core), free_form),
            "observed": self.cutter.shot.values[core],
            "fit": np.hstack([predicted, self._probes.predicted[rows]]),
            "noise": np.hstack([np.sqrt(variance), self._probes.noise[rows]]),
        }


def _describe(field: Field, coefficients: np.ndarray) -> Piece:
    """The stored draws, from coefficients (draw, time, coefficient)."""
    values = in_batches(functools.partial(_summary, field), coefficients)
    centre, amplitude, phase = np.split(values, [2, 2 + field.modes], axis=-1)
    return {
        "coefficients": coefficients,
        "centre": centre,
        "mode_amplitude": amplitude,
        "mode_phase": phase,
    }


def _with_drift(carrier: np.ndarray, phase: np.ndarray, time: np.ndarray) -> np.ndarray:
    """The rate at which each mode's phase turns: its carrier's, plus its envelope's drift."""
    if len(time) < 2:
        return carrier
    drift = np.unwrap(phase - 2 * np.pi * carrier * time[:, None], axis=1)
    return carrier + np.gradient(drift, time, axis=1) / (2 * np.pi)


def _mean_readings(field: Field, measured: Measured, coefficients: np.ndarray) -> np.ndarray:
    integrals = in_batches(functools.partial(line_integrals, field, measured.machine), coefficients)
    return readings(measured.machine, measured.level, integrals).mean(axis=0)


def _misfit(machine: Machine, data: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """The RMS residual of each time, over the largest signal of each instrument at that time."""
    data = np.ma.masked_invalid(data)
    shares = [
        (data - predicted)[:, part] / np.abs(data[:, part]).max(axis=1, keepdims=True)
        for _, part in columns(machine)
    ]
    return np.sqrt((np.ma.hstack(shares) ** 2).mean(axis=1)).filled(np.nan)


@functools.partial(jax.jit, static_argnums=0)
def _summary(field: Field, rows: jax.Array) -> jax.Array:
    amplitude, mean = field.mode_means(rows.T)
    return jnp.concatenate([field.centre(rows.T), amplitude, jnp.angle(mean)]).T


@jax.jit
def _coefficients(window: Window, draws: jax.Array) -> jax.Array:
    return jax.vmap(lambda z: window.coefficients(window.motion(z)).T)(draws).astype(np.float32)


_frequencies = jax.jit(jax.vmap(Window.frequencies, in_axes=(None, 0)))
_heights = jax.jit(Snapshot.heights)
_variance = jax.jit(jax.vmap(lambda snapshot, z: snapshot.predict(z)[1], in_axes=(None, 0)))
