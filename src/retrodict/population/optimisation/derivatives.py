"""Jacobians and Hessians of a black box, with their errors."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from retrodict.display import verdict_card
from retrodict.errors import InputError
from retrodict.population.optimisation.differences import Site, Stencil
from retrodict.population.optimisation.objective import Layout, running
from retrodict.problem.arrays import require
from retrodict.results import answers
from retrodict.runtime.driver import Exhausted
from retrodict.runtime.job import Folder, Job
from retrodict.runtime.model import Model

_TOLERANCE = 1e-10


@dataclass(frozen=True)
class Derivative:
    """Derivatives and a bound on the `error` of each. `names` label the last axis or two."""

    value: np.ndarray
    error: np.ndarray
    names: list[str]
    order: int
    evaluations: int
    rounds: int
    warnings: list[str]

    @property
    def converged(self) -> bool:
        return not self.warnings

    def summary(self) -> str:
        """The verdict in words, followed by each derivative and its error."""
        by = [" ".join(f"∂{n}" for n in names) for names in product(self.names, repeat=self.order)]
        values, errors = (array.reshape(-1, len(by)) for array in (self.value, self.error))
        rows = [
            [
                f"∂{'²' * (self.order - 1)}f{f'[{i}]' * (len(values) > 1)}/{by[j]}",
                f"{value:.12g}",
                f"± {errors[i, j]:.1g}",
            ]
            for (i, j), value in np.ndenumerate(values)
        ]
        cost = f"From {self.evaluations:,} evaluations in {self.rounds} rounds."
        return "\n".join(
            [*answers.verdict(self.warnings), cost, "", *answers.columns(rows, "value")]
        )

    def _repr_html_(self) -> str:
        return verdict_card(self)


def jacobian(
    fn: Model,
    x: Any,
    bounds: Any = None,
    *,
    seed: int = 0,
    out: Folder | None = None,
    workers: object = None,
    reuse: Folder | list[Folder] | None = None,
    max_evaluations: float = math.inf,
    max_time: float = math.inf,
    progress: Callable[[Any], None] | None = None,
) -> Derivative:
    """The first derivatives of `fn` at `x`, of shape (*output, n): a number's is its gradient.

    Parameters
    ----------
    x
        A number or an array for `fn(x)`, or a dict by name for `fn(p)`. The n elements of a dict
        follow its order.
    bounds
        A pair (low, high) for each element, or a dict of them by name. None means no bound. `fn`
        is never called outside them.

    The other arguments are those of `sample`.
    """
    job = Job(
        caller="jacobian",
        seed=seed,
        out=out,
        workers=workers,
        reuse=reuse,
        max_evaluations=max_evaluations,
        max_time=max_time,
        progress=progress,
    )
    return _differentiate(fn, x, bounds, 1, job)


def hessian(
    fn: Model,
    x: Any,
    bounds: Any = None,
    *,
    seed: int = 0,
    out: Folder | None = None,
    workers: object = None,
    reuse: Folder | list[Folder] | None = None,
    max_evaluations: float = math.inf,
    max_time: float = math.inf,
    progress: Callable[[Any], None] | None = None,
) -> Derivative:
    """The second derivatives of `fn` at `x`, of shape (*output, n, n). See `jacobian`."""
    job = Job(
        caller="hessian",
        seed=seed,
        out=out,
        workers=workers,
        reuse=reuse,
        max_evaluations=max_evaluations,
        max_time=max_time,
        progress=progress,
    )
    return _differentiate(fn, x, bounds, 2, job)


def _differentiate(fn: Model, x: Any, bounds: Any, order: int, job: Job) -> Derivative:
    place = f"{job.caller}(x)"
    layout = Layout.of(place, x)
    point = layout.flatten(place, x)
    low, high = layout.limits(f"{job.caller}(bounds)", bounds)
    require(place, point, (low <= point) & (point <= high), "Give a point within the bounds.")
    warnings = []
    with running(fn, layout, job, [point, low, high], {}) as objective:
        driver, stencil = objective.driver, None
        driver.announce("differencing")
        try:
            (centre,) = objective(point[None])
            if np.isnan(centre).any():
                cause = driver.failures[0][1] if driver.failures else "It returned an infinity."
                raise InputError(f"{place}: fn fails there. Choose another point. {cause}")
            stencil = _stencil(Site(point, centre, low, high), order)
            stencil.measure(objective)
            warnings += _doubts(np.array(layout.labels)[stencil.unresolved()])
        except Exhausted as limit:
            warnings.append(str(limit))
        stencil = stencil or _stencil(Site(point, np.zeros(1), low, high), order)
        axes = () if layout == Layout({"x": ()}, named=False) else (len(point),) * order
        value, error = (a.reshape((objective.shape or ()) + axes) for a in stencil.derivatives())
        counts = driver.evaluations, driver.rounds
        answer = Derivative(value, error, layout.labels, order, *counts, warnings)
        answers.store(answer, driver.path, driver.cut_short)
    return answer


def _stencil(site: Site, order: int) -> Stencil:
    """Steps start at an eighth of x, and may grow to x, to 1, or to half the bounds' width."""
    width = site.high - site.low
    size = np.where(np.abs(site.x) > 1e-100, np.abs(site.x), 1.0)
    ceiling = np.maximum(size, np.where(np.isfinite(width), width / 2, 1.0))
    return Stencil(site, order, np.minimum(size, width) / 8, ceiling, _TOLERANCE)


def _doubts(names: np.ndarray) -> list[str]:
    if not len(names):
        return []
    return [
        f"The derivatives in {', '.join(names[:8])} are not resolved: fn is noisy, kinked or "
        "failing there. Reduce its noise, or give bounds that show how far each value may move."
    ]
