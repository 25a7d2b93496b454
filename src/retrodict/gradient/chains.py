"""The schedule of one target's chains: warm up, draw, judge, and warm up again if that pays."""

import functools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from retrodict.gradient.checkpoints import Arrays, Checkpoints
from retrodict.gradient.metric import widest
from retrodict.gradient.sweep import SWEEPS, Trace, Tuning, advance
from retrodict.gradient.target import Target
from retrodict.gradient.verdict import DIVERGENCE_LIMIT
from retrodict.results.diagnostics import ess_and_rhat, rhat_limit

_FIRST_LOOK = 4  # The fewest compiled calls before convergence is first judged.
_PATIENCE = (12, 24, 48, math.inf)  # Draws for each effective one, at each successive tuning.


class Goal(NamedTuple):
    """When to stop: at this ESS with R-hat in bounds, or else at the first limit."""

    ess: float
    max_draws: int
    """For each chain."""
    max_gradients: float = math.inf
    deadline: float = math.inf
    """On the clock of `time.monotonic`."""


@dataclass(frozen=True)
class Chains:
    """The draws after warm-up, and the diagnostics of the target's monitored quantities."""

    target: Target
    trace: Trace
    ess: np.ndarray
    rhat: np.ndarray
    rhat_limit: float
    gradients: int
    rounds: int

    @property
    def divergent(self) -> bool:
        return bool(self.trace.diverging.mean() > DIVERGENCE_LIMIT)


@dataclass
class _Run:
    target: Target
    positions: np.ndarray
    goal: Goal
    rng: np.random.Generator
    checkpoints: Checkpoints
    advance: Callable[..., tuple]

    def __post_init__(self) -> None:
        step_size = 2 * self.positions.shape[1] ** -0.25
        self.tuning = Tuning(step_size, math.pi / 2, acceptance=0.8, gain=0.0)
        self.gradients = self.rounds = 0
        self.budget = self.goal.max_draws // SWEEPS  # Compiled calls left for drawing.

    def sweep(self, calls: int, gain: float = 0.0) -> Trace:
        self.tuning, traces = self.tuning._replace(gain=gain), []
        for _ in range(calls):
            compute = functools.partial(self._advance, int(self.rng.integers(2**63)))
            answer = self.checkpoints.remember("tuning" if gain else "sweeps", compute)
            trace = Trace(*(answer[name] for name in Trace._fields))
            self.positions = trace.position[:, -1]
            self.tuning = self.tuning._replace(step_size=float(answer["next_step_size"]))
            self.gradients += int((trace.n_steps + self.target.moves).sum()) + len(self.positions)
            self.rounds += 1
            traces.append(trace)
            if self.spent:
                break
        return _join(traces)

    def _advance(self, seed: int) -> Arrays:
        trace, step_size = self.advance(self.target, self.positions, seed, self.tuning)
        named = trace._asdict() | {"next_step_size": step_size}
        return {name: np.asarray(values) for name, values in named.items()}

    @property
    def spent(self) -> bool:
        return self.gradients >= self.goal.max_gradients or time.monotonic() >= self.goal.deadline

    def adapt(self, trace: Trace) -> None:
        """Restart stranded chains, and refit the metric to the others."""
        recent = trace.position.shape[1] // 2
        mass = trace.log_mass[:, recent:].mean(axis=1)
        # Within one mode the log density scatters by √(dimension / 2). In a frame that all chains
        # share, a low density may belong to a wide and heavy mode, so none is restarted there.
        margin = 12 + 3 * math.sqrt(trace.white.shape[2] / 2) if self.target.held else math.inf
        sound = mass >= mass.max() - margin
        spares = self.rng.choice(np.flatnonzero(sound), len(sound))
        self.positions = self.positions[np.where(sound, np.arange(len(sound)), spares)]
        draws = trace.position[sound, recent:]
        self.target = self.target.refit(self.rng.permutation(np.concatenate(draws)))

    def lengthen(self, trace: Trace) -> None:
        length = self.target.overshoot * _quarter_period(trace)
        length = np.clip(length, self.tuning.length / 2, 2 * self.tuning.length)
        self.tuning = self.tuning._replace(length=float(length))

    def settle(self, calls: int) -> None:
        """Tune the step size and the trajectory length to the present metric."""
        self.sweep(1, gain=0.7)
        self.lengthen(self.sweep(calls, gain=0.25))

    def judge(self, trace: Trace, monitored: np.ndarray) -> Chains:
        ess, rhat = ess_and_rhat(monitored)
        limit = rhat_limit(len(self.positions), ess.min(), ess.size)
        return Chains(self.target, trace, ess, rhat, limit, self.gradients, self.rounds)

    def retune(self, chains: Chains) -> None:
        if chains.divergent:
            self.tuning = self.tuning._replace(acceptance=(1 + self.tuning.acceptance) / 2)
        self.lengthen(chains.trace)
        self.adapt(chains.trace)
        self.settle(2)

    def draw(self, calls: int, patience: float) -> tuple[Chains, bool]:
        """Draw at a fixed tuning. The flag says that another tuning is worth a try: the chains
        diverge, or take more than `patience` draws for each effective one."""
        traces, monitored = [], []
        while True:
            traces.append(self.sweep(max(1, min(calls, self.budget))))
            self.budget -= traces[-1].position.shape[1] // SWEEPS
            monitored.append(self.target.monitor(traces[-1].position))
            chains = self.judge(_join(traces), np.concatenate(monitored, axis=1))
            made = chains.trace.position.shape[1] // SWEEPS
            shortfall = self.goal.ess / max(chains.ess.min(), 1.0)
            slow = shortfall > 3 and chains.ess.min() * patience < chains.trace.log_mass.size
            if self.budget <= 0 or self.spent:
                return chains, False
            if (slow or chains.divergent) and patience < math.inf and self.budget > 3 * made:
                return chains, True
            reached = shortfall <= 1 and chains.rhat.max() <= chains.rhat_limit
            hopeless = made > self.budget / 8 and made * shortfall > 4 * (made + self.budget)
            if reached or hopeless:
                return chains, False
            calls = math.ceil(made * np.clip(0.9 * (shortfall - 1), 0.15, 1.5))

    def schedule(self) -> Chains:
        for calls in self.target.warm_up:
            self.adapt(self.sweep(calls, gain=1.0))
        self.settle(1)
        first_look = min(2 * self.goal.ess, 1000) / len(self.positions) / SWEEPS
        for patience in _PATIENCE:
            chains, again = self.draw(max(_FIRST_LOOK, math.ceil(first_look)), patience)
            if not again:
                break
            self.retune(chains)
        return chains


def run_chains(
    target: Target,
    starts: np.ndarray,
    goal: Goal,
    rng: np.random.Generator,
    checkpoints: Checkpoints | None = None,
    advance: Callable[..., tuple] = advance,
) -> Chains:
    """Sample a target from its starts, (chain, z). `advance` runs `sweep.sweeps`."""
    return _Run(target, starts, goal, rng, checkpoints or Checkpoints(), advance).schedule()


def _quarter_period(trace: Trace) -> float:
    """The trajectory length that decorrelates the widest direction.

    A trajectory of length t leaves a correlation cos(t/σ) along a Gaussian direction of width σ.
    """
    white = trace.white - trace.white.mean(axis=1, keepdims=True)
    return math.pi / 2 * max(widest(np.concatenate(white[::2]), np.concatenate(white[1::2])), 1.0)


def _join(traces: list[Trace]) -> Trace:
    return Trace(*(np.concatenate(field, axis=1) for field in zip(*traces, strict=True)))
