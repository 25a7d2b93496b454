"""The settings of each gradient method."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, get_args

from retrodict.errors import InputError, check_count
from retrodict.runtime.job import Job

if TYPE_CHECKING:
    from retrodict.problem.problem import Problem
    from retrodict.results.result import Result

Metric = Literal["auto", "diagonal", "low-rank", "dense"]
Source = Literal["hessian", "gauss-newton", "variational", "draws"]
Covariance = Literal["full", "diagonal"]


class GradientMethod:
    def sample(self, problem: "Problem", ess: float, job: Job) -> "Result":
        from retrodict.gradient.run import sample

        return sample(problem, self, ess, job)

    def _check_choice(self, name: str, choices: object) -> None:
        value, allowed = getattr(self, name), get_args(choices)
        if not isinstance(value, str) or value not in allowed:
            raise InputError(
                f"{type(self).__name__}({name}): received {value!r}. "
                f"Give one of {', '.join(map(repr, allowed))}."
            )


@dataclass(frozen=True, kw_only=True)
class MarkovMethod(GradientMethod):
    """Many chains, preconditioned, and tempered if the posterior has several modes.

    Parameters
    ----------
    chains
        Chains run side by side. Left out, it is 16, or what a run folder was begun with.
    starts
        The fewest optimisations that look for the posterior's peaks; 32 if left out. Up to 32
        times as many are made while they keep finding new ones.
    max_draws
        The draws of each chain after which an unconverged run gives up.
    metric
        The form of the preconditioner.
    precondition
        Where the first one comes from. Draws refine it in any case.
    """

    chains: int | None = None
    starts: int | None = None
    max_draws: int = 20_000
    metric: Metric = "auto"
    precondition: Source = "hessian"

    def __post_init__(self) -> None:
        check_count(f"{type(self).__name__}(max_draws)", self.max_draws, 10)
        for name, least in (("chains", 2), ("starts", 1)):
            if getattr(self, name) is not None:
                check_count(f"{type(self).__name__}({name})", getattr(self, name), least)
        self._check_choice("metric", Metric)
        self._check_choice("precondition", Source)


class HMC(MarkovMethod):
    """Hamiltonian Monte Carlo. Its settings are those of `MarkovMethod`."""


class RandomWalk(MarkovMethod):
    """Adaptive random-walk Metropolis–Hastings. Its settings are those of `MarkovMethod`."""


@dataclass(frozen=True, kw_only=True)
class Variational(GradientMethod):
    """The Gaussian in z that is closest to the posterior, checked by importance weights.

    Parameters
    ----------
    covariance
        "full", or "diagonal", which is cheaper but too narrow wherever unknowns are correlated.
    """

    covariance: Covariance = "full"

    def __post_init__(self) -> None:
        self._check_choice("covariance", Covariance)
