"""A problem as a notebook shows it. The model is not run."""

from typing import TYPE_CHECKING

import numpy as np

from retrodict.display import card

if TYPE_CHECKING:
    from retrodict.problem.problem import Problem


def describe(problem: "Problem") -> str:
    import pandas as pd

    name = getattr(problem.function, "__name__", type(problem.function).__name__)
    kind = "differentiable" if problem.differentiable else "black-box"
    role = "model" if problem.data is not None else "log-likelihood"
    lines = [
        f"Problem in {problem.dimension:,} dimension{'s' * (problem.dimension > 1)}",
        f"The {'stochastic ' * problem.stochastic}{kind} "
        f"{role if problem.has_prior else 'log-density'} is {name}.",
    ]
    if problem.data is not None:
        names = ", ".join(trial.name for trial in problem.trials if trial.name)
        source = f" from the experiments {names}" if names else ""
        measure = "noise" if problem.has_residuals else "a discrepancy"
        lines.append(
            f"It meets {np.isfinite(problem.observed).sum():,} data{source}, with {measure}."
        )
    rows = {}
    for name, values in problem.prior.stratified().items():
        rows[name] = {"shape": " × ".join(map(str, values.shape[1:])) or "scalar"}
        if problem.has_prior:
            spread = np.quantile(values, [0.05, 0.5, 0.95], method="hazen")
            rows[name] |= dict(zip(("prior 5%", "50%", "95%"), spread, strict=True))
    return card(lines, pd.DataFrame.from_dict(rows, orient="index"))
