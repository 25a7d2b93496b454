"""`summary.nc`: the blocks joined into one table over time."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import xarray as xr

from retrodict.errors import InputError
from retrodict.plasma.machine import Machine
from retrodict.plasma.store import blocks
from retrodict.plasma.store.index import read_index
from retrodict.plasma.store.quantiles import describe
from retrodict.plasma.store.seams import Span, spans_of, stitch

_AXES = {"centroid": ("axis",), "centroid_covariance": ("axis", "other_axis")}
_SKIPPED = (*blocks.DRAWN, *blocks.SERIES)


def join(folder: Path) -> None:
    """Match the seams and work out the quantiles, once every block is written.

    The result depends only on the blocks, and stands until one of them is written again.
    """
    if (folder / blocks.SUMMARY).exists():
        return
    index = read_index(folder)
    if missing := _missing(folder, index):
        raise InputError(f"{folder}: {missing} times are still to do. Run it again to resume.")
    summary = _joined(folder, index).drop_vars(list(index.data_vars)).drop_attrs(deep=False)
    blocks.write_dataset(folder / blocks.SUMMARY, summary)


def keep_summaries(folder: Path) -> None:
    """Drop the draws of a finished run. Its quantiles, traces, diagnostics and events remain."""
    join(folder)
    for index in blocks.written_blocks(folder):
        blocks.block_path(folder, index).unlink()


def summarised(folder: Path) -> bool:
    """Whether the run is finished, and its draws have been dropped, or begun to be."""
    return (folder / blocks.SUMMARY).exists() and not blocks.block_path(folder, 0).exists()


def read_table(folder: Path) -> xr.Dataset:
    """The index with the summary. An unfinished run is joined in memory, as far as it goes."""
    if (folder / blocks.SUMMARY).exists():
        summary = xr.load_dataset(folder / blocks.SUMMARY, engine="h5netcdf")
        return read_index(folder).merge(summary, compat="override").assign_attrs(unfinished=0)
    if any(folder.glob("blocks/*.nc")):
        raise InputError(f"{folder}: is from before 0.3.0. Reconstruct the shot into a new folder.")
    if not blocks.written_blocks(folder):
        raise InputError(f"{folder}: no window is finished yet. Run the reconstruction again.")
    index = read_index(folder)
    table = _joined(folder, index)
    return table.assign_attrs(unfinished=index.sizes["time"] - table.sizes["time"])


def _missing(folder: Path, index: xr.Dataset) -> int:
    return int((~index["block"].isin(blocks.written_blocks(folder))).sum())


def _joined(folder: Path, index: xr.Dataset) -> xr.Dataset:
    machine = Machine.model_validate_json(index.attrs["machine"])
    spans, table = _records(folder, index)
    table = stitch(folder, spans, table, machine.wall_radius)
    return table.merge(describe(folder, table, machine.prior), compat="override")


def _records(folder: Path, index: xr.Dataset) -> tuple[list[Span], xr.Dataset]:
    """The written windows, and the index at their times with what they record of each."""
    written, owner = blocks.written_blocks(folder), index["block"].values
    spans: list[Span] = []
    records, draws = defaultdict(list), []
    for number, start in zip(written, np.searchsorted(owner, written).tolist(), strict=True):
        with blocks.open_block(folder, number) as block:
            spans += spans_of(number, start, block["span"][()])
            draws.append(block["centre"].shape[1])
            for name in block:
                if name.rstrip("0123456789") not in _SKIPPED:
                    records[name].append(block[name][()])
    sample = np.flatnonzero(np.isin(owner, written))
    variables = {
        name: (("time", *_AXES.get(name, ["channel"]))[: parts[0].ndim], np.concatenate(parts))
        for name, parts in records.items()
    }
    table = index.isel(time=sample).assign(variables | {"sample": ("time", sample)})
    # While a higher ESS is being reached, some blocks hold more draws than others.
    return spans, table.assign_coords(draw=np.arange(min(draws)))
