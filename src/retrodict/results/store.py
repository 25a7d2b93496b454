"""The layout of a result's tree, and reading one from a file."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from retrodict.errors import InputError
from retrodict.problem.arrays import Data
from retrodict.problem.groups import grouped
from retrodict.results.answers import ANSWER, SUMMARY
from retrodict.runtime.folder import FORMAT, read_manifest

RESULT_FILE = "result.nc"
UNGROUPED = "y"


def dataset(arrays: Mapping[str, np.ndarray], coords: dict[str, np.ndarray]) -> xr.Dataset:
    """Label the leading axes by `coords`, and the rest name_dim_0, name_dim_1 and so on."""
    variables, labels = {}, dict(coords)
    for name, values in arrays.items():
        sizes = enumerate(np.shape(values)[len(coords) :])
        extra = {f"{name}_dim_{axis}": np.arange(size) for axis, size in sizes}
        variables[name] = xr.Variable([*coords, *extra], np.asarray(values))
        labels |= extra
    return xr.Dataset(variables, labels)


def named(data: Data) -> dict[str, np.ndarray]:
    """Data or a prediction under the variable names that a result file uses."""
    return {name or UNGROUPED: np.asarray(values) for name, values in grouped(data).items()}


def flat(group: xr.DataTree, names: Iterable[str]) -> np.ndarray:
    """A group's variables (chain, draw, ...) side by side, as (chain × draw, m)."""
    rows = group.sizes["chain"] * group.sizes["draw"]
    return np.hstack([group.data_vars[name].to_numpy().reshape(rows, -1) for name in names])


def from_frame(name: str, frame: pd.DataFrame) -> xr.Dataset:
    """A table's columns. What is not a number is stored as text."""
    index = [str(level) for level in frame.index.names if level is not None]
    columns = {}
    for column, series in (frame.reset_index() if index else frame).items():
        values = series.to_numpy()
        if values.dtype.kind not in "biuf":
            # HDF5 holds neither NUL nor lone surrogates, and a program's log may have both.
            text = (str(v).replace("\0", "").encode(errors="replace").decode() for v in values)
            values = np.array(list(text), dtype=object) if len(values) else np.zeros(0)
        columns[str(column)] = (f"{name}_dim_0", values)
    return xr.Dataset(columns, attrs={"index_columns": len(index)})


def to_frame(group: xr.DataTree) -> pd.DataFrame:
    frame = pd.DataFrame({name: values.to_numpy() for name, values in group.data_vars.items()})
    index = list(frame.columns[: group.attrs["index_columns"]])
    return frame.set_index(index) if index else frame


def read_tree(path: str | os.PathLike[str]) -> xr.DataTree:
    file = Path(path)
    if not file.exists():
        raise InputError(f"{path}: does not exist. Give a run folder or a result file.")
    if file.is_dir():
        file /= RESULT_FILE
        if not file.exists():
            if (kind := read_manifest(path)["kind"]) != "sample":
                remedy = "Call the function that made it again: it repeats no finished run."
                if kind == "plasma":
                    remedy = "Use retrodict.plasma.load."
                elif (file.parent / ANSWER).exists():
                    remedy = f"Its answer is in {ANSWER} and {SUMMARY} there."
                raise InputError(f"{path}: holds a {kind!r} run, not one of rd.sample. {remedy}")
            raise InputError(f"{path}: the run has no result yet. Run it again to finish it.")
    try:
        with xr.open_datatree(file, engine="h5netcdf") as opened:
            tree = opened.load()
    except (OSError, ValueError) as error:
        raise InputError(
            f"{file}: cannot be read as netCDF ({error}). Give a file written by Result.save."
        ) from error
    if tree.attrs.get("inference_library") != "retrodict" or "posterior" not in tree.children:
        raise InputError(f"{file}: is not a Retrodict result. Give a file written by Result.save.")
    if tree.attrs["format"] > FORMAT:
        raise InputError(
            f"{file}: has format {tree.attrs['format']}, and this version of Retrodict reads up "
            f"to format {FORMAT}. Upgrade Retrodict."
        )
    return tree
