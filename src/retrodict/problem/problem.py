"""An inverse problem: a prior, and a model with data, a log-likelihood or a log-density."""

import copy
import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, ParamSpec, Self, TypeVar

import numpy as np

from retrodict.errors import InputError
from retrodict.problem import arguments, behaviour, outputs
from retrodict.problem.arrays import Array, Data, namespace
from retrodict.problem.description import describe
from retrodict.problem.experiment import Experiment, Trial
from retrodict.problem.explain import explain
from retrodict.problem.groups import by_group, checked_data, flatten, grouped
from retrodict.problem.likelihood import Independent
from retrodict.problem.noise import Noise
from retrodict.problem.observations import Observations
from retrodict.problem.outputs import Outputs
from retrodict.problem.priors import Priors
from retrodict.runtime.calls import Request, Run
from retrodict.runtime.model import Model, declared, is_stochastic, is_vectorized

P = ParamSpec("P")
R = TypeVar("R")

_IMPOSSIBLE = -1e30  # Programs write such log-likelihoods, or lower ones, for −inf.


def differentiable(fn: Callable[P, R]) -> Callable[P, R]:
    """Mark a model or log-likelihood as JAX code, which gradient methods may trace."""

    @functools.wraps(fn)
    def marked(*args: P.args, **kwargs: P.kwargs) -> R:
        return fn(*args, **kwargs)

    vars(marked).update(
        differentiable=True, vectorized=is_vectorized(fn), stochastic=is_stochastic(fn)
    )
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
    experiments
        An `Experiment` for each name, in place of `data` and `noise`.
    discrepancy
        For ABC, in place of `noise`: how far a simulation lies from the data.
    log_likelihood
        `log_likelihood(p)` gives a scalar, in place of `model`, `data` and `noise`.
    log_density, initial
        In place of all the above, for gradient methods: JAX code for the log density of
        unconstrained parameters, and a starting value for each.
    shared
        Parameters of the noise that the model receives too.
    failures
        "impossible" declares that parameters at which the model fails have no probability.
    """

    def __init__(
        self,
        prior: Mapping[str, Any] | None = None,
        *,
        model: Model | None = None,
        data: Data = None,
        noise: Noise | None = None,
        experiments: Mapping[str, Experiment] | None = None,
        discrepancy: Any = None,
        log_likelihood: Model | None = None,
        log_density: Model | None = None,
        initial: Mapping[str, Any] | None = None,
        shared: Iterable[str] = (),
        failures: Literal["unknown", "impossible"] = "unknown",
    ) -> None:
        self.function = arguments.choose_function(
            prior=prior,
            model=model,
            data=data,
            noise=noise,
            experiments=experiments,
            discrepancy=discrepancy,
            log_likelihood=log_likelihood,
            log_density=log_density,
            initial=initial,
        )
        if failures not in ("unknown", "impossible"):
            raise InputError(
                f"Problem(failures): received {failures!r}. Give 'unknown' or 'impossible'."
            )
        self.failures, self.discrepancy, self.noise = failures, discrepancy, noise
        self.has_prior = log_density is None
        self.has_residuals = model is not None and discrepancy is None
        self.stochastic = is_stochastic(self.function)
        self.differentiable = not self.has_prior or (
            declared(self.function, "differentiable") is True and discrepancy is None
        )
        if self.differentiable:
            import jax

            jax.config.update("jax_enable_x64", True)
        common = arguments.shifts(initial) if prior is None else prior
        self.trials = arguments.make_trials(common, data, noise, experiments, self.has_residuals)
        self.prior = Priors({**common, **{k: v for t in self.trials for k, v in t.prior.items()}})
        self.dimension = self.prior.size
        self._bind({t.groups[name]: v for t in self.trials for name, v in grouped(t.data).items()})
        self.withheld = arguments.withheld_names(self.observations.names, shared, self.trials)
        self.model_axes = self.prior.axes(set(self.prior.names) - self.withheld)
        self.noise_axes = np.setdiff1d(np.arange(self.dimension), self.model_axes)
        if self.differentiable:
            behaviour.check_traceable(self)

    # One point, z of shape (dimension,), in NumPy or JAX. A stochastic model draws from `rng`,
    # which has the seed 0 unless it is given.

    def parameters(self, z: Array) -> dict[str, Array]:
        """The parameter values at z."""
        return self.prior(z)

    def predict(self, z: Array, rng: np.random.Generator | None = None) -> Data:
        """The model's output at z. Experiments make it a dict, with the keys of `data`."""
        self._require("predict", self.data is not None)
        if self.has_residuals:
            return self.observations.like_data(self._means(self.parameters(z), rng)[0])
        return self.assemble([self._call(t, self.parameters(z), rng)[0] for t in self.trials])

    def outputs(
        self, z: Array, rng: np.random.Generator | None = None
    ) -> tuple[Array, Array | None]:
        """The model's flat output (m,) at z, and the variances that it reports."""
        self._require("predict", self.has_residuals)
        return flatten(*self._means(self.parameters(z), rng))

    def simulate(self, z: Array, rng: np.random.Generator) -> Data:
        """The model's output plus a draw of the noise, in NumPy, also where data are missing."""
        if not self.has_residuals:
            return self.predict(z, rng)
        values, reported = self.outputs(z, rng)
        return self._noisy(z, values, self.unseen_variance(reported), rng)

    def add_noise(self, prediction: Data, z: Array, rng: np.random.Generator) -> Data:
        """`simulate`, for a `prediction` that was already computed at z."""
        self._require("add_noise", self.has_residuals)
        return self._noisy(z, *flatten(by_group("prediction", prediction, self.data), {}), rng)

    def log_density(self, z: Array, data: Data = None) -> Array:
        """−|z|²/2 plus the normalised log-likelihood. `data` replaces the problem's own."""
        parameters = self.parameters(z)
        log_prior = -(namespace(z).asarray(z) ** 2).sum() / 2 if self.has_prior else 0.0
        if self.data is None and data is None:
            return self.answers(parameters)[0] + log_prior
        terms = (noise.log_likelihood(*given) for noise, given in self._pair(parameters, data))
        return sum(terms) + log_prior

    def answers(self, parameters: dict[str, Array]) -> list[Array]:
        """Every array that the function returns for these parameters."""
        if self.data is not None:
            return [array for groups in self._means(parameters) for array in groups.values()]
        place = "log_likelihood" if self.has_prior else "log_density"
        return [outputs.scalar(self._call(self.trials[0], parameters, None)[0], place)]

    def information(self, z: Array, data: Data = None) -> Array:
        """A flat vector whose Jacobian J in z gives the likelihood's Fisher matrix JᵀJ.

        It holds the whitened residuals of every group, then entries for the groups whose variance
        depends on z. Entries for missing data do not depend on z.
        """
        import jax.numpy as jnp

        pairs = self._pair(self.parameters(z), data)
        residuals, scales = zip(*(noise.information(*given) for noise, given in pairs), strict=True)
        return jnp.concatenate([*residuals, *(scale for scale in scales if scale is not None)])

    def explain(self, z: Array) -> str:
        """Which parameter or datum makes the log density or its gradient non-finite at z."""
        with np.errstate(all="ignore"):
            return explain(self, np.asarray(z, dtype=float))

    # Batches, z of shape (n, dimension), in NumPy. Values are flat, in the order of `observed`.

    def requests(self, z: np.ndarray, seeds: np.ndarray | None = None) -> list[Request]:
        """The runs that z needs, one request for each experiment."""
        if not self.has_prior:
            raise InputError(
                "Problem: a bare log_density has no prior to start from, so only gradient methods "
                "such as rd.HMC() take it. Otherwise give a prior and log_likelihood."
            )
        parameters = self.prior.batch(z, [n for n in self.prior.names if n not in self.withheld])
        return [trial.request(parameters, self.withheld, len(z), seeds) for trial in self.trials]

    def collect(self, runs: list[list[Run]]) -> Outputs:
        """The answers to `requests`, side by side."""
        parts = []
        for trial, answers in zip(self.trials, runs, strict=True):
            parts.append(outputs.read(answers, trial, trial.share(self.data)))
            self.check_failure("\n".join(parts[-1].failures.values()))
        return outputs.join(parts)

    def misfit(self, experiment: int, run: Run) -> str | None:
        """Why a run's output cannot be compared with an experiment's data, if it cannot."""
        trial = self.trials[experiment]
        try:
            outputs.read([run], trial, trial.share(self.data))
        except InputError as error:
            return str(error)
        return None

    def check_failure(self, failure: str) -> None:
        """Raise InputError if this text shows that the model read a withheld parameter."""
        for trial in self.trials:
            visible = [key for key, name in trial.names.items() if name not in self.withheld]
            outputs.check_withheld(failure, trial, visible)

    def assemble(self, values: list[Data]) -> Data:
        """One output of any shape for each experiment, under the keys of `data`."""
        if self.trials[0].name is None:
            return values[0]
        pairs = zip(self.trials, values, strict=True)
        return {t.label(name): v for t, value in pairs for name, v in grouped(value).items()}

    def log_likelihoods(
        self, z: np.ndarray, values: np.ndarray, extra: Array = None, *, covariance: Array = None
    ) -> np.ndarray:
        """The log-likelihoods (n,) of outputs (n, m); −inf for a failed row.

        `extra` variances, (m,) or (n, m), join the noise, and so does a `covariance` (m, m) within
        each group. Independent Student-t noise takes only its diagonal.
        """
        total = np.full(len(values), -np.inf)
        if self.data is None:
            return np.where(values[:, 0] > _IMPOSSIBLE, values[:, 0], total)
        self._require("a likelihood", self.has_residuals)
        good = (np.isfinite(values) | np.isnan(self.observed)).all(axis=1)
        if not good.all():
            z, values, extra = z[good], values[good], extra[good] if np.ndim(extra) == 2 else extra
        with np.errstate(all="ignore"):
            parameters = self.prior.batch(z, self.observations.names)
            total[good] = self.observations.log_likelihoods(parameters, values, extra, covariance)
        return np.where(np.isnan(total), -np.inf, total)

    def variances(self, z: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The noise's variance (n, m) for each datum; 1 for a missing one."""
        self._require("a noise variance", self.has_residuals)
        return self.observations.variances(self.prior.batch(z, self.observations.names), values)

    def unseen_variance(self, reported: Array) -> Array:
        """The reported variance that simulated data need. A stochastic output shows it already."""
        return None if self.stochastic else reported

    def unflatten(self, values: np.ndarray) -> Data:
        """Flat values (..., m) shaped like `data`, with their leading axes."""
        return self.observations.unflatten(np.asarray(values))

    # The problem as a whole.

    def with_data(self, data: Data) -> Self:
        """The same problem with other data of the same shapes."""
        self._require("with_data", self.data is not None)
        other = copy.copy(self)
        other._bind(by_group("data", checked_data(data), self.data))
        return other

    def identity(self) -> str:
        """A hash of the prior, data, noise, conditions and discrepancy. It never runs the model."""
        return behaviour.identity(self)

    def fingerprint(self) -> str:
        """A hash of the data, the noise, and what the prior and the function compute.

        It runs the function at three points. JAX code is also hashed operation by operation.
        """
        return behaviour.fingerprint_of(self)

    def _repr_html_(self) -> str:
        return describe(self)

    def _bind(self, groups: dict[Any, Array]) -> None:
        self.data: Data = groups.get(None, groups)
        noise = {name: v for trial in self.trials for name, v in trial.noise_arguments().items()}
        self.observations = Observations(
            np.zeros(()) if self.data is None else self.data,
            noise,
            self.parameters(np.zeros(self.dimension)),
        )
        self.observed = self.observations.flat

    def _pair(self, parameters: dict[str, Array], data: Data) -> list[tuple[Independent, tuple]]:
        """Each group's noise, with its flat mean and data, the parameters and reported variance."""
        self._require("comparing with data", self.has_residuals)
        means, reported = self._means(parameters)
        data = by_group("data", self.data if data is None else data, self.data)
        reported = {name: variance.ravel() for name, variance in reported.items()}
        return [
            (noise, (means[name].ravel(), data[name].ravel(), parameters, reported.get(name)))
            for name, noise in self.observations.noise.items()
        ]

    def _means(
        self, parameters: dict[str, Array], rng: np.random.Generator | None = None
    ) -> tuple[dict[Any, Array], dict[Any, Array]]:
        """The model's output by group, and the variances of those groups that report one."""
        found: tuple[dict[Any, Array], dict[Any, Array]] = {}, {}
        for trial in self.trials:
            value, variance = self._call(trial, parameters, rng)
            for groups, part in zip(found, [value] if variance is None else [value, variance]):  # noqa: B905
                for name, array in by_group(f"model output{trial.place}", part, trial.data).items():
                    # A model may fill and return the same buffer every time.
                    groups[trial.groups[name]] = array.copy() if namespace(array) is np else array
        return found

    def _call(
        self, trial: Trial, parameters: dict[str, Array], rng: np.random.Generator | None
    ) -> tuple[Data, Data]:
        visible = trial.visible(parameters, self.withheld)
        if self.differentiable:
            import jax.numpy as jnp

            visible = {name: jnp.asarray(value) for name, value in visible.items()}
        return outputs.call(self.function, trial, visible, rng)

    def _noisy(self, z: Array, values: Array, extra: Array, rng: np.random.Generator) -> Data:
        parameters = self.prior.batch(np.asarray(z)[None], self.observations.names)
        values, extra = np.asarray(values)[None], None if extra is None else np.asarray(extra)[None]
        return self.unflatten(self.observations.draw(parameters, values, extra, rng)[0])

    def _require(self, action: str, possible: bool) -> None:
        if not possible:
            has = "only a log_likelihood" if self.has_prior else "only a log_density"
            needs, has = ("a model", has) if self.data is None else ("noise", "a discrepancy")
            raise InputError(
                f"Problem: {action} needs {needs}, and this problem has {has}. "
                "Build it from model, data and noise."
            )
