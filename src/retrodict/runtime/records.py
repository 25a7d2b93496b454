"""Requests and runs as plain bytes and JSON, and the keys under which they are stored."""

import functools
import hashlib
import json
import math
import struct
from typing import Any

import numpy as np

from retrodict.runtime.calls import Request, Run, Value
from retrodict.runtime.folder import fingerprint

PLACE = struct.Struct(">HH")  # A key ends with its run's place in its call, and the call's size.

_MANTISSA_BITS = 44


def rounded(values: np.ndarray, bits: int) -> np.ndarray:
    """To so many bits of mantissa, and with no negative zero."""
    mantissa, exponent = np.frexp(values)
    return np.ldexp(np.round(mantissa * 2.0**bits), exponent - bits) + 0.0


class Records:
    """How a request's runs are stored.

    A key rounds the parameters, so that it survives another machine's last bits. The answers of a
    vectorized model may depend on the whole call, so its keys do too: `calls` lists their rows.
    """

    def __init__(self, request: Request, calls: list[np.ndarray] | None) -> None:
        self.request, size = request, request.size
        self._shapes = {name: c.shape[1:] for name, c in sorted(request.parameters.items())}
        self.conditions = fingerprint(request.conditions)
        self.setup = fingerprint(self._shapes, self.conditions, request.seeds is None)[:32]
        columns = [request.parameters[name].reshape(size, -1) for name in self._shapes]
        table = np.concatenate([np.empty((size, 0)), *columns], axis=1)
        self.inputs, near = self._lines(table), self._lines(rounded(table, _MANTISSA_BITS))
        if calls is None:
            self.keys = [self._hash(line) + PLACE.pack(0, 1) for line in near]
        else:
            self.keys = []
            for rows in calls:
                call = self._hash(b"".join(near[rows[0] : rows[-1] + 1]))
                self.keys += [call + PLACE.pack(place, len(rows)) for place in range(len(rows))]

    def description(self) -> str:
        """What `read_request` needs, beside the inputs."""
        seeded = self.request.seeds is not None
        whole = {"shapes": self._shapes, "conditions": self.request.conditions, "seeded": seeded}
        return json.dumps(whole, default=_tagged)

    def _lines(self, table: np.ndarray) -> list[bytes]:
        words = table.astype("<f8").view("<u8")
        if self.request.seeds is not None:
            words = np.column_stack([words, self.request.seeds.astype("<u8")])
        return [line.tobytes() for line in words]

    def _hash(self, data: bytes) -> bytes:
        return hashlib.blake2b(self.setup.encode() + data, digest_size=16).digest()


def read_request(description: str, inputs: list[bytes]) -> Request:
    stored = json.loads(description, object_hook=_untagged)
    words = np.frombuffer(b"".join(inputs), "<u8").reshape(len(inputs), len(inputs[0]) // 8)
    parameters, start = {}, 0
    for name, shape in stored["shapes"].items():
        column = words[:, start : (start := start + math.prod(shape))]
        parameters[name] = column.copy().view("<f8").reshape(len(inputs), *shape)
    return Request(parameters, stored["conditions"], words[:, -1] if stored["seeded"] else None)


def write_output(run: Run) -> tuple[str | None, bytes | None]:
    """The names and shapes of a run's arrays, and their numbers followed by any variances."""
    if run.value is None:
        return None, None
    shapes = tuple((name, array.shape) for name, array in _named(run.value))
    parts = [part for part in (run.value, run.variance) if part is not None]
    numbers = b"".join(array.tobytes() for part in parts for _, array in _named(part))
    return _layout(shapes, run.variance is not None), numbers


def read_run(layout: str | None, numbers: bytes, failure: str | None, seconds: float) -> Run:
    if layout is None:
        return Run(None, None, failure, seconds)
    shapes, has_variance = _parsed(layout)
    flat, start = np.frombuffer(numbers).copy(), 0
    parts: list[Any] = [None, None]
    for part in range(1 + has_variance):
        arrays = {
            name: flat[start : (start := start + math.prod(shape))].reshape(shape)
            for name, shape in shapes
        }
        parts[part] = arrays.get(None, arrays)
    return Run(parts[0], parts[1], None, seconds)


def agree(stored: Run, fresh: Run) -> bool:
    """Whether two runs differ by no more than rounding."""
    (layout, numbers), (other_layout, others) = write_output(stored), write_output(fresh)
    if numbers is None or others is None or layout != other_layout:
        return layout == other_layout
    return np.allclose(np.frombuffer(numbers), np.frombuffer(others), 1e-10, 0, equal_nan=True)


def _named(value: Value) -> Any:
    return value.items() if isinstance(value, dict) else ((None, value),)


@functools.lru_cache(64)
def _layout(shapes: tuple[Any, ...], has_variance: bool) -> str:
    return json.dumps([shapes, has_variance], separators=(",", ":"), default=_tagged)


_parsed = functools.lru_cache(64)(json.loads)


def _tagged(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    array = np.asarray(value)
    return {"__array__": array.tolist(), "dtype": array.dtype.str}


def _untagged(fields: dict[str, Any]) -> Any:
    return np.array(fields["__array__"], fields["dtype"]) if "__array__" in fields else fields
