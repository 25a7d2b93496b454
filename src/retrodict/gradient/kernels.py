"""Markov transitions for a batch of chains, in white coordinates."""

import math
from typing import NamedTuple

import numpy as np

from retrodict.gradient.ascent import Objective

_DIVERGENCE = 1000.0  # The energy error from which a trajectory has left the posterior.


class Point(NamedTuple):
    white: np.ndarray
    value: np.ndarray
    score: np.ndarray
    """The gradient of the log density."""


class Move(NamedTuple):
    """What one transition did, for each chain."""

    acceptance_rate: np.ndarray
    diverging: np.ndarray
    barred: np.ndarray
    """Whether it met an impossible region, which is no fault of the step size."""
    n_steps: np.ndarray
    step_size: np.ndarray


class Pace(NamedTuple):
    step_size: float
    length: float
    """How far a transition should go."""
    max_steps: int


def hamiltonian(
    objective: Objective, start: Point, pace: Pace, rng: np.random.Generator
) -> tuple[Point, Move]:
    """One trajectory of HMC, of a random length so that no direction can resonate."""
    duration = pace.length * (0.5 + rng.random())
    steps = min(math.ceil(duration / pace.step_size), pace.max_steps)
    # An occasional short step frees a chain from a place too sharp for the usual one.
    jitter = np.minimum(1.0, 0.15 + 6 * rng.random(len(start.value)))
    step_size = min(pace.step_size, duration / steps) * jitter
    momentum = rng.standard_normal(start.white.shape)
    energy = np.vecdot(momentum, momentum) / 2 - start.value
    end, momentum, barred = leapfrog(objective, start, momentum, step_size, steps)
    error = np.vecdot(momentum, momentum) / 2 - end.value - energy
    sound = np.abs(error) < np.inf
    acceptance = np.where(sound, np.exp(-np.maximum(error, 0)), 0.0)
    diverging = ~(sound & (error < _DIVERGENCE) | barred)
    move = Move(acceptance, diverging, barred, np.full(len(error), steps), step_size)
    return _choose(rng.random(len(error)) < acceptance, end, start), move


def leapfrog(
    objective: Objective, start: Point, momentum: np.ndarray, step_size: np.ndarray, steps: int
) -> tuple[Point, np.ndarray, np.ndarray]:
    """The end, its momentum, and which chains were barred. A lost chain ends with a value of NaN.

    Kicks of tan(h/2) and drifts of sin(h), in place of h/2 and h, make this exact for a standard
    normal. So the better the metric, the longer the steps, whatever the dimension.
    """
    half, drift = np.tan(step_size / 2)[:, None], np.sin(step_size)[:, None]
    kick = 2 * half
    floor = start.value - np.vecdot(momentum, momentum) / 2 - _DIVERGENCE
    barred = np.zeros(len(floor), dtype=bool)
    white, momentum = start.white, momentum + half * start.score
    for remaining in range(steps - 1, -1, -1):
        white = white + drift * momentum
        value, score = objective(white)
        if not (value > floor).all():
            # A lost chain waits at its start, since a model may take very long at a wild point.
            lost = ~(value > floor)
            barred |= np.isneginf(value) & (np.abs(drift * momentum).max(axis=1) < 10)
            white[lost], drift[lost], score[lost], momentum[lost] = start.white[lost], 0, 0, 0
        momentum += (kick if remaining else half) * score
    return Point(white, np.where(drift[:, 0] != 0, value, np.nan), score), momentum, barred


def random_walk(
    objective: Objective, start: Point, pace: Pace, rng: np.random.Generator
) -> tuple[Point, Move]:
    """As many Metropolis steps as it takes to diffuse over the length."""
    count, dimension = start.white.shape
    steps = min(math.ceil((pace.length / pace.step_size) ** 2 * 2), pace.max_steps)
    point, accepted = start, np.zeros(count)
    for _ in range(steps):
        white = point.white + pace.step_size * rng.standard_normal((count, dimension))
        value, score = objective(white)
        accept = (np.log(rng.random(count)) < value - point.value) & (value < np.inf)
        point = _choose(accept, Point(white, value, score), point)
        accepted += accept
    never = np.zeros(count, dtype=bool)
    sizes = np.full(count, steps), np.full(count, pace.step_size)
    return point, Move(accepted / steps, never, never, *sizes)


def _choose(accept: np.ndarray, new: Point, old: Point) -> Point:
    rows = accept[:, None]
    return Point(
        np.where(rows, new.white, old.white),
        np.where(accept, new.value, old.value),
        np.where(rows, new.score, old.score),
    )
