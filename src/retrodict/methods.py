"""The settings of each inference method."""

from dataclasses import dataclass
from numbers import Integral

from retrodict.errors import InputError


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


def check_count(name: str, value: object, least: int) -> None:
    """Refuse a setting that is not a whole number from `least` up."""
    if not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name}: received {value!r}. Give a whole number, {least} or more.")
