"""An xarray Dataset."""

from typing import TYPE_CHECKING

import numpy as np

from retrodict.plasma.readers.array import Array, known_attributes

if TYPE_CHECKING:
    import xarray as xr


def read(dataset: "xr.Dataset") -> list[Array]:
    return [_array(str(name), variable) for name, variable in dataset.variables.items()]


def _array(name: str, variable: "xr.Variable") -> Array:
    attributes, axes = known_attributes(variable.attrs), tuple(map(str, variable.dims))
    if variable.dtype.kind == "m":
        variable = variable.to_base_variable().copy(data=variable.values / np.timedelta64(1, "s"))
        attributes = {"units": "s"}
    dtype = variable.dtype if isinstance(variable.dtype, np.dtype) else np.dtype(object)
    return Array("the Dataset", (name,), variable.shape, dtype, variable.to_numpy, attributes, axes)
