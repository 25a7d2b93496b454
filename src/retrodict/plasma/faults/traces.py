"""Repair fringe jumps in traces that come without a machine."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from retrodict.errors import InputError
from retrodict.plasma.faults.evidence import MOST_LINES, Lines
from retrodict.plasma.faults.fringes import Jump, repair
from retrodict.plasma.faults.glitches import Flaw, flat_stretches, leave_out
from retrodict.plasma.faults.series import block_means, spans
from retrodict.plasma.faults.wrapping import is_wrapped, unwrap
from retrodict.plasma.sampling_rate import unbroken
from retrodict.plasma.shot import FAULTS, JUMPS

MAX_READINGS = 200_000_000


def repair_fringes(traces: Any, fringe: ArrayLike | None = None) -> tuple[Any, pd.DataFrame]:
    """Find and repair the fringe jumps of interferometer traces, without their geometry.

    Parameters
    ----------
    traces : a DataFrame or Series whose index, or a column headed "time...", is the time; an
        array of (time, chord); or an xarray Dataset or DataArray with a "time" dimension.
        Give the chords in spatial order.
    fringe : one fringe in the traces' unit, for all chords or for each. Without it, offsets of
        any size above a twelfth of the signal are fitted.

    Returns
    -------
    The traces as they came but repaired, with NaN in ramps and wherever the count is doubtful;
    and a table of chord, time, fringes and probability. Without `fringe`, the column `fringes`
    is in the traces' unit. For an array, chords and times are indices.
    """
    table, rebuild = _opened(traces)
    values = _checked(table)
    fringes, jumps = _fringes(fringe, values.shape[1]), []
    bursts = unbroken(pd.to_numeric(table.index, errors="coerce").to_numpy(float))
    alive = np.flatnonzero(spans(values) > 0)
    for group in np.array_split(alive, -(-len(alive) // MOST_LINES)) if len(alive) else ():
        sizes = None if fringes is None else fringes[group]
        values[:, group], found = _repair_group(values[:, group], bursts, sizes)
        jumps += [jump._replace(column=group[jump.column]) for jump in found]
    return rebuild(values), jump_table(jumps, table.index.to_numpy(), list(table.columns))


def _opened(traces: Any) -> tuple[pd.DataFrame, Callable[[np.ndarray], Any]]:
    """The chords as a table indexed by time, and the way back to the form that they came in."""
    import xarray as xr

    if isinstance(traces, xr.Dataset | xr.DataArray):
        return _opened_xarray(traces)
    if isinstance(traces, pd.Series):
        return traces.to_frame(), lambda new: pd.Series(new[:, 0], traces.index, name=traces.name)
    if isinstance(traces, pd.DataFrame):
        clock = [name for name in traces if re.match(r"(time|t)(?![a-z0-9])", str(name).lower())][
            :1
        ]
        table = traces.set_index(clock) if clock else traces

        def rebuild(new: np.ndarray) -> pd.DataFrame:
            repaired = traces.copy()
            repaired[list(table.columns)] = new
            return repaired

        return table, rebuild
    array = np.ma.asarray(traces)
    if array.ndim not in (1, 2) or array.shape[-1] > max(len(array), MOST_LINES):
        raise InputError(
            f"traces has shape {array.shape}. Give a row for each time and a column for each "
            "chord; transpose it if need be."
        )
    return pd.DataFrame(array), lambda new: new.reshape(array.shape)


def _opened_xarray(traces: Any) -> tuple[pd.DataFrame, Callable[[np.ndarray], Any]]:
    if hasattr(traces, "data_vars"):
        names = [name for name, array in traces.items() if array.dims == ("time",)]
        if names:
            return traces[names].to_pandas()[names], lambda new: traces.assign(
                {name: traces[name].copy(data=new[:, k]) for k, name in enumerate(names)}
            )
    elif "time" in traces.dims and traces.ndim <= 2:
        upright = traces.transpose("time", ...)
        return pd.DataFrame(upright.to_pandas()), lambda new: upright.copy(
            data=new.reshape(upright.shape)
        ).transpose(*traces.dims)
    raise InputError(
        f"traces has the dimensions {list(traces.sizes)}. Give a DataArray over 'time' and the "
        "chords, or a Dataset with one variable over 'time' for each chord."
    )


def _checked(table: pd.DataFrame) -> np.ndarray:
    if not (len(table) >= 4 and 0 < table.size <= MAX_READINGS and table.columns.is_unique):
        raise InputError(
            f"traces has {len(table)} times and {table.shape[1]} chords. Give 4 times or more, "
            f"chords with distinct names, and at most {MAX_READINGS:,} readings."
        )
    if not (table.index.is_monotonic_increasing and table.index.is_unique):
        raise InputError("The traces' times do not rise. Sort them, and drop repeats and blanks.")
    try:
        values = table.to_numpy(dtype=float, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(f"traces must hold numbers alone: {error}. Drop other columns.") from None
    return np.where(np.isfinite(values), values, np.nan)


def _fringes(fringe: ArrayLike | None, chords: int) -> np.ndarray | None:
    if fringe is None:
        return None
    sizes = np.asarray(fringe)
    usable = sizes.dtype.kind in "iuf" and sizes.shape in ((), (chords,))
    if not (usable and (np.isfinite(sizes) & (sizes > 0)).all()):
        raise InputError(
            f"fringe is {fringe!r}. Give a positive number in the traces' unit (2π for a phase in "
            f"radians), or one for each of the {chords} chords, or leave it out."
        )
    return np.broadcast_to(sizes.astype(float), chords)


def _repair_group(
    values: np.ndarray, bursts: list[range], fringes: np.ndarray | None
) -> tuple[np.ndarray, list[Jump]]:
    """The repaired values (time, chord), and their jumps. Columns side by side are neighbours."""
    units = rough_unit(values) if fringes is None else fringes
    turns = values / units
    if fringes is not None and (wrapped := is_wrapped(turns, bursts)).any():
        for span in unwrap(turns, wrapped):
            if span.start:  # Its counts cannot even be related to those before it.
                turns[span, wrapped] = np.nan
        values = np.where(wrapped, turns * units, values)
    # Phase may fall as the density rises.
    sign = np.sign(np.median(np.nansum(turns, axis=0))) or 1.0
    turns *= sign
    leave_out(turns, flat_stretches(turns, 0.0))
    apart = np.subtract.outer(*[np.arange(len(units))] * 2)
    narrow, broad = (np.exp(-((apart / length) ** 2) / 2) for length in (1, 2))
    lines = Lines(len(units), fringes is not None, narrow, broad)
    offsets, jumps, flaws = repair(turns, bursts, lines)
    repaired = values - sign * offsets * units
    leave_out(repaired, flaws)
    scale = sign * (units[0] if fringes is None else 1.0)
    return repaired, [jump._replace(size=jump.size * scale) for jump in jumps]


def rough_unit(values: np.ndarray) -> np.ndarray:
    """What stands in for each chord's unknown fringe: a sixth of a large signal."""
    peaks = np.nan_to_num(np.fmax.reduce(np.abs(block_means(values, 4))))
    return np.full(len(peaks), np.quantile(peaks, 0.75, method="nearest") / 6 or 1.0)


def jump_table(jumps: list[Jump], time: np.ndarray, names: Sequence[Any]) -> pd.DataFrame:
    ordered = sorted(jumps, key=lambda jump: (jump.sample, jump.column))
    rows = [(names[column], time[sample], *rest) for column, sample, *rest in ordered]
    # Traces keep their own kinds of names and times.
    kinds = {"chord": pd.Index(names).dtype, "time": time.dtype}
    return pd.DataFrame(rows, columns=list(JUMPS)).astype(JUMPS | kinds)


def fault_table(flaws: list[Flaw], time: np.ndarray, names: Sequence[str]) -> pd.DataFrame:
    """`start` and `stop` are the times of the first and last samples concerned."""
    ordered = sorted(flaws, key=lambda flaw: (flaw.times.start, flaw.column))
    rows = [(names[c], kind, time[t.start], time[t.stop - 1], size) for c, kind, t, size in ordered]
    return pd.DataFrame(rows, columns=list(FAULTS)).astype(FAULTS)
