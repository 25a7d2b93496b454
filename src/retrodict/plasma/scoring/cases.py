"""The shots of a scorecard. Each follows from the seed and its own number, so a larger scorecard
holds the shots of a smaller one."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from retrodict.errors import InputError
from retrodict.plasma.machine import Machine
from retrodict.plasma.synthetic import Fault, Mode, Plasma, random_mode, random_plasma
from retrodict.plasma.synthetic.profiles import Grid
from retrodict.plasma.synthetic.variety import log_uniform, with_modes

MODES, QUIET, FAINT, SPEEDS = "modes", "no-modes", "faint", "fast-and-slow"
TRANSIENTS, ALIASING, THREE_D, FAULTS = "transients", "aliasing", "3-d", "faults"
OWN = "own"
ALL, NO_PROBES = "all", "no-probes"

SHORT, LONG, _LONGEST = 24, 48, 480  # samples
_COMPARED = 0.24  # The share of the shots with modes that every set of instruments sees.
# Multiples of these fill an interval evenly, however many are taken.
_GOLDEN, _SILVER = (math.sqrt(5) - 1) / 2, math.sqrt(2) - 1


@dataclass(frozen=True)
class Case:
    """A shot, `times` reconstructed samples long. `variant` groups the shots of a question."""

    plasma: Plasma
    variant: str
    times: int = SHORT
    faults: tuple[Fault, ...] = ()
    question: str = ""
    number: int = 0

    @property
    def name(self) -> str:
        return f"{self.question}-{self.number:04d}"


@dataclass(frozen=True)
class Designer:
    """Makes plasmas like `typical`, for samples that are `interval` seconds apart."""

    machine: Machine
    typical: Plasma
    interval: float
    seed: int

    def cases(self, shots: int) -> list[Case]:
        """`shots` with modes, as many without, and fewer for each other question."""
        questions: dict[str, tuple[Callable[[np.random.Generator, int], Case], float]] = {
            MODES: (self._modes, 1),
            QUIET: (self._quiet, 1),
            FAINT: (self._faint, 0.24),
            SPEEDS: (self._speeds, 0.16),
            TRANSIENTS: (self._transient, 0.16),
            ALIASING: (self._aliased, 0.24),
            THREE_D: (self._column, 0.24),
            FAULTS: (self._faulty, 0.18),
        }
        return [
            replace(make(self._rng(place, number), number), question=question, number=number)
            for place, (question, (make, share)) in enumerate(questions.items())
            for number in range(math.ceil(share * shots))
        ]

    def own(self, plasmas: Mapping[str, Plasma]) -> list[Case]:
        """A shot of each of a user's plasmas, as it is, and as long as a simulation lasts."""
        cases, wall = [], self.machine.wall_radius
        for number, (name, plasma) in enumerate(plasmas.items()):
            if not (math.hypot(*plasma.offset) < wall and wall / 50 < plasma.separatrix < 2 * wall):
                raise InputError(
                    f"{name}: a plasma of radius {plasma.separatrix:.3g} m about {plasma.offset} "
                    f"does not suit a wall_radius of {wall:g} m. Give its lengths in metres."
                )
            axes = plasma.profile.axes if isinstance(plasma.profile, Grid) else {}
            span = np.max(axes["time"]) / self.interval if "time" in axes else LONG
            cases.append(Case(plasma, name, round(np.clip(span, SHORT, _LONGEST)), (), OWN, number))
        return cases

    def _rng(self, *key: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, *key])

    @property
    def _nyquist(self) -> float:
        return 0.5 / self.interval

    @property
    def _fastest(self) -> float:
        return 0.9 * min(self._nyquist, self.machine.prior.max_frequency or math.inf)

    @property
    def _slowest(self) -> float:
        """Half a turn in a short shot."""
        return min(self._nyquist / SHORT, self._fastest / 8)

    def _background(self, rng: np.random.Generator) -> Plasma:
        return random_plasma(rng, like=self.typical, interval=self.interval, modes=0)

    def _mode(self, rng: np.random.Generator, number: int, amplitude: float, pace: float) -> Mode:
        """Successive numbers go through every n. `pace` runs from 0, the slowest, to 1."""
        frequency = rng.choice([-1, 1]) * log_uniform(pace, self._slowest, self._fastest)
        n = 1 + number % self.machine.prior.modes
        return random_mode(rng, n, float(amplitude), float(frequency))

    def _rung(self, rng: np.random.Generator, number: int, low: float, high: float) -> Mode:
        """For each n, successive modes fill the range of amplitudes and that of frequencies."""
        rung, n = divmod(number, self.machine.prior.modes)
        amplitude = log_uniform((0.7 + rung * _GOLDEN + n / 8) % 1, low, high)
        return self._mode(rng, number, float(amplitude), (0.5 + rung * _SILVER + n / 4) % 1)

    def _another(self, rng: np.random.Generator, number: int, pace: float) -> list[Mode]:
        """A mode whose n is not that of `number`, if the prior has room for one."""
        if (count := self.machine.prior.modes) == 1:
            return []
        return [
            self._mode(rng, number + int(rng.integers(1, count)), rng.uniform(0.05, 0.12), pace)
        ]

    def _modes(self, rng: np.random.Generator, number: int) -> Case:
        """A third chirp downwards by up to a tenth, and a fifth have a second mode."""
        plasma, mode = self._background(rng), self._rung(rng, number, 0.02, 0.3)
        if number % 3 == 2:
            fall = rng.uniform(0, 0.1) / (SHORT * self.interval)
            mode = replace(mode, chirp=-fall * mode.frequency)
        others = self._another(rng, number, rng.random()) if number % 5 == 4 else []
        return Case(with_modes(plasma, mode, *others), str(plasma.profile))

    def _quiet(self, rng: np.random.Generator, number: int) -> Case:
        plasma = self._background(rng)
        return Case(plasma, str(plasma.profile))

    def _faint(self, rng: np.random.Generator, number: int) -> Case:
        plasma = self._background(rng)
        return Case(with_modes(plasma, self._rung(rng, number, 0.005, 0.05)), str(plasma.profile))

    def _speeds(self, rng: np.random.Generator, number: int) -> Case:
        """A fast mode, with a mode or a wide wobble that is about ten times slower."""
        plasma, count = self._background(rng), self.machine.prior.modes
        if number % 2:
            fast = self._mode(rng, number // 2, 0.1, rng.uniform(0.8, 1))
            slow = self._another(rng, number // 2, rng.uniform(0, 0.15))
            return Case(with_modes(plasma, fast, *slow), "slow mode", LONG)
        # The fast mode is not n = 1, which is the same event as a wobble.
        fast = self._mode(rng, 1 + number // 2 % max(count - 1, 1), 0.1, rng.uniform(0.8, 1))
        turning = rng.choice([-1, 1]) * rng.uniform(0.5, 1) * self._slowest
        plasma = replace(plasma, wobble=(rng.uniform(0.08, 0.15) * plasma.separatrix, turning))
        return Case(with_modes(plasma, fast), "wobble", LONG)

    def _transient(self, rng: np.random.Generator, number: int) -> Case:
        plasma, step = self._background(rng), self.interval
        mode = self._mode(rng, number // 4, 0.12, rng.uniform(0.4, 0.8))
        start = rng.uniform(12, 22) * step
        match number % 4:
            case 0:
                mode = replace(mode, start=start, growth=rng.uniform(0.15, 0.4) / step)
                return Case(with_modes(plasma, mode), "growing mode", LONG)
            case 1:
                mode = replace(mode, start=8 * step, stop=40 * step, growth=0.6 / step)
                mode = replace(mode, chirp=-0.3 * mode.frequency / (32 * step))
                return Case(with_modes(plasma, mode), "chirping burst", LONG)
            case 2:
                span = start, start + rng.uniform(8, 16) * step
                return Case(replace(plasma, startup=span), "start-up", LONG)
        collapse = start, start + rng.uniform(4, 12) * step, rng.uniform(0.6, 1)
        return Case(replace(plasma, collapse=collapse), "collapse", LONG)

    def _aliased(self, rng: np.random.Generator, number: int) -> Case:
        """A mode that is too fast for the samples, or too fine for the prior."""
        plasma, mode = self._background(rng), self._mode(rng, number, 0.12, rng.uniform(0.3, 0.9))
        if number % 3 == 2:
            n = self.machine.prior.modes + 1 + number // 3 % 2
            return Case(with_modes(plasma, replace(mode, n=n)), "n too high")
        speed = self._nyquist * (1.05 + 1.9 * ((0.2 + number * _GOLDEN) % 1))
        return Case(with_modes(plasma, replace(mode, frequency=speed)), "too fast")

    def _column(self, _: np.random.Generator, number: int) -> Case:
        """Each plasma is seen as a straight column, and then with one effect at a time."""
        rng, wall = self._rng(number // 4, 0, 1), self.machine.wall_radius
        mode = self._mode(rng, 1 + number // 4, 0.12, rng.uniform(0.2, 0.9))
        plasma, lean = with_modes(self._background(rng), mode), rng.uniform(-math.pi, math.pi)
        variants = {
            "straight": plasma,
            "tilted": replace(plasma, tilt=(10 * math.cos(lean), 10 * math.sin(lean))),
            "short": replace(plasma, length=0.75 * wall),
            "helical": with_modes(plasma, replace(mode, pitch=math.pi / wall)),
        }
        variant = list(variants)[number % 4]
        return Case(variants[variant], variant)

    def _faulty(self, rng: np.random.Generator, number: int) -> Case:
        """A plasma without modes, so that any mode is the fault's."""
        plasma, step, lines = self._background(rng), self.interval, self.machine.line_instruments[0]
        # A line that misses the plasma would hide a wrong gain.
        middles = lines.segments(self.machine.wall_radius).mean(axis=1)
        order = np.argsort(np.hypot(*(middles - plasma.offset).T))
        name = lines.names[rng.choice(order[: 1 + len(order) // 2])]
        time, sign = rng.uniform(12, 30) * step, float(rng.choice([-1, 1]))
        faults = {
            "spike": [Fault("spike", name, sign * rng.uniform(0.3, 1), time)],
            "wrong gain": [Fault("gain", name, 1 + sign * rng.uniform(0.1, 0.3))],
            "saturation": [Fault("saturation", name, rng.uniform(0.6, 0.85))],
            "dying channel": [Fault("dead", name, time=time)],
        }
        if (chords := self.machine.interferometer) and np.isfinite(chords.fringes).all():
            size = sign * rng.integers(1, 3)
            faults["fringe jump"] = [Fault("jump", name, size, time, rng.choice([0, 4]) * step)]
            faults["wrapped phase"] = [Fault("wrap", chord) for chord in chords.names]
        variant = list(faults)[number % len(faults)]
        if variant in ("saturation", "wrapped phase"):  # These begin as the signal rises.
            plasma = replace(plasma, startup=(2 * step, 36 * step))
        return Case(plasma, variant, LONG, tuple(faults[variant]))


def instrument_sets(machine: Machine) -> dict[str, Machine]:
    """The machine, the machine less each instrument that it can spare, and its first one alone."""
    names = {"magnetics": NO_PROBES}
    if len(machine.line_instruments) > 1:
        names |= {"shine_through": "no-beams", "interferometer": "no-chords"}
    sets = {ALL: machine} | {
        name: machine.model_copy(update={kind: None})
        for kind, name in names.items()
        if getattr(machine, kind) is not None
    }
    if len(machine.instruments) > 2:
        sets["chords-only"] = machine.model_copy(update={"magnetics": None, "shine_through": None})
    return sets


def seen_by(instruments: str, cases: list[Case]) -> list[Case]:
    """The cases that go through a set of instruments."""
    if instruments == ALL:
        return cases
    if instruments == NO_PROBES:
        return [case for case in cases if case.question in (MODES, QUIET)]
    with_mode = [case for case in cases if case.question == MODES]
    return with_mode[: math.ceil(_COMPARED * len(with_mode))]
