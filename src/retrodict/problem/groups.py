"""Data and predictions as named groups of arrays. A lone array is the group None."""

import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from retrodict.errors import InputError
from retrodict.problem.arrays import Array, Data, check_name, namespace, real_array


def by_group(place: str, values: Data, data: Data) -> dict[Any, Array]:
    """Arrays by group, in the data's order. Shapes must match exactly, never broadcast."""
    expected, given = grouped(data), grouped(values)
    if given.keys() != expected.keys():
        raise InputError(
            f"{place}: is {_structure(given)}, but the problem's data is "
            f"{_structure(expected)}. Give the same structure."
        )
    arrays = {name: real_values(place + label(name), given[name]) for name in expected}
    for name, array in arrays.items():
        if array.shape != expected[name].shape:
            raise InputError(
                f"{place}{label(name)}: has shape {array.shape}, but the problem's data has "
                f"shape {expected[name].shape}. Give one value for each datum."
            )
    return arrays


def flatten(means: dict[Any, Array], reported: dict[Any, Array]) -> tuple[Array, Array | None]:
    """Groups end to end, and likewise their variances if any group reports them."""
    xp = namespace(*means.values(), *reported.values())
    values = xp.concatenate([mean.ravel() for mean in means.values()])
    if not reported:
        return values, None
    variances = [reported.get(name, np.zeros(mean.shape)).ravel() for name, mean in means.items()]
    return values, xp.concatenate(variances)


def checked_data(data: Data) -> Data:
    if not isinstance(data, Mapping):
        return real_array("data", data, missing=True)
    if not data:
        raise InputError("data: received an empty dict. Give at least one group.")
    for name in data:
        check_name("data", name)
    return {name: real_array(f"data[{name!r}]", data[name], missing=True) for name in data}


def real_values(place: str, value: Any) -> Array:
    xp = namespace(*value) if isinstance(value, list | tuple) else namespace(value)
    array = xp.asarray(value)
    if array.dtype.kind not in "biuf":
        raise InputError(f"{place}: received {reprlib.repr(value)}. Give real numbers.")
    return array


def grouped(values: Data) -> Mapping[Any, Array]:
    return values if isinstance(values, Mapping) else {None: values}


def _structure(groups: Mapping[Any, Array]) -> str:
    return "one array" if None in groups else f"a dict with the keys {list(groups)}"


def label(group: str | None) -> str:
    return "" if group is None else f"[{group!r}]"


def describe_datum(data: Data, position: int) -> str:
    """The datum at a position of the flat data, as data['group'][index]."""
    for name, values in grouped(data).items():
        if position < values.size:
            index = [int(i) for i in np.unravel_index(position, values.shape)]
            return f"data{label(name)}{index or ''}"
        position -= values.size
    raise IndexError(position)
