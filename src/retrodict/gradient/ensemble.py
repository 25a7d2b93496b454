"""A batch of chains with their tuning, and the draws that they make."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from retrodict.gradient import metric
from retrodict.gradient.checkpoints import Arrays
from retrodict.gradient.density import Density
from retrodict.gradient.elbo import Fit
from retrodict.gradient.gaussian import Gaussian
from retrodict.gradient.kernels import Move, Pace, Point
from retrodict.gradient.metric import Sample
from retrodict.gradient.start import scatter
from retrodict.gradient.tempering import Ladder, Mixture, Single

SWEEPS = 10
"""Transitions in one checkpoint."""
MAX_RUNGS = 8
_FITTED_FROM = 40  # The fewest draws that a mode's Gaussian is fitted to.


@dataclass(frozen=True)
class Kernel:
    """A transition, with its first step size, its aim for the acceptance rate, and its limit."""

    move: Callable[..., tuple[Point, Move]]
    step_size: float
    acceptance: float
    max_step_size: float


class Draws(NamedTuple):
    """The posterior's chains; every field starts with (chain, draw)."""

    position: np.ndarray
    score: np.ndarray
    """The gradient, in the white coordinates of the draw's mode."""
    value: np.ndarray
    mode: np.ndarray
    acceptance_rate: np.ndarray
    diverging: np.ndarray
    barred: np.ndarray
    n_steps: np.ndarray
    step_size: np.ndarray

    @classmethod
    def join(cls, parts: list["Draws"]) -> "Draws":
        return cls(*(np.concatenate(field, axis=1) for field in zip(*parts, strict=True)))

    def at(self, index: np.ndarray | tuple) -> "Draws":
        return Draws(*(field[index] for field in self))


class Ensemble:
    """Chains in one mode's metric, or if there are several modes, on a ladder of temperatures."""

    frames: list[Gaussian]
    log_masses: np.ndarray
    pace: Pace

    def __init__(
        self, density: Density, kernel: Kernel, fits: list[Fit], rng: np.random.Generator
    ) -> None:
        self.density, self.kernel, self.rng, self.chains = density, kernel, rng, density.batch
        self.acceptance = kernel.acceptance
        self.positions = scatter(density, [fit.frame for fit in fits], self.chains, rng)
        self.use(fits)

    @property
    def fits(self) -> list[Fit]:
        return list(map(Fit, self.frames, self.log_masses))

    @property
    def rungs(self) -> int:
        return len(self.positions) // self.chains

    @property
    def mixture(self) -> Mixture:
        # Each mode keeps a share, in case its mass is underestimated.
        weights = 0.8 * special.softmax(np.nan_to_num(self.log_masses)) + 0.2 / len(self.frames)
        return Mixture(self.frames, np.log(weights))

    def advance(self, gain: float = 0.0) -> Draws:
        """`SWEEPS` transitions. A `gain` above zero lets the step size adapt."""
        seed = self.rng.integers(2**63)
        label = f"{'warm-up' if gain else 'draws'}-{len(self.positions)}"
        arrays = self.density.remember(
            label, lambda: self._sweeps(np.random.default_rng(seed), gain)
        )
        self.positions = arrays.pop("ends")
        self.pace = self.pace._replace(step_size=float(arrays.pop("next_step_size")))
        return Draws(**arrays)

    def samples(self, draws: Draws) -> dict[int, Sample]:
        """The draws of each mode that has enough of them."""
        found = {}
        for mode, frame in enumerate(self.frames):
            own = draws.mode == mode
            if own.sum() >= min(_FITTED_FROM, own.size):
                found[mode] = Sample(draws.position[own], frame.push(draws.score[own]))
        return found

    def refit(self, draws: Draws, form: str) -> tuple[bool, float]:
        """Fit the metrics and the length. Returns whether a metric changed, and the predicted κ."""
        old, samples = self.mixture, self.samples(draws)
        better = {mode: metric.improve(self.frames[mode], s, form) for mode, s in samples.items()}
        changed = any(frame is not self.frames[mode] for mode, (frame, _) in better.items())
        self.frames = [better.get(mode, (frame,))[0] for mode, frame in enumerate(self.frames)]
        if len(self.frames) > 1:
            self._retemper(draws, old, samples)
        widths = [metric.width(self.frames[mode], sample) for mode, sample in samples.items()]
        length = math.pi / 2 * max(widths, default=1.0)
        if draws.barred.mean() > 0.3:
            length = min(length, 0.6 * self.pace.length)
        self.pace = self.pace._replace(length=max(length, self.pace.length / 4))
        return changed, max((kappa for _, kappa in better.values()), default=math.nan)

    def use(self, fits: list[Fit]) -> None:
        """Go on with these modes, from where the chains are."""
        self.frames = [fit.frame for fit in fits]
        self.log_masses = np.array([fit.bound for fit in fits])
        self.pace = Pace(self.kernel.step_size, math.pi / 2, max_steps=16)
        self._set_rungs(2)

    def pool(self) -> None:
        """Stop tempering, with the chains spread over all the modes under one wide metric."""
        self.positions = scatter(self.density, self.frames, self.chains, self.rng)
        spread = np.hypot(self.positions.std(axis=0), self.frames[0].scale)
        frame = Gaussian.diagonal(self.positions.mean(axis=0), spread)
        self.use([Fit(frame, self.log_masses.max())])

    def restart(self, sound: np.ndarray) -> None:
        """Move the other chains to where sound ones are."""
        spares = self.rng.choice(np.flatnonzero(sound), len(sound))
        chosen = np.where(sound, np.arange(len(sound)), spares)
        self.positions = np.vstack([self.positions[chosen], self.positions[len(sound) :]])

    def _retemper(self, draws: Draws, old: Mixture, samples: dict[int, Sample]) -> None:
        """Weigh the modes by log(p/q) at their draws. Its scatter sets the number of rungs."""
        scatters = [0.0]
        for mode, sample in samples.items():
            terms, whites = old.terms(sample.position)
            log_p = draws.value[draws.mode == mode] + np.vecdot(whites[mode], whites[mode]) / 2
            log_p += terms[mode]
            frame = self.frames[mode] = metric.matched(self.frames[mode], sample)
            ratios = log_p - Mixture([frame], np.zeros(1)).log_density(sample.position)
            self.log_masses[mode] = np.median(ratios)
            scatters.append(ratios.std())
        self._set_rungs(int(np.clip(np.ceil(max(scatters)), 2, MAX_RUNGS)))

    def _set_rungs(self, rungs: int) -> None:
        rows = self.chains * (rungs if len(self.frames) > 1 else 1)
        self.positions = np.resize(self.positions, (rows, self.density.dimension))

    def _sweeps(self, rng: np.random.Generator, gain: float) -> Arrays:
        ground: Single | Ladder = Single(self.density, self.frames[0], self.chains)
        if len(self.frames) > 1:
            ground = Ladder(self.density, self.mixture, self.rungs, self.chains)
        point, pace, rows = ground.enter(self.positions, rng), self.pace, []
        for _ in range(SWEEPS):
            point, move = self.kernel.move(ground, ground.exchange(point, rng), pace, rng)
            rows.append(
                (ground.position(point.white), point.score, point.value, ground.modes, *move)
            )
            if gain:
                pace = pace._replace(step_size=self._adapted(pace, move, gain))
        fields = (
            np.array(field)[:, : self.chains].swapaxes(0, 1) for field in zip(*rows, strict=True)
        )
        arrays = dict(zip(Draws._fields, fields, strict=True))
        arrays["score"] = arrays["score"].astype(np.float32)
        return arrays | {"ends": rows[-1][0], "next_step_size": np.array(pace.step_size)}

    def _adapted(self, pace: Pace, move: Move, gain: float) -> float:
        excess = np.where(move.barred, 0, move.acceptance_rate - self.acceptance)[: self.chains]
        change = max(excess.mean() / min(self.acceptance, 1 - self.acceptance), -4)
        largest = min(self.kernel.max_step_size, 1.5 * pace.length)
        return min(pace.step_size * math.exp(gain * change), largest)
