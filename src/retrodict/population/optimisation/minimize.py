"""The least value of a black box within bounds."""

import math
import reprlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np

from retrodict.display import verdict_card
from retrodict.errors import InputError, check_count
from retrodict.population.optimisation.descent import Box
from retrodict.population.optimisation.evolution import Search
from retrodict.population.optimisation.objective import Layout, Objective, running
from retrodict.problem.arrays import require
from retrodict.results import answers
from retrodict.runtime.driver import Exhausted
from retrodict.runtime.job import Folder, Job
from retrodict.runtime.model import Model

_MOST_LEVELS = 400


@dataclass(frozen=True)
class Minimum:
    """The best `x` found, in the form that the function takes, and the `value` there.

    A noisy function's `value` is a mean of fresh runs, with the standard error `error`.
    `levels` holds the `least` value of each few rounds, after so many `evaluations`.
    """

    x: Any
    value: float
    error: float
    evaluations: int
    rounds: int
    warnings: list[str]
    notes: list[str]
    levels: list[dict[str, float]] = field(default_factory=list, repr=False)

    @property
    def converged(self) -> bool:
        return not self.warnings

    def summary(self) -> str:
        """The verdict in words, followed by the point."""
        value = f"{self.value:.10g}" + (f" ± {self.error:.2g}" if self.error else "")
        point = answers.scalars(self.x if isinstance(self.x, dict) else {"x": self.x})
        return "\n".join(
            [
                *answers.verdict(self.warnings, self.notes),
                f"Least value {value}, from {self.evaluations:,} evaluations.",
                "",
                *answers.columns([[name, f"{x:.8g}"] for name, x in point.items()], "x"),
            ]
        )

    def _repr_html_(self) -> str:
        return verdict_card(self)


def minimize(
    fn: Model,
    bounds: Any,
    *,
    start: Any = None,
    target: float = -math.inf,
    restarts: int = 15,
    seed: int = 0,
    out: Folder | None = None,
    workers: object = None,
    batch: int | None = None,
    reuse: Folder | list[Folder] | None = None,
    max_evaluations: float = math.inf,
    max_time: float = math.inf,
    progress: Callable[[Any], None] | None = None,
) -> Minimum:
    """Find the least value of `fn` by CMA-ES, restarted until separate searches agree.

    Parameters
    ----------
    bounds
        A list of finite (low, high) for `fn(x)`, or a dict of them by name for `fn(p)`.
    start
        Where the first search begins, in the form that `fn` takes.
    target
        A value that is good enough: the first run to reach it ends the search.
    restarts
        The most searches after the first. With 0, a single search's minimum is accepted.
    batch
        The first population. It doubles as the searches go on.

    The other arguments are those of `sample`.
    """
    job = Job(
        caller="minimize",
        seed=seed,
        out=out,
        workers=workers,
        batch=batch,
        reuse=reuse,
        max_evaluations=max_evaluations,
        max_time=max_time,
        progress=progress,
    )
    check_count("minimize(restarts)", restarts, 0)
    if not isinstance(target, Real) or math.isnan(target):
        raise InputError(f"minimize(target): received {target!r}. Give a number.")
    layout = _layout(bounds)
    low, high = layout.limits("minimize(bounds)", bounds)
    require("minimize(bounds)", high - low, np.isfinite(high - low), "Give finite bounds.")
    if start is not None:
        start = layout.flatten("minimize(start)", start)
        inside = (low <= start) & (start <= high)
        require("minimize(start)", start, inside, "Give a point within the bounds.")
    aims = {"target": str(target), "restarts": restarts}
    with running(fn, layout, job, [low, high, start], aims) as objective:
        answer = _search(objective, layout, Box(low, high), start, target, restarts, job)
        answers.store(answer, objective.driver.path, objective.driver.cut_short)
    return answer


def _search(
    objective: Objective,
    layout: Layout,
    bounds: Box,
    start: np.ndarray | None,
    target: float,
    restarts: int,
    job: Job,
) -> Minimum:
    driver, size, width = objective.driver, len(bounds.low), bounds.high - bounds.low
    history: list[tuple[int, float]] = []

    def point(unit: np.ndarray) -> np.ndarray:
        return np.where(unit < 0.5, bounds.low + unit * width, bounds.high - (1 - unit) * width)

    def cost(unit: np.ndarray) -> np.ndarray:
        values = objective(point(unit))
        if values.shape[1] != 1:
            raise InputError(
                f"minimize(fn): returned shape {objective.shape}. Return one number, or fit "
                "residuals with rd.most_probable."
            )
        costs = np.where(np.isnan(values[:, 0]), np.inf, values[:, 0])
        history.append((driver.evaluations, float(costs.min(initial=np.inf))))
        return costs

    cube, rng = Box(np.zeros(size), np.ones(size)), np.random.default_rng(job.seed)
    # In few dimensions searches are cheap, and likelier to meet by chance.
    agree, glances = (3, 6) if size < 6 else (2, 3)
    glances = min(glances, 1 + restarts)
    search = Search(cost, cube, rng, population=job.batch, target=target, glances=glances)
    driver.announce("searching")
    try:
        first = None if start is None else (start - bounds.low) / width
        warnings = search.run(first, 0.25, agree, restarts)
    except Exhausted as limit:
        warnings = [str(limit)]
    best = search.best
    if -math.inf < target < best.value:
        warnings.append(f"The target {target:g} was not reached.")
    notes = answers.remarks(np.array(layout.labels)[cube.touches(best.x, 1e-8)], driver.failures)
    x, counts = layout.unflatten(point(best.x)), (driver.evaluations, driver.rounds)
    return Minimum(x, best.value, best.error, *counts, warnings, notes, _levels(history))


def _levels(history: list[tuple[int, float]]) -> list[dict[str, float]]:
    width = len(history) // _MOST_LEVELS + 1
    groups = (history[start : start + width] for start in range(0, len(history), width))
    return [{"evaluations": rows[-1][0], "least": min(v for _, v in rows)} for rows in groups]


def _layout(bounds: Any) -> Layout:
    try:
        if isinstance(bounds, Mapping):
            zeros: Any = {name: np.zeros(np.shape(pair)[:-1]) for name, pair in bounds.items()}
        else:
            zeros = np.zeros(len(bounds) if np.ndim(bounds) == 2 else -1)
    except (TypeError, ValueError):
        raise InputError(
            f"minimize(bounds): received {reprlib.repr(bounds)}. Give a list such as "
            "[(0, 1), (-5, 5)], or a dict of such pairs by name."
        ) from None
    return Layout.of("minimize(bounds)", zeros)
