"""Whether what the model leaves unexplained looks like the noise that was declared.

The trend test is Neyman's smooth test in the form of an F test. It compares the residuals' smooth
part with their rough part, so it does not trust the size of the error bars.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre
from scipy import special

from retrodict.problem.correlated import Correlated
from retrodict.problem.correlation import solve
from retrodict.problem.groups import label
from retrodict.problem.outputs import Outputs
from retrodict.problem.problem import Problem

_FALSE_ALARM_RATE = 0.01
_DRAWS = 200
_ORDERS = (1, 2, 4, 8, 16)  # How many smooth shapes each of the nested tests takes together.
_LEAST_FREEDOM = 5
_LEAST_SCATTER = 0.02  # In error bars. A trend in anything smaller cannot matter.
_FITTED = 0.1  # Posterior variance, against the scatter's, from which a shape counts as fitted.


class Series(NamedTuple):
    """Whitened residuals along one line of the data, with the shapes that the fit has used up."""

    name: str
    residual: np.ndarray
    prediction: np.ndarray
    deviations: np.ndarray  # Of the draws' predictions from their mean.
    fitted: np.ndarray  # Orthonormal columns.

    @property
    def freedom(self) -> int:
        return len(self.residual) - self.fitted.shape[1]

    def unfitted(self, values: np.ndarray) -> np.ndarray:
        return values - self.fitted @ (self.fitted.T @ values)

    @property
    def scatter(self) -> float:
        """The variance of the residuals where the fit had no say."""
        return max((self.unfitted(self.residual) ** 2).sum() / self.freedom, _LEAST_SCATTER**2)


def notes(problem: Problem, z: np.ndarray, outputs: Outputs) -> list[str]:
    """Sentences on a gross misfit and on a trend, from outputs (n, m) at posterior draws z."""
    rows = np.flatnonzero((np.isfinite(outputs.values) | np.isnan(problem.observed)).all(axis=1))
    if len(rows) < 2:
        return []
    rows = rows[:: max(1, len(rows) // _DRAWS)]
    reported = None if outputs.variances is None else outputs.variances[rows].mean(axis=0)
    misfits, series = [], []
    for name, noise in problem.observations.noise.items():
        residual, deviations, mean = _whitened(
            problem, name, z[rows], outputs.values[rows], reported
        )
        count, squares = np.isfinite(residual).sum(), np.nansum(residual**2)
        if squares > 2 * count and special.chdtrc(count, squares) < 1e-4:
            misfits.append(f"data{label(name)} (χ² = {squares:.4g} for {count} values)")
        if not (isinstance(noise, Correlated) and noise.discrepancy):
            for line, at in _lines(f"data{label(name)}", noise.shape):
                at = at[np.isfinite(residual[at])]
                found = _series(line, residual[at], mean[at], deviations[:, at], problem.stochastic)
                series += [found] if found else []
    level = _FALSE_ALARM_RATE * (0.7 if len(series) > 1 else 1)
    trends = [one.name for one in series if _trend_chance(one) * len(series) < level]
    if not trends and len(series) > 1 and _conflict_chance(series) < _FALSE_ALARM_RATE - level:
        trends = [one.name for one in series]
    return _sentences(misfits, trends)


def _sentences(misfits: list[str], trends: list[str]) -> list[str]:
    def listed(names: list[str]) -> str:
        return ", ".join(names[:4]) + f" and {len(names) - 4} more" * (len(names) > 4)

    sentences = []
    if misfits:
        sentences.append(
            f"The model misses {listed(misfits)} by far more than the noise allows, so the "
            "intervals are too narrow. Check the model, the units and the prior's range, or fit "
            "the noise level, as in rd.Noise(constant='sigma')."
        )
    if trends:
        sentences.append(
            f"The residuals of {listed(trends)} follow a smooth trend. Even where the model lies "
            "within the error bars, it then has the wrong shape, or the noise is correlated, and "
            "the parameters may be biased. Improve the model, or allow for its error with "
            "rd.Noise(..., discrepancy=rd.ModelDiscrepancy(points, sd=..., length=...))."
        )
    return sentences


def _whitened(
    problem: Problem,
    name: str | None,
    z: np.ndarray,
    values: np.ndarray,
    reported: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A group's residual (NaN if missing) and the draws' deviations in error bars, and the mean."""
    noise, columns = problem.observations.noise[name], problem.observations.columns[name]
    typical = {n: np.median(v, axis=0) for n, v in problem.prior.batch(z, noise.names).items()}
    mean, extra = values[:, columns].mean(axis=0), None if reported is None else reported[columns]
    observed, residual, spread = noise.compare(mean, problem.observed[columns], typical, extra)
    both = np.vstack([residual, np.where(observed, values[:, columns] - mean, 0.0)])
    if isinstance(noise, Correlated):
        both = solve(noise.factor(observed, spread, typical), both.T).T
        if noise.dof is not None:  # One scale for all the data, which they themselves tell.
            both /= math.sqrt((noise.dof + both[0] @ both[0]) / (noise.dof + observed.sum()))
    else:
        both /= np.sqrt(spread)
        if noise.dof is not None:
            tail = special.stdtr(noise.dof, -np.abs(both[0])).clip(1e-300)
            both[0] = np.copysign(special.ndtri(tail), both[0])
    return np.where(observed, both[0], np.nan), np.nan_to_num(both[1:]), mean


def _lines(name: str, shape: tuple[int, ...]) -> Iterator[tuple[str, np.ndarray]]:
    """The names and flat positions of an array's lines along its longest axis."""
    if shape:
        axis = int(np.argmax(shape))
        positions = np.moveaxis(np.arange(math.prod(shape)).reshape(shape), axis, -1)
        for index in np.ndindex(positions.shape[:-1]):
            place = ", ".join(map(str, [*index[:axis], ":", *index[axis:]]))
            yield f"{name}[{place}]" if index else name, positions[index]


def _series(
    name: str, residual: np.ndarray, mean: np.ndarray, deviations: np.ndarray, noisy: bool
) -> Series | None:
    """The line with its fitted shapes, or None if too few degrees of freedom are left to judge.

    The posterior's covariance of the predictions plays the part of a regression's hat matrix. It
    also holds the model's curvature, which leaves a smooth bias in the mean prediction.
    """
    if len(residual) < _LEAST_FREEDOM:
        return None
    shapes, leverage = _principal(deviations)
    if noisy:  # A simulator's own scatter raises every eigenvalue, and fits nothing.
        leverage -= 2 * np.median(leverage)
    for count in range(min(len(leverage), len(residual) - _LEAST_FREEDOM + 1)):
        series = Series(name, residual, mean, deviations, shapes[:, :count])
        if leverage[count] < _FITTED * min(series.scatter, 1):
            return series
    return None


def _principal(deviations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The shapes (columns) in which the draws vary, and the variance along each, largest first."""
    shapes, singular, _ = np.linalg.svd(deviations.T, full_matrices=False)
    return shapes, singular**2 / len(deviations)


def _conflict_chance(series: list[Series]) -> float:
    """The chance of noise leaving as much along the shapes that each line could fit on its own.

    What the joint fit leaves there shows lines that pull the same parameters apart.
    """
    widest = max(series, key=lambda one: one.scatter)
    pulls = np.concatenate([one.fitted.T @ one.residual for one in series])
    shapes, leverage = _principal(np.hstack([one.deviations @ one.fitted for one in series]))
    joint = shapes[:, leverage >= _FITTED * min(widest.scatter, 1)]
    if not (count := len(pulls) - joint.shape[1]):
        return 1.0
    left = pulls - joint @ (joint.T @ pulls)
    return special.fdtrc(count, widest.freedom, left @ left / count / widest.scatter)


def _trend_chance(series: Series) -> float:
    """An upper bound on the chance that noise alone would show as clear a trend."""
    position = np.arange(len(series.residual))
    rank = np.argsort(np.argsort(series.prediction, kind="stable"))
    # Data in no particular order may still have a trend against the prediction.
    orders = [position] if abs(np.corrcoef(position, rank)[0, 1]) > 0.9 else [position, rank]
    return min(_shape_chance(series, order) for order in orders) * len(orders)


def _shape_chance(series: Series, order: np.ndarray) -> float:
    orders = np.array([count for count in _ORDERS if 2 * count <= series.freedom])
    degree = min(len(order) - 1, orders[-1] + series.fitted.shape[1] + 2)
    polynomials = legendre.legvander(2 * order / order.max() - 1, degree)
    polynomials *= 0.7 ** np.arange(degree + 1) / np.linalg.norm(polynomials, axis=0)
    # The smoothest shapes that the fit could not absorb come first.
    smooth = np.linalg.svd(series.unfitted(polynomials), full_matrices=False)[0]
    rest = series.unfitted(series.residual)
    trend = np.cumsum((smooth.T @ rest) ** 2)[orders - 1]
    rough = np.maximum((rest @ rest - trend) / (series.freedom - orders), _LEAST_SCATTER**2)
    return special.fdtrc(orders, series.freedom - orders, trend / orders / rough).min() * len(
        orders
    )
