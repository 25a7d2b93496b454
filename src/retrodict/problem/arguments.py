"""The checks on what `Problem` is given."""

import reprlib
from collections.abc import Iterable, Mapping
from typing import Any

from retrodict.errors import InputError
from retrodict.problem.arrays import check_name, real_array
from retrodict.problem.experiment import Experiment, Trial, checked_noise, refuse_repeats
from retrodict.problem.priors import normal
from retrodict.runtime.model import Model

_FORMS = (
    {"prior", "model", "data", "noise"},
    {"prior", "model", "data", "discrepancy"},
    {"prior", "model", "experiments"},
    {"prior", "model", "experiments", "discrepancy"},
    {"prior", "log_likelihood"},
    {"log_density", "initial"},
)


def choose_function(**arguments: Any) -> Model:
    """The model, log-likelihood or log-density, if the arguments make one of the known forms."""
    given = [name for name, value in arguments.items() if value is not None]
    if set(given) not in _FORMS:
        received = "only a prior" if given == ["prior"] else ", ".join(given) or "nothing"
        raise InputError(
            f"Problem: received {received}. Give a prior with either model, data and noise; "
            "model and experiments; model, data and discrepancy; or log_likelihood alone. "
            "Without a prior, give log_density and initial."
        )
    (name,) = {"model", "log_likelihood", "log_density"} & set(given)
    if not callable(arguments[name]):
        raise InputError(
            f"Problem({name}): received {reprlib.repr(arguments[name])}. "
            "Give a function of the dict of parameters."
        )
    return arguments[name]


def shifts(initial: object) -> dict[str, Any]:
    """The maps z ↦ initial + z, which stand in for the prior of a bare log-density."""
    if not isinstance(initial, Mapping) or not initial:
        raise InputError(
            f"Problem(initial): received {reprlib.repr(initial)}. Give a starting value for each "
            "parameter, such as {'x': np.zeros(3)}."
        )
    return {name: normal(real_array(f"initial[{name!r}]", v), 1) for name, v in initial.items()}


def make_trials(prior: Any, data: Any, noise: Any, experiments: Any, noisy: bool) -> list[Trial]:
    """A trial for each experiment, or one for all. They have noise if and only if `noisy`."""
    if not isinstance(prior, Mapping):
        raise InputError(
            f"prior: received {reprlib.repr(prior)}. Give a dict with at least one parameter, "
            "such as {'rate': rd.uniform(0, 1)}."
        )
    if experiments is None:
        noise = checked_noise("Problem(noise)", noise)
        return [Trial(None, None if data is None else Experiment(data=data, noise=noise), prior)]
    if not isinstance(experiments, Mapping) or not experiments:
        raise InputError(
            f"Problem(experiments): received {reprlib.repr(experiments)}. Give a dict such as "
            "{'slow': rd.Experiment(data=..., noise=...)}."
        )
    for name, experiment in experiments.items():
        check_name("experiments", name)
        if not isinstance(experiment, Experiment):
            cause = f"received {reprlib.repr(experiment)}. Give an rd.Experiment."
        elif noisy and experiment.noise is None:
            cause = "has no noise. Give it noise=rd.Noise(...)."
        elif not noisy and experiment.noise is not None:
            cause = "has noise, which a problem with a discrepancy does not use. Leave one out."
        else:
            continue
        raise InputError(f"experiments[{name!r}]: {cause}")
    trials = [Trial(name, experiment, prior) for name, experiment in experiments.items()]
    refuse_repeats("experiments", [*prior, *(name for trial in trials for name in trial.prior)])
    refuse_repeats("experiments", [name for trial in trials for name in trial.groups.values()])
    return trials


def withheld_names(named: set[str], shared: Iterable[str], trials: list[Trial]) -> set[str]:
    """The parameters that the noise names, less those declared shared, under either name."""
    withheld = set(named)
    for name in [shared] if isinstance(shared, str) else shared:
        meant = named & {trial.names.get(name, name) for trial in trials}
        if not meant:
            raise InputError(
                f"Problem(shared): received {name!r}, but the noise names "
                f"{sorted(named) or 'no parameters'}. List only parameters of the noise."
            )
        withheld -= meant
    return withheld
