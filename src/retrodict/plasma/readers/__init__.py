"""A shot's files. Each format's reader yields `Array`s, and one path leads on from there."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cached_property, partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from retrodict.errors import InputError
from retrodict.plasma.readers import dataset
from retrodict.plasma.readers.array import Array, check_count, readable

if TYPE_CHECKING:
    import xarray as xr

    from retrodict.plasma.readers.isolated import Reader

ShotSource: TypeAlias = "str | os.PathLike[str] | xr.Dataset"

_TEXT = (".csv", ".tsv", ".txt", ".dat")
SUFFIXES = (*_TEXT, ".h5", ".hdf5", ".hdf", ".nc", ".nc4", ".cdf", ".npz", ".npy", ".mat")
_HDF5 = b"\x89HDF\r\n\x1a\n"
_FRAGILE = ("hdf5", "matlab")  # Their compiled libraries trust the bytes that they are given.


def is_shot_file(path: Path) -> bool:
    """Whether a file's name is that of a format which can hold signals."""
    return path.suffix.lower() in SUFFIXES and not path.name.startswith(".")


class Files:
    """A shot's file, folder or Dataset, whose arrays can be read until `stack` closes.

    Attributes
    ----------
    place, name, stem : what to call it in messages, in results, and when its number is sought.
    arrays : those that can be listed without knowing which names are sought.
    """

    def __init__(self, shot: ShotSource, stack: ExitStack) -> None:
        self.arrays: list[Array] = []
        self._tables: list[Path] = []
        self._stack, self._is_folder = stack, False
        if isinstance(shot, str | os.PathLike):
            path = Path(shot)
            self._is_folder = path.is_dir()
            self.place, self.name = str(path), path.absolute().name
            self.stem = self.name if self._is_folder else path.stem
            for file in _members(path) if self._is_folder else [path]:
                self._open(file)
        elif hasattr(shot, "data_vars") and hasattr(shot, "variables"):
            self.place = "the Dataset"
            self.name = self.stem = str(shot.attrs.get("shot", "Dataset"))
            self.arrays = dataset.read(shot)
        else:
            raise InputError(
                f"shot: received a {type(shot).__name__}. Give a path or an xarray Dataset."
            )

    def columns(self, sought: Sequence[str]) -> Iterator[Array]:
        """The columns of its tables. The names sought tell their headers from titles."""
        # Not above, where an isolated reader would wait for them.
        from retrodict.files.table import NoHeader
        from retrodict.plasma.readers import table

        for path in self._tables:
            with suppress(*[NoHeader] * self._is_folder):  # A folder may hold notes too.
                yield from map(self._placed, table.read(path, sought))

    def _open(self, path: Path) -> None:
        if (reader := _reader(path)) is None:
            self._tables.append(path)
            return
        module = f"{__name__}.{reader}"  # Each has a slow import of its own.
        if reader in _FRAGILE:
            read = partial(self._isolated.read, module, path)
        else:
            read = partial(import_module(module).read, path, self._stack)
        with readable(path):
            self.arrays += map(self._placed, read())
        check_count(self.place, len(self.arrays))

    @cached_property
    def _isolated(self) -> "Reader":
        from retrodict.plasma.readers.isolated import Reader

        return Reader.borrowed(self._stack)

    def _placed(self, array: Array) -> Array:
        """In a folder a file is a group, unless it is one bare array."""
        file = Path(array.file)
        if self._is_folder and file.suffix.lower() != ".npy":
            return replace(array, path=(file.stem, *array.path))
        return array


def _members(folder: Path) -> list[Path]:
    with readable(folder):
        files = sorted(path for path in folder.iterdir() if is_shot_file(path) and path.is_file())
    check_count(folder, len(files))
    if not files:
        raise InputError(f"{folder}: holds no file that ends in {', '.join(SUFFIXES)}.")
    return files


def _reader(path: Path) -> str | None:
    """The module that reads a binary file. One suffix may stand for several formats."""
    try:
        with path.open("rb") as file:
            head = file.read(128)
    except OSError as error:
        raise InputError(
            f"{path}: cannot read the shot file: {error.strerror}. Check the path."
        ) from None
    if head[:4] in (b"CDF\x01", b"CDF\x02", b"CDF\x05"):
        return "netcdf"
    if head[124:128] in (b"\x00\x01IM", b"\x01\x00MI"):
        return "matlab"
    if path.suffix.lower() in (".npz", ".npy"):
        return "npz"
    # HDF5's mark may lie anywhere past a block of the user's.
    if head.startswith(_HDF5) or path.suffix.lower() in SUFFIXES[len(_TEXT) :]:
        return "hdf5"
    if head.startswith((b"PK\x03", b"\x1f\x8b")):
        raise InputError(f"{path}: is packed. Unpack an archive, or save a workbook as CSV.")
    return None
