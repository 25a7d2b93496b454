"""One HDF5 file for each block of times, holding its windows end to end.

h5py writes and opens these small files several times faster than a netCDF library would.
"""

import io
from pathlib import Path

import h5netcdf
import h5py
import numpy as np
import xarray as xr

from retrodict.runtime.folder import atomic

Piece = dict[str, np.ndarray]
"""One window's arrays by name. Any that are not listed below start with the times that it keeps."""

DRAWN = ("centre", "inventory", "mode_amplitude", "mode_phase", "mode_frequency")
"""(time, draw, component), in SI units, at all of a window's times: its margins too."""
SERIES = ("span", "amplitudes", "carrier", "clock", "basis", "scale")
"""What gives the field at any of its times; see `draws.of_window`."""
SUMMARY = "summary.nc"


def block_path(folder: Path, index: int) -> Path:
    return folder / "blocks" / f"{index:05d}.h5"


def written_blocks(folder: Path) -> list[int]:
    return sorted(int(file.stem) for file in folder.glob("blocks/[0-9]*.h5"))


def open_block(folder: Path, index: int) -> h5py.File:
    # A block never changes in place, and locks fail on some shared file systems.
    return h5py.File(block_path(folder, index), locking=False)


def stored_draws(folder: Path, index: int) -> int:
    """How many draws a block holds; 0 if it is not written, or was dropped."""
    if not block_path(folder, index).exists():
        return 0
    with open_block(folder, index) as block:
        return block["centre"].shape[1]


def write_block(folder: Path, index: int, pieces: list[Piece]) -> None:
    """Write a block. Processes may write a folder's blocks at once, and in any order."""
    image = io.BytesIO()
    with h5py.File(image, "w") as block:
        for number, piece in enumerate(pieces):
            block[f"amplitudes{number}"] = piece["amplitudes"]  # Their shapes differ.
        for name in sorted(pieces[0].keys() - {"amplitudes"}):
            block[name] = np.concatenate([piece[name] for piece in pieces])
    block_path(folder, index).parent.mkdir(exist_ok=True)
    (folder / SUMMARY).unlink(missing_ok=True)  # It describes the draws that are being replaced.
    _write_image(block_path(folder, index), image.getbuffer())


def write_dataset(path: Path, dataset: xr.Dataset) -> None:
    """Write netCDF. On a Dask worker, `to_netcdf` would ask the scheduler for a lock, and fail."""
    image = io.BytesIO()
    with h5netcdf.File(image, "w") as file:
        dataset.dump_to_store(xr.backends.H5NetCDFStore(file, mode="w", lock=False))
    _write_image(path, image.getbuffer())


def _write_image(path: Path, image: memoryview) -> None:
    """Write a file that was built in memory: HDF5 does not recover from a full disk."""
    with atomic(path) as temporary:
        temporary.write_bytes(image)
