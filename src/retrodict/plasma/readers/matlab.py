"""MATLAB files up to version 7. Those of version 7.3 are HDF5."""

import struct
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from scipy.io import loadmat

from retrodict.plasma.readers.array import Array, check_size

_HEADER_BYTES = 128
_COMPRESSED = 15


def read(path: Path, stack: ExitStack) -> Iterator[Array]:
    """The file's variables, with structs as groups. It can only be loaded whole."""
    check_size(path, sum(_declared_sizes(path)))
    return _arrays(str(path), (), loadmat(path, appendmat=False, simplify_cells=True))


def _declared_sizes(path: Path) -> Iterator[int]:
    """Each variable's unpacked size. `whosmat` would not see into structs."""
    with path.open("rb") as file:
        tag = struct.Struct("<II" if file.read(_HEADER_BYTES).endswith(b"IM") else ">II")
        while head := file.read(tag.size):
            kind, size = tag.unpack(head)
            end = file.tell() + size
            if kind == _COMPRESSED:
                _, size = tag.unpack(zlib.decompressobj().decompress(file.read(1024), tag.size))
            yield size
            file.seek(end)


def _arrays(file: str, path: tuple[str, ...], value: Any) -> Iterator[Array]:
    if isinstance(value, dict):
        for name, member in value.items():
            if not name.startswith("__"):
                yield from _arrays(file, (*path, name), member)
    elif isinstance(value, list):  # An array of structs, which MATLAB counts from 1.
        for count, member in enumerate(value, 1):
            yield from _arrays(file, (*path, str(count)), member)
    else:
        array = np.asarray(value)
        yield Array(file, path, array.shape, array.dtype, lambda: array)
