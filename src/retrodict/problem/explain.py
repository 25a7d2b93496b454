"""Why a log density is not finite, in words."""

from typing import TYPE_CHECKING

import numpy as np

from retrodict.problem.groups import describe_datum

if TYPE_CHECKING:
    from retrodict.problem.problem import Problem


def explain(problem: "Problem", z: np.ndarray) -> str:
    parameters = {name: np.asarray(value) for name, value in problem.parameters(z).items()}
    for name, value in parameters.items():
        if not np.isfinite(value).all():
            return f"The prior gives {_first(name, value, ~np.isfinite(value))}."
    with np.printoptions(precision=4, threshold=6, edgeitems=2):
        shown = [
            f"{name} = {np.array2string(v.ravel() if v.ndim else v)}"
            for name, v in parameters.items()
        ]
    at = f"At {', '.join(shown[:8])}{', ...' * (len(shown) > 8)},"
    if problem.has_residuals and (cause := _datum(problem, z)):
        return f"{at} {cause}."
    if not np.isfinite(density := float(problem.log_density(z))):
        if problem.has_residuals:
            return f"{at} the log density is {density}: the covariance of the noise is singular."
        function = "log_likelihood" if problem.has_prior else "log_density"
        return f"{at} {function} returns {density}."
    if problem.differentiable:
        import jax

        bad = ~np.isfinite(jax.grad(problem.log_density)(z))
        if names := [name for name in parameters if bad[problem.prior.axes([name])].any()]:
            return (
                f"{at} the gradient in {', '.join(names)} is not finite. A square root, power or "
                "logarithm of zero does that, even in the unused branch of jnp.where."
            )
    return f"{at} the log density is finite."


def _datum(problem: "Problem", z: np.ndarray) -> str | None:
    values, reported = problem.outputs(z)
    variances = problem.variances(z[None], values[None])[0] + (0 if reported is None else reported)
    for what, numbers, valid in [
        ("the model gives", values, np.isfinite(values)),
        ("the noise has the variance", variances, np.isfinite(variances) & (variances > 0)),
        ("the model gives", values, np.isfinite((values - problem.observed) ** 2 / variances)),
    ]:
        bad = np.flatnonzero(~valid & ~np.isnan(problem.observed))
        if bad.size:
            others = f", and is no better for {bad.size - 1} more" * (bad.size > 1)
            return (
                f"{what} {numbers[bad[0]]:.4g} for {describe_datum(problem.data, bad[0])}{others}"
            )
    return None


def _first(name: str, values: np.ndarray, bad: np.ndarray) -> str:
    index = np.argwhere(bad)[0].tolist()
    return f"{name}{index or ''} = {values[tuple(index)]}"
