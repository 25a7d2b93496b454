"""What a model can declare about itself, and what it can return."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from retrodict.errors import InputError, check_count

Model: TypeAlias = Callable[..., Any]


@dataclass(frozen=True)
class Estimate:
    """A model's output with the variance of its own scatter, shaped alike."""

    value: Any
    variance: Any


class ModelFailure(Exception):
    """A failed run whose message says all there is to say, so that no traceback is kept."""


def vectorized(fn: Model) -> Model:
    """Declare that `fn(p)` takes a leading batch axis on each parameter, and returns one."""
    return _declare("vectorized", fn, vectorized=True)


def stochastic(fn: Model) -> Model:
    """Declare that the model is `fn(p, rng)`, and draws its random numbers from `rng`."""
    return _declare("stochastic", fn, stochastic=True)


def versioned(version: str | int) -> Callable[[Model], Model]:
    """Label a model, so that runs stored under another label are never used.

    Change the label when something that the model's code does not show has changed, such as a
    file that it reads or an installed library.
    """
    if not isinstance(version, str | int):
        raise InputError(f'versioned: received {version!r}. Give a label: @rd.versioned("2").')
    return lambda fn: _declare("versioned", fn, version=str(version))


def resources(*, cores: int = 1, gpus: int = 0) -> Callable[[Model], Model]:
    """Declare the cores and GPUs that one run of a model needs."""
    check_count("resources(cores)", cores, 1)
    check_count("resources(gpus)", gpus, 0)
    return lambda fn: _declare("resources", fn, resources={"cores": cores, "gpus": gpus})


def is_vectorized(model: Model) -> bool:
    return bool(declared(model, "vectorized"))


def is_stochastic(model: Model) -> bool:
    return bool(declared(model, "stochastic"))


def declared(model: Model, name: str) -> Any:
    """An attribute of the model or of what it wraps in `functools.partial`, or None."""
    while isinstance(model, functools.partial) and not hasattr(model, name):
        model = model.func
    return getattr(model, name, None)


def _declare(caller: str, fn: Model, **attributes: Any) -> Model:
    if not callable(fn):
        raise InputError(f"{caller}: received a {type(fn).__name__}. Give a function.")
    # A wrapper leaves the user's function as it was, for use elsewhere.
    wrapper = functools.update_wrapper(functools.partial(fn), fn, updated=())
    vars(wrapper).update(attributes)
    return wrapper
