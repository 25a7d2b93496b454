"""The most probable parameters, and the other peaks that were found."""

from dataclasses import dataclass, field

import numpy as np

from retrodict.display import verdict_card
from retrodict.results import answers

_SHOWN_MODES = 4


@dataclass(frozen=True)
class Mode:
    """One local maximum of the posterior density.

    `weight` is its share of the mass of all the modes found, by Laplace's approximation.
    """

    parameters: dict[str, np.ndarray]
    latent: np.ndarray
    log_density: float
    weight: float


@dataclass(frozen=True)
class MostProbable:
    """The distinct modes, the highest first.

    `space` says which density they maximise: that of the "parameters", or that of "z" if some
    prior has no density.
    """

    modes: list[Mode]
    space: str
    evaluations: int
    rounds: int
    warnings: list[str]
    notes: list[str] = field(default_factory=list)

    @property
    def parameters(self) -> dict[str, np.ndarray]:
        return self.modes[0].parameters

    @property
    def converged(self) -> bool:
        return not self.warnings

    def summary(self) -> str:
        """The verdict in words, followed by a column of parameters for each of the first modes."""
        modes = self.modes[:_SHOWN_MODES]
        values = [answers.scalars(mode.parameters) for mode in modes]
        rows = [
            ["mode", *(str(index) for index in range(len(modes)))],
            ["log density", *(f"{mode.log_density:.4f}" for mode in modes)],
            ["weight", *(f"{mode.weight:.3g}" for mode in modes)],
            *([name, *(f"{mode[name]:.7g}" for mode in values)] for name in values[0]),
        ]
        density = "the parameters" if self.space == "parameters" else "z, since a prior has none"
        found = f"{len(self.modes)} mode{'s' * (len(self.modes) > 1)}"
        return "\n".join(
            [
                *answers.verdict(self.warnings, self.notes),
                f"{found} of the density of {density}, from {self.evaluations:,} evaluations.",
                "",
                *answers.columns(rows, "modes"),
            ]
        )

    def _repr_html_(self) -> str:
        return verdict_card(self)
