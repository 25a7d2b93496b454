"""Whether chains have converged, and if not, what to do."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol, Self

import numpy as np

from retrodict.results.diagnostics import ess_and_rhat, rhat_limit, tail_ess

DIVERGENCE_LIMIT = 0.002
TOO_FEW = "The smallest effective sample size is"
STATS = ("acceptance_rate", "diverging", "n_steps", "step_size")


def tail_goal(ess: float) -> float:
    """Tails mix more slowly, and need half of the bulk's ESS once they have 400."""
    return max(ess / 2, min(ess, 400))


class Transitions(Protocol):
    @property
    def diverging(self) -> np.ndarray: ...

    @property
    def acceptance_rate(self) -> np.ndarray: ...


class Mixing(NamedTuple):
    """The worst diagnostics, and where a name is known, which parameter has each."""

    ess: float
    tail_ess: float
    rhat: float
    rhat_limit: float
    slowest: str = "a parameter"
    least_agreed: str = "a parameter"

    @classmethod
    def of(cls, parameters: Mapping[str, np.ndarray]) -> Self:
        columns = [values.reshape(*values.shape[:2], -1) for values in parameters.values()]
        names = np.repeat(list(parameters), [column.shape[2] for column in columns])
        draws = np.concatenate(columns, axis=2)
        (bulk, rhat), tail = ess_and_rhat(draws), tail_ess(draws)
        limit = rhat_limit(len(draws), bulk.min(), bulk.size)
        worst = names[np.minimum(bulk, tail).argmin()], names[rhat.argmax()]
        return cls(bulk.min(), tail.min(), rhat.max(), limit, *map(str, worst))

    @property
    def size(self) -> float:
        return min(self.ess, self.tail_ess)

    def shortfall(self, ess: float) -> float:
        """The factor by which the draws are too few."""
        return max(ess / max(self.ess, 1), tail_goal(ess) / max(self.tail_ess, 1))

    @property
    def agreed(self) -> bool:
        return self.rhat <= self.rhat_limit


def warnings(
    mixing: Mixing, draws: Transitions, divergent: bool, ess: float, method: str
) -> list[str]:
    found = []
    if not mixing.agreed:
        found.append(
            f"The chains disagree on {mixing.least_agreed} (R-hat {mixing.rhat:.3g}, limit "
            f"{mixing.rhat_limit:.3g}). The posterior may have a funnel, or several modes whose "
            "weights these draws do not give: look at each chain, and reparametrise or narrow the "
            "prior."
        )
    if mixing.shortfall(ess) > 1:
        tails = mixing.tail_ess, tail_goal(ess), "tails"
        size, goal, part = (mixing.ess, ess, "bulk") if mixing.ess < ess else tails
        found.append(
            f"{TOO_FEW} {size:.0f} of the {goal:g} needed, in the "
            f"{part}; {mixing.slowest} mixes most slowly. Raise max_time, max_evaluations or "
            f"{method}(max_draws=)."
        )
    if divergent:
        found.append(
            f"{draws.diverging.sum()} of {draws.diverging.size} trajectories diverged, so a narrow "
            "region may have been missed. Reparametrise, for instance by writing a "
            "hierarchical parameter as mean + scale × standard normal, and keep the model finite."
        )
    if draws.acceptance_rate.mean(axis=1).min() < 0.05:
        found.append("A chain is stuck. Check that the model and its gradient are continuous.")
    return found
