"""Quantities that need the field itself, and so JAX: each is computed from stored series."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from retrodict.plasma.blobs import Blobs
from retrodict.plasma.draws import expand
from retrodict.plasma.field import Field
from retrodict.plasma.lines import line_integrals, readings
from retrodict.plasma.machine import Machine
from retrodict.plasma.store.reading import Visit
from retrodict.plasma.watch import in_batches
from retrodict.plasma.window import modal_field


def density(machine: Machine, x: np.ndarray, y: np.ndarray, visit: Visit) -> np.ndarray:
    values, scale = _evaluate(machine, visit, _density, *_scaled(machine, x, y))
    return values * scale[:, None]


def profile(machine: Machine, radius: np.ndarray, visit: Visit) -> np.ndarray:
    values, scale = _evaluate(machine, visit, _profile, *_scaled(machine, radius))
    return values * scale[:, None]


def mode_profile(machine: Machine, radius: np.ndarray, visit: Visit) -> np.ndarray:
    return _evaluate(machine, visit, _mode_profile, *_scaled(machine, radius))[0]


def predicted(machine: Machine, visit: Visit) -> np.ndarray:
    """The line instruments' readings."""
    integrals, scale = _evaluate(machine, visit, line_integrals, machine)
    return readings(machine, scale, integrals)


def _evaluate(
    machine: Machine, visit: Visit, fn: Callable, *points: object
) -> tuple[np.ndarray, np.ndarray]:
    """fn(field, *points, rows of coefficients) for each pair, and the field's unit there."""
    piece = visit.series()
    free_form = piece["amplitudes"].shape[2] == 1  # An instant has no higher orders.
    field = Blobs(machine.prior.modes) if free_form else modal_field(machine)
    rows = expand(field, piece)[visit.times, visit.draws]
    return in_batches(functools.partial(fn, field, *points), rows), piece["scale"][visit.times]


def _scaled(machine: Machine, *lengths: np.ndarray) -> list[np.ndarray]:
    return [(values / machine.wall_radius).astype(np.float32) for values in lengths]


_compiled = functools.partial(jax.jit, static_argnums=0)


@_compiled
def _density(field: Field, x: jax.Array, y: jax.Array, rows: jax.Array) -> jax.Array:
    return field.inside(rows.T[..., None], x, y)


@_compiled
def _profile(field: Field, radius: jax.Array, rows: jax.Array) -> jax.Array:
    return field.rings(rows.T, radius)[0]


@_compiled
def _mode_profile(field: Field, radius: jax.Array, rows: jax.Array) -> jax.Array:
    return jnp.abs(field.rings(rows.T, radius)[1]).swapaxes(0, 1)
