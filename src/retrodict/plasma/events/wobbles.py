"""Movement of the whole plasma.

A slow mode 1 and a moving centre are nearly the same density, and draws share the movement
between them at will. The centroid is their sum, which the lines do measure.
"""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage, special

from retrodict.plasma.events.modes import neighbours, same_speed
from retrodict.plasma.events.timeline import Event, Timeline
from retrodict.plasma.settings import SURE

_BASELINE = 16  # Windows, over which the centroid's mean is its place of rest.
_PAUSE = 4  # Windows. Seen from one side, a wobble passes through that place twice a turn.
_SIGNIFICANT = 4  # Standard deviations that noise does not reach, even in a long shot.
_LEAST_TURNS = 0.4  # Less of a turn does not give its frequency.
_CARRIED = (0.5, 1.2)  # Turns in a window at which mode 1 and the centroid both follow a wobble.


def wobbles(line: Timeline, modes: list[Event]) -> list[Event]:
    """`modes` with the centroid's movements added, and each wobble listed once."""

    def same(movement: Event, mode: Event) -> bool:
        slow = abs(mode.frequency) * line.window < _CARRIED[1]
        return mode.mode == 1 and (slow or same_speed(line, mode, movement, 1))

    movements = list(_movements(line))
    modes_beside, movements_beside = neighbours(modes), neighbours(movements)
    return [
        *(mode for mode in modes if not any(same(m, mode) for m in movements_beside(mode))),
        *(_merged(line, m, [e for e in modes_beside(m) if same(m, e)]) for m in movements),
    ]


def _merged(line: Timeline, movement: Event, twins: list[Event]) -> Event:
    """One event, described by mode 1 if that is sure and turns enough to give a frequency."""
    sure = [event for event in twins if event.probability > SURE]
    turning = [event for event in sure if abs(event.frequency) * line.window > _CARRIED[0]]
    parts = [movement, *sure]
    return max(turning or [movement], key=lambda event: len(event.times))._replace(
        times=np.unique(np.concatenate([part.times for part in parts])),
        probability=max(part.probability for part in parts),
        amplitude=max(part.amplitude for part in parts),
    )


def _movements(line: Timeline) -> Iterator[Event]:
    # The two forms of the field may put the centroid in slightly different places.
    for form in (line["free_form"], ~line["free_form"]):
        for run in line.stretches(line.sound & form, 1):
            yield from _movements_in(line, run)


def _movements_in(line: Timeline, run: np.ndarray) -> Iterator[Event]:
    covariance = line["centroid_covariance"][run].astype(float)
    axes = np.linalg.eigh(np.median(covariance, axis=0))[1]
    axes[:, 1] *= np.linalg.det(axes)  # A rotation, so that directions stand.
    path = line["centroid"][run] @ axes
    sd = np.sqrt(np.einsum("ia,tij,ja->ta", axes, covariance, axes)) + 1e-12
    length = _BASELINE * line.machine.prior.window
    rest = ndimage.uniform_filter1d(path, length, axis=0) if len(run) > length else path.mean(0)
    offset, steepness = np.abs(path - rest), line["steepness"][run, None]
    seen = offset > _SIGNIFICANT * sd
    chances = seen * special.ndtr((offset - line.threshold / steepness) / sd)

    moving = np.zeros(len(line.time), bool)
    # Half the threshold marks its extent, so that the frequency is found from a whole swing.
    moving[run] = (seen * offset * steepness).max(axis=1) > line.threshold / 2
    for times in line.stretches(moving, _PAUSE):
        rows = slice(*np.searchsorted(run, [times[0], times[-1] + 1]))
        # A window's ends are its least certain times, and may stray briefly.
        if chances[rows].max() < 0.5 or rows.stop - rows.start < line.machine.prior.window / 2:
            continue
        visible = seen[rows].any(axis=0)
        time = line.time[run[rows]]
        frequency, regular = _frequency(time, path[rows][:, visible], line.interval)
        size = (seen * offset * steepness)[rows].max()
        drift = abs(frequency) * np.ptp(time) < _LEAST_TURNS
        event = Event("wobble", 1, run[rows], chances[rows].max(), size)
        yield event._replace(frequency=np.nan if drift else frequency).doubted(
            direction=not (drift or visible.all()),
            position_along_the_chords=line.unplaced(run[rows]),
            frequency=not (drift or regular),
            drift=drift,
        )


def _frequency(time: np.ndarray, path: np.ndarray, interval: float) -> tuple[float, bool]:
    """The frequency of a path (time, one or two axes), and whether the path keeps to it.

    Any sinusoid about any mean obeys x(t − τ) + x(t + τ) = 2·cos(2πfτ)·x(t) + constant, so even
    part of a turn gives f. τ is near a quarter of a turn, where noise matters least.
    """
    count = max(len(time), round((time[-1] - time[0]) / interval) + 1)
    even, step = np.linspace(time[0], time[-1], count, retstep=True)
    path = np.column_stack([np.interp(even, time, axis) for axis in path.T])
    path -= path.mean(axis=0)
    strongest = (np.abs(np.fft.rfft(path, axis=0)[1:]) ** 2).sum(axis=1).argmax() + 1
    lag = max(1, len(path) // (4 * strongest))
    middle, sides = path[lag:-lag], path[: -2 * lag] + path[2 * lag :]
    middle = middle - middle.mean(axis=0)
    cosine = (middle * sides).sum() / (2 * (middle**2).sum() or 1)
    speed = np.arccos(np.clip(cosine, -1, 1)) / (2 * np.pi * lag * step)
    swept = path[:-lag, 0] @ path[lag:, -1] - path[:-lag, -1] @ path[lag:, 0]
    regular = (sides - 2 * cosine * middle).var(axis=0).sum() < middle.var(axis=0).sum() / 2
    return (speed if swept >= 0 else -speed), regular
