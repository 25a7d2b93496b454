"""Evidence of what a problem computes, in a form that can be fingerprinted."""

import re
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from threadpoolctl import threadpool_limits

from retrodict.errors import InputError
from retrodict.problem.groups import grouped
from retrodict.problem.noise import plain
from retrodict.runtime.folder import fingerprint
from retrodict.runtime.identity import identify
from retrodict.runtime.records import rounded

if TYPE_CHECKING:
    from retrodict.problem.problem import Problem

_MANTISSA_BITS = 32


def identity(problem: "Problem") -> str:
    return fingerprint(
        problem.prior.names,
        probe(lambda z: list(problem.parameters(z).values()), problem.dimension),
        list(grouped(problem.data).items()),
        plain(problem.observations.arguments),
        [(trial.name, trial.conditions) for trial in problem.trials],
        sorted(problem.withheld),
        identify(measure).code if callable(measure := problem.discrepancy) else measure,
    )


def fingerprint_of(problem: "Problem") -> str:
    def outputs(z: Any) -> list[Any]:
        parameters = problem.parameters(z)
        return [*parameters.values(), *problem.answers(parameters)]

    return fingerprint(
        problem.prior.names,
        problem.data,
        plain(problem.noise.arguments if problem.noise else problem.observations.arguments or None),
        probe(outputs, problem.dimension),
        program(outputs, problem.dimension) if problem.differentiable else None,
        *([] if problem.has_prior else ["no prior"]),
    )


def check_traceable(problem: "Problem") -> None:
    import jax

    if problem.stochastic:
        raise InputError(
            "Problem: the function is marked both differentiable and stochastic, and gradient "
            "methods need the same answer at every call. Leave out one of the marks."
        )
    try:
        jax.eval_shape(lambda z: problem.log_density(z), np.zeros(problem.dimension))
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise InputError(
            "Problem: the function must be differentiable, but JAX cannot trace it or the "
            f"prior ({str(error).splitlines()[0]}). Use jax.numpy in place of numpy and math, "
            "and jnp.where in place of `if`."
        ) from error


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
    return rounded(np.asarray(value, dtype=float), _MANTISSA_BITS)
