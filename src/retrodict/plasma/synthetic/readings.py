"""What a machine's instruments read of a known plasma."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from retrodict.plasma.instruments import Instrument, Magnetics
from retrodict.plasma.machine import Machine
from retrodict.plasma.synthetic.faults import Fault
from retrodict.plasma.synthetic.plasmas import Plasma

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(96)
_BLOCK_POINTS = 20_000  # Few enough to stay in the processor's cache.
_PROBE_FIELD, _PROBE_SCATTER = 0.08, 1e-3  # T
_PROBE_LAG = 0.5  # rad for each unit of n
_UNSTATED_NOISE = 0.01  # of the largest signal, for an instrument without `noise`


def line_integrals(
    plasma: Plasma, segments: np.ndarray, time: np.ndarray, tilts: ArrayLike = 0.0
) -> np.ndarray:
    """∫n dl in the plane, (times, lines), along segments indexed [line, start or end, x or y].

    A line with a tilt, in degrees, rises from start to end and crosses the midplane half-way.
    """
    middle, half = segments.mean(axis=1), (segments[:, 1] - segments[:, 0]) / 2
    x, y = middle.T[..., None] + half.T[..., None] * _NODES
    reach = np.linalg.norm(half, axis=1)
    z = np.outer(reach * np.tan(np.radians(tilts)), _NODES)
    blocks = np.array_split(time, 1 + len(time) * x.size // _BLOCK_POINTS)
    sums = [plasma.density(x, y, block[:, None, None], z) @ _WEIGHTS for block in blocks]
    return np.concatenate(sums) * reach


def measure(
    plasma: Plasma, machine: Machine, time: ArrayLike, seed: int = 0, faults: Iterable[Fault] = ()
) -> np.ndarray:
    """Noisy readings, (times, channels), in SI units and in the order of `machine.channels`.

    Emission chords take the density for the emissivity. An instrument that leaves its noise
    to be fitted gets 1% of its largest signal. Faults act in order, and leave the noise as it was.
    """
    time, rng = np.asarray(time, dtype=float), np.random.default_rng(seed)
    readings = []
    for instrument in machine.line_instruments:
        segments, tilts = (
            instrument.segments(machine.wall_radius),
            [x.tilt for x in instrument.lines],
        )
        exact = instrument.reading(line_integrals(plasma, segments, time, tilts))
        readings.append(_add_noise(exact, instrument, np.abs(exact).max(), rng))
    if (probes := machine.magnetics) is not None:
        offsets = rng.normal(_PROBE_FIELD, _PROBE_SCATTER, len(probes.names))
        exact = offsets + _probe_ripple(plasma, probes, time)
        readings.append(_add_noise(exact, probes, plasma.probe_gain, rng))
    values = np.hstack(readings)
    for fault in faults:
        fault.apply(machine, time, values)
    return values


def _probe_ripple(plasma: Plasma, probes: Magnetics, time: np.ndarray) -> np.ndarray:
    ripple = np.zeros((len(time), len(probes.names)))
    for mode in plasma.modes:
        phase = mode.n * (probes.angles - _PROBE_LAG) - mode.angle(time)[:, None]
        ripple += mode.amplitude_at(time)[:, None] * np.cos(phase)
    return plasma.probe_gain * plasma.level(time)[:, None] * ripple


def _add_noise(
    exact: np.ndarray, instrument: Instrument, signal: float, rng: np.random.Generator
) -> np.ndarray:
    if (terms := instrument.noise_terms()) is None:
        return rng.normal(exact, _UNSTATED_NOISE * signal)
    constant, proportional, relative, known = terms**2
    variance = constant + proportional * np.abs(exact) + relative * exact**2 + known
    return rng.normal(exact, np.sqrt(variance))
