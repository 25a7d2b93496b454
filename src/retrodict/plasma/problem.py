"""One window of a shot as a `Problem`, for any sampler."""

import functools
import os
from dataclasses import dataclass, replace
from typing import ClassVar

import jax
import numpy as np
from jax.flatten_util import ravel_pytree

from retrodict.errors import InputError
from retrodict.gradient.target import Target
from retrodict.plasma.inputs import read_inputs
from retrodict.plasma.learn import learn, locate
from retrodict.plasma.sampler import FRESH, WindowTarget, watch_window
from retrodict.plasma.watch import in_batches
from retrodict.plasma.window import ORDERS, Motion, Window
from retrodict.problem.noise import Noise
from retrodict.problem.priors import transformed
from retrodict.problem.problem import Problem, differentiable

MAX_TIMES = 256


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _ProblemTarget(WindowTarget):
    """`rd.sample` answers for the problem's parameters, so they must converge beside the field."""

    fresh_if_clear: ClassVar[float] = FRESH

    def field_quantities(self, draws: np.ndarray) -> np.ndarray:
        """The watched quantities at every time, (chain, draw, quantity)."""
        times = np.arange(self.window.count)
        return watch_window(self.window, self.circle, draws, times).reshape(*draws.shape[:2], -1)

    def monitor(self, draws: np.ndarray) -> np.ndarray:
        parameters = in_batches(functools.partial(_parameters, self.window), draws)
        field = super().monitor(draws).reshape(*draws.shape[:2], -1)
        return np.concatenate([field, parameters], axis=2)


@jax.jit
def _parameters(window: Window, draws: jax.Array) -> jax.Array:
    return jax.vmap(lambda z: ravel_pytree(window.motion(z))[0])(draws)


class WindowProblem(Problem):
    """Its parameters are the modes' carrier `frequency`, in Hz, and the Legendre `amplitudes` of
    the field's coefficients. Its data are the line instruments' readings, (time, line); the
    magnetic probes enter through the distribution of the frequencies."""

    def __init__(self, window: Window) -> None:
        self._window = window
        modes, measured = window.field.modes, window.measured

        def amplitudes(z: jax.Array) -> jax.Array:
            return window.motion(jax.numpy.pad(z, (modes, 0))).amplitudes

        constant, proportional, relative, known = measured.noise
        super().__init__(
            {
                "frequency": transformed(window.frequencies, modes),
                "amplitudes": transformed(amplitudes, modes + window.field.size * ORDERS),
            },
            model=differentiable(lambda p: window.predict(Motion(p["frequency"], p["amplitudes"]))),
            data=measured.data,
            noise=Noise(
                constant=constant, proportional=proportional, relative=relative, known=known
            ),
        )

    def hmc_start(self, chains: int, rng: np.random.Generator) -> tuple[Target, np.ndarray]:
        """The debugger's own metric and moves, which `rd.sample` then uses."""
        measured = replace(self._window.measured, data=self.data)
        target, starts = locate(replace(self._window, measured=measured)).start(chains, rng)
        return _ProblemTarget(**vars(target)), starts


def window_problem(
    shot: str | os.PathLike[str], *, machine: str | os.PathLike[str], start: float, stop: float
) -> Problem:
    """The posterior of the times from `start` up to, but not including, `stop`, in s.

    Its smoothness and any unstated noise are learnt from those times, as in a reconstruction.
    """
    cutter = read_inputs(shot, machine)
    time = cutter.shot.time
    first, last = np.searchsorted(time + 1e-6 * np.diff(time).min(), [start, stop])
    if not 1 <= last - first <= MAX_TIMES:
        raise InputError(
            f"{shot}: has {max(last - first, 0)} times from {start:g} to {stop:g} s, and a window "
            f"takes 1 to {MAX_TIMES}. The shot runs from {time[0]:g} to {time[-1]:g} s."
        )
    window = cutter.stretch(slice(first, last)).window(slice(None), last - first)
    return WindowProblem(learn(window, cutter.floor).window)
