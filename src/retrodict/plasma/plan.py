"""Choose the windows of a block, and the field that describes each."""

from collections.abc import Iterator
from typing import NamedTuple

from retrodict.plasma import review
from retrodict.plasma.cut import Cutter
from retrodict.plasma.learn import Fit, learn
from retrodict.plasma.probes import ProbeFit
from retrodict.plasma.window import ORDERS


class Part(NamedTuple):
    """Times that are reconstructed together."""

    core: range
    keep: slice
    """The core's place in the window, which also has margins."""
    fit: Fit | None
    """None where each time gets a free-form field."""


def plan(cutter: Cutter, core: range, probes: ProbeFit, length: int) -> Iterator[Part]:
    """Halve a window until it keeps up with the plasma, and turn to free form where modes fail."""
    form = cutter.machine.prior.form
    free_form = Part(core, slice(0, len(core)), None)
    if form == "free":
        yield free_form
        return
    times = cutter.around(core, length)
    fit = learn(cutter.window(times, probes, cutter.capacity), cutter.floor)
    may_leave = form == "auto" and not review.faulty(fit)
    if may_leave and review.misshapen(fit, cutter.floor):
        yield free_form
    elif length > ORDERS and review.restless(fit):
        middle = (len(core) + 1) // 2
        for half in filter(None, (core[:middle], core[middle:])):
            yield from plan(cutter, half, probes, max(length // 2, len(half), ORDERS))
    elif may_leave and review.shortcut_error(fit.window, fit.z) > review.SHORTCUT_LIMIT:
        yield free_form
    else:
        yield Part(core, slice(core.start - times.start, core.stop - times.start), fit)
