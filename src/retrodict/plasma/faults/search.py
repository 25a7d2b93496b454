"""Find the gaps in time across which a chord may have slipped, and weigh each one."""

from typing import NamedTuple

import numpy as np
from scipy import stats

from retrodict.plasma.faults.changes import FAR, FLANK, LEAST, Stretch, covariance, matched, spread
from retrodict.plasma.faults.evidence import Lines, Verdict, judge

_WIDTHS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
_SLOW = 16  # Longer ramps are left to traces averaged by _COARSER, where those are long enough.
_COARSER, _FEWEST = 4, 48
_BLOCK, _MARGIN = 160, 48
_SMALLEST, _STRIKING = 0.45, 4.5  # What is worth weighing: in the lines' unit, and in noise.
_BLIND_CHANCES = 0.02, 0.3  # Of a slip and of a change in the plasma, while a chord is missing.


class Slip(NamedTuple):
    """A gap of one chord. The samples `before` and `after` it are good; those between are not."""

    chord: int
    before: int
    after: int
    verdict: Verdict

    def undo(self, values: np.ndarray) -> None:
        """Take the likeliest size off the readings (time, line), in place."""
        if self.verdict.size:
            values[self.after :, self.chord] -= self.verdict.size
            values[self.before + 1 : self.after, self.chord] = np.nan


def runs(mask: np.ndarray) -> list[tuple[int, int]]:
    """The start and stop of each run of True."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def block_means(values: np.ndarray, length: int) -> np.ndarray:
    """The means of what is present in each `length` rows. The last block may be short."""
    starts = np.arange(0, len(values), length)
    counts = np.add.reduceat(np.isfinite(values).astype(float), starts)
    return np.add.reduceat(np.nan_to_num(values), starts) / np.where(counts, counts, np.nan)


def find_slips(values: np.ndarray, lines: Lines) -> list[Slip]:
    """Every gap that was worth weighing. The likeliest slips are undone in `values`."""
    holes = [
        (chord, start - 1, stop)
        for chord in range(lines.chords)
        for start, stop in runs(np.isnan(values[:, chord]))
        if stop - start > 2 * FAR and start > 0 and stop < len(values)
    ]
    slips: list[Slip] = []
    factor = 1
    while factor == 1 or len(values) >= _FEWEST * factor:
        search = _Search(block_means(values, factor), lines, factor, len(values))
        for chord, before, after in holes + [slip[:3] for slip in slips]:
            search.weighed[:, before // factor : -(-after // factor), chord] = True
        for chord, before, after, verdict in search.slips():
            slips.append(Slip(chord, (before + 1) * factor - 1, after * factor, verdict))
            slips[-1].undo(values)
        factor *= _COARSER
    for chord, before, after in holes:
        verdict = _weigh(values, chord, (before, after), lines, _BLIND_CHANCES)
        slips.append(Slip(chord, before, after, verdict))
        slips[-1].undo(values)
    return slips


def _weigh(
    values: np.ndarray, chord: int, gap: tuple[int, int], lines: Lines, chances: tuple[float, float]
) -> Verdict:
    reach = 80 + 2 * (gap[1] - gap[0])
    first = max(0, min(gap[0] - reach, len(values) - 2 * reach))
    stretch = Stretch(values[first : max(gap[1] + reach, 2 * reach)])
    return judge(stretch, (gap[0] - first, gap[1] - first), chord, lines, chances)


def _scan(values: np.ndarray, chords: int) -> tuple[np.ndarray, np.ndarray]:
    """The size and error of a straight ramp, over (view, width, first sample, chord).

    The first view takes off what the other lines predict of a chord. The second takes it
    alone, and so sees chords that slip together.
    """
    fits = []
    for stretch in map(Stretch, (_unshared(values), values)):
        change = stretch.innovations()
        variance = spread(change.surprise) ** 2 + change.blindness + LEAST**2
        trace = np.pad(stretch.filled, ((0, max(_WIDTHS)), (0, 0)), mode="edge")
        for width in _WIDTHS:
            size, error = matched(change, change.surprise, variance, np.full(width, 1 / width))
            # The filter sees mostly a long ramp's corners. Between them, the trace must move.
            moved = (trace[width:] - trace[:-width])[: len(size)]
            fits.append((size * ((width < FLANK) | (moved * size > 0.4 * size**2)), error))
    size, error = np.swapaxes(fits, 0, 1).reshape(2, 2, len(_WIDTHS), -1, values.shape[1])
    return size[..., :chords], error[..., :chords]


def _unshared(values: np.ndarray) -> np.ndarray:
    """Each line less what the others' steps predict of its own. The plasma may scale as a whole."""
    stretch = Stretch(values)
    common = stats.trim_mean(stretch.steps, 0.25, axis=1) + 1e-12
    ratios = stretch.steps / common[:, None]
    profile = np.quantile(ratios, 0.5, axis=0, weights=common**2, method="inverted_cdf")
    usual = covariance(np.where(stretch.guessed, np.nan, stretch.steps))
    # A line that is often missing is no witness for the others.
    absence = np.diag(np.mean(stretch.distance**2, axis=0) * stretch.pace**2)
    precision = np.linalg.inv(usual + absence + np.outer(profile, profile) * np.max(common**2))
    return np.where(np.isnan(values), np.nan, stretch.filled @ precision / np.diag(precision))


class _Search:
    """One pass over traces of which each sample is the mean of `factor` readings."""

    def __init__(self, values: np.ndarray, lines: Lines, factor: int, readings: int) -> None:
        self.values, self.lines = values, lines
        self.weighed = np.zeros((2, len(values), lines.chords), dtype=bool)
        """Marks, for each view, the steps after each sample that need no further look."""
        self.fastest = 1 if factor == 1 else _SLOW // _COARSER
        self.slowest = _SLOW if readings >= _FEWEST * factor * _COARSER else max(_WIDTHS)
        self.chance = min(1e-3, 0.2 / len(values))
        self.found: list[Slip] = []

    def slips(self) -> list[Slip]:
        """Take each block's most striking change, undo it if it is a slip, and look again."""
        for start in range(0, len(self.values), _BLOCK):
            first = max(0, min(start - _MARGIN, len(self.values) - _BLOCK - 2 * _MARGIN))
            part = self.values[first : first + _BLOCK + 2 * _MARGIN]
            if not (np.fmax.reduce(part) - np.fmin.reduce(part) > _SMALLEST / 2).any():
                continue
            last = first + len(part) == len(self.values)
            scan = _scan(part, self.lines.chords)
            while seed := self._seed(*scan, first, len(part) if last else start + _BLOCK - first):
                if self._examine(*seed):
                    scan = _scan(part, self.lines.chords)
            if last:
                break
        return self.found

    def _seed(
        self, size: np.ndarray, error: np.ndarray, first: int, stop: int
    ) -> tuple[int, int, int, int] | None:
        """The view, chord, start and width of the most striking ramp that is still to be weighed."""
        score, count = np.abs(size) / error, size.shape[2]
        marks = self.weighed[:, first : first + count]
        marks = np.pad(marks, ((0, 0), (1, max(_WIDTHS)), (0, 0))).cumsum(axis=1)
        fresh = np.stack([marks[:, w : w + count] == marks[:, :count] for w in _WIDTHS], axis=1)
        worth = fresh & (score > _STRIKING) & (np.abs(size) > _SMALLEST)
        worth[:, :, stop:] = False
        if self.lines.whole:
            misfit = (np.abs(size) - np.maximum(np.abs(size).round(), 1)) / error
            score = np.sqrt(np.maximum(score**2 - np.minimum(misfit**2, score**2 / 20), 0))
        if not worth.any():
            return None
        # What one chord does alone comes before what many do.
        unrest = np.sort(score, axis=3)[..., (score.shape[3] - 1) // 2, None]
        rank = np.where(worth, score / np.sqrt(1 + unrest**2 / 4), 0)
        index, at = _first_peak(rank.max(axis=(0, 3)))
        view, chord = divmod(int(rank[:, index, at].argmax()), size.shape[3])
        return view, chord, first + at, _WIDTHS[index]

    def _examine(self, view: int, chord: int, start: int, width: int) -> bool:
        """Weigh a ramp, and undo it if it is a slip. Returns whether the values have changed."""
        self.weighed[view, start : start + width, chord] = True
        gap = _gap_about(self.values[:, chord], start, width)
        if gap is None or not self.fastest <= width <= self.slowest:
            self.weighed[view, max(start - 2 * FLANK, 0) : start + width + 2 * FLANK, chord] = True
            return False
        chances = self.chance, self.chance * width / 10
        verdict = _weigh(self.values, chord, gap, self.lines, chances)
        if verdict.size and (core := _core(self.values, chord, gap, verdict.size)):
            closer = _weigh(self.values, chord, core, self.lines, chances)
            if closer.size == verdict.size and closer.sureness > min(0.98, verdict.sureness):
                gap, verdict = core, closer
        chords = range(self.lines.chords) if verdict.shared else [chord]
        if verdict.size:
            self.weighed[:, gap[0] : gap[1], chords] = True
        else:
            # What is left in echoes through the filter, but may yet hide a slip of this chord alone.
            self.weighed[view, gap[0] : gap[1], chord] = True
            self.weighed[1, max(gap[0] - 2 * FLANK, 0) : gap[1] + 2 * FLANK, chord] = True
        for slipped in chords:
            self.found.append(Slip(slipped, *gap, verdict))
            self.found[-1].undo(self.values)
        return bool(verdict.size)


def _first_peak(rank: np.ndarray) -> tuple[int, int]:
    """The earliest ramp (width, start) that outranks all that it could be an echo of.

    Time order matters, because a slip distorts the levels by which later changes are judged.
    """
    starts, best = np.arange(rank.shape[1]), rank.argmax(axis=0)
    height, stops = rank[best, starts], starts + np.take(_WIDTHS, best) + 2 * FLANK
    overlap = (starts[:, None] < stops) & (starts < stops[:, None])
    at = int(np.argmax((height > 0) & (height >= (overlap * height).max(axis=1))))
    return int(best[at]), at


def _gap_about(trace: np.ndarray, start: int, width: int) -> tuple[int, int] | None:
    """The good samples on either side of a ramp; None if one side has none nearby."""
    # A ramp's ends are too small to see, but not to bias a reconstruction.
    pad = (width > 1) + width // 5
    before, after = max(start - pad, 0), min(start + width + pad, len(trace) - 1)
    first = max(before - 2 * FAR, 0)
    present = first + np.flatnonzero(np.isfinite(trace[first : after + 2 * FAR + 1]))
    earlier, later = present[present <= before], present[present >= after]
    return (int(earlier[-1]), int(later[0])) if len(earlier) and len(later) else None


def _core(
    values: np.ndarray, chord: int, gap: tuple[int, int], size: float
) -> tuple[int, int] | None:
    """A much narrower gap that seems to hold the slip, once the plasma's scaling is taken off.

    In a collapse, the scan tends to find the collapse's extent and not the slip's.
    """
    stretch = Stretch(values[gap[0] : gap[1] + 1])
    level = stretch.filled[:-1]
    ratios = stretch.steps * level / (level**2 + 0.01)
    rate = np.median(ratios[:, level[0] >= np.median(level[0])], axis=1)
    path = np.append(0, stretch.steps[:, chord] - rate * level[:, chord]).cumsum() * np.sign(size)
    for width in range(1, len(path) // 2 + 1):
        held = path[width:] - path[:-width]
        if held.max() > abs(size) - 0.25:
            core = _gap_about(values[:, chord], gap[0] + int(held.argmax()), width)
            return core if core and core[1] - core[0] < len(level) else None
    return None
