"""From the user's files to the shot that is reconstructed."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from retrodict.plasma.machine import read_machine
from retrodict.plasma.shot import read_shot

if TYPE_CHECKING:
    from retrodict.plasma.cut import Cutter


def read_inputs(
    shot: str | os.PathLike[str],
    machine: str | os.PathLike[str],
    *,
    start: float | None = None,
    stop: float | None = None,
    hold_out: Sequence[str] = (),
) -> "Cutter":
    """Read and check both files, before anything slow is imported."""
    setup = read_machine(machine)
    readings = read_shot(shot, setup)

    from retrodict.plasma.cut import Cutter
    from retrodict.plasma.sampling_rate import averaged_down

    values = np.where(np.isin(readings.channels, hold_out), np.nan, readings.values)
    time = readings.time
    kept = (time >= (-np.inf if start is None else start)) & (
        time <= (np.inf if stop is None else stop)
    )
    readings = replace(
        readings,
        time=time[kept],
        values=values[kept],
        raw=readings.raw[kept],
        held_out=tuple(hold_out),
    )
    readings, factor = averaged_down(readings, setup.prior.max_rate)
    return Cutter(readings, setup, factor)
