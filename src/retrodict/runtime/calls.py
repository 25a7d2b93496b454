"""Calling a model and reading its answer, in the driver or on a worker."""

import math
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from retrodict.errors import InputError
from retrodict.runtime.model import Estimate, Model, ModelFailure

Value: TypeAlias = np.ndarray | dict[str, np.ndarray]

_MESSAGE_LENGTH = 4000
_FLOAT = np.dtype(float)


@dataclass(frozen=True)
class Request:
    """Runs of the model under one set of conditions.

    Parameters
    ----------
    parameters
        Arrays with a leading axis of runs.
    conditions
        Numbers, strings or arrays that join the parameters in `p`, with no such axis.
    seeds
        An integer for each run of a stochastic model. Other models ignore them.
    """

    parameters: dict[str, np.ndarray]
    conditions: dict[str, Any] = field(default_factory=dict)
    seeds: np.ndarray | None = None

    @property
    def size(self) -> int:
        """The number of runs. A model with neither parameters nor seeds needs only one."""
        for column in self.parameters.values():
            return len(column)
        return 1 if self.seeds is None else len(self.seeds)

    def take(self, rows: np.ndarray) -> "Request":
        """A copy of some of the runs."""
        parameters = {name: column[rows] for name, column in self.parameters.items()}
        seeds = None if self.seeds is None else self.seeds[rows]
        return Request(parameters, self.conditions, seeds)

    def point(self, row: int) -> dict[str, Any]:
        """The `p` of one run."""
        return {name: c[row].copy() for name, c in self.parameters.items()} | self.conditions


class Run(NamedTuple):
    """One run's output and reported variance, or why it failed."""

    value: Value | None
    variance: Value | None
    failure: str | None
    seconds: float


@dataclass(frozen=True)
class Caller:
    """A model with the way to call it. This is what workers are sent."""

    model: Model
    vectorized: bool
    stochastic: bool

    def __call__(self, request: Request, seconds: float = math.inf) -> list[Run]:
        """The request's runs, or as many of the first ones as start within `seconds`."""
        if self.vectorized:
            return self._together(request)
        runs = []
        start = time.perf_counter()
        deadline = start + seconds
        for arguments in self._arguments(request):
            try:
                value, variance = _read(self.model(*arguments))
                failure = None
            except InputError:
                raise
            except (Exception, SystemExit) as error:
                value, variance, failure = None, None, _describe(error)
            end = time.perf_counter()
            runs.append(Run(value, variance, failure, end - start))
            if (start := end) > deadline:
                break
        return runs

    def _arguments(self, request: Request) -> Iterator[tuple[Any, ...]]:
        columns = request.parameters.items()
        for row in range(request.size):
            p = {name: c[row] if c.ndim == 1 else c[row].copy() for name, c in columns}
            if request.conditions:
                p.update(_copied(request.conditions))
            if self.stochastic:
                assert request.seeds is not None
                yield p, np.random.default_rng(request.seeds[row])
            else:
                yield (p,)

    def _together(self, request: Request) -> list[Run]:
        """One call for all the runs. If it raises, halves are tried, down to the guilty points."""
        size, start = request.size, time.perf_counter()
        rng = [np.random.default_rng(request.seeds)] if self.stochastic else []
        try:
            value, variance = _read(
                self.model(_copied(request.parameters | request.conditions), *rng)
            )
        except InputError:
            raise
        except (Exception, SystemExit) as error:
            failure = _describe(error)
        else:
            seconds = (time.perf_counter() - start) / size
            rows = _rows(value, size), _rows(variance, size), repeat(None), repeat(seconds)
            return list(map(Run, *rows))
        if size == 1:
            return [Run(None, None, failure, time.perf_counter() - start)]
        halves = np.array_split(np.arange(size), 2)
        return [run for half in halves for run in self._together(request.take(half))]


def nan_rows(runs: list[Run]) -> list[int]:
    """Which runs have NaN in their output or its variance."""
    arrays = [
        (row, array)
        for row, run in enumerate(runs)
        for part in run[:2]
        if part is not None
        for array in (part.values() if isinstance(part, dict) else (part,))
    ]
    # Few rounds hold any, and one look at them all costs far less than a look at each.
    if not arrays or not np.isnan(np.concatenate([a for _, a in arrays], axis=None)).any():
        return []
    return sorted({row for row, array in arrays if np.isnan(array).any()})


def _copied(p: dict[str, Any]) -> dict[str, Any]:
    return {k: v.copy() if isinstance(v, np.ndarray | list | dict) else v for k, v in p.items()}


def _read(output: Any) -> tuple[Value, Value | None]:
    """Copies of the value and the variance, since a model may write to its buffer again."""
    if not isinstance(output, Estimate):
        return _each(_numbers, output), None
    value = _each(_numbers, output.value)
    try:
        if not isinstance(value, dict):
            return value, _variance(output.variance, value)
        return value, {name: _variance(output.variance[name], v) for name, v in value.items()}
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(
            "The model returned an Estimate whose variance is not shaped like its value. Give a "
            "variance for each number, under the same names."
        ) from error


def _each(convert: Callable[[Any], np.ndarray], output: Any) -> Value:
    if not isinstance(output, np.ndarray | float) and isinstance(output, Mapping):
        return {name: convert(part) for name, part in output.items()}
    return convert(output)


def _numbers(output: Any) -> np.ndarray:
    array = np.array(output)
    if array.dtype is _FLOAT:
        return array
    if array.dtype.kind not in "biuf":
        raise ModelFailure(
            f"The model returned {output!r:.80}. It must return real numbers: a number, an "
            "array or a dict of arrays."
        )
    return array.astype(float)


def _variance(variance: Any, value: np.ndarray) -> np.ndarray:
    array = np.broadcast_to(np.asarray(variance, dtype=float), value.shape).copy()
    if (array < 0).any():
        raise ModelFailure("The model returned an Estimate with a negative variance.")
    return array


def _rows(value: Value | None, size: int) -> Iterator[Any]:
    if value is None:
        return repeat(None, size)
    if isinstance(value, dict):
        rows = zip(*(_rows(part, size) for part in value.values()), strict=True)
        return (dict(zip(value, row, strict=True)) for row in rows)
    if value.shape[:1] != (size,):
        raise InputError(
            f"The vectorized model was given {size} points and returned an array of shape "
            f"{value.shape}. Return one row for each point, or leave out rd.vectorized."
        )
    return iter(value)


def _describe(error: BaseException) -> str:
    """The exception in a line, followed by the model's part of the traceback."""
    if isinstance(error, ModelFailure):
        return str(error) or "The model failed."
    # Reading the source lines would cost a cheap model that often fails most of its time.
    frames = [
        f'  File "{frame.f_code.co_filename}", line {line}, in {frame.f_code.co_name}'
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_code.co_filename != __file__
    ]
    headline = f"{type(error).__name__}: {error}"[:_MESSAGE_LENGTH]
    return "\n".join([headline, "Traceback (most recent call last):", *frames[-20:]])
