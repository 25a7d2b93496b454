"""From the sampler's coordinates to what is stored, and from that back to the field."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from retrodict.plasma.field import Field
from retrodict.plasma.machine import Machine
from retrodict.plasma.modal import Modal
from retrodict.plasma.snapshot import Snapshot
from retrodict.plasma.store import Piece
from retrodict.plasma.watch import in_batches
from retrodict.plasma.window import ORDERS, Window

_ROWS = 3200  # Fields in one compiled call: 100 draws of a default window.


def of_window(window: Window, draws: np.ndarray, keep: slice) -> Piece:
    """The stored arrays, from draws (draw, z) of a window that answers for the times `keep`.

    The field is stored as a series: Legendre `amplitudes` (draw, coefficient, order) on a `basis`
    (time, order), whose modes turn at a `carrier` (1, draw, mode) on a `clock`, times a `scale`.
    """
    count, field = window.count, window.field
    carrier, amplitudes = (np.array(part, np.float32) for part in _motions(window, draws))
    amplitudes[..., :1] += window.mean
    piece = {
        "span": np.array([[keep.start, keep.stop - keep.start, count]]),
        "amplitudes": amplitudes,
        "carrier": carrier[None],
        "clock": np.array(window.time[:count], np.float32),
        "basis": np.array(window.basis[:, :count].T, np.float32),
        "scale": np.array(window.measured.level[:count]),
    }
    # A mode 1 that turns less than once in a full window cannot be told from a moving centre.
    duration = np.ptp(piece["clock"]) / max(count - 1, 1) * window.machine.prior.window
    piece |= _describe(field, window.machine, piece, np.abs(carrier[:, :1]) * duration < 1, _ROWS)
    piece["mode_frequency"] = _with_drift(carrier, piece["mode_phase"], piece["clock"])
    return piece


def of_snapshot(snapshot: Snapshot, draws: np.ndarray, frequencies: np.ndarray) -> Piece:
    """The same for one instant, which says nothing of the frequencies (draw, mode)."""
    carrier = frequencies[None].astype(np.float32)
    piece = {
        "span": np.array([[0, 1, 1]]),
        "amplitudes": in_batches(functools.partial(_heights, snapshot), draws)[..., None],
        "carrier": carrier,
        "clock": np.zeros(1, np.float32),
        "basis": np.eye(1, ORDERS, dtype=np.float32),
        "scale": np.array(snapshot.measured.level),
        "mode_frequency": carrier,
    }
    return piece | _describe(snapshot.field, snapshot.measured.machine, piece, False, 100)


def snapshot_readings(snapshot: Snapshot, draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The draws' readings, (draw, 1, line), and the mean variance of the noise, (1, line)."""
    both = in_batches(functools.partial(_predict, snapshot), draws)
    return both[:, :1], both[:, 1:].mean(axis=0)


def expand(field: Field, piece: Piece) -> np.ndarray:
    """The coefficients (time, draw, coefficient) of a piece's series."""
    amplitudes = piece["amplitudes"]
    flat = amplitudes.reshape(-1, amplitudes.shape[2])
    values = (piece["basis"][:, : flat.shape[1]] @ flat.T).reshape(-1, *amplitudes.shape[:2])
    if isinstance(field, Modal):
        angle = 2 * np.pi * piece["clock"][:, None, None] * piece["carrier"]
        turn = np.cos(angle) + 1j * np.sin(angle)
        for mode in range(field.modes):
            envelope = values[..., field.mode(mode)].view(np.complex64)
            envelope *= turn[..., mode, None]
    return values


def kept(piece: Piece, values: np.ndarray) -> np.ndarray:
    """Values (time, draw, ...) at the times that the piece answers for, as (draw, time, ...)."""
    margin, count, _ = piece["span"][0]
    return values[margin : margin + count].swapaxes(0, 1)


def _describe(
    field: Field, machine: Machine, piece: Piece, slow: np.ndarray | bool, batch: int
) -> Piece:
    """The draws that are read without expanding the field, and the centroid's moments.

    The centroid leaves out mode 1 except in the draws where that is `slow`.
    """
    rows, radius = expand(field, piece), machine.wall_radius
    values = in_batches(functools.partial(_summary, field), rows, batch)
    centre, lean, steepness, amplitude, phase = np.split(values, [2, 4, 5, 5 + field.modes], -1)
    centroid = kept(piece, centre + slow * lean) * radius
    scatter = (centroid - centroid.mean(axis=0)).swapaxes(0, 1)
    inventory = _inventory(field, rows, piece["basis"], batch) * piece["scale"][:, None] * radius**2
    return {
        "centre": centre * np.float32(radius),
        "inventory": inventory[..., None].astype(np.float32),
        "mode_amplitude": amplitude.copy(),
        "mode_phase": phase.copy(),
        "centroid": centroid.mean(axis=0),
        "centroid_covariance": scatter.mT @ scatter / len(centroid),
        "steepness": kept(piece, steepness).mean(axis=(0, 2)) / radius,
    }


def _inventory(field: Field, rows: np.ndarray, basis: np.ndarray, batch: int) -> np.ndarray:
    """(time, draw). It is as slow as the profile, so a cubic through four times serves."""
    knots = np.arange(len(rows))
    if len(rows) > 2 * ORDERS:
        shares = (1 + np.polynomial.chebyshev.chebpts1(ORDERS)) / 2
        knots = knots[np.round((len(rows) - 1) * shares).astype(int)]
    totals = in_batches(functools.partial(_total, field), rows[knots], min(batch, 400))
    return totals if len(knots) == len(rows) else basis @ np.linalg.solve(basis[knots], totals)


def _with_drift(carrier: np.ndarray, phase: np.ndarray, clock: np.ndarray) -> np.ndarray:
    """The rate at which each mode's phase turns: its carrier's, plus its envelope's drift."""
    if len(clock) < 2:
        return carrier[None]
    steps = np.diff(clock)[:, None, None]
    turns = np.diff(phase, axis=0) / (2 * np.pi) - carrier * steps
    drift = np.pad((turns - turns.round()) / steps, ((1, 1), (0, 0), (0, 0)), mode="edge")
    return carrier + (drift[1:] + drift[:-1]) / 2


@functools.partial(jax.jit, static_argnums=0)
def _summary(field: Field, rows: jax.Array) -> jax.Array:
    """The centre; how far mode 1 moves the centroid from it; the mean of −n₀′/n₀, by which a shift
    compares with a mode; and the modes' amplitudes and phases."""
    radius = jnp.linspace(1 / 32, 31 / 32, 16, dtype=rows.dtype)
    profile, modes = field.rings(rows.T, radius)
    mass = (profile * radius).sum(-1) + 1e-30
    lean = (profile * radius**2 * modes[0]).sum(-1) / (2 * mass)
    amplitude, mean = field.mode_means(rows.T)
    shape = jnp.stack([lean.real, lean.imag, profile.sum(-1) / mass])
    return jnp.concatenate([field.centre(rows.T), shape, amplitude, jnp.angle(mean)]).T


@functools.partial(jax.jit, static_argnums=0)
def _total(field: Field, rows: jax.Array) -> jax.Array:
    return field.inventory(rows.T)


_motions = jax.jit(jax.vmap(lambda window, z: window.motion(z), in_axes=(None, 0)))
_heights = jax.jit(Snapshot.heights)
_predict = jax.jit(jax.vmap(lambda snapshot, z: jnp.vstack(snapshot.predict(z)), in_axes=(None, 0)))
