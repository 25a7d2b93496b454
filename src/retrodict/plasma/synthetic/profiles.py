"""What the modes ride on: an analytic profile, or a simulation on a grid.

Positions are x + iy in separatrix radii, from the plasma's centre.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike

from retrodict.errors import InputError

if TYPE_CHECKING:
    from scipy.interpolate import RegularGridInterpolator

RHO = np.linspace(0, 4, 8001)
"""Radii for averages. Every profile has vanished by 4 separatrix radii."""
_ROTOR_SHAPE = 0.9  # K in sech²(K(2ρ² − 1))
_SEPARATRIX = 1.26  # A rigid rotor's, over its RMS radius.


def _rigid_rotor(rho: np.ndarray) -> np.ndarray:
    decay = np.exp(-2 * _ROTOR_SHAPE * np.abs(2 * rho**2 - 1))  # cosh itself would overflow
    return 4 * decay / (1 + decay) ** 2


def _ring(rho: np.ndarray, radius: float, width: float) -> np.ndarray:
    """It is mirrored through the centre, so that the profile is smooth there."""
    return np.exp(-(((rho - radius) / width) ** 2)) + np.exp(-(((rho + radius) / width) ** 2))


@dataclass(frozen=True)
class Round:
    """A steady function of the radius."""

    radial: Callable[[np.ndarray], np.ndarray]

    @cached_property
    def rings(self) -> np.ndarray:
        """The mean on circles of the radii `RHO`."""
        return self.radial(RHO)

    @cached_property
    def _largest(self) -> float:
        return self.rings.max()

    def __call__(self, position: np.ndarray, t: ArrayLike, z: ArrayLike) -> np.ndarray:
        """The density over its peak."""
        return self.radial(np.sqrt(position.real**2 + position.imag**2)) / self._largest


PROFILES = {
    "rigid-rotor": Round(_rigid_rotor),
    "hollow": Round(lambda rho: _ring(rho, 0.75, 0.4)),
    "double-humped": Round(lambda rho: _ring(rho, 0.35, 0.25) + 0.8 * _ring(rho, 0.95, 0.25)),
    "peaked": Round(lambda rho: np.exp(-2 * rho**2)),
}


@dataclass(frozen=True, eq=False)
class Grid:
    """A simulation, interpolated linearly. It is zero beyond its x and y, and holds its last
    values beyond its times and z."""

    axes: dict[str, np.ndarray] = field(repr=False)
    """Those that it has of time, z, y and x, in that order and in SI units."""
    values: np.ndarray = field(repr=False)

    @classmethod
    def checked(cls, density: ArrayLike, **given: ArrayLike | None) -> Self:
        """The grid of `density`, over those of the `given` axes that are not None."""
        values = np.asarray(density, float)
        axes = {name: np.asarray(axis, float) for name, axis in given.items() if axis is not None}
        for name, axis in axes.items():
            steps = np.diff(axis) if axis.ndim == 1 and np.isfinite(axis).all() else np.zeros(0)
            if not (steps.size and ((steps > 0).all() or (steps < 0).all())):
                raise InputError(f"{name}: give a 1-D array of 2 or more finite values, in order.")
        if values.shape != (shape := tuple(map(len, axes.values()))):
            raise InputError(
                f"density has shape {values.shape}, but its axes ({', '.join(axes)}) have "
                f"{shape}. Put the axes in that order."
            )
        if not (np.isfinite(values).all() and values.min() >= 0 and values.max() > 0):
            raise InputError(
                "density must be finite, nowhere negative and somewhere positive. "
                "Set masked or negative cells to 0."
            )
        if "time" in axes:
            axes["time"] = axes["time"] - axes["time"].min()
        return cls(axes, values)

    @cached_property
    def peak(self) -> float:
        return float(self.values.max())

    @cached_property
    def centre(self) -> complex:
        """The centroid, over all times and z."""
        return complex(np.average(self._cells[0], weights=self._cells[1]))

    @cached_property
    def separatrix(self) -> float:
        """That of a rigid rotor with the same RMS radius."""
        points, mass = self._cells
        spread = np.sqrt(np.average(np.abs(points - self.centre) ** 2, weights=mass))
        return float(_SEPARATRIX * max(spread, np.abs(np.diff(self.axes["x"])).min()))

    @cached_property
    def rings(self) -> np.ndarray:
        """Proportional to the mean on circles of the radii `RHO`, over all times and z."""
        points, mass = self._cells
        nearest = np.abs(points - self.centre) / self.separatrix / RHO[1]
        sums = np.bincount(nearest.round().astype(int).ravel(), mass.ravel(), len(RHO))
        return sums[: len(RHO)] / np.maximum(RHO, RHO[1])

    @cached_property
    def _cells(self) -> tuple[np.ndarray, np.ndarray]:
        """The section's points, and the mean mass about each."""
        x, y = self.axes["x"], self.axes["y"]
        mean = self.values.reshape(-1, len(y), len(x)).mean(axis=0)
        return x + 1j * y[:, None], mean * np.abs(np.outer(np.gradient(y), np.gradient(x)))

    @cached_property
    def _interpolate(self) -> "RegularGridInterpolator":
        from scipy.interpolate import RegularGridInterpolator

        axes = tuple(self.axes.values())
        return RegularGridInterpolator(axes, self.values, bounds_error=False, fill_value=0.0)

    def __call__(self, position: np.ndarray, t: ArrayLike, z: ArrayLike) -> np.ndarray:
        """The density over its peak."""
        point = self.centre + self.separatrix * position
        held = [
            np.clip(value, self.axes[name].min(), self.axes[name].max())
            for name, value in (("time", t), ("z", z))
            if name in self.axes
        ]
        return self._interpolate((*held, point.imag, point.real)) / self.peak
