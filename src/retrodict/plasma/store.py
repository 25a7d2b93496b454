"""The files of a plasma run: one netCDF file for each block of times, written in order."""

from collections.abc import Iterable
from pathlib import Path

import h5py
import numpy as np
import xarray as xr
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from retrodict.runtime.folder import atomic

Piece = dict[str, np.ndarray]
"""One window's arrays by name: those in `DRAWN` start with (draw, time), the rest with time."""

DRAWN = {
    "coefficients": "term",
    "centre": "axis",
    "mode_amplitude": "mode",
    "mode_phase": "mode",
    "mode_frequency": "mode",
}
_FLAGS = ("mixed", "fits", "free_form", "left_out")  # netCDF stores them as bytes.
_MATCHED_TOGETHER = 1000  # Assignment is cubic in the draws, so more are matched in groups.


def block_path(folder: Path, index: int) -> Path:
    return folder / "blocks" / f"{index:05d}.nc"


def read_block(folder: Path, index: int, names: Iterable[str], times: slice) -> Piece:
    """Some of a block's arrays, at some of its times. h5py opens a file far faster than xarray."""
    with h5py.File(block_path(folder, index)) as block:
        return {
            name: block[name][:, times]
            if name in DRAWN
            else block[name][times].astype(bool if name in _FLAGS else block[name].dtype)
            for name in names
        }


def stored_draws(folder: Path, index: int) -> int:
    """How many draws a block holds; 0 if it is not written."""
    if not block_path(folder, index).exists():
        return 0
    return len(read_block(folder, index, ["centre"], slice(1))["centre"])


def write_block(folder: Path, index: int, pieces: list[Piece]) -> None:
    """Write a block, with its draws ordered to continue those of the block before."""
    before = read_block(folder, index - 1, DRAWN, slice(-1, None)) if index else None
    for piece in pieces:
        if before is not None:
            order = _continuation(_traits(before, -1), _traits(piece, 0))
            piece.update({name: piece[name][order] for name in DRAWN})
        before = piece
    terms = max(piece["coefficients"].shape[2] for piece in pieces)
    for piece in pieces:
        missing = terms - piece["coefficients"].shape[2]
        piece["coefficients"] = np.pad(piece["coefficients"], ((0, 0), (0, 0), (0, missing)))
    variables: dict[str, tuple] = {}
    for name in pieces[0]:
        values = np.concatenate([piece[name] for piece in pieces], axis=int(name in DRAWN))
        if name in DRAWN:
            variables[name] = ("draw", "time", DRAWN[name]), values.astype(np.float32)
        else:
            variables[name] = ("time", "channel")[: values.ndim], values
    block_path(folder, index).parent.mkdir(exist_ok=True)
    with atomic(block_path(folder, index)) as temporary:
        xr.Dataset(variables).to_netcdf(temporary, engine="h5netcdf")


def _traits(piece: Piece, time: int) -> np.ndarray:
    """What should carry over a seam, (draw, trait): above all, the direction of strong modes."""
    amplitude = piece["mode_amplitude"][:, time]
    direction = np.sign(piece["mode_frequency"][:, time])
    return np.hstack([piece["centre"][:, time], amplitude, 10 * amplitude * direction])


def _continuation(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """The order of `after` that puts it closest to `before`. Reordering changes no statistic."""
    groups = np.array_split(np.arange(len(after)), -(-len(after) // _MATCHED_TOGETHER))
    costs = ((rows, cdist(before[rows], after[rows], "sqeuclidean")) for rows in groups)
    return np.concatenate(
        [rows[linear_sum_assignment(np.nan_to_num(cost))[1]] for rows, cost in costs]
    )
