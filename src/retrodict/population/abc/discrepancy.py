"""How far a simulation lies from the data, and the summaries on which that depends."""

import re
import reprlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from scipy import special

from retrodict.errors import InputError
from retrodict.problem.arrays import Data
from retrodict.problem.groups import by_group, grouped, label

Distance: TypeAlias = Callable[[Data, Data], Any]
Summaries: TypeAlias = Callable[[Data], Any]

FEW = 10  # Outputs that are taken to be summaries already.
_QUANTILES = 0.2, 0.4, 0.6, 0.8
_LANDMARKS = 12
_KERNELS = 200


def moments(x: np.ndarray) -> np.ndarray:
    return np.array([x.mean(), x.std()])


def quantiles(x: np.ndarray) -> np.ndarray:
    return np.quantile(x, _QUANTILES)


def gaussian(x: np.ndarray, y: np.ndarray) -> float:
    return _relative(moments(x), moments(y), x.std())


def quantile(x: np.ndarray, y: np.ndarray) -> float:
    return _relative(quantiles(x), quantiles(y), x.std())


def kullback_leibler(x: np.ndarray, y: np.ndarray) -> float:
    """KL(x‖y), between Gaussian kernel densities."""
    if not x.std():
        return np.inf
    margin = 4 * _bandwidth(x)
    grid = np.linspace(x.min() - margin, x.max() + margin, 128)
    own, other = _log_density(grid, x), _log_density(grid, y)
    return max(float(special.softmax(own) @ (own - other)), 0.0)


# Each compares two samples, and has the summaries that a regression can use in its place.
_SAMPLES: dict[str, tuple[Callable[..., float], Callable[[np.ndarray], np.ndarray]]] = {
    "gaussian": (gaussian, moments),
    "quantile": (quantile, quantiles),
    "kullback_leibler": (kullback_leibler, moments),
}
_SPELLINGS = {
    "sum_of_squares": "sumofsquares sumsquares sumofsquarederrors squares squared sse ssq ss",
    "gaussian": "gaussian gauss normal",
    "quantile": "quantile quantiles",
    "kullback_leibler": "kullbackleibler kl kld kldivergence",
}


@dataclass(frozen=True)
class Discrepancy:
    """A named or a user's `measure`, against the `data`. Both sides first pass `summaries`."""

    measure: str | Distance
    data: Data
    summaries: Summaries | None = None

    @classmethod
    def of(cls, given: object, data: Data, summaries: Summaries | None) -> "Discrepancy":
        """Check all that can be checked before a run is spent."""
        made = cls(given if callable(given) else _name(given), data, summaries)
        made = cls(made.measure, made.prepare(data), summaries)
        for group, values in grouped(made.data).items():
            if made.measure in [*_SAMPLES] and len(np.unique(_present(values))) < 2:
                raise InputError(
                    f"data{label(group)}: has fewer than two different values, but the "
                    f'{made.measure} discrepancy compares samples. Use "sum_of_squares".'
                )
        return made

    @property
    def size(self) -> int:
        """The count of numbers that are compared."""
        return len(_present(_flat(self.data)))

    def prepare(self, output: Data) -> Data:
        """What is kept of a simulation, and compared."""
        if self.summaries is None:
            return output
        groups = {
            name: np.asarray(values, dtype=float)
            for name, values in grouped(self.summaries(output)).items()
        }
        return groups.get(None, groups)

    def __call__(self, simulated: Data) -> float:
        return self._between(simulated, self.data)

    def flat(self, simulated: Data) -> np.ndarray | None:
        """A simulation in the order of the flat data, or None if it is shaped otherwise."""
        given, data = grouped(simulated), grouped(self.data)
        if {n: v.shape for n, v in given.items()} != {n: v.shape for n, v in data.items()}:
            return None
        return _flat({name: given[name] for name in data})

    def describer(self, examples: Sequence[Data]) -> Callable[[Data], np.ndarray] | None:
        """A function for numbers that are equal where the discrepancy is zero, if there is one."""
        if self.measure in [*_SAMPLES]:
            describe = _SAMPLES[str(self.measure)][1]
            return lambda x: np.concatenate(
                [describe(own) for own, _ in self._samples(x, self.data)]
            )
        if any(self.flat(example) is None for example in examples):
            return None
        if self.measure == "sum_of_squares" or self.size <= FEW:
            seen = ~np.isnan(_flat(self.data))
            return lambda x: _flat(by_group("model output", x, self.data))[seen]
        return self._trilateration(examples)

    def _trilateration(self, examples: Sequence[Data]) -> Callable[[Data], np.ndarray]:
        """Locate a simulation by its distances from others, whatever the user's measure looks at.

        Under a Euclidean distance between hidden summaries, differences of squared distances are
        linear in those summaries. The measure may be squared already, so both powers are tried.
        """
        landmarks = [self.data, *examples[:_LANDMARKS]]

        def distances(x: Data) -> np.ndarray:
            return np.array([self._between(x, landmark) for landmark in landmarks])

        def differences(rows: np.ndarray, power: int) -> np.ndarray:
            return rows[..., 1:] ** power - rows[..., :1] ** power

        def spread(power: int) -> float:
            values = np.linalg.svd(differences(table, power), compute_uv=False)
            return float(values[len(values) // 2 :].sum() / (values.sum() + 1e-300))

        table = np.nan_to_num([distances(x) for x in examples[-40:]], posinf=0.0)
        power = min((1, 2), key=spread)
        return lambda x: differences(distances(x), power)

    def _between(self, x: Data, y: Data) -> float:
        if self.measure == "sum_of_squares":
            differences = _flat(by_group("model output", x, y)) - (data := _flat(y))
            return float(np.square(differences[~np.isnan(data)]).sum())
        if isinstance(self.measure, str):
            parts = [_SAMPLES[self.measure][0](*pair) for pair in self._samples(x, y)]
            return float(
                sum(parts) if self.measure == "kullback_leibler" else np.linalg.norm(parts)
            )
        # Copies, since a function that sorts its arguments would spoil later comparisons.
        value = self.measure(_copied(x), _copied(y))
        if np.size(value) != 1 or np.asarray(value).dtype.kind not in "biuf":
            raise InputError(
                f"Problem(discrepancy): returned {reprlib.repr(value)}. Return one number, which "
                "is smaller for a better match."
            )
        return float(np.asarray(value).item())

    def _samples(self, x: Data, y: Data) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each group as two samples, which may differ in size."""
        own, data = grouped(x), grouped(y)
        if own.keys() != data.keys():
            by_group("model output", x, y)
        return [(np.ravel(own[name]), _present(values)) for name, values in data.items()]


def _name(given: object) -> str:
    plain = re.sub("[^a-z]", "", given.lower()) if isinstance(given, str) else None
    for name, spellings in _SPELLINGS.items():
        if plain in spellings.split():
            return name
    raise InputError(
        f"Problem(discrepancy): received {reprlib.repr(given)}. Give one of {[*_SPELLINGS]}, or a "
        "function of (simulated, data)."
    )


def _relative(x: np.ndarray, y: np.ndarray, sd: float) -> float:
    # A mean or a quantile near zero has no relative error, so the sd is the least divisor.
    return float(np.linalg.norm((x - y) / np.maximum(np.abs(x), sd + 1e-300)))


def _bandwidth(x: np.ndarray) -> float:
    return float(1.06 * x.std() * min(len(x), _KERNELS) ** -0.2)


def _log_density(grid: np.ndarray, x: np.ndarray) -> np.ndarray:
    width = _bandwidth(x)
    if len(x) > _KERNELS:
        x = np.sort(x)[((np.arange(_KERNELS) + 0.5) * len(x) / _KERNELS).astype(int)]
    terms = -np.square((grid[:, None] - x) / width) / 2
    top = terms.max(axis=1)
    return top + np.log(np.exp(terms - top[:, None]).mean(axis=1) / width)


def _flat(values: Data) -> np.ndarray:
    return np.concatenate(list(grouped(values).values()), axis=None)


def _present(values: np.ndarray) -> np.ndarray:
    return values[~np.isnan(values)]


def _copied(values: Data) -> Data:
    groups = {name: np.array(array) for name, array in grouped(values).items()}
    return groups.get(None, groups)
