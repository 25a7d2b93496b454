"""Find a window's peak, and learn its smoothness and unstated noise on the way."""

import dataclasses
import functools
from dataclasses import dataclass, replace

import jax
import numpy as np
from scipy import linalg
from scipy.special import ndtr

from retrodict.gradient.optimise import Peak, climb
from retrodict.plasma.lines import columns
from retrodict.plasma.modal import Modal, profile
from retrodict.plasma.sampler import WindowTarget
from retrodict.plasma.scan import Detail, Scan, scan_modes
from retrodict.plasma.smoothness import CENTRE_SD, Smoothness
from retrodict.plasma.window import ORDERS, Expansion, Linearised, Window, conditional, expand

_OFFSETS = np.r_[0, 0.3 * np.exp(2j * np.pi * np.array([1, 2, 3]) / 3 + 0.3j)]  # Starting centres.
_ROUNDS = 3
_STANDING = 1 / 2  # Turns in a window.
_USUAL = 32  # A mode is not standing just because its window is short.
_DEFAULT, _IDLE = Smoothness(), -1.0
_DETAIL = Detail(bins=64, terms=8)
_EDGE = 0.02  # The plasma ends where its profile falls to this share of its peak.


@dataclass(frozen=True)
class Fit:
    """The peak of a window's amplitudes, at some frequencies and scales."""

    window: Window
    held: np.ndarray
    peak: Peak
    expansion: Expansion
    scans: dict[int, Scan] = dataclasses.field(default_factory=dict)
    """Of the modes that the data show."""
    smoothness: Smoothness = _DEFAULT

    @classmethod
    def climbed(
        cls, window: Window, held: np.ndarray, start: np.ndarray, tolerance: float = 0.3
    ) -> "Fit":
        seen: dict[bytes, Expansion] = {}

        def quadratic(free: np.ndarray) -> tuple:
            return seen.setdefault(free.tobytes(), expand(window, np.r_[held, free]))[:3]

        peak = climb(quadratic, start, tolerance=tolerance, iterations=20)
        return cls(window, held, peak, seen[peak.position.tobytes()])

    def resumed(self, window: Window, held: np.ndarray, start: np.ndarray) -> "Fit":
        """Another climb, which keeps what has been learnt."""
        fit = Fit.climbed(window, held, start)
        return replace(fit, scans=self.scans, smoothness=self.smoothness)

    def moved(self, window: Window, held: np.ndarray, linear: Linearised | None = None) -> "Fit":
        """The fit under another prior, frequencies or scales, climbed from its linearisation."""
        precision, pull = conditional(window, linear or self.expansion.linear, held)[:2]
        return self.resumed(window, held, linalg.cho_solve(linalg.cho_factor(precision), pull))

    def without(self, modes: list[int]) -> "Fit":
        """The fit with these modes idle."""
        held = self.held.copy()
        held[self.window.field.modes :][modes] = _IDLE
        return self.moved(self.window, held)

    def slower_than(self, turns: float) -> list[int]:
        """The modes shown that make fewer turns in the window, or in `_USUAL` samples if more."""
        window = self.window
        quantiles = zip(ndtr(self.held), window.frequency_cdf, strict=False)
        hertz = [np.interp(share, cdf, window.frequency_edges) for share, cdf in quantiles]
        span = np.ptp(window.time) * max(1, (_USUAL - 1) / max(window.count - 1, 1))
        return [mode for mode in self.scans if abs(hertz[mode]) * span < turns]

    @property
    def z(self) -> np.ndarray:
        return np.r_[self.held, self.peak.position]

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
    fits = [find_modes(fit, window, _DETAIL) for fit in starts if fit.peak.log_mass > best - 20]
    return max(fits, key=lambda fit: fit.peak.log_mass)


def without_modes(window: Window, offset: complex = 0, tolerance: float = 1.0) -> Fit:
    """A rough peak with idle modes, climbed from a centre at `offset` from the prior's."""
    field = window.field
    held = np.r_[np.zeros(field.modes), np.full(field.modes, _IDLE)]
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
    fit = _refined(locate(with_default_prior(window)), floor)
    # Standing modes and a profile's finer features explain the same data, and whichever is fitted
    # first keeps the other out.
    if standing := fit.slower_than(_STANDING):
        rival = _refined(fit.without(standing), floor)
        fewer = set(standing) - set(rival.slower_than(_STANDING))
        if fewer and rival.peak.log_mass > fit.peak.log_mass:
            return rival
    return fit


def with_default_prior(window: Window) -> Window:
    return replace(window, spread=_DEFAULT.spread(window.machine, CENTRE_SD))


def _refined(fit: Fit, floor: np.ndarray) -> Fit:
    for round in range(_ROUNDS):
        fit = with_noise(fit, floor)
        if round:
            fit = find_modes(fit, fit.window, _DETAIL)
        fit = with_smoothness(fit)
    return with_noise(fit, floor)


def with_smoothness(fit: Fit) -> Fit:
    machine, centre_sd = fit.window.machine, _centre_sd(fit)
    smoothness = fit.smoothness.refitted(machine, centre_sd, *_likelihood(fit))
    window = replace(fit.window, spread=smoothness.spread(machine, centre_sd))
    return replace(fit.moved(window, fit.held), smoothness=smoothness)


def _likelihood(fit: Fit) -> tuple[np.ndarray, np.ndarray]:
    """The information and pull of the log-likelihood in the amplitudes, at the median scales."""
    # Under the fit's own prior, a narrow amplitude's information is lost in rounding.
    unit = replace(fit.window, spread=np.ones_like(fit.window.spread))
    precision, pull = map(np.asarray, conditional(unit, fit.expansion.linear, fit.held)[:2])
    return precision - np.eye(len(pull)), pull


def _centre_sd(fit: Fit) -> float:
    """Keep the plasma off the wall in directions where the lines cannot place it."""
    *centre, radius = fit.circle
    shift = np.hypot(*(centre - fit.window.mean[fit.window.field.shift, 0]))
    return float(np.clip(max((1 - radius) / 3.2, shift / 2), 0.4 * CENTRE_SD, CENTRE_SD))


def find_modes(fit: Fit, window: Window, detail: Detail) -> Fit:
    """Set each mode to its most probable frequency and scale, the best supported first."""
    linear = (fit.expansion if window is fit.window else expand(window, fit.z)).linear
    held, modes = fit.held.copy(), window.field.modes
    waiting, found = list(range(modes)), {}
    pending: list[int] = []
    while waiting or pending:
        # The last mode found is scanned again, as the grid is fine only about a known frequency.
        scans = scan_modes(window, linear, held, waiting + pending, detail)
        for mode in pending:
            held[mode::modes], found[mode] = scans[mode].best(), scans[mode]
        totals = {mode: scans[mode].total for mode in waiting}
        pending = [max(totals, key=totals.__getitem__)] if max([0, *totals.values()]) > 3 else []
        for mode in pending or list(waiting):
            held[mode::modes] = scans[mode].best()
            waiting.remove(mode)
    return replace(fit.moved(window, held, linear), scans=found)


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
    return fit.resumed(window, fit.held, fit.peak.position)
