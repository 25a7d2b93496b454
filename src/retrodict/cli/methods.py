"""The methods that a study can name, and how each is called."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import retrodict as rd
from retrodict.cli.study import Study
from retrodict.cli.study_file import Run
from retrodict.cli.study_values import Place
from retrodict.files.schema import UnknownKey, suggestion
from retrodict.runtime.calls import Request
from retrodict.runtime.model import Model, declared


@dataclass(frozen=True)
class Plan:
    """A checked study. `call` lacks only the keywords that all methods share.

    `trial` holds a typical point for a dry run, and `points` the number of them to expect.
    `records` are texts to put in the run folder before any run, by file name. `afterwards` writes
    further files, given the result and the run folder.
    """

    call: Callable[..., Any]
    run: Run
    model: Model
    trial: list[Request]
    problem: Any = None
    points: float | None = None
    afterwards: Callable[[Any, Path], None] | None = None
    records: dict[str, str] = field(default_factory=dict)


def sampling(problem: Any, method: Any, run: Run) -> Plan:
    points = {
        "Emulated": lambda: 1.2 * run.ess + 100 * len(problem.model_axes),
        "TMCMC": lambda: 40 * method.population,
    }.get(type(method).__name__, lambda: None)()
    call = partial(rd.sample, problem, method=method, ess=run.ess)
    return Plan(call, run, problem.function, _typical(problem), problem, points)


def _sampler(study: Study, run: Run, target: Any, /, **settings: Any) -> Plan:
    place = study.place / "[run]"
    if target.__name__ == "ABCSubSim" and "discrepancy" not in settings:
        raise place.error('abc-subsim needs a discrepancy. Add discrepancy = "sum_of_squares"')
    for key, given in settings.items():
        if isinstance(given, str) and ".py" in given:
            settings[key] = (place / key).function(given)
    discrepancy = settings.pop("discrepancy", None)
    method = place.call(target, **settings)  # Before the problem, which is slower to make.
    return sampling(study.problem(discrepancy), method, run)


def _peak(study: Study, run: Run, target: Any) -> Plan:
    problem = study.problem()
    return Plan(partial(target, problem), run, study.model, _typical(problem), problem)


def _margin(study: Study, run: Run, target: Any, /, **settings: Any) -> Plan:
    if "posterior" in settings:
        if study.file.prior:
            raise study.place.error("[prior] and [run] posterior exclude each other. Keep one")
        prior = rd.load(study.place.study.parent / str(settings.pop("posterior")))
        point = {name: draws.to_numpy()[0, 0] for name, draws in prior.posterior.items()}
    else:
        prior, point = study.prior, _quantile(study, 0)
    if run.method == "subset":
        settings["method"] = "subset"
    return _plain(study, run, partial(target, study.model, prior, **settings), point)


def _minimum(study: Study, run: Run, target: Any, /, bounds: Any = None, **settings: Any) -> Plan:
    if bounds is None and study.file.prior:
        bounds = _support(study)
    middles = _by_name(study.place / "[run] bounds", bounds, "{ x = [0, 1] }")
    if not all(np.ndim(pairs) and np.isfinite(pairs).all() for pairs in middles.values()):
        raise study.place.error("minimize needs finite bounds, from uniform priors or [run] bounds")
    point = {name: pairs.mean(axis=-1) for name, pairs in middles.items()}
    return _plain(study, run, partial(target, study.model, bounds, **settings), point)


def _derivative(study: Study, run: Run, target: Any, /, x: Any = None, bounds: Any = None) -> Plan:
    if study.file.prior:
        x, bounds = _quantile(study, 0) if x is None else x, bounds or _support(study)
    point = _by_name(study.place / "[run] x", x, "{ rate = 1.5 }")
    return _plain(study, run, partial(target, study.model, point, bounds), point)


# A method's name in the library, its planner, and the keys that it has beyond its own arguments.
METHODS: dict[str, tuple[str, Callable[..., Plan], str]] = {
    "emulated": ("Emulated", _sampler, "ess batch"),
    "tmcmc": ("TMCMC", _sampler, "ess batch"),
    "hmc": ("HMC", _sampler, "ess"),
    "random-walk": ("RandomWalk", _sampler, "ess"),
    "variational": ("Variational", _sampler, "ess"),
    "laplace": ("Laplace", _sampler, "ess batch"),
    "abc-subsim": ("ABCSubSim", _sampler, "ess batch discrepancy"),
    "most-probable": ("most_probable", _peak, ""),
    "failure-probability": ("failure_probability", _margin, "posterior"),
    "subset": ("failure_probability", _margin, "posterior"),
    "minimize": ("minimize", _minimum, ""),
    "jacobian": ("jacobian", _derivative, ""),
    "hessian": ("hessian", _derivative, ""),
}
_SUPPLIED = {"problem", "fn", "margin", "prior", "out", "progress"}


def plan(study: Study, run: Run) -> Plan:
    place, settings = study.place / "[run]", run.model_extra or {}
    name = run.method or _default(study, settings)
    if name not in METHODS:
        raise (place / "method").error(
            f"got {name!r}. {suggestion(name, METHODS)}The methods are {', '.join(METHODS)}"
        )
    public, planner, added = METHODS[name]
    study.check()
    target = getattr(rd, public)
    own = [key for key in inspect.signature(target).parameters if key not in _SUPPLIED]
    common = [key for key in Run.model_fields if key not in ("ess", "batch")]
    valid = list(dict.fromkeys([*own, *added.split(), *common]))
    for key in sorted(run.model_fields_set - set(valid)):
        raise (place / key).error(f"for {name}, an {UnknownKey(key, valid)}")
    return planner(study, run, target, **settings)


def _default(study: Study, settings: dict[str, Any]) -> str:
    if "discrepancy" in settings:
        return "abc-subsim"
    return "hmc" if declared(study.model, "differentiable") else "emulated"


def _typical(problem: Any) -> list[Request]:
    return problem.requests(np.zeros((1, problem.dimension)), np.ones(1, dtype=int))


def _plain(study: Study, run: Run, call: Callable[..., Any], point: dict[str, Any]) -> Plan:
    """A plan for a method that takes the model's output as it is."""
    if study.has_data:
        raise study.place.error(
            f"{run.method} takes no data. Remove them, or fit them with most-probable"
        )
    parameters = {name: np.asarray(value)[None] for name, value in point.items()}
    return Plan(call, run, study.model, [Request(parameters, seeds=np.ones(1, dtype=int))])


def _quantile(study: Study, z: float) -> dict[str, np.ndarray]:
    from retrodict.problem.priors import Priors  # A mistake in the file need not wait for SciPy.

    with study.place.blamed():
        prior = Priors(study.prior)
    return prior(np.full(prior.size, z))


def _support(study: Study) -> dict[str, np.ndarray]:
    """Each parameter's (low, high), which are where its prior's far quantiles stop moving."""
    with np.errstate(all="ignore"):
        below, above = _quantile(study, -1), _quantile(study, 1)
        ends: dict[str, list[np.ndarray]] = {name: [] for name in below}
        for side in (-1, 1):
            far, farther = _quantile(study, 30 * side), _quantile(study, 37 * side)
            for name, found in ends.items():
                still = abs(farther[name] - far[name]) <= 1e-9 * (above[name] - below[name])
                found.append(np.where(still, farther[name], side * np.inf))
    return {name: np.stack(found, axis=-1) for name, found in ends.items()}


def _by_name(place: Place, given: Any, example: str) -> dict[str, np.ndarray]:
    try:
        return {name: np.asarray(value, dtype=float) for name, value in given.items()}
    except (AttributeError, TypeError, ValueError):
        raise place.error(
            f"got {given!r:.60}. Give a table such as {example}, or a [prior]"
        ) from None
