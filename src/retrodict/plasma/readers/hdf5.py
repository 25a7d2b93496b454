"""HDF5, and the formats built on it: netCDF-4 and MATLAB 7.3."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import h5py
import numpy as np

from retrodict.errors import InputError
from retrodict.plasma.readers.array import Array, check_count, known_attributes

_BARE_DIMENSION = b"This is a netCDF dimension but not"  # Its dataset holds only zeros.


def read(path: Path, stack: ExitStack) -> Iterator[Array]:
    """The file's datasets. Links to other files are not followed."""
    if not h5py.is_hdf5(path):
        raise InputError(
            f"{path}: is not HDF5, netCDF or MATLAB 5 to 7.3. Check that the file is whole, "
            "and that its name ends as its format asks."
        )
    file = stack.enter_context(h5py.File(path, "r"))
    names: list[str] = []

    def visit(name: str, link: object) -> None:
        if not isinstance(link, h5py.ExternalLink) and not name.startswith("#"):  # MATLAB's own
            names.append(name)
            check_count(path, len(names))

    file.visititems_links(visit)
    datasets = {name: item for name in names if isinstance(item := file.get(name), h5py.Dataset)}
    # Asked for its name, a dataset that was reached by a reference searches the whole file.
    scales = {item.id: name.rpartition("/")[2] for name, item in datasets.items() if item.is_scale}
    for name, dataset in datasets.items():
        if not (dataset.id in scales and _BARE_DIMENSION in _attribute(dataset, "NAME")):
            yield _array(str(path), tuple(name.split("/")), dataset, scales)


def _attribute(dataset: h5py.Dataset, key: str) -> bytes:
    value = dataset.attrs.get(key, b"")
    return value if isinstance(value, bytes) else str(value).encode()


def _array(file: str, path: tuple[str, ...], dataset: h5py.Dataset, scales: dict) -> Array:
    shape = dataset.shape or ()
    if _attribute(dataset, "MATLAB_class") == b"char":
        return Array(file, path, shape, np.dtype("U1"), lambda: _text(dataset))
    axes: tuple[str, ...] = ()
    if dataset.id in scales:
        axes = (scales[dataset.id],)
    elif "DIMENSION_LIST" in dataset.attrs:
        axes = tuple(scales.get(axis[0].id, "") if len(axis) else "" for axis in dataset.dims)
    attributes = known_attributes(dataset.attrs)
    return Array(file, path, shape, dataset.dtype, lambda: dataset[()], attributes, axes)


def _text(dataset: h5py.Dataset) -> str:
    return "".join(map(chr, dataset[()].ravel())).strip("\0")
