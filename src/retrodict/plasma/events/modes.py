"""Stretches in which a mode's amplitude passes the threshold."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator

import numpy as np

from retrodict.plasma.events.timeline import Event, Timeline
from retrodict.plasma.settings import SURE

_POSSIBLE, _LIKELY = 0.2, 0.5
_COHERENT = 0.6  # The share of the draws that pass which must agree on a speed.
_TURNING, _STANDING = 0.25, 0.2  # Turns in a window.
_SETTLED = 0.95
_NEAR_NYQUIST = 0.8


def modes(line: Timeline) -> list[Event]:
    """Candidates of every mode number.

    Where the lines are blind to a mode, its prior alone may give it even odds. So a mode that is
    not sure counts only if the draws agree on how fast it turns.
    """
    probability, coherent = line["mode_probability"], line["coherent"]
    turning = line["speed"] * line.window > _TURNING
    agreed = turning & (coherent > np.maximum(_POSSIBLE, _COHERENT * probability))
    present = ((probability > SURE) | agreed) & (line.sound & ~line["free_form"])[:, None]
    return [
        _described(line, column, times)
        for column, mask in enumerate(present.T)
        for times in line.stretches(mask, 0.5)
    ]


def related(line: Timeline, events: list[Event]) -> list[Event]:
    """Name the events that may be one another in disguise, and drop lone unlikely ones."""
    beside, kept = neighbours(events), []
    for event in events:
        rival = harmonic = False
        for other in beside(event):
            multiple, rest = divmod(event.mode, other.mode)
            if other.mode != event.mode and same_speed(line, event, other, 1):
                rival |= max(event.probability, other.probability) < SURE
            if multiple > 1 and not rest and other.amplitude > event.amplitude:
                harmonic |= same_speed(line, event, other, multiple)
        if event.probability > _LIKELY or rival:
            kept.append(event.doubted(harmonic=harmonic, mode_number=rival))
    return kept


def neighbours(events: list[Event]) -> Callable[[Event], Iterator[Event]]:
    """A search for those of `events` that overlap one, which stays quick among thousands."""
    ordered = sorted(events, key=lambda event: event.times[0])
    groups = [[e for e in ordered if e.mode == mode] for mode in {e.mode for e in events}]
    reaches = [np.maximum.accumulate([event.times[-1] for event in group]) for group in groups]

    def beside(event: Event) -> Iterator[Event]:
        for group, reach in zip(groups, reaches, strict=True):
            last = bisect_right(group, event.times[-1], key=lambda other: other.times[0])
            yield from filter(event.overlaps, group[bisect_left(reach, event.times[0]) : last])

    return beside


def _described(line: Timeline, column: int, times: np.ndarray) -> Event:
    probability = line["mode_probability"][:, column]
    peak = probability[times].max()
    times = times[probability[times] >= peak / 2]
    amplitude = line["strength"][times, column]
    coherent, forward = (line[name][times, column] for name in ("coherent", "forward"))
    weights = amplitude**2 * coherent
    speed = np.quantile(line["speed"][times, column], 0.5, weights=weights, method="inverted_cdf")
    share = amplitude**2 @ forward / weights.sum()
    # The largest of many noisy values would overstate a steady mode.
    span = min(len(times), line.machine.prior.window // 2)
    largest = np.convolve(amplitude, np.ones(span) / span, "valid").max()
    kind = "mode" if column else "wobble"
    event = Event(kind, column + 1, times, peak, largest, speed if share > 0.5 else -speed)
    standing = speed * line.window < _STANDING
    return event.doubted(
        direction=not standing and max(share, 1 - share) < _SETTLED,
        position_along_the_chords=line.unplaced(times),
        aliasing=speed > _NEAR_NYQUIST * line.highest,
        frequency=coherent.sum() < _COHERENT * probability[times].sum(),
        standing=standing,
        mode_number=line.unnumbered(times),
    )


def same_speed(line: Timeline, event: Event, other: Event, multiple: int) -> bool:
    """Whether `event` turns `multiple` times as fast as `other`, as far as a window can tell."""
    expected = multiple * abs(other.frequency)
    return bool(abs(abs(event.frequency) - expected) < 0.25 / line.window + 0.05 * expected)
