"""From the sampler's coordinates to the draws that are stored."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from retrodict.plasma.field import Field
from retrodict.plasma.snapshot import Snapshot
from retrodict.plasma.store import Piece
from retrodict.plasma.watch import in_batches
from retrodict.plasma.window import Window


def of_window(window: Window, draws: np.ndarray, keep: slice) -> Piece:
    """The stored arrays at some of a window's times, from draws (draw, z)."""
    coefficients = in_batches(functools.partial(_coefficients, window), draws)
    piece = _describe(window.field, coefficients[:, : window.count])
    carrier = in_batches(functools.partial(_frequencies, window), draws)[:, None]
    piece["mode_frequency"] = _with_drift(carrier, piece["mode_phase"], window.time[: window.count])
    return {name: values[:, keep] for name, values in piece.items()}


def of_snapshot(snapshot: Snapshot, draws: np.ndarray, frequencies: np.ndarray) -> Piece:
    """The same for one instant, which says nothing of the frequencies (draw, mode)."""
    heights = in_batches(functools.partial(_heights, snapshot), draws)
    return _describe(snapshot.field, heights[:, None]) | {"mode_frequency": frequencies[:, None]}


def snapshot_variance(snapshot: Snapshot, draws: np.ndarray) -> np.ndarray:
    """The mean variance of the noise, (1, line)."""
    return in_batches(functools.partial(_variance, snapshot), draws).mean(axis=0)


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
