"""Random plasmas, of a size and density that suit a machine."""

import math
from dataclasses import replace

import numpy as np

from retrodict.plasma.machine import Machine
from retrodict.plasma.synthetic.modes import Mode
from retrodict.plasma.synthetic.plasmas import Plasma
from retrodict.plasma.synthetic.profiles import PROFILES

# The peak density times the wall's radius, in terms of what an instrument is built for.
_OPTICAL_DEPTH, _FRINGES, _NOISE_FLOORS = 1.4, 4.0, 200.0
_PROBE_NOISES = 30.0  # The probes' field for a mode of amplitude 1.
_DEEPEST = 0.95  # Of the density, for the modes together.


def typical_plasma(machine: Machine) -> Plasma:
    """A still rigid rotor where the prior expects it, of a density that the instruments suit."""
    room = machine.wall_radius - math.hypot(*machine.prior.centre)
    lines, probes = machine.line_instruments[0], machine.magnetics
    column = Plasma.peak * machine.wall_radius if machine.emission is None else 1.0
    if machine.shine_through is not None:
        column = _OPTICAL_DEPTH / machine.shine_through.cross_section
    elif machine.interferometer is not None and machine.interferometer.fringe is not None:
        column = _FRINGES * machine.interferometer.fringe
    elif (terms := lines.noise_terms()) is not None:
        column = _NOISE_FLOORS * np.median(np.hypot(*terms[[0, 3]]) / lines.weights) or column
    gain = Plasma.probe_gain
    if probes is not None and (terms := probes.noise_terms()) is not None:
        gain = _PROBE_NOISES * np.median(np.hypot(*terms[[0, 3]])) or gain
    return Plasma(
        peak=float(column / machine.wall_radius),
        separatrix=0.4625 * room,
        offset=machine.prior.centre,
        probe_gain=float(gain),
    )


def random_mode(rng: np.random.Generator, n: int, amplitude: float, frequency: float) -> Mode:
    """A mode of random phase and shape: half are confined to a ring, and half are twisted."""
    radius, twist = rng.uniform(0.75, 1.15), rng.uniform(-0.7, 0.7)
    return Mode(
        n,
        amplitude,
        frequency,
        rng.uniform(-math.pi, math.pi),
        radius=radius if rng.random() < 0.5 else None,
        twist=twist if rng.random() < 0.5 else 0.0,
    )


def random_plasma(
    seed: int | np.random.Generator,
    *,
    like: Plasma | None = None,
    interval: float = 2e-6,
    modes: int | None = None,
) -> Plasma:
    """A plasma of any profile, whose size, density and place scatter about those of `like`.

    Half wobble and half breathe, once in 100 to 500 samples of `interval` seconds. There are
    `modes` steady modes, by default from none to two, with distinct n up to 4, amplitudes from
    0.02 to 0.2, and one turn in 48 samples up to one in 2.2.
    """
    rng, like = np.random.default_rng(seed), like or Plasma()
    slow = rng.choice([-1, 1], 2) / (interval * log_uniform(rng.random(2), 100, 500))
    moves = rng.random(2) < 0.5
    x, y = like.offset + like.separatrix * rng.uniform(-0.2, 0.2, 2)
    plasma = replace(
        like,
        profile=str(rng.choice(list(PROFILES))),
        peak=like.peak * rng.uniform(0.7, 1.3),
        separatrix=like.separatrix * rng.uniform(0.8, 1.15),
        offset=(float(x), float(y)),
        wobble=(float(moves[0] * like.separatrix * rng.uniform(0.02, 0.08)), float(slow[0])),
        breathing=(float(moves[1] * rng.uniform(0.01, 0.05)), float(abs(slow[1]))),
    )
    added = []
    for n in 1 + rng.permutation(4)[: rng.integers(3) if modes is None else modes]:
        frequency = rng.choice([-1, 1]) / (interval * log_uniform(rng.random(), 2.2, 48))
        amplitude = log_uniform(rng.random(), 0.02, 0.2)
        added.append(random_mode(rng, int(n), float(amplitude), float(frequency)))
    return with_modes(plasma, *added)


def with_modes(plasma: Plasma, *modes: Mode) -> Plasma:
    """The plasma with these modes, weakened if they would empty it anywhere."""
    scale = _DEEPEST / max(plasma.depth(modes), _DEEPEST)
    return replace(plasma, modes=tuple(replace(m, amplitude=scale * m.amplitude) for m in modes))


def log_uniform(share: np.ndarray | float, low: float, high: float) -> np.ndarray:
    """The values that lie these shares of the way from `low` to `high`, in logarithms."""
    return low * (high / low) ** np.asarray(share)
