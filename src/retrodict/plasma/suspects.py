"""Find the lines that disagree with the rest."""

import functools
from dataclasses import replace

import numpy as np

from retrodict.plasma.learn import Fit, learn, with_default_prior
from retrodict.plasma.lines import columns
from retrodict.plasma.machine import Machine
from retrodict.plasma.review import misses
from retrodict.plasma.sampler import watch_window, watched_times

_VISIBLE = 0.02  # A mode's amplitude.
_GAIN_DOUBT = 0.03
_MOST_FAULTS, _OUTLYING = 3, 8  # An outlier has this many times the χ² of the worst other line.


def suspects(fit: Fit, floor: np.ndarray) -> tuple[int, ...]:
    """Lines whose faults would be a simpler story than this fit's."""
    if misses(fit, floor):
        return _outlying_lines(fit)
    standing = _standing(fit, 2 * _VISIBLE).sum()
    lines = _outlying_lines(fit) if standing else ()
    return lines if len(lines) <= standing else ()


def plain(fit: Fit, floor: np.ndarray) -> bool:
    """Whether the fit describes its data with no standing mode."""
    return not (misses(fit, floor) or _standing(fit, _VISIBLE).any())


def miscalibrated(fit: Fit, floor: np.ndarray) -> bool:
    """Whether small errors in the lines' gains explain the data as well as its standing modes."""
    if not _standing(fit, _VISIBLE).any():
        return False
    measured = replace(fit.window.measured, machine=_doubted(fit.window.machine))
    rival = learn(replace(fit.window, measured=measured), floor)
    best = max(rival.peak.log_mass, _trusting(rival).peak.log_mass)
    return best > fit.peak.log_mass - 3 and plain(rival, floor)


def _trusting(fit: Fit) -> Fit:
    """The fit with half its doubt about the gains: smaller errors cost less evidence."""
    spread = fit.window.spread.copy()
    spread[fit.window.field.gains] /= 2
    return fit.moved(replace(fit.window, spread=spread), fit.held)


@functools.lru_cache(maxsize=8)
def _doubted(machine: Machine) -> Machine:
    """The machine with no line's gain known better than to `_GAIN_DOUBT`."""
    tables = machine.model_dump()
    for instrument in machine.line_instruments:
        for line in tables[instrument.kind][instrument.list_key]:
            line["calibration_sd"] = max(line["calibration_sd"], _GAIN_DOUBT)
    return Machine.model_validate(tables)


def _outlying_lines(fit: Fit) -> tuple[int, ...]:
    """The few lines that a plasma with no standing modes fits far worse than all the others.

    Each line's noise is raised to its own residuals in turn, so that a faulty one loses its pull.
    """
    held, measured = fit.held.copy(), fit.window.measured
    held[fit.window.field.modes :][_standing(fit, _VISIBLE)] = -3
    start = with_default_prior(fit.window)
    position, scatter = np.zeros_like(fit.peak.position), np.zeros(measured.data.shape[1])
    for _, part in columns(measured.machine):
        scatter[part] = 0.2 * np.abs(np.nan_to_num(measured.data[:, part])).max()
    for _ in range(5):
        noise = measured.noise.copy()
        noise[0] = np.hypot(noise[0], scatter)
        window = replace(start, measured=replace(measured, noise=noise))
        robust = Fit.climbed(window, held, position)
        position = robust.peak.position
        scatter = np.sqrt(np.nansum(robust.residuals**2, axis=0) / window.count)
    scores = scatter**2 / measured.variance(np.nan_to_num(measured.data)).mean(axis=0)
    few = min(_MOST_FAULTS, int(np.count_nonzero(scores)) // 4)
    # Faults are offsets, steps and spikes. An oscillation about zero is more likely the plasma's.
    residuals = np.nan_to_num(robust.residuals[: window.count])
    lasting = np.abs(residuals.mean(axis=0)) > 0.4 * scatter
    brief = np.abs(residuals).max(axis=0) > 2.5 * scatter
    outlying = scores > _OUTLYING * np.sort(scores)[-1 - few]
    return tuple(np.flatnonzero(outlying & (lasting | brief)).tolist())


def _standing(fit: Fit, above: float) -> np.ndarray:
    """Which modes exceed an amplitude and are slower than a third of a turn."""
    window = fit.window
    slow = np.isin(np.arange(window.field.modes), fit.slower_than(1 / 3))
    if not slow.any():
        return slow
    watched = watch_window(window, fit.circle, fit.z, watched_times(window))
    return slow & (watched[:, -len(slow) :].mean(axis=0) > above)
