"""Calling a problem's function at one point, and reading its answers at many."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from retrodict.errors import InputError
from retrodict.problem.arrays import Array, Data, namespace
from retrodict.problem.experiment import Trial
from retrodict.problem.groups import by_group, describe_datum, grouped, real_values
from retrodict.runtime.calls import Run
from retrodict.runtime.model import Estimate, Model, declared, is_stochastic, is_vectorized


class Outputs(NamedTuple):
    """Flat outputs (n, m), the variances that the model reported, and why rows failed (NaN)."""

    values: np.ndarray
    variances: np.ndarray | None
    failures: dict[int, str]


def call(
    model: Model, trial: Trial, visible: dict[str, Array], rng: np.random.Generator | None
) -> tuple[Data, Data]:
    """The output of any kind of model at one point, and the variance that it reports, or None."""
    batched, arguments = is_vectorized(model), []
    if is_stochastic(model):
        arguments.append(np.random.default_rng(0) if rng is None else rng)
    if batched:
        visible = {name: namespace(v).asarray(v)[None] for name, v in visible.items()}
    conditions = {k: np.copy(v) if np.ndim(v) else v for k, v in trial.conditions.items()}
    if prepare := declared(model, "prepare"):
        model = prepare([*visible, *conditions], None)
    try:
        output = model(visible | conditions, *arguments)
    except KeyError as error:
        check_withheld(f"KeyError: {error}", trial, visible)
        raise
    value, variance = (
        (output.value, output.variance) if isinstance(output, Estimate) else (output, None)
    )
    if variance is not None:
        variance = _each(lambda v, s: namespace(v, s).zeros(np.shape(v)) + s, value, variance)
    if batched:
        value, variance = (v if v is None else _each(_only_row, v) for v in (value, variance))
    return value, variance


def check_withheld(failure: str, trial: Trial, visible: Any) -> None:
    """If a failure comes from reading a withheld parameter, say how to get it."""
    for name in trial.names:
        if name not in visible and f"KeyError: {name!r}" in failure:
            raise InputError(
                f"model: reads {name!r}, a parameter of the noise, which is withheld from it. "
                f"Pass Problem(shared=[{name!r}])."
            )


def scalar(value: Any, place: str = "log_likelihood") -> Array:
    if isinstance(value, Mapping):
        raise InputError(f"{place}: returned a dict. Return one number: sum the terms.")
    value = real_values(f"{place} output", value)
    if value.shape:
        raise InputError(
            f"{place}: returned shape {value.shape}. Return one number: sum the terms."
        )
    return value


def read(runs: list[Run], trial: Trial, data: Data) -> Outputs:
    """One trial's runs, checked against its `data`, which is None for a log-likelihood."""
    runs = runs if data is None else _fail_misfits(runs, trial, data)
    failures = {row: run.failure for row, run in enumerate(runs) if run.failure is not None}
    values = _stack([run.value for run in runs], trial, data)
    variances = None
    if any(run.variance is not None for run in runs):
        variances = _stack([run.variance for run in runs], trial, data)
        variances[[run.variance is None for run in runs]] = 0.0
    if data is None:
        bad = np.isnan(values) | (values == np.inf)
    else:
        seen = ~np.isnan(np.concatenate(list(grouped(data).values()), axis=None))
        bad = seen & ~np.isfinite(values if variances is None else values + variances)
    for row in map(int, np.flatnonzero(bad.any(axis=1))):
        if row not in failures:
            column = int(np.argmax(bad[row]))
            value = values[row, column]
            what = "a variance that is not finite" if np.isfinite(value) else value
            where = "" if data is None else f" for {describe_datum(data, column)}"
            failures[row] = f"The model returned {what}{where}{trial.place}."
    return Outputs(values, variances, failures)


def join(parts: list[Outputs]) -> Outputs:
    """The trials side by side. A row fails if it does in any of them."""
    failures = dict(sorted({k: v for p in reversed(parts) for k, v in p.failures.items()}.items()))
    values, variances = np.hstack([part.values for part in parts]), None
    values[list(failures)] = np.nan
    if any(part.variances is not None for part in parts):
        variances = np.hstack(
            [np.zeros(p.values.shape) if p.variances is None else p.variances for p in parts]
        )
        variances[list(failures)] = np.nan
    return Outputs(values, variances, failures)


def _fail_misfits(runs: list[Run], trial: Trial, data: Data) -> list[Run]:
    """A solver may stop early and still end well. Only if no run fits is the set-up wrong."""
    expected, checked = _shapes(data), list(runs)
    misfits = [k for k, r in enumerate(runs) if not r.failure and _shapes(r.value) != expected]
    trial.has_fitted |= len(misfits) < sum(not run.failure for run in runs)
    for row in misfits if trial.has_fitted else ():
        cause = f"returned shape {_shapes(runs[row].value)}, and the data have {expected}"
        checked[row] = Run(None, None, f"The model {cause}{trial.place}.", runs[row].seconds)
    return checked


def _shapes(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: np.shape(part) for name, part in value.items()}
    return np.shape(value)


def _stack(outputs: list[Any], trial: Trial, data: Data) -> np.ndarray:
    """Outputs as flat rows; None becomes NaN."""
    expected = grouped(np.zeros(()) if data is None else data)
    stacked = np.full((len(outputs), sum(group.size for group in expected.values())), np.nan)
    plain = expected[None].shape if None in expected else None
    for row, output in enumerate(outputs):
        if isinstance(output, np.ndarray | np.float64) and output.shape == plain:
            stacked[row] = output.ravel()
        elif output is not None and data is None:
            stacked[row] = scalar(output)
        elif output is not None:
            groups = by_group(f"model output{trial.place}", output, data)
            stacked[row] = np.concatenate(list(groups.values()), axis=None)
    return stacked


def _each(fn: Any, value: Data, *others: Data) -> Data:
    if isinstance(value, Mapping):
        return {name: fn(v, *(other[name] for other in others)) for name, v in value.items()}
    return fn(value, *others)


def _only_row(value: Any) -> Array:
    array = real_values("model output", value)
    if array.shape[:1] != (1,):
        raise InputError(
            f"The vectorized model was given 1 point and returned an array of shape {array.shape}. "
            "Return one row for each point, or leave out rd.vectorized."
        )
    return array[0]
