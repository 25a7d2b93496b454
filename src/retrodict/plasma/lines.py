"""What the line instruments read of a field, and how likely their measurements are."""

import functools
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np

from retrodict.plasma.field import Field, Nodes
from retrodict.plasma.instruments import LineInstrument
from retrodict.plasma.machine import Machine
from retrodict.problem.arrays import Array
from retrodict.problem.noise import variance


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Measured:
    """The line instruments' measurements at some times."""

    machine: Machine = field(metadata={"static": True})
    level: np.ndarray
    """(time,): the unit of the field's density."""
    data: np.ndarray
    """(time, line), NaN where missing."""
    noise: np.ndarray
    """(4, time, line): the terms of the noise law."""

    def at(self, times: slice) -> "Measured":
        return Measured(self.machine, self.level[times], self.data[times], self.noise[:, times])

    def read(self, integrals: Array) -> Array:
        return readings(self.machine, self.level, integrals)

    def variance(self, predicted: Array) -> Array:
        return variance(predicted, *self.noise)

    def log_likelihood(self, predicted: Array, variance: Array) -> Array:
        present = ~jnp.isnan(self.data)
        misfit = (jnp.where(present, self.data, 0) - predicted) ** 2 / variance
        return -jnp.where(present, misfit + jnp.log(2 * jnp.pi * variance), 0).sum() / 2


@functools.lru_cache(maxsize=8)
def nodes_of(machine: Machine, dtype: type = np.float32) -> Nodes:
    """Quadrature along every line, in wall radii."""
    radius = machine.wall_radius
    segments = np.concatenate([lines.segments(radius) for lines in machine.line_instruments])
    nodes = Nodes.along(segments / radius, tilts(machine))
    return Nodes(*(values.astype(dtype) for values in nodes))


@functools.partial(jax.jit, static_argnums=(0, 1))
def line_integrals(field: Field, machine: Machine, rows: Array) -> Array:
    """The line integrals (row, line) of fields (row, coefficient)."""
    return field.integrals(rows.T[..., None], nodes_of(machine))


@functools.lru_cache(maxsize=8)
def are_parallel(machine: Machine) -> bool:
    """Whether all the lines run one way, to within a few degrees."""
    nodes = nodes_of(machine)
    angles = np.arctan2(nodes.y[:, -1] - nodes.y[:, 0], nodes.x[:, -1] - nodes.x[:, 0])
    return bool(np.abs(np.exp(2j * angles).mean()) > 0.99)


def tilts(machine: Machine) -> np.ndarray:
    """Each line's angle out of the section, in degrees."""
    return np.array([line.tilt for lines in machine.line_instruments for line in lines.lines])


def calibration_sds(machine: Machine) -> np.ndarray:
    """The relative uncertainty of each line's gain."""
    return np.concatenate([lines.calibration_sds for lines in machine.line_instruments])


def columns(machine: Machine) -> list[tuple[LineInstrument, slice]]:
    """Each line instrument with its columns among the channels."""
    return [(lines, part) for lines, part in machine.spans if isinstance(lines, LineInstrument)]


def readings(machine: Machine, level: np.ndarray, integrals: Array) -> Array:
    """Readings (..., time, line) from the field's line integrals and its level (time,)."""
    integrals = integrals * (level * machine.wall_radius)[:, None]
    xp = integrals.__array_namespace__()
    parts = [lines.reading(integrals[..., part]) for lines, part in columns(machine)]
    return xp.concatenate(parts, axis=-1)
