"""Whether a fitted window describes its data."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy import fft, special

from retrodict.gradient.compiling import jit_small
from retrodict.plasma.learn import Fit
from retrodict.plasma.lines import columns, nodes_of
from retrodict.plasma.probes import ProbeFit
from retrodict.plasma.settings import UNDERSTATED
from retrodict.plasma.window import ORDERS, Window

SHORTCUT_LIMIT = 1.0
_FALSE_ALARM = 1e-4
_GROSS = 0.03  # A lasting residual of this share of the largest signal is no small flaw.
_DEEP = 1.5  # Modes whose levels sum to this are far past linear.


@jit_small
def _exact(window: Window, z: jax.Array) -> tuple[jax.Array, jax.Array]:
    motion, measured = window.motion(z), window.measured
    coefficients = window.coefficients(motion).astype(np.float32)[..., None]
    exact = measured.read(window.field.integrals(coefficients, nodes_of(window.machine)))
    error = (window.predict(motion) - exact) ** 2 / measured.variance(exact)
    return exact, jnp.where(jnp.isnan(measured.data), 0, error).sum()


def shortcut_error(window: Window, z: np.ndarray) -> float:
    """The χ² between the readings that the sampler uses and those from full quadrature."""
    return float(_exact(window, z)[1])


def readings(window: Window, draws: np.ndarray, count: int) -> tuple[np.ndarray, float]:
    """Some draws' readings by full quadrature, (draw, time, line), and their `shortcut_error`."""
    window = jax.device_put(window)
    exact, errors = zip(*[_exact(window, z) for z in draws[:count]], strict=True)
    return np.array(exact), float(np.mean(errors))


def restless(fit: Fit) -> bool:
    """Whether the plasma changes faster than the window allows.

    Such changes leave residuals that vary in time and look like a plasma, while noise falls on
    every combination of lines alike.
    """
    window, count = fit.window, fit.window.count
    if shortcut_error(window, fit.z) > SHORTCUT_LIMIT / 2:
        return True
    variance = window.measured.variance(np.asarray(fit.expansion.predicted))
    white = (fit.residuals / np.sqrt(variance))[:count]
    present = np.isfinite(white)
    white = np.nan_to_num(white - np.nansum(white, axis=0) / np.maximum(present.sum(axis=0), 1))
    seen = np.concatenate(np.asarray(fit.expansion.jacobian) * window.spread[:, :1])
    patterns = min(6, (present.any(axis=0).sum() + 1) // 2)
    if not patterns or count < 2:
        return False
    plasma = white @ np.linalg.eigh(seen.T @ seen)[1][:, -patterns:]
    others = present.sum() - plasma.size
    noise = max(1.0, ((white**2).sum() - (plasma**2).sum()) / others) if others > count else 1.0
    power = (fft.dct(plasma, axis=0, norm="ortho")[1:] ** 2).sum(axis=1) / noise
    slow = power[: ORDERS + 2]
    single = power.max() > special.chdtri(patterns, _FALSE_ALARM / count)
    return single or any(
        band.sum() > special.chdtri(patterns * len(band), _FALSE_ALARM) for band in (slow, power)
    )


def misses(fit: Fit, floor: np.ndarray) -> bool:
    """Whether the fit leaves its data unexplained."""
    measured, predicted = fit.window.measured, np.asarray(fit.expansion.predicted)
    poor = poor_fit(measured.data, predicted, measured.variance(predicted))
    return bool(poor.any()) or misshapen(fit, floor)


def misshapen(fit: Fit, floor: np.ndarray) -> bool:
    """Whether no profile with moderate modes comes near the data."""
    window, residuals = fit.window, fit.residuals
    modes = np.asarray(fit.expansion.coefficients)[window.field.slow :, : window.count]
    levels = modes.reshape(window.field.modes, -1, window.count)[:, :2]
    if np.linalg.norm(levels, axis=1).sum(axis=0).mean() > _DEEP:
        return True
    stated = np.sqrt(window.measured.variance(0.0))
    for lines, part in columns(window.machine):
        counts = np.isfinite(residuals[:, part]).sum(axis=0)
        if counts.any():
            lasting = (np.nansum(residuals[:, part], axis=0) / np.maximum(counts, 1))[counts > 0]
            limit = _GROSS * np.nanmax(np.abs(window.measured.data[:, part]))
            noise = np.mean((stated[:, part] if lines.noise else floor[part]) ** 2)
            if np.mean(lasting**2) > max(limit**2, noise):
                return True
    return False


def mistaken(
    probes: ProbeFit, span: float, visible: float, amplitude: np.ndarray, frequency: np.ndarray
) -> np.ndarray:
    """Which times show a mode that the probes assign to a number beyond the prior's.

    A few chords can be fitted well, and wrongly, by lower modes. Draws are (draw, time, mode),
    and `span` is the length of the probes' stretch.
    """
    present, modes = np.median(amplitude, axis=0) > visible, amplitude.shape[2]
    for mode in np.flatnonzero(present.any(axis=0)):
        seen = probes.sees(
            np.median(np.abs(frequency[:, present[:, mode], mode])), 0.5 / (span or 1)
        )
        present[:, mode] &= seen[modes:].any() and not seen[mode]
    return np.asarray(present.any(axis=1))


def poor_fit(data: np.ndarray, predicted: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Which times' residuals are too large for the noise, alone or as a stretch."""
    chi_squared = np.nansum((data - predicted) ** 2 / variance, axis=1)
    counts = np.isfinite(data).sum(axis=1)

    def excessive(total: np.ndarray, count: np.ndarray) -> np.ndarray:
        return total > UNDERSTATED * special.chdtri(np.maximum(count, 1), _FALSE_ALARM)

    return excessive(chi_squared, counts) | excessive(chi_squared.sum(), counts.sum())
