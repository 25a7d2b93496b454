"""The settings of each gradient method."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from retrodict.errors import check_count
from retrodict.runtime.job import Job

if TYPE_CHECKING:
    from retrodict.problem.problem import Problem
    from retrodict.results.result import Result


@dataclass(frozen=True, kw_only=True)
class HMC:
    """Hamiltonian Monte Carlo with many chains and a Gauss–Newton metric.

    Parameters
    ----------
    chains
        Chains run side by side.
    starts
        The fewest optimisations that look for the posterior's peaks. Up to 64 times as many
        are made while they keep finding new ones.
    max_draws
        The draws of each chain after which an unconverged run gives up.
    """

    chains: int = 8
    starts: int = 16
    max_draws: int = 20_000

    def __post_init__(self) -> None:
        for name, least in (("chains", 2), ("starts", 1), ("max_draws", 10)):
            check_count(f"HMC({name})", getattr(self, name), least)

    def sample(self, problem: "Problem", ess: float, job: Job) -> "Result":
        from retrodict.gradient.run import sample

        return sample(problem, self, ess, job)
