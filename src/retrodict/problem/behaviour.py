"""Evidence of what a function computes, in a form that can be fingerprinted."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

_MANTISSA_BITS = 32


def probe(fn: Callable[[np.ndarray], list[Any]], dimension: int) -> list[list[np.ndarray]]:
    """The arrays that `fn` returns at a few fixed points, near to and far from the origin."""
    points = np.random.default_rng(0).standard_normal((3, dimension)) * [[0.1], [0.7], [1.5]]
    with threadpool_limits(1):
        return [[_rounded(value) for value in fn(z)] for z in points]


def program(fn: Callable[[Any], Any], dimension: int) -> list[object]:
    """The operations and constants of JAX code, including branches that no probe reaches."""
    import jax

    # JAX remembers traces by function, so a new function makes it read the globals afresh.
    traced = jax.make_jaxpr(lambda z: fn(z))(np.zeros(dimension))
    text = re.sub(r" at 0x[0-9a-fA-F]+", "", traced.pretty_print(use_color=False))
    return [text, *_constants(traced)]


def _constants(traced: Any) -> Iterator[np.ndarray]:
    import jax

    for constant in getattr(traced, "consts", []):
        if jax.dtypes.issubdtype(jax.numpy.result_type(constant), jax.dtypes.prng_key):
            constant = jax.random.key_data(constant)
        yield _rounded(constant)
    for equation in traced.eqns:
        for value in jax.tree.leaves(equation.params):
            if hasattr(value, "eqns"):
                yield from _constants(value)


def _rounded(value: Any) -> np.ndarray:
    """Drop the last bits, which depend on the order in which threads add."""
    if np.iscomplexobj(value):
        value = [np.real(value), np.imag(value)]
    mantissa, exponent = np.frexp(np.asarray(value, dtype=float))
    return np.ldexp(np.round(mantissa * 2.0**_MANTISSA_BITS), exponent - _MANTISSA_BITS) + 0.0
