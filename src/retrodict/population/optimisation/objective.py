"""A user's function of a vector, or of a dict by name, run through the driver."""

import math
import reprlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from retrodict.errors import InputError
from retrodict.problem.arrays import real_array, require
from retrodict.report.runs import reported
from retrodict.results.answers import labels
from retrodict.runtime.driver import Driver, Request
from retrodict.runtime.folder import fingerprint
from retrodict.runtime.job import Job
from retrodict.runtime.model import Model, declared

_DECLARATIONS = ("vectorized", "stochastic", "version", "resources", "fingerprint")


@dataclass(frozen=True)
class Layout:
    """How the user's x lies in a flat vector. Unless it is `named`, it is one array called x."""

    shapes: dict[str, tuple[int, ...]]
    named: bool

    @classmethod
    def of(cls, place: str, x: Any) -> "Layout":
        if not isinstance(x, Mapping):
            return cls({"x": real_array(place, x).shape}, named=False)
        if not x or not all(isinstance(name, str) for name in x):
            raise InputError(f"{place}: received {reprlib.repr(x)}. Give values by name.")
        return cls({n: real_array(f"{place}[{n!r}]", v).shape for n, v in x.items()}, named=True)

    @property
    def labels(self) -> list[str]:
        return [label for name, shape in self.shapes.items() for label in labels(name, shape)]

    def flatten(self, place: str, x: Any) -> np.ndarray:
        given = Layout.of(place, x)
        if given != self:
            raise InputError(
                f"{place}: received {reprlib.repr(x)}. Give a value for each of "
                f"{reprlib.repr(self.labels)}, in a {'dict' if self.named else 'list'}."
            )
        parts = [x[name] for name in self.shapes] if self.named else [x]
        return np.concatenate(parts, axis=None, dtype=float)

    def split(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        ends = np.cumsum([math.prod(shape) for shape in self.shapes.values()])
        parts = zip(self.shapes.items(), np.split(rows, ends[:-1], axis=1), strict=True)
        return {name: part.reshape(len(rows), *shape) for (name, shape), part in parts}

    def unflatten(self, x: np.ndarray) -> Any:
        parts = {name: column[0] for name, column in self.split(x[None]).items()}
        return parts if self.named else parts["x"]

    def limits(self, place: str, bounds: Any) -> tuple[np.ndarray, np.ndarray]:
        """The flat lower and upper bounds. None, or a name that is left out, means no bound."""
        if isinstance(bounds, Mapping) and self.named:
            if unknown := [name for name in bounds if name not in self.shapes]:
                raise InputError(f"{place}: names {unknown[0]!r}. Use {list(self.shapes)}.")
            shapes = self.shapes.items()
            pairs = np.vstack([_pairs(f"{place}[{n!r}]", bounds.get(n), s) for n, s in shapes])
        else:
            pairs = _pairs(place, bounds, (len(self.labels),))
        low, high = pairs.T
        require(place, low, low < high, "Give each low bound below its high one.")
        return low, high


class Objective:
    """Maps points (n, size) to outputs (n, m), with a row of NaN for a failed or infinite one."""

    def __init__(self, driver: Driver, layout: Layout, job: Job, *, by_element: bool) -> None:
        self.driver = driver
        self.shape: tuple[int, ...] | None = None
        self._names: list[str] = []
        self._layout, self._caller, self._by_element = layout, job.caller, by_element
        self._seeds = np.random.default_rng([job.seed, 1])

    def __call__(self, x: np.ndarray) -> np.ndarray:
        if self._by_element:
            parameters = {f"x{index}": column for index, column in enumerate(x.T)}
        else:
            parameters = self._layout.split(x)
        seeds = self._seeds.integers(2**31, size=len(x))
        (runs,) = self.driver.evaluate(Request(parameters, seeds=seeds))
        good = {row: self._flat(run.value) for row, run in enumerate(runs) if not run.failure}
        values = np.full((len(x), math.prod(self.shape or ())), np.nan)
        for row, value in good.items():
            values[row] = value
        return np.where(np.isfinite(values).all(axis=1, keepdims=True), values, np.nan)

    def _flat(self, value: Any) -> np.ndarray:
        if isinstance(value, dict):
            self._names = self._names or list(value)
            names = self._names if set(self._names) == set(value) else value
            value = np.concatenate([value[name] for name in names], axis=None)
        if self.shape is None:
            self.shape = value.shape
        if value.shape != self.shape:
            raise InputError(
                f"{self._caller}(fn): returned shape {self.shape} at one point and {value.shape} "
                "at another. Return the same shape everywhere, or NaN for a failure."
            )
        return value.ravel()


@contextmanager
def running(
    fn: Model, layout: Layout, job: Job, inputs: object, settings: dict[str, Any]
) -> Iterator[Objective]:
    """Hold the workers and the run folder for `fn`. `inputs` is all else that fixes the points."""
    if not callable(fn):
        raise InputError(f"{job.caller}(fn): received {reprlib.repr(fn)}. Give a function of x.")
    # A program knows its parameters by name only.
    by_element = not layout.named and declared(fn, "prepare") is not None
    model = fn if layout.named or by_element else _OfVector(fn)
    identity = fingerprint(layout.labels, inputs)
    driver = Driver(model, job, kind=job.caller, identity=identity, settings=settings)
    with reported(job.out), driver:
        yield Objective(driver, layout, job, by_element=by_element)


class _OfVector:
    """The model p ↦ fn(p["x"]), which declares all that `fn` does."""

    def __init__(self, fn: Model) -> None:
        self.fn = fn
        vars(self).update({n: v for n in _DECLARATIONS if (v := declared(fn, n)) is not None})

    def __call__(self, p: dict[str, np.ndarray], *rng: np.random.Generator) -> Any:
        return self.fn(p["x"], *rng)


def _pairs(place: str, bounds: Any, shape: tuple[int, ...]) -> np.ndarray:
    """(size, 2) from one (low, high) for each element, or one for all."""
    try:
        pairs = np.array((None, None) if bounds is None else bounds, dtype=object)
        if pairs.shape not in ((2,), (*shape, 2)):
            raise ValueError
        pairs = np.where(np.equal(pairs, np.array(None)), [-np.inf, np.inf], pairs).astype(float)
    except (TypeError, ValueError):
        raise InputError(
            f"{place}: received {reprlib.repr(bounds)}. Give a pair (low, high) for each of the "
            f"{math.prod(shape)} values, or one pair for all."
        ) from None
    return np.broadcast_to(pairs, (*shape, 2)).reshape(-1, 2)
