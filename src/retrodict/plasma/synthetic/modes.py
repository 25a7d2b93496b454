"""A rotating mode: its history and its radial shape."""

import math
from dataclasses import KW_ONLY, dataclass

import numpy as np
from numpy.typing import ArrayLike

from retrodict.errors import InputError

_CORE = 0.5  # in separatrix radii: where the default shape stops growing as rⁿ


@dataclass(frozen=True)
class Mode:
    """The pattern amplitude·shape(r)·cos(nθ − 2π·frequency·t − phase), in SI units.

    Attributes
    ----------
    start, stop : when the mode passes half its amplitude, as it grows and as it dies.
    growth : the exponential rate of both, in 1/s. By default, e-fold in half a turn.
    chirp : the frequency's change in Hz/s, from `start`, or from t = 0 if there is none.
    radius : where the shape peaks, in separatrix radii. By default it grows and levels off.
    twist : how far the crests wind from the centre to the separatrix, in rad of phase.
    pitch : the phase's change along the axis, in rad/m.
    """

    n: int
    amplitude: float
    frequency: float
    phase: float = 0.0
    _: KW_ONLY
    start: float | None = None
    stop: float | None = None
    growth: float | None = None
    chirp: float = 0.0
    radius: float | None = None
    twist: float = 0.0
    pitch: float = 0.0

    def __post_init__(self) -> None:
        if not all(value is None or math.isfinite(value) for value in vars(self).values()):
            raise InputError(f"{self}: give finite numbers.")
        if self.n < 1 or self.n != int(self.n):
            raise InputError(f"A mode's n must be a whole number from 1, not {self.n}.")
        if any(value is not None and value <= 0 for value in (self.growth, self.radius)):
            raise InputError(f"{self}: growth and radius must be positive.")
        if self.start is None and self.stop is None:
            if self.growth is not None:
                raise InputError(f"{self}: growth needs a start or a stop. Give one, in seconds.")
        elif not (self.growth or self.frequency):
            raise InputError(f"{self}: a locked mode that starts or stops needs a growth, in 1/s.")
        if self.start is not None and self.stop is not None and self.stop <= self.start:
            raise InputError(f"{self}: stop must come after start.")

    def amplitude_at(self, t: ArrayLike) -> np.ndarray:
        """The amplitude at times `t`."""
        rate = self.growth or 2 * abs(self.frequency)
        amplitude = np.full(np.shape(t), float(self.amplitude))
        for edge, sign in ((self.start, 1), (self.stop, -1)):
            if edge is not None:
                amplitude *= (1 + np.tanh(sign * rate * (np.asarray(t) - edge) / 2)) / 2
        return amplitude

    def frequency_at(self, t: ArrayLike) -> np.ndarray:
        """The signed frequency at times `t`."""
        return self.frequency + self.chirp * (np.asarray(t) - (self.start or 0.0))

    def angle(self, t: ArrayLike) -> np.ndarray:
        """The value of nθ at a crest, near the centre of the midplane."""
        swept = self.chirp * (np.asarray(t) - (self.start or 0.0)) ** 2 / 2
        return 2 * np.pi * (self.frequency * np.asarray(t) + swept) + self.phase

    def shape(self, position: np.ndarray) -> np.ndarray:
        """shape(r)·exp(inθ), at most 1 in size, at x + iy in separatrix radii."""
        squared = position.real**2 + position.imag**2
        if self.radius is None:
            fade = 1 / np.sqrt(squared + _CORE**2)
        else:
            fade = np.exp((1 - squared / self.radius**2) / 2) / self.radius
        shape = (position * fade) ** self.n
        return shape * np.exp(-1j * self.twist * squared) if self.twist else shape
