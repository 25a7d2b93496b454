"""Analytic plasmas and the shots they would give. Nothing here is shared with the prior."""

import csv
import io
import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from retrodict.errors import InputError
from retrodict.plasma.instruments import Instrument, Magnetics
from retrodict.plasma.machine import Machine, parse_machine
from retrodict.plasma.presets import preset

__all__ = ["Mode", "Plasma", "default_plasma", "line_integrals", "measure", "preset", "simulate"]

MAX_READINGS = 20_000_000  # times × channels in one simulated shot

_NODES = 96  # Gauss–Legendre nodes on each line
_BLOCK_POINTS = 100_000
_ROTOR_SHAPE = 0.9  # K in sech²(K(2ρ² − 1))
_MODE_CORE = 0.5  # in separatrix radii: where a mode's shape stops growing as rⁿ
_PROBE_FIELD, _PROBE_SCATTER, _PROBE_GAIN = 0.08, 1e-3, 6e-4  # T
_PROBE_LAG = 0.5  # rad for each unit of n
_UNSTATED_NOISE = 0.01  # of the largest signal, for an instrument without `noise`
_TRUTH_TIMES, _TRUTH_GRID, _TRUTH_FLOOR = 10, 21, 0.05


def _rigid_rotor(rho: np.ndarray) -> np.ndarray:
    decay = np.exp(-2 * _ROTOR_SHAPE * np.abs(2 * rho**2 - 1))  # cosh itself would overflow
    return 4 * decay / (1 + decay) ** 2


def _double_humped(rho: np.ndarray) -> np.ndarray:
    """Two rings. Each is mirrored through the centre, so that the profile is smooth there."""

    def ring(radius: float) -> np.ndarray:
        return np.exp(-(((rho - radius) / 0.25) ** 2)) + np.exp(-(((rho + radius) / 0.25) ** 2))

    return ring(0.35) + 0.8 * ring(0.95)


_PROFILES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "rigid-rotor": _rigid_rotor,
    "double-humped": _double_humped,
    "peaked": lambda rho: np.exp(-2 * rho**2),
}
_RHO = np.linspace(0, 4, 8001)  # Every profile has vanished by 4 separatrix radii.


@dataclass(frozen=True)
class Mode:
    """The pattern amplitude·shape(r)·cos(nθ − 2π·frequency·t − phase), in Hz and rad."""

    n: int
    amplitude: float
    frequency: float
    phase: float = 0.0

    def angle(self, t: ArrayLike) -> np.ndarray:
        """The value of nθ at a crest."""
        return 2 * np.pi * self.frequency * np.asarray(t) + self.phase


@dataclass(frozen=True)
class Plasma:
    """The density n0(r)·[1 + Σ modes] about a moving centre, in SI units.

    Attributes
    ----------
    profile : n0 in terms of ρ = r / separatrix. "rigid-rotor" is sech²(0.9(2ρ² − 1)), as in an
        FRC; "double-humped" has rings at ρ = 0.35 and 0.95; "peaked" is exp(−2ρ²).
    peak : the largest value of n0.
    offset : the point that the centre circles.
    wobble : the radius and signed frequency of that circle.
    modes : each shape grows as rⁿ and levels off, and its average over the section, weighted
        by n0, is 1.
    """

    profile: Literal["rigid-rotor", "double-humped", "peaked"] = "rigid-rotor"
    peak: float = 2.5e19
    separatrix: float = 0.37
    offset: tuple[float, float] = (0.0, 0.0)
    wobble: tuple[float, float] = (0.0, 0.0)
    modes: tuple[Mode, ...] = ()

    def __post_init__(self) -> None:
        if self.profile not in _PROFILES:
            raise InputError(f"Unknown profile {self.profile!r}. Use {', '.join(_PROFILES)}.")
        if not (self.peak > 0 and self.separatrix > 0):
            raise InputError(
                f"peak and separatrix must be positive, not {self.peak} and {self.separatrix}."
            )
        if any(mode.n < 1 or mode.n != int(mode.n) for mode in self.modes):
            raise InputError(f"Each mode's n must be a whole number from 1: got {self.modes}.")
        if (depth := sum(map(abs, self._edge_amplitudes))) > 1:
            raise InputError(
                "These modes would make the density negative at the edge. "
                f"Divide their amplitudes by at least {math.ceil(100 * depth) / 100}."
            )

    @cached_property
    def _scale(self) -> float:
        return self.peak / _PROFILES[self.profile](_RHO).max()

    @cached_property
    def _edge_amplitudes(self) -> list[float]:
        """Each mode's relative amplitude far from the centre."""
        weights, rise = _RHO * _PROFILES[self.profile](_RHO), _RHO / np.hypot(_RHO, _MODE_CORE)
        return [mode.amplitude / np.average(rise**mode.n, weights=weights) for mode in self.modes]

    def centre(self, t: ArrayLike) -> np.ndarray:
        """The centre at times `t`, with x and y along a new last axis."""
        radius, frequency = self.wobble
        angle = 2 * np.pi * frequency * np.asarray(t)
        return np.array(self.offset) + radius * np.stack([np.cos(angle), np.sin(angle)], axis=-1)

    def density(self, x: ArrayLike, y: ArrayLike, t: ArrayLike) -> np.ndarray:
        """The density at positions and times that broadcast together."""
        centre = self.centre(t)
        position = (np.asarray(x) - centre[..., 0]) + 1j * (np.asarray(y) - centre[..., 1])
        rho = np.abs(position) / self.separatrix
        rise = position / (self.separatrix * np.sqrt(rho**2 + _MODE_CORE**2))
        ripple = sum(
            amplitude * (rise**mode.n * np.exp(-1j * mode.angle(t))).real
            for mode, amplitude in zip(self.modes, self._edge_amplitudes, strict=True)
        )
        return self._scale * _PROFILES[self.profile](rho) * (1 + ripple)


def default_plasma(wall_radius: float = 0.8) -> Plasma:
    """An off-centre rigid rotor with a slow wobble and an n = 2 mode, sized for the vessel."""
    size = wall_radius / 0.8
    return Plasma(
        separatrix=0.37 * size,
        offset=(-0.035 * size, 0.025 * size),
        wobble=(0.015 * size, -4e3),
        modes=(Mode(n=2, amplitude=0.15, frequency=22e3, phase=0.6),),
    )


def line_integrals(plasma: Plasma, segments: np.ndarray, time: np.ndarray) -> np.ndarray:
    """∫n dl, (times, lines), along segments indexed [line, start or end, x or y]."""
    nodes, weights = np.polynomial.legendre.leggauss(_NODES)
    middle, half = segments.mean(axis=1), (segments[:, 1] - segments[:, 0]) / 2
    x, y = middle.T[..., None] + half.T[..., None] * nodes
    blocks = np.array_split(time, 1 + len(time) * x.size // _BLOCK_POINTS)
    sums = [plasma.density(x, y, block[:, None, None]) @ weights for block in blocks]
    return np.concatenate(sums) * np.linalg.norm(half, axis=1)


def measure(plasma: Plasma, machine: Machine, time: ArrayLike, seed: int = 0) -> np.ndarray:
    """Noisy readings, (times, channels), in SI units and in the order of `machine.channels`.

    Emission chords take the density for the emissivity. An instrument that leaves its noise
    to be fitted gets 1% of its largest signal.
    """
    time, rng = np.asarray(time, dtype=float), np.random.default_rng(seed)
    readings = []
    for instrument in machine.line_instruments:
        integrals = line_integrals(plasma, instrument.segments(machine.wall_radius), time)
        exact = instrument.reading(integrals)
        readings.append(_add_noise(exact, instrument, np.abs(exact).max(), rng))
    if (probes := machine.magnetics) is not None:
        offsets = rng.normal(_PROBE_FIELD, _PROBE_SCATTER, len(probes.names))
        exact = offsets + _probe_ripple(plasma, probes, time)
        readings.append(_add_noise(exact, probes, _PROBE_GAIN, rng))
    return np.hstack(readings)


def _probe_ripple(plasma: Plasma, probes: Magnetics, time: np.ndarray) -> np.ndarray:
    ripple = np.zeros((len(time), len(probes.names)))
    for mode in plasma.modes:
        phase = mode.n * (probes.angles - _PROBE_LAG) - mode.angle(time)[:, None]
        ripple += _PROBE_GAIN * mode.amplitude * np.cos(phase)
    return ripple


def _add_noise(
    exact: np.ndarray, instrument: Instrument, signal: float, rng: np.random.Generator
) -> np.ndarray:
    if (terms := instrument.noise_terms()) is None:
        return rng.normal(exact, _UNSTATED_NOISE * signal)
    constant, proportional, relative, known = terms**2
    variance = constant + proportional * np.abs(exact) + relative * exact**2 + known
    return rng.normal(exact, np.sqrt(variance))


def simulate(
    out: str | os.PathLike[str],
    *,
    plasma: Plasma | None = None,
    machine: str = preset(),
    times: int = 200,
    interval: float = 2e-6,
    seed: int = 0,
) -> None:
    """Write machine.toml, shot.csv and truth.csv in the folder `out`.

    `machine` is the text of a machine file, and `plasma` defaults to `default_plasma` in its
    vessel. The shot has `times` samples, `interval` seconds apart. If one of the files exists
    with other content, InputError is raised and nothing is written.
    """
    parsed = parse_machine(machine)
    most = MAX_READINGS // len(parsed.channels)
    if not 2 <= times <= most:
        raise InputError(f"times is {times}. For this machine, give from 2 to {most:,}.")
    if not 0 < interval < math.inf:
        raise InputError(f"interval is {interval}. Give a positive number of seconds.")
    if seed < 0:
        raise InputError(f"seed is {seed}. Give a whole number that is 0 or more.")
    plasma = plasma or default_plasma(parsed.wall_radius)
    time = interval * np.arange(times)
    headings = [
        f"{name} [{instrument.unit}]"
        for instrument in parsed.instruments
        for name in instrument.names
    ]
    files = {
        "machine.toml": machine,
        "shot.csv": _csv(headings, time, measure(plasma, parsed, time, seed)),
        "truth.csv": _truth(plasma, parsed, time),
    }
    _write_new(Path(out), {name: text.encode() for name, text in files.items()})


def _truth(plasma: Plasma, machine: Machine, time: np.ndarray) -> str:
    """The field on a grid, where it is above 5% of the peak, at evenly spread sample times."""
    chosen = np.unique(((np.arange(_TRUTH_TIMES) + 0.5) * len(time) / _TRUTH_TIMES).astype(int))
    axis = machine.wall_radius * (np.arange(_TRUTH_GRID) / (_TRUTH_GRID // 2) - 1)
    t, y, x = np.meshgrid(time[chosen], axis, axis, indexing="ij")
    field = plasma.density(x, y, t)
    kept = (field > _TRUTH_FLOOR * plasma.peak) & (np.hypot(x, y) < machine.wall_radius)
    headings = ["x [m]", "y [m]", "{} [{}]".format(*machine.field)]
    return _csv(headings, t[kept], np.stack([x, y, field], axis=-1)[kept])


def _csv(headings: Sequence[str], time: np.ndarray, values: np.ndarray) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerow(["time [s]", *headings])
    formats = ["%.12g"] + ["%.7g"] * len(headings)
    np.savetxt(text, np.column_stack([time, values]), fmt=formats, delimiter=",")
    return text.getvalue()


def _write_new(folder: Path, files: dict[str, bytes]) -> None:
    try:
        for name, content in files.items():
            if (folder / name).exists() and (folder / name).read_bytes() != content:
                raise InputError(
                    f"{folder / name} exists with other content, and is left as it is. "
                    "Choose another folder, or remove the file."
                )
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            if not (folder / name).exists():
                partial = folder / f".{name}.{os.getpid()}.partial"
                partial.write_bytes(content)
                partial.replace(folder / name)
    except OSError as error:
        raise InputError(
            f"{error.filename or folder}: cannot write there: {error.strerror}. "
            "Choose another folder."
        ) from None
