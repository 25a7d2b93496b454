"""Models of the same data, ranked by their evidence."""

import reprlib
import warnings
from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy import special

from retrodict.errors import InputError
from retrodict.results.result import Result


def compare(results: Mapping[str, Result]) -> pd.DataFrame:
    """A row for each named result, the most probable model first.

    `log_bayes_factor` is against the first row, and `probability` takes the models to be equally
    probable beforehand. If any run has not converged, both are NaN and the order is left as given.
    """
    _check(results)
    frame = pd.DataFrame(
        {
            "log_evidence": [result.log_evidence for result in results.values()],
            "error": [result.log_evidence_error for result in results.values()],
            "log_bayes_factor": np.nan,
            "probability": np.nan,
        },
        index=pd.Index(list(results), name="model"),
        dtype=float,
    ).assign(converged=[result.converged for result in results.values()])
    if not frame["converged"].all():
        warnings.warn(
            f"compare: {list(frame.index[~frame['converged']])} did not converge, so the models "
            "are not ranked. Follow the advice in their summary(), or leave them out.",
            RuntimeWarning,
            stacklevel=2,
        )
        return frame
    frame["log_bayes_factor"] = frame["log_evidence"] - frame["log_evidence"].max()
    frame["probability"] = special.softmax(frame["log_evidence"].to_numpy())
    return frame.sort_values("log_evidence", ascending=False, kind="stable")


def _check(results: Mapping[str, Result]) -> None:
    if not isinstance(results, Mapping) or len(results) < 2:
        raise InputError(
            f"compare: received {reprlib.repr(results)}. Give a dict of two or more results, "
            "such as {'linear': first, 'quadratic': second}."
        )
    data = {}
    for name, result in results.items():
        if not isinstance(result, Result):
            raise InputError(
                f"compare[{name!r}]: received a {type(result).__name__}. Give a result of "
                "rd.sample or rd.load."
            )
        if result.log_evidence is None or result.tree.attrs.get("approximate_likelihood"):
            raise InputError(
                f"compare[{name!r}]: {result.method} gives no evidence that can be compared. "
                "Sample a problem that has a likelihood with rd.Emulated() or rd.TMCMC()."
            )
        if group := result.tree.children.get("observed_data"):
            # Grouping and order do not change what the evidence is the probability of.
            values = np.concatenate([v.to_numpy() for v in group.data_vars.values()], axis=None)
            data[name] = np.sort(values[~np.isnan(values)])
    for name, values in data.items():
        if not np.array_equal(values, data[first := next(iter(data))]):
            raise InputError(
                f"compare: {first!r} and {name!r} were fitted to different data, so their "
                "evidences cannot be compared. Use the same values, in the same units."
            )
