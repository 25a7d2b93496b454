"""An inverse problem: a prior, and either a model with data and noise or a log-likelihood."""

import copy
import functools
import reprlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ParamSpec, Self, TypeVar

import numpy as np

from retrodict.errors import InputError
from retrodict.problem import behaviour
from retrodict.problem.arrays import Array, Data, namespace
from retrodict.problem.groups import by_group, checked_data, grouped, label, real_values
from retrodict.problem.likelihood import Correlated, Independent
from retrodict.problem.noise import Noise
from retrodict.problem.priors import Priors
from retrodict.runtime.folder import fingerprint

P = ParamSpec("P")
R = TypeVar("R")


def differentiable(fn: Callable[P, R]) -> Callable[P, R]:
    """Mark a model or log-likelihood as JAX code, which gradient methods may trace."""

    @functools.wraps(fn)
    def marked(*args: P.args, **kwargs: P.kwargs) -> R:
        return fn(*args, **kwargs)

    marked.__dict__["differentiable"] = True
    return marked


class Problem:
    """A posterior distribution, seen by methods as a density over a standard normal vector z.

    Making a differentiable problem turns on JAX's float64 for the process, and traces the function
    once to check it. Any other function is not run until it is needed.

    Parameters
    ----------
    prior
        A prior for each parameter's name.
    model
        `model(p)` maps a dict of parameter values to predictions shaped like `data`.
    data
        An array, or a dict of arrays by group. NaN means missing.
    noise
        How the data scatter about the model. Parameters that it names are withheld from the model.
    log_likelihood
        `log_likelihood(p)` gives a scalar, in place of `model`, `data` and `noise`.
    shared
        Parameters of the noise that the model receives too.
    """

    def __init__(
        self,
        prior: Mapping[str, Any],
        *,
        model: Callable[[dict[str, Array]], Data] | None = None,
        data: Data = None,
        noise: Noise | None = None,
        log_likelihood: Callable[[dict[str, Array]], Array] | None = None,
        shared: Iterable[str] = (),
    ) -> None:
        self._function = _choose_function(model, data, noise, log_likelihood)
        self.has_residuals = model is not None
        self.differentiable = _is_differentiable(self._function)
        if self.differentiable:
            import jax

            jax.config.update("jax_enable_x64", True)
        self.prior = Priors(prior)
        self.dimension = self.prior.size
        self.noise = noise
        self.data: Data = None
        self._groups: dict[Any, Independent] = {}
        if self.has_residuals:
            self._bind(data)

        named = {name for group in self._groups.values() for name in group.names}
        shared = [shared] if isinstance(shared, str) else list(shared)
        if unknown := [name for name in shared if name not in named]:
            raise InputError(
                f"Problem(shared): received {unknown[0]!r}, but the noise names "
                f"{sorted(named) or 'no parameters'}. List only parameters of the noise."
            )
        self._withheld = named - set(shared)
        if self.differentiable:
            self._check_traceable()

    def parameters(self, z: Array) -> dict[str, Array]:
        """The parameter values at z, of shape (dimension,)."""
        return self.prior(z)

    def predict(self, z: Array) -> Data:
        """The model's output at z."""
        self._require_model("predict")
        return self._like_data(self._means(self.parameters(z)))

    def simulate(self, z: Array, rng: np.random.Generator) -> Data:
        """The model's output plus a draw of the noise, in NumPy, also where data are missing."""
        return self.add_noise(self.predict(z), z, rng)

    def add_noise(self, prediction: Data, z: Array, rng: np.random.Generator) -> Data:
        """`simulate`, for a `prediction` that was already computed at z."""
        parameters = self.parameters(np.asarray(z))
        noisy = {}
        for name, values in by_group("prediction", prediction, self.data).items():
            mean = np.asarray(values, dtype=float)
            noisy[name] = mean + self._groups[name].draw(mean, parameters, rng)
        return self._like_data(noisy)

    def log_density(self, z: Array, data: Data = None) -> Array:
        """−|z|²/2 plus the normalised log-likelihood. `data` replaces the problem's own."""
        parameters = self.parameters(z)
        log_prior = -(namespace(z).asarray(z) ** 2).sum() / 2
        if not self.has_residuals and data is None:
            return self._scalar(parameters) + log_prior
        terms = (group.log_likelihood(*given) for group, given in self._pair(parameters, data))
        return sum(terms) + log_prior

    def information(self, z: Array, data: Data = None) -> Array:
        """A flat vector whose Jacobian J in z gives the likelihood's Fisher matrix JᵀJ.

        It holds the whitened residuals of every group, then one entry a datum for the groups whose
        variance depends on z. Entries for missing data are zero.
        """
        import jax.numpy as jnp

        pairs = self._pair(self.parameters(z), data)
        residuals, scales = zip(*(group.information(*given) for group, given in pairs), strict=True)
        return jnp.concatenate([*residuals, *(scale for scale in scales if scale is not None)])

    def with_data(self, data: Data) -> Self:
        """The same problem with other data of the same shapes."""
        self._require_model("with_data")
        other = copy.copy(self)
        other._bind(self._like_data(by_group("data", checked_data(data), self.data)))
        return other

    def fingerprint(self) -> str:
        """A hash of the data, the noise, and what the prior and the function compute.

        It runs the function at three points. JAX code is also hashed operation by operation.
        """

        def outputs(z: Array) -> list[Array]:
            parameters = self.parameters(z)
            values = (
                self._means(parameters).values() if self._groups else [self._scalar(parameters)]
            )
            return [*parameters.values(), *values]

        return fingerprint(
            list(self.parameters(np.zeros(self.dimension))),
            self.data,
            self.noise.arguments if self.noise else None,
            behaviour.probe(outputs, self.dimension),
            behaviour.program(outputs, self.dimension) if self.differentiable else None,
        )

    def _bind(self, data: Data) -> None:
        assert self.noise is not None
        self.data = checked_data(data)
        self.noise.check_groups(list(self.data) if isinstance(self.data, dict) else [])
        typical = self.parameters(np.zeros(self.dimension))
        self._groups = {}
        for name, values in grouped(self.data).items():
            arguments = self.noise.for_group(name)
            kind = Correlated if "covariance" in arguments else Independent
            self._groups[name] = kind(arguments, values, typical, label(name))

    def _pair(self, parameters: dict[str, Array], data: Data) -> list[tuple[Independent, tuple]]:
        """Each group's noise distribution, with its mean, data and parameters."""
        self._require_model("comparing with data")
        means = self._means(parameters)
        data = by_group("data", self.data if data is None else data, self.data)
        return [(group, (means[n], data[n], parameters)) for n, group in self._groups.items()]

    def _call(self, parameters: dict[str, Array]) -> Any:
        visible = {name: v for name, v in parameters.items() if name not in self._withheld}
        if self.differentiable:
            import jax.numpy as jnp

            visible = {name: jnp.asarray(value) for name, value in visible.items()}
        try:
            return self._function(visible)
        except KeyError as error:
            if not error.args or error.args[0] not in self._withheld:
                raise
            raise InputError(
                f"model: reads {error}, a parameter of the noise, which is withheld from it. "
                f"Pass Problem(shared=[{error}])."
            ) from error

    def _means(self, parameters: dict[str, Array]) -> dict[Any, Array]:
        return by_group("model output", self._call(parameters), self.data)

    def _scalar(self, parameters: dict[str, Array]) -> Array:
        value = real_values("log_likelihood output", self._call(parameters))
        if value.shape:
            raise InputError(
                f"log_likelihood: returned shape {value.shape}. Return one number: sum the terms."
            )
        return value

    def _like_data(self, groups: dict[Any, Array]) -> Data:
        return groups if isinstance(self.data, dict) else groups[None]

    def _require_model(self, action: str) -> None:
        if not self.has_residuals:
            raise InputError(
                f"Problem: {action} needs a model, and this problem has only a log_likelihood. "
                "Build it from model, data and noise."
            )

    def _check_traceable(self) -> None:
        import jax

        try:
            jax.eval_shape(lambda z: self.log_density(z), np.zeros(self.dimension))
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
            raise InputError(
                "Problem: the function is marked differentiable, but JAX cannot trace it or the "
                f"prior ({str(error).splitlines()[0]}). Use jax.numpy in place of numpy and math, "
                "and jnp.where in place of `if`."
            ) from error


def _choose_function(model: Any, data: Data, noise: Any, log_likelihood: Any) -> Callable:
    arguments = {"model": model, "data": data, "noise": noise, "log_likelihood": log_likelihood}
    given = [name for name, value in arguments.items() if value is not None]
    if given not in (["model", "data", "noise"], ["log_likelihood"]):
        raise InputError(
            f"Problem: received {', '.join(given) or 'only a prior'}. "
            "Give either all of model, data and noise, or log_likelihood alone."
        )
    function = arguments[given[0]]
    if not callable(function):
        raise InputError(
            f"Problem({given[0]}): received {reprlib.repr(function)}. "
            "Give a function of the dict of parameters."
        )
    if model is not None and not isinstance(noise, Noise):
        raise InputError(
            f"Problem(noise): received {reprlib.repr(noise)}. Give rd.Noise(constant=...)."
        )
    return function


def _is_differentiable(fn: object) -> bool:
    if getattr(fn, "differentiable", False) is True:
        return True
    return isinstance(fn, functools.partial) and _is_differentiable(fn.func)
