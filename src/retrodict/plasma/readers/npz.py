"""NumPy's .npz and .npy files. Pickled arrays are never loaded."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import IO
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy

from retrodict.plasma.readers.array import Array, check_count


def read(path: Path, stack: ExitStack) -> list[Array]:
    if path.suffix.lower() == ".npy":
        return [_array(path, path.stem, lambda: path.open("rb"))]
    archive = stack.enter_context(ZipFile(path))
    names = [name for name in archive.namelist() if name.endswith(".npy")]
    check_count(path, len(names))
    return [_array(path, name.removesuffix(".npy"), partial(archive.open, name)) for name in names]


def _array(path: Path, name: str, opened: Callable[[], IO[bytes]]) -> Array:
    with opened() as file:
        is_first = npy.read_magic(file) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0)(
            file
        )

    def load() -> np.ndarray:
        with opened() as file:
            return npy.read_array(file, allow_pickle=False)

    # Objects are pickles. As opaque values they are not even tried as text.
    dtype = np.dtype("V8") if dtype.kind == "O" else dtype
    return Array(str(path), tuple(name.split("/")), shape, dtype, load)
