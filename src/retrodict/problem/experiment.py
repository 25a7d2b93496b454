"""One of several experiments that a model explains together."""

import copy
import reprlib
import zlib
from collections.abc import Collection, Mapping
from typing import Any, Self

import numpy as np

from retrodict.errors import InputError
from retrodict.problem.arrays import Array, Data, check_name, real_array
from retrodict.problem.groups import checked_data, grouped
from retrodict.problem.noise import Noise
from retrodict.runtime.calls import Request


class Experiment:
    """Data that were measured under one set of conditions.

    Parameters
    ----------
    data, noise
        As for `Problem`. Experiments may differ in length.
    conditions
        Numbers, strings or arrays that reach the model in `p`, beside the parameters.
    prior
        Parameters of this experiment alone. The model and the noise know them by their plain
        names, and results as "experiment.name".
    """

    def __init__(
        self,
        *,
        data: Data,
        noise: Noise | None = None,
        conditions: Mapping[str, Any] | None = None,
        prior: Mapping[str, Any] | None = None,
    ) -> None:
        self.data = checked_data(data)
        self.noise = checked_noise("Experiment(noise)", noise)
        self.conditions = checked_conditions("Experiment(conditions)", conditions)
        self.prior = _named("Experiment(prior)", prior, "{'offset': rd.normal(0, 1)}")


class Trial:
    """An experiment within its problem, which has one unnamed trial if it has no experiments.

    `names` maps the names by which the model and the noise know parameters to those of the whole
    problem, and `groups` does so for the groups of data.
    """

    def __init__(
        self, name: str | None, experiment: Experiment | None, common: Collection[str]
    ) -> None:
        self.name, self.noise = name, experiment.noise if experiment else None
        self.place = "" if name is None else f" in experiment {name!r}"
        own = experiment.prior if experiment else {}
        self.conditions = experiment.conditions if experiment else {}
        self.data: Data = experiment.data if experiment else None
        self.names = {key: key for key in common} | {key: f"{name}.{key}" for key in own}
        self.prior = {self.names[key]: prior for key, prior in own.items()}
        self.groups = {group: self.label(group) for group in grouped(self.data)}
        self.has_fitted = False  # Whether its model has ever given the data's shape.
        refuse_repeats(f"experiments[{name!r}]", [*common, *own, *self.conditions])

    def label(self, group: str | None) -> str | None:
        """The whole problem's name for one of its groups."""
        return ".".join(filter(None, (self.name, group))) or None

    def share(self, data: Data) -> Data:
        """Its own part of the whole problem's data, as its model returns it."""
        groups = {group: grouped(data)[whole] for group, whole in self.groups.items()}
        return groups.get(None, groups)

    def noise_arguments(self) -> dict[Any, dict[str, Any]]:
        """The arguments of its noise, with the whole problem's names for groups and parameters."""
        found = self.noise.by_group(list(self.groups), self.names) if self.noise else {}
        return {self.groups[group]: arguments for group, arguments in found.items()}

    def under(self, conditions: dict[str, Any]) -> Self:
        """The same experiment with some conditions changed."""
        other = copy.copy(self)
        other.conditions = self.conditions | conditions
        refuse_repeats("predict(conditions)", [*self.names, *other.conditions])
        return other

    def visible(self, parameters: Mapping[str, Array], withheld: set[str]) -> dict[str, Array]:
        """The parameters that its model receives."""
        return {key: parameters[name] for key, name in self.names.items() if name not in withheld}

    def request(
        self, parameters: Mapping[str, Array], withheld: set[str], size: int, seeds: Array
    ) -> Request:
        """Its runs for a batch of `size` points, with seeds that no other experiment gets."""
        visible = self.visible(parameters, withheld)
        if seeds is None and not visible:  # Then only the seeds can count the runs.
            seeds = np.arange(size)
        if seeds is not None and self.name is not None:
            seeds = np.asarray(seeds) ^ zlib.crc32(self.name.encode())
        return Request(visible, self.conditions, seeds)


def checked_noise(place: str, noise: object) -> Noise | None:
    if noise is None or isinstance(noise, Noise):
        return noise
    raise InputError(f"{place}: received {reprlib.repr(noise)}. Give rd.Noise(constant=...).")


def checked_conditions(place: str, conditions: object) -> dict[str, Any]:
    """A copy in which whole numbers stay whole and lists have become arrays."""
    checked = _named(place, conditions, "{'load': 5}")
    for name, value in checked.items():
        if not isinstance(value, str):
            real_array(f"{place}[{name!r}]", value)
            checked[name] = np.array(value) if np.ndim(value) else np.asarray(value).item()
    return checked


def refuse_repeats(place: str, names: list[Any]) -> None:
    if repeated := [name for index, name in enumerate(names) if name in names[:index]]:
        raise InputError(
            f"{place}: the name {repeated[0]!r} stands for two things. Give parameters, "
            "conditions and groups of data names of their own."
        )


def _named(place: str, values: object, example: str) -> dict[str, Any]:
    if values is None:
        return {}
    if not isinstance(values, Mapping):
        raise InputError(f"{place}: received {reprlib.repr(values)}. Give a dict like {example}.")
    for name in values:
        check_name(place, name)
    return dict(values)
