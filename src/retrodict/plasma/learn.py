"""Find a window's peak, and learn its smoothness and unstated noise on the way."""

import functools
from dataclasses import dataclass, replace

import jax
import numpy as np
from scipy import linalg

from retrodict.gradient.optimise import Peak, climb
from retrodict.plasma.lines import columns
from retrodict.plasma.modal import Modal, profile
from retrodict.plasma.sampler import WindowTarget
from retrodict.plasma.scan import scan_mode
from retrodict.plasma.smoothness import CENTRE_SD, Smoothness
from retrodict.plasma.window import ORDERS, Expansion, Linearised, Window, conditional, expand

_OFFSETS = np.r_[0, 0.3 * np.exp(2j * np.pi * np.array([1, 2, 3]) / 3 + 0.3j)]  # Starting centres.
_ROUNDS = 3
_EDGE = 0.02  # The plasma ends where its profile falls to this share of its peak.


@dataclass(frozen=True)
class Fit:
    """The peak of a window's amplitudes, at some frequencies and scales."""

    window: Window
    held: np.ndarray
    peak: Peak

    @classmethod
    def climbed(
        cls, window: Window, held: np.ndarray, start: np.ndarray, tolerance: float = 0.3
    ) -> "Fit":
        def quadratic(free: np.ndarray) -> tuple:
            return expand(window, np.r_[held, free])[:3]

        return cls(window, held, climb(quadratic, start, tolerance=tolerance, iterations=20))

    @classmethod
    def under(cls, window: Window, held: np.ndarray, linear: Linearised) -> "Fit":
        """Climb from the peak of a linearisation, which may come from another prior."""
        precision, pull = conditional(window, linear, held)[:2]
        return cls.climbed(window, held, linalg.cho_solve(linalg.cho_factor(precision), pull))

    @property
    def z(self) -> np.ndarray:
        return np.r_[self.held, self.peak.position]

    @functools.cached_property
    def expansion(self) -> Expansion:
        return expand(self.window, self.z)

    @property
    def residuals(self) -> np.ndarray:
        """(time, line), NaN where missing."""
        return self.window.measured.data - np.asarray(self.expansion.predicted)

    @property
    def circle(self) -> np.ndarray:
        """The plasma's mean centre and its radius, in wall radii."""
        field, radius = self.window.field, np.linspace(0, 1, 50)
        mean = np.asarray(self.expansion.coefficients)[:, : self.window.count].mean(axis=1)
        density = np.asarray(_profile(field, mean, radius))
        return np.r_[mean[field.shift], radius[density >= _EDGE * density.max()].max()]

    def start(self, chains: int, rng: np.random.Generator) -> tuple[WindowTarget, np.ndarray]:
        """The target for HMC, and its chains' starts."""
        target = WindowTarget.around(self.window, self.expansion.linear, self.held, self.circle)
        return target, np.c_[np.tile(self.held, (chains, 1)), self.peak.draws(chains, rng, 0.5)]


@functools.partial(jax.jit, static_argnums=0)
def _profile(field: Modal, coefficients: jax.Array, radius: jax.Array) -> jax.Array:
    return profile(list(coefficients[: field.terms]), radius**2)


def locate(window: Window) -> Fit:
    """The peak under the window's own prior: multi-start Levenberg–Marquardt, then the modes."""
    starts: list[Fit] = []
    for offset in _OFFSETS:
        fit = without_modes(window, offset)
        if all(known.peak.distance(fit.peak.position) > 6 for known in starts):
            starts.append(fit)
    best = max(fit.peak.log_mass for fit in starts)
    fits = [with_modes(fit, window) for fit in starts if fit.peak.log_mass > best - 20]
    return max(fits, key=lambda fit: fit.peak.log_mass)


def without_modes(window: Window, offset: complex = 0, tolerance: float = 1.0) -> Fit:
    """A rough peak with idle modes, climbed from a centre at `offset` from the prior's."""
    field = window.field
    held = np.r_[np.zeros(field.modes), np.full(field.modes, -1.0)]
    free = np.zeros((field.size, ORDERS))
    free[field.shift, 0] = [offset.real, offset.imag] / window.spread[field.shift, 0]
    return Fit.climbed(_loosened(window), held, free.ravel(), tolerance)


def _loosened(window: Window) -> Window:
    """The window with its fluctuations counted as noise.

    Until the modes are found, a profile would otherwise go far out of its way to fit them.
    """
    measured = window.measured
    shares = np.ma.masked_invalid(measured.data) / measured.level[:, None]
    noise = measured.noise.copy()
    for _, part in columns(window.machine):
        swing = 2 * np.sqrt(shares[:, part].var(axis=0).filled(0).mean()) * measured.level.mean()
        noise[0, :, part] = np.hypot(noise[0, :, part], swing)
    return replace(window, measured=replace(measured, noise=noise))


def learn(window: Window, floor: np.ndarray) -> Fit:
    """The peak, in a window whose prior and unstated noise have been fitted to its data.

    `floor` is the least noise of each line.
    """
    machine, smoothness = window.machine, Smoothness()
    fit = locate(replace(window, spread=smoothness.spread(machine, CENTRE_SD)))
    for round in range(_ROUNDS):
        fit = with_noise(fit, floor)
        if round:
            fit = with_modes(fit, fit.window)
        fit, smoothness = with_smoothness(fit, smoothness)
    return with_noise(fit, floor)


def with_smoothness(fit: Fit, smoothness: Smoothness) -> tuple[Fit, Smoothness]:
    machine, centre_sd = fit.window.machine, _centre_sd(fit)
    smoothness = smoothness.refitted(machine, centre_sd, *_likelihood(fit))
    window = replace(fit.window, spread=smoothness.spread(machine, centre_sd))
    return Fit.under(window, fit.held, fit.expansion.linear), smoothness


def _likelihood(fit: Fit) -> tuple[np.ndarray, np.ndarray]:
    """The information and pull of the log-likelihood in the amplitudes, at the median scales."""
    precision, spread = np.asarray(fit.expansion.precision), fit.window.spread.ravel()
    pull = np.asarray(fit.expansion.gradient) + precision @ fit.peak.position
    return (precision - np.eye(len(pull))) / np.outer(spread, spread), pull / spread


def _centre_sd(fit: Fit) -> float:
    """Keep the plasma off the wall in directions where the lines cannot place it."""
    *centre, radius = fit.circle
    shift = np.hypot(*(centre - fit.window.mean[fit.window.field.shift, 0]))
    return float(np.clip(max((1 - radius) / 3.2, shift / 2), 0.4 * CENTRE_SD, CENTRE_SD))


def with_modes(fit: Fit, window: Window, **detail: int) -> Fit:
    """Set each mode to its most probable frequency and scale, the best supported first."""
    linear, held, modes = expand(window, fit.z).linear, fit.held.copy(), window.field.modes
    waiting = list(range(modes))
    while waiting:
        scans = {mode: scan_mode(window, linear, held, mode, **detail) for mode in waiting}
        first = max(scans, key=lambda mode: scans[mode].total)
        for mode in [first] if scans[first].total > 3 else list(waiting):
            held[mode::modes] = scans[mode].best()
            waiting.remove(mode)
    return Fit.under(window, held, linear)


def with_noise(fit: Fit, floor: np.ndarray) -> Fit:
    """Fit each unstated noise, as its lines' floors plus a part that follows the signal."""
    measured, residuals = fit.window.measured, fit.residuals
    parts = [part for lines, part in columns(measured.machine) if lines.noise is None]
    parts = [part for part in parts if np.nansum(residuals[:, part] ** 2) > 0]
    if not parts:
        return fit
    used = len(fit.peak.position) - np.trace(np.linalg.inv(fit.peak.curvature))
    count = np.isfinite(residuals).sum()
    residuals = residuals * np.sqrt(count / max(count - used, 1))
    noise, shape = measured.noise.copy(), (measured.level / measured.level.max())[:, None]
    for part in parts:
        misfit = residuals[:, part] ** 2
        sizes = np.sqrt(np.nanmean(misfit / shape**2)) * np.geomspace(0.02, 1.2, 40)
        variances = floor[part] ** 2 + (sizes[:, None, None] * shape) ** 2
        variance = variances[np.nansum(misfit / variances + np.log(variances), (1, 2)).argmin()]
        # An error that persists through the window does not average down, so it counts for more.
        white = residuals[:, part] / np.sqrt(variance)
        persistence = (np.nansum(white, axis=0) ** 2).sum() / np.isfinite(white).sum()
        noise[0, :, part] = np.sqrt(variance * max(1, persistence) - floor[part] ** 2)
    window = replace(fit.window, measured=replace(measured, noise=noise))
    return Fit.climbed(window, fit.held, fit.peak.position)
