"""Choose the windows of a block, and the field that describes each."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from retrodict.plasma import review, suspects
from retrodict.plasma.cut import around
from retrodict.plasma.doubts import Doubt
from retrodict.plasma.learn import Fit, learn
from retrodict.plasma.stretch import Stretch
from retrodict.plasma.window import ORDERS, Window


class Part(NamedTuple):
    """Times that are reconstructed together, in one window."""

    core: range
    times: slice
    """The core with its margins."""
    fit: Fit
    left_out: tuple[int, ...] = ()
    """Lines that look faulty."""
    doubt: Doubt = Doubt.NONE


@dataclass(frozen=True)
class Planner:
    stretch: Stretch
    fit: Callable[[Window, np.ndarray], Fit] = learn

    def parts(self, block: range) -> Iterator[Part | range]:
        """The block's windows in order. A bare range stands for free-form times."""
        if self.stretch.machine.prior.form == "free":
            yield block
            return
        whole = self._fitted(block, self._capacity)
        if mended := self._mended(whole):
            yield mended
        else:
            yield from self._divided(whole, self._capacity)

    def _fitted(self, core: range, length: int, left_out: tuple[int, ...] = ()) -> Part:
        times = around(core, length, range(len(self.stretch.time)))
        window = self.stretch.window(times, self._capacity)
        data = window.measured.data.copy()
        data[:, list(left_out)] = np.nan
        window = replace(window, measured=replace(window.measured, data=data))
        return Part(core, times, self.fit(window, self.stretch.floor), left_out)

    def _mended(self, part: Part) -> Part | None:
        """The part without a few lines, if an odd plasma becomes a plain one without them.

        Standing modes can fit an offset or a wrong gain on any line, as after a fringe jump.
        """
        floor = self.stretch.floor
        if lines := suspects.suspects(part.fit, floor):
            mended = self._fitted(part.core, self._capacity, lines)
            if suspects.plain(mended.fit, floor):
                return mended._replace(doubt=Doubt.CHANNEL)
        return None

    def _divided(self, part: Part, length: int) -> Iterator[Part | range]:
        """Halve a window until it keeps up with the plasma; turn to free form where modes fail."""
        core, fit = part.core, part.fit
        misshapen = review.misshapen(fit, self.stretch.floor)
        error = review.shortcut_error(fit.window, fit.z) if length <= ORDERS else 0
        if self._may_leave and (misshapen or error > review.SHORTCUT_LIMIT):
            yield core
        elif length > ORDERS and review.restless(fit):
            middle = (len(core) + 1) // 2
            for half in filter(None, (core[:middle], core[middle:])):
                shorter = max(length // 2, len(half), ORDERS)
                yield from self._divided(self._fitted(half, shorter), shorter)
        elif misshapen:
            yield part._replace(doubt=Doubt.RESIDUALS)
        elif suspects.miscalibrated(fit, self.stretch.floor):
            yield part._replace(doubt=Doubt.GAINS)
        else:
            yield part

    @property
    def _capacity(self) -> int:
        return self.stretch.machine.prior.window

    @property
    def _may_leave(self) -> bool:
        """Emission is often lopsided by nature. Where a density with stated noise fits no modes,
        a fault is likelier, and a free-form field would make plasma of it."""
        machine = self.stretch.machine
        stated = all(lines.noise for lines in machine.line_instruments)
        return machine.prior.form == "auto" and (machine.emission is not None or not stated)
