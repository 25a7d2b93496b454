"""Classic netCDF."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
from scipy.io import netcdf_file

from retrodict.errors import InputError
from retrodict.plasma.readers.array import Array, known_attributes


def read(path: Path, stack: ExitStack) -> Iterator[Array]:
    """The file's variables, mapped into memory until they are asked for."""
    handle = stack.enter_context(path.open("rb"))
    if handle.read(4) == b"CDF\x05":
        raise InputError(f"{path}: CDF-5 is not read. Convert it with `nccopy -k nc4`.")
    handle.seek(0)
    file = netcdf_file(handle, mmap=True)
    stack.callback(_close, file)
    for name, variable in file.variables.items():
        data, axes = variable.data, variable.dimensions
        if data.dtype.kind == "S" and data.size and data.ndim:  # The last axis spells strings.
            data, axes = np.ascontiguousarray(data).view(f"S{data.shape[-1]}")[..., 0], axes[:-1]
        load, attributes = partial(np.array, data), known_attributes(vars(variable))
        name = name.encode("latin-1").decode(errors="replace")
        yield Array(str(path), (name,), data.shape, data.dtype, load, attributes, axes)


def _close(file: netcdf_file) -> None:
    with warnings.catch_warnings():  # The map is freed with the last array that refers to it.
        warnings.filterwarnings("ignore", "Cannot close a netcdf_file")
        file.close()
