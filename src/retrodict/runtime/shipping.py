"""Sending a function to workers, and running it there."""

import os
import sys
import time
import uuid
from collections.abc import Callable
from contextlib import ExitStack, suppress
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from importlib.machinery import PathFinder
from types import ModuleType
from typing import Any, TypeAlias

import cloudpickle
from threadpoolctl import threadpool_limits

from retrodict.errors import InputError
from retrodict.runtime.identity import is_users

Work: TypeAlias = Callable[[Any, float], list[Any]]
"""Answers some items in order, and may leave those that it has not begun within some seconds."""

# None outside a task. Inside one, whether it may submit tasks to the Dask cluster that runs it.
may_submit: ContextVar[bool | None] = ContextVar("may_submit", default=None)

_SMALL_BYTES = 100_000
_KEPT = 8
_loaded: dict[str, Work] = {}


class Unsendable(InputError):
    """The function cannot reach the workers."""


class NotLoaded(Exception):
    """This worker must be sent the function itself."""


@dataclass(frozen=True)
class Parcel:
    """Pickled work. A large function goes to each worker once, and is then known by its name."""

    name: str
    function: bytes | None
    cores: int
    environment: dict[str, str]
    items: bytes


class Packer:
    """Makes the parcels of one function."""

    def __init__(self, work: Work, cores: int) -> None:
        self._name, self._cores, self._modules = uuid.uuid4().hex, cores, _loose_modules()
        self._function = self._dumps(work)

    def pack(self, items: object, *, with_function: bool) -> Parcel:
        sent = with_function or len(self._function) < _SMALL_BYTES
        function, cores = self._function if sent else None, self._cores
        return Parcel(self._name, function, cores, environment(cores), self._dumps(items))

    def _dumps(self, value: object) -> bytes:
        # A fresh import on the worker would miss whatever the script has since set in a module.
        with suppress(Exception), ExitStack() as stack:
            for module in self._modules:
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
            return cloudpickle.dumps(value)
        try:
            return cloudpickle.dumps(value)  # A module may hold a library that only imports load.
        except Exception as error:
            raise Unsendable(
                f"The function cannot be sent to workers, because it holds something that cannot "
                f"be pickled ({error}). Open files, locks and connections inside the function, or "
                "pass workers=1."
            ) from error


def unpack_and_run(parcel: Parcel, seconds: float, on_dask: bool) -> bytes:
    """On a worker: the pickled answer of `run_timed`."""
    if (work := _loaded.get(parcel.name)) is None:
        work = _load(parcel)
    return cloudpickle.dumps(run_timed(work, cloudpickle.loads(parcel.items), seconds, on_dask))


def run_timed(work: Work, items: Any, seconds: float, on_dask: bool) -> tuple[list[Any], float]:
    """The answers, and the seconds that they took."""
    context, start = copy_context(), time.perf_counter()
    context.run(may_submit.set, on_dask)
    return context.run(work, items, seconds), time.perf_counter() - start


def environment(cores: int) -> dict[str, str]:
    """Variables with which a new process computes as this one does, on `cores` threads."""
    libraries = ("OMP", "OPENBLAS", "MKL", "BLIS", "NUMEXPR", "NUMBA")
    variables = {f"{library}_NUM_THREADS": str(cores) for library in libraries}
    if jax := sys.modules.get("jax"):
        variables["JAX_ENABLE_X64"] = str(jax.config.jax_enable_x64)
    return variables | {"VECLIB_MAXIMUM_THREADS": str(cores)}


def _load(parcel: Parcel) -> Work:
    if parcel.function is None:
        raise NotLoaded
    os.environ.update(parcel.environment)
    try:
        work = cloudpickle.loads(parcel.function)
    except Exception as error:
        raise Unsendable(
            f"A worker on {os.uname().nodename} cannot load the function ({error!r}). Give the "
            "workers the same Python and packages as this process, or pass workers=1."
        ) from error
    threadpool_limits(parcel.cores)
    for old in list(_loaded)[:-_KEPT]:
        _loaded.pop(old, None)
    _loaded[parcel.name] = work
    return work


def _loose_modules() -> list[ModuleType]:
    """The user's modules, apart from packages that a worker can import."""
    registered = cloudpickle.list_registry_pickle_by_value()
    return [
        module
        for name, module in list(sys.modules.items())
        if type(module) is ModuleType
        and module.__name__ == name
        and name not in registered
        and (file := vars(module).get("__file__") or "").endswith(".py")
        and is_users(file)
        and "__path__" not in vars(module)
        and ("." not in name or PathFinder.find_spec(name.partition(".")[0]) is None)
    ]
