"""A plasma whose density is known everywhere, at all times."""

import math
import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, Self
from zipfile import BadZipFile

import numpy as np
from numpy.typing import ArrayLike

from retrodict.errors import InputError
from retrodict.plasma.synthetic.modes import Mode
from retrodict.plasma.synthetic.profiles import PROFILES, RHO, Grid, Round


@dataclass(frozen=True)
class Plasma:
    """The density n0(r)·[1 + Σ modes] about a moving centre, in SI units.

    Attributes
    ----------
    profile : n0 in terms of ρ = r / separatrix. "rigid-rotor" is sech²(0.9(2ρ² − 1)), as in an
        FRC; "hollow" is a ring at ρ = 0.75; "double-humped" has rings at ρ = 0.35 and 0.95;
        "peaked" is exp(−2ρ²). For a simulation, see `from_grid`.
    peak : the largest value of n0.
    offset : the point that the centre circles.
    wobble : the radius and signed frequency of that circle.
    modes : each shape's average over the section, weighted by n0, is 1.
    breathing : the relative amplitude and the frequency of a swing in the separatrix, which keeps
        the inventory.
    startup : the times between which the density rises from nothing.
    collapse : the times between which it falls, and the share that is lost.
    tilt : the column's lean towards x and towards y, in degrees.
    length : the distance along the axis at which the separatrix has shrunk by √e.
    probe_gain : the field at the magnetic probes, in T, for a mode of amplitude 1.
    """

    profile: str | Grid = "rigid-rotor"
    peak: float = 2.5e19
    separatrix: float = 0.37
    offset: tuple[float, float] = (0.0, 0.0)
    wobble: tuple[float, float] = (0.0, 0.0)
    modes: tuple[Mode, ...] = ()
    _: KW_ONLY
    breathing: tuple[float, float] = (0.0, 0.0)
    startup: tuple[float, float] | None = None
    collapse: tuple[float, float, float] | None = None
    tilt: tuple[float, float] = (0.0, 0.0)
    length: float = math.inf
    probe_gain: float = 6e-4

    @classmethod
    def from_grid(
        cls,
        density: ArrayLike,
        *,
        x: ArrayLike,
        y: ArrayLike,
        z: ArrayLike | None = None,
        time: ArrayLike | None = None,
        **features: Any,
    ) -> Self:
        """A simulation on a grid, indexed [time, z, y, x] without the axes that are left out.

        Its first time becomes t = 0. `features` are any other attributes: modes and wobbles are
        added about its centroid, and `peak`, `separatrix` and `offset` scale and move it.
        """
        grid = Grid.checked(density, time=time, z=z, y=y, x=x)
        centre = grid.centre.real, grid.centre.imag
        own: dict[str, Any] = {"peak": grid.peak, "separatrix": grid.separatrix, "offset": centre}
        return cls(grid, **own | features)

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], **features: Any) -> Self:
        """`from_grid`, on an npz file of `density`, `x`, `y`, and perhaps `z` and `time`."""
        try:
            with np.load(path) as file:
                arrays = {name: file[name].astype(float) for name in ("density", "x", "y")}
                arrays |= {name: file[name].astype(float) for name in ("z", "time") if name in file}
        except (OSError, ValueError, KeyError, TypeError, EOFError, BadZipFile) as error:
            raise InputError(
                f"{path}: cannot be read as a simulation ({error}). Save it in SI units with "
                "numpy.savez(path, density=..., x=..., y=...), adding z and time if it has them."
            ) from None
        try:
            return cls.from_grid(**arrays, **features)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    def __post_init__(self) -> None:
        if not isinstance(self.profile, Grid) and self.profile not in PROFILES:
            raise InputError(f"Unknown profile {self.profile!r}. Use {', '.join(PROFILES)}.")
        if not (0 < self.peak < math.inf and self.separatrix > 0 and self.length > 0):
            raise InputError(
                "peak, separatrix and length must be positive, not "
                f"{self.peak}, {self.separatrix} and {self.length}."
            )
        if not (abs(self.breathing[0]) < 1 and max(map(abs, self.tilt)) < 90):
            raise InputError(
                f"breathing is {self.breathing} and tilt is {self.tilt}. "
                "Give an amplitude below 1, and angles below 90 degrees."
            )
        for name, span in (("startup", self.startup), ("collapse", self.collapse)):
            if span is not None and not span[0] < span[1]:
                raise InputError(f"{name} is {span}. Give its start, then a later end, in seconds.")
        if self.collapse is not None and not (
            len(self.collapse) == 3 and 0 < self.collapse[2] <= 1
        ):
            raise InputError(f"collapse is {self.collapse}. End it with the share lost, up to 1.")
        if (depth := self.depth(self.modes)) > 1:
            raise InputError(
                "These modes would make the density negative. "
                f"Divide their amplitudes by at least {math.ceil(100 * depth) / 100}."
            )

    @property
    def _background(self) -> Round | Grid:
        return self.profile if isinstance(self.profile, Grid) else PROFILES[self.profile]

    @cached_property
    def _crests(self) -> list[float]:
        return [self._crest(mode) for mode in self.modes]

    def _crest(self, mode: Mode) -> float:
        """A mode's largest relative amplitude, over its mean."""
        return 1 / np.average(np.abs(mode.shape(RHO)), weights=RHO * self._background.rings)

    def depth(self, modes: Sequence[Mode]) -> float:
        """The largest share of the density that these modes could take away at one time."""
        edges = [edge for mode in modes for edge in (mode.start, mode.stop) if edge is not None]
        edges = [-1e9, *sorted(edges), 1e9]
        times = np.linspace(edges[:-1], edges[1:], 9)
        return float(np.max(sum(np.abs(m.amplitude_at(times)) * self._crest(m) for m in modes)))

    def centre(self, t: ArrayLike) -> np.ndarray:
        """The centre in the midplane at times `t`, with x and y along a new last axis."""
        radius, frequency = self.wobble
        angle = 2 * np.pi * frequency * np.asarray(t)
        return np.array(self.offset) + radius * np.stack([np.cos(angle), np.sin(angle)], axis=-1)

    def level(self, t: ArrayLike) -> np.ndarray:
        """The share of the plasma that is there at times `t`, between start-up and collapse."""
        level = np.ones(np.shape(t))
        if self.startup is not None:
            level *= _rise(t, *self.startup)
        if self.collapse is not None:
            level *= 1 - self.collapse[2] * _rise(t, *self.collapse[:2])
        return level

    def density(self, x: ArrayLike, y: ArrayLike, t: ArrayLike, z: ArrayLike = 0.0) -> np.ndarray:
        """The density at positions and times that broadcast together. z = 0 is the midplane."""
        x, y, t, z = map(np.asarray, (x, y, t, z))
        swell = 1 + self.breathing[0] * np.sin(2 * np.pi * self.breathing[1] * t)
        # Far along a short column the separatrix would underflow.
        taper = np.exp(np.minimum((z / self.length) ** 2 / 2, 20))
        lean = complex(*np.tan(np.radians(self.tilt)))
        position = (x + 1j * y - lean * z) - self.centre(t) @ [1, 1j]
        position = position * (taper / (self.separatrix * swell))
        ripple = 1.0
        for mode, crest in zip(self.modes, self._crests, strict=True):
            turn = crest * mode.amplitude_at(t) * np.exp(-1j * mode.angle(t))
            turn = turn * np.exp(-1j * mode.pitch * z) if mode.pitch else turn
            ripple = ripple + (mode.shape(position) * turn).real
        return self.peak * self.level(t) / swell**2 * self._background(position, t, z) * ripple


def _rise(t: ArrayLike, start: float, stop: float) -> np.ndarray:
    return np.sin(np.pi / 2 * np.clip((np.asarray(t) - start) / (stop - start), 0, 1)) ** 2


def default_plasma(wall_radius: float = 0.8) -> Plasma:
    """An off-centre rigid rotor with a slow wobble and an n = 2 mode, sized for the vessel."""
    size = wall_radius / 0.8
    return Plasma(
        separatrix=0.37 * size,
        offset=(-0.035 * size, 0.025 * size),
        wobble=(0.015 * size, -4e3),
        modes=(Mode(n=2, amplitude=0.15, frequency=22e3, phase=0.6),),
    )
