"""A problem's log density and gradient for a batch of points.

This is all that the gradient methods compile. The rest is NumPy over the whole batch, since on
most problems compiling a sampler takes longer than running it.
"""

import copy
import functools
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal
from threadpoolctl import ThreadpoolController

from retrodict.gradient.checkpoints import Arrays, Checkpoints
from retrodict.problem.arrays import Data
from retrodict.problem.behaviour import program
from retrodict.problem.problem import Problem
from retrodict.runtime.folder import fingerprint

BATCH = 16

_OPTIONS: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}
if jax.__version_info__ < (0, 11):
    _OPTIONS["xla_cpu_use_fusion_emitters"] = False  # The same speed, compiled a third sooner.

# The largest matrices, in elements, whose batched LAPACK calls stay off JAX's thread pool.
_INLINE = dict.fromkeys(["cholesky", "lu", "triangular_solve"], 200) | dict.fromkeys(
    ["eig", "eigh", "geqrf", "geqp3", "householder_product", "qr", "schur", "svd"], 16
)


class Density:
    """Maps rows of z to log densities and gradients, and keeps the account of that work.

    `data` replaces the problem's own without compiling again. With `in_parameters`, the density
    is that of the user's parameters instead of that of z.
    """

    def __init__(
        self,
        problem: Problem,
        *,
        data: Data = None,
        batch: int = BATCH,
        in_parameters: bool = False,
        max_evaluations: float = math.inf,
        deadline: float = math.inf,
        checkpoints: Checkpoints | None = None,
    ) -> None:
        self.problem, self.batch, self.dimension = problem, batch, problem.dimension
        self.checkpoints = checkpoints or Checkpoints()
        self.evaluations = self.rounds = 0
        self.announce: Callable[[str], None] = lambda label: None
        self._limits = max_evaluations, deadline
        self._data = jax.device_put(data)
        self._function, self.notes = _compile(problem, batch, data is not None, in_parameters)

    def __call__(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        packed = self._run(self._function, z, self._data)
        return packed[:, 0], packed[:, 1:]

    def gauss_newton(self, z: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """Each row of `directions` times I + JᵀJ, with J the Jacobian of the residuals at z."""
        products = functools.partial(_gauss_newton, self.problem, z)
        return self._run(products, directions, self._data)

    @property
    def spent(self) -> bool:
        """Whether a limit has been reached. Work that is on disk already is always used."""
        over = self.evaluations >= self._limits[0] or time.monotonic() >= self._limits[1]
        return over and not self.checkpoints.ahead

    def remember(self, label: str, compute: Callable[[], Arrays]) -> Arrays:
        """A checkpointed piece of work, which counts the same whether it is done or read."""
        self.announce(label)
        before = np.array([self.evaluations, self.rounds])

        def counted() -> Arrays:
            return compute() | {"cost": np.array([self.evaluations, self.rounds]) - before}

        arrays = self.checkpoints.remember(label, counted)
        self.evaluations, self.rounds = (before + arrays.pop("cost")).tolist()
        return arrays

    def _run(self, function: Callable, rows: np.ndarray, data: Data) -> np.ndarray:
        self.evaluations += len(rows)
        self.rounds += 1
        if len(rows) == self.batch:
            return np.asarray(function(rows, data))
        return _in_batches(lambda part: function(part, data), rows, self.batch)


def current(problem: Problem) -> Problem:
    """A copy of the problem that stays the same object for as long as it computes the same.

    Compiled code is cached by identity, and holds the values that the model's globals had then.
    """
    return _copy(problem, fingerprint(program(problem.log_density, problem.dimension)))


@functools.lru_cache(maxsize=16)
def _copy(problem: Problem, digest: str) -> Problem:
    other = copy.copy(problem)
    other.prior = copy.copy(problem.prior)
    return other


@contextmanager
def numerics() -> Iterator[None]:
    """One BLAS thread, so that runs repeat, and no warnings of NaNs, which the methods handle."""
    with _threads().limit(limits=1, user_api="blas"), np.errstate(all="ignore"):
        yield


_threads = functools.cache(ThreadpoolController)  # Finding the libraries takes milliseconds.


def parameters(problem: Problem, z: np.ndarray) -> Arrays:
    """The parameters' values (..., *shape) at z (..., dimension)."""
    rows = z.reshape(-1, z.shape[-1])
    if problem.prior.has_density:
        values = problem.prior.batch(rows)
    else:  # A user's own map may be JAX code, which is slow unless compiled.
        values = _in_batches(functools.partial(_parameters, problem.prior), rows, 160)
    return {n: values[n].reshape(z.shape[:-1] + values[n].shape[1:]) for n in problem.prior.names}


def _in_batches(function: Callable, rows: np.ndarray, size: int) -> Any:
    """Apply a function that is compiled for `size` rows to any number of them."""
    padded = rows[np.minimum(np.arange(-(-len(rows) // size) * size), len(rows) - 1)]
    parts = [function(padded[start : start + size]) for start in range(0, len(rows), size)]
    return jax.tree.map(lambda *leaves: np.concatenate(leaves)[: len(rows)], *parts)


@functools.partial(jax.jit, static_argnums=0, compiler_options=_OPTIONS)
def _parameters(prior: Callable, rows: jax.Array) -> dict[str, jax.Array]:
    return _each(prior, rows)


@functools.lru_cache(maxsize=16)
def _compile(
    problem: Problem, batch: int, other_data: bool, in_parameters: bool
) -> tuple[Callable, list[str]]:
    def log_density(z: jax.Array, data: Data) -> jax.Array:
        change = problem.prior.log_density(z) + z @ z / 2 if in_parameters else 0.0
        return problem.log_density(z, data) + change

    def packed(rows: jax.Array, data: Data) -> jax.Array:
        values, gradients = _each(jax.value_and_grad(lambda z: log_density(z, data)), rows)
        return jnp.column_stack([values, gradients])  # Each output costs a transfer.

    rows, data = np.zeros((batch, problem.dimension)), problem.data if other_data else None
    traced = jax.jit(packed).trace(rows, data)
    return traced.lower().compile(_OPTIONS), _single_precision(traced.jaxpr)


@functools.partial(jax.jit, static_argnums=0, compiler_options=_OPTIONS)
def _gauss_newton(problem: Problem, z: jax.Array, directions: jax.Array, data: Data) -> jax.Array:
    residuals, pull = jax.vjp(lambda z: problem.information(z, data), z)
    # A `custom_vjp`, as in most ODE solvers, has no forward mode, but its reverse has a reverse.
    push = jax.vjp(pull, jnp.zeros_like(residuals))[1]
    return _each(lambda v: v + pull(*push((v,)))[0], directions)


def _each(function: Callable, rows: jax.Array) -> Any:
    """Map over rows: all at once, unless a CPU would have a sizeable matrix to factorise for each.

    JAX's batched LAPACK calls wait on its own thread pool, and concurrent ones can deadlock it.
    """
    together = jax.jit(jax.vmap(function), inline=True)
    for jaxpr in _nested(together.trace(rows).jaxpr) if jax.default_backend() == "cpu" else ():
        for equation in jaxpr.eqns:
            if limit := _INLINE.get(equation.primitive.name):
                shapes = [variable.aval.shape for variable in equation.invars]
                if len(shapes[0]) > 2 and max(math.prod(shape[-2:]) for shape in shapes) > limit:
                    return jax.lax.map(function, rows)
    return together(rows)


def _nested(jaxpr: Any) -> Iterator[Any]:
    yield jaxpr
    for equation in jaxpr.eqns:
        for value in jax.tree.leaves(equation.params):
            if hasattr(value, "eqns"):
                yield from _nested(value)


def _single_precision(jaxpr: Any) -> list[str]:
    """A note on closed-over float32 arrays. Those that need few of their digits are exact."""
    constants = []
    for part in _nested(jaxpr):
        literals = (v.val for e in part.eqns for v in e.invars if isinstance(v, Literal))
        constants += [*getattr(part, "consts", []), *(c for c in literals if np.ndim(c))]
    arrays = [np.asarray(c) for c in constants if getattr(c, "dtype", None) == np.float32]
    shapes = [str(array.shape) for array in arrays if (np.frexp(array)[0] * 2**16 % 1).any()]
    if not shapes:
        return []
    return [
        f"The model closes over float32 arrays, of shape {', '.join(dict.fromkeys(shapes))}, which "
        "hold only seven digits. JAX arrays are float32 if made before the first differentiable "
        "problem: make them with NumPy, or first call jax.config.update('jax_enable_x64', True)."
    ]
