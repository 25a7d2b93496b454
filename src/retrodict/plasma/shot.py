"""The shot file: what each channel read at each time."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd

from retrodict.errors import InputError
from retrodict.files.table import Column, Header, read_header, read_numbers
from retrodict.files.text import open_text
from retrodict.plasma.machine import Machine
from retrodict.plasma.units import SECONDS, conversion

JUMPS = {"chord": str, "time": float, "fringes": float, "probability": float}
FAULTS = {"channel": str, "kind": str, "start": float, "stop": float, "size": float}
MAX_BYTES = 1_000_000_000
MAX_TRANSMISSION = 2.0  # A beam whose median is above this is not given as a fraction.


@dataclass(frozen=True, eq=False)
class Shot:
    """The readings of one discharge.

    Attributes
    ----------
    time : (times,) in s, strictly increasing.
    values : (times, channels) in each instrument's SI unit; NaN where missing.
    channels : the names of the columns of `values`, as in `Machine.channels`.
    dead : channels that are empty or flat all shot. Their values are NaN.
    name : the file's name.
    emission_unit : the unit of the emission chords, if the header states one.
    raw : like `values`, before faults were mended and channels held out. By default, `values`.
    held_out : channels that the fit must predict without seeing. Their values are NaN.
    jumps : the fringe jumps repaired: chord, time, fringes, probability.
    faults : other faults found: channel, kind, start, stop, size.
    """

    time: np.ndarray
    values: np.ndarray
    channels: tuple[str, ...]
    dead: tuple[str, ...] = ()
    name: str = "shot"
    emission_unit: str | None = None
    raw: np.ndarray = field(default_factory=lambda: np.empty(0))
    held_out: tuple[str, ...] = ()
    jumps: pd.DataFrame = field(default_factory=lambda: _no_rows(JUMPS))
    faults: pd.DataFrame = field(default_factory=lambda: _no_rows(FAULTS))

    def __post_init__(self) -> None:
        if self.raw.shape != self.values.shape:
            object.__setattr__(self, "raw", self.values)


def _no_rows(types: dict[str, type]) -> pd.DataFrame:
    return pd.DataFrame({name: pd.Series(dtype=kind) for name, kind in types.items()})


def read_shot(path: str | os.PathLike[str], machine: Machine) -> Shot:
    """Read the machine's channels from a shot file. Raises InputError if it cannot be used."""
    path = Path(path)
    with open_text(path, "shot file", MAX_BYTES) as file:
        header, read_ahead = read_header(path, file, ["time", *machine.channels])
        clock, columns = _find_columns(header, machine)
        factors = [_factor(header, clock, lambda unit: conversion(unit, SECONDS))]
        for instrument, span in machine.spans:
            factors += [_factor(header, column, instrument.to_si) for column in columns[span]]
        emission_unit = _emission_unit(header, machine, columns)
        numbers, lines = read_numbers(header, chain(read_ahead, file), [clock, *columns])

    _check_time(header, clock, numbers[:, 0], lines)
    with np.errstate(over="ignore"):
        numbers *= factors
    numbers[np.isinf(numbers)] = np.nan
    time, values = numbers[:, 0].copy(), numbers[:, 1:]

    is_dead = np.concatenate([_dead(values[:, span]) for _, span in machine.spans])
    values[:, is_dead] = np.nan
    if is_dead[: sum(len(instrument.names) for instrument in machine.line_instruments)].all():
        raise InputError(
            f"{path}: no chord or beam has any reading, so there is nothing to reconstruct from. "
            "Check that the export holds the data."
        )
    _check_transmissions(header, machine, columns, values)
    _check_sizes(header, machine, columns, values, lines)
    dead = tuple(name for name, flag in zip(machine.channels, is_dead, strict=True) if flag)
    return Shot(time, values, machine.channels, dead, path.name, emission_unit)


def _find_columns(header: Header, machine: Machine) -> tuple[Column, list[Column]]:
    """The time column and the channels' columns."""
    clock = header.find("time")
    if clock is None:
        cause = "there is no time column. Head it `time [s]`, or with ms, us or ns"
        raise header.error(cause, header.line)
    found = {name: header.find(name) for name in machine.channels}
    if missing := [name for name, column in found.items() if column is None]:
        listing = ", ".join(map(repr, missing[:8]))
        if len(missing) > 8:
            listing += f" and {len(missing) - 8} more"
        near = header.near(missing[0], taken=["time", *machine.channels])
        guess = f"Is {missing[0]!r} the column {' or '.join(map(repr, near))}? " if near else ""
        cause = (
            f"the header is missing the machine's channel{'s' * (len(missing) > 1)} {listing}. "
            f"{guess}Make the names agree, or set `enabled = false` in the machine file"
        )
        raise header.error(cause, header.line)
    return clock, [column for column in found.values() if column is not None]


def _factor(header: Header, column: Column, to_si: Callable[[str], float]) -> float:
    try:
        return to_si(column.unit)
    except ValueError as error:
        raise header.error(str(error), header.line, column) from None


def _emission_unit(header: Header, machine: Machine, columns: list[Column]) -> str | None:
    if machine.emission is None:
        return None
    stated = [column for column in columns[: len(machine.emission.names)] if column.unit]
    for column in stated:
        if column.unit != stated[0].unit:
            cause = f"its unit differs from {stated[0].heading!r}. Give emission in one unit"
            raise header.error(cause, header.line, column)
    return stated[0].unit if stated else None


def _check_time(header: Header, clock: Column, time: np.ndarray, lines: np.ndarray) -> None:
    if len(time) < 2:
        raise InputError(
            f"{header.path}: a shot needs at least 2 rows of readings, and this has {len(time)} "
            f"below the header on line {header.line}. Export a longer stretch."
        )
    if not np.isfinite(time).all():
        cause = "the time is missing. Fill it in, or delete the row"
        raise header.error(cause, lines[np.isfinite(time).argmin()], clock)
    if (stalls := np.flatnonzero(np.diff(time) <= 0)).size:
        row = stalls[0] + 1
        now, before = (f"{value:.12g} {clock.unit}" for value in time[[row, row - 1]])
        cause = f"time runs backwards, from {before} to {now}. Sort the rows, one shot to a file"
        if time[row] == time[row - 1]:
            cause = f"the time {now} repeats. Delete the repeat, or save times with more digits"
        raise header.error(cause, lines[row], clock)


def _dead(values: np.ndarray) -> np.ndarray:
    """Which of one instrument's channels are empty, or flat while another varies, or all zero."""
    spread = np.fmax.reduce(values) - np.fmin.reduce(values)
    return np.isnan(spread) | ((spread == 0) & (spread > 0).any()) | ~np.nan_to_num(values).any()


def _check_sizes(
    header: Header, machine: Machine, columns: list[Column], values: np.ndarray, lines: np.ndarray
) -> None:
    for instrument, span in machine.spans:
        for row, index in np.argwhere(np.abs(values[:, span]) > instrument.largest)[:1]:
            cause = (
                f"{values[:, span][row, index]:.4g} {instrument.unit} is no real reading. If it "
                "stands for a missing one, leave the cell empty; otherwise check the unit"
            )
            raise header.error(cause, lines[row], columns[span][index])


def _check_transmissions(
    header: Header, machine: Machine, columns: list[Column], values: np.ndarray
) -> None:
    for name in machine.shine_through.names if machine.shine_through else ():
        index = machine.channels.index(name)
        readings = values[np.isfinite(values[:, index]), index]
        if readings.size and (median := np.median(readings)) > MAX_TRANSMISSION:
            cause = (
                f"a transmitted fraction cannot be {median:.3g}, this column's median. Write [%] "
                "after the name if it is a percentage, or divide by the signal with no plasma"
            )
            raise header.error(cause, header.line, columns[index])
