"""Groups of data with their noise, laid end to end as one flat vector."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from retrodict.problem.arrays import Array, Data
from retrodict.problem.correlated import Correlated
from retrodict.problem.correlation import blocks
from retrodict.problem.groups import grouped, label
from retrodict.problem.likelihood import Independent
from retrodict.problem.noise import Parameters


class Observations:
    """Checked `data`, and the arguments of `Noise` for each group that has noise.

    `typical` holds each parameter's prior median. Batches are NumPy arrays with a leading axis.
    """

    def __init__(self, data: Data, arguments: Mapping[Any, dict], typical: Parameters) -> None:
        self.data, self.arguments = data, arguments
        groups = grouped(data)
        self.flat = np.concatenate(list(groups.values()), axis=None)
        self.flat.flags.writeable = False
        ends = itertools.accumulate((values.size for values in groups.values()), initial=0)
        self.columns = dict(
            zip(groups, itertools.starmap(slice, itertools.pairwise(ends)), strict=True)
        )
        self.noise: dict[Any, Independent] = {}
        for name, given in arguments.items():
            kind = Correlated if given.keys() & {"covariance", "discrepancy"} else Independent
            self.noise[name] = kind(given, groups[name], typical, label(name))
            self.noise[name].check_positive(f"Noise{label(name)}", groups[name], typical)
        self.names = {name for noise in self.noise.values() for name in noise.names}

    def unflatten(self, values: np.ndarray) -> Data:
        """Flat values (..., m), shaped like the data."""
        groups = {
            name: values[..., self.columns[name]].reshape(values.shape[:-1] + group.shape)
            for name, group in grouped(self.data).items()
        }
        return self.like_data(groups)

    def like_data(self, groups: dict[Any, Array]) -> Data:
        return groups if isinstance(self.data, dict) else groups[None]

    def log_likelihoods(
        self, parameters: Parameters, values: np.ndarray, extra: Array, covariance: Array
    ) -> np.ndarray:
        total = np.zeros(len(values))
        for noise, columns in self._groups():
            more: Array = extra if extra is None else extra[..., columns]
            if covariance is not None:
                block = covariance[columns, columns]
                if noise.dof is None or isinstance(noise, Correlated):
                    noise = Correlated.widened(noise, block)
                else:  # Independent heavy tails must not turn into one joint tail.
                    more = np.diag(block) + (0.0 if more is None else more)
            for rows in blocks(len(values), columns.stop - columns.start):
                total[rows] += noise.log_likelihood(
                    values[rows, columns],
                    self.flat[columns],
                    {name: parameters[name][rows] for name in noise.names},
                    more[rows] if np.ndim(more) == 2 else more,
                )
        return total

    def variances(self, parameters: Parameters, values: np.ndarray) -> np.ndarray:
        total = np.empty(values.shape)
        for noise, columns in self._groups():
            total[:, columns] = noise.variances(values[:, columns], self.flat[columns], parameters)
        return total

    def draw(
        self,
        parameters: Parameters,
        values: np.ndarray,
        extra: np.ndarray | None,
        rng: np.random.Generator,
        *,
        repeat: bool = False,
    ) -> np.ndarray:
        """`values` (n, m) plus noise. A `repeat` of these measurements keeps their discrepancy."""
        noisy = np.array(values, dtype=float)
        for row, (noise, columns) in itertools.product(range(len(values)), self._groups()):
            noisy[row, columns] += noise.draw(
                values[row, columns],
                {name: parameters[name][row] for name in noise.names},
                rng,
                None if extra is None else extra[row, columns],
                self.flat[columns] if repeat else None,
            )
        return noisy

    def _groups(self) -> Iterator[tuple[Independent, slice]]:
        return ((noise, self.columns[name]) for name, noise in self.noise.items())
