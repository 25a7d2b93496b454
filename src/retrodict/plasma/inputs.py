"""From the user's files to the shot that is reconstructed."""

import os
from typing import TYPE_CHECKING

from retrodict.plasma.machine import read_machine
from retrodict.plasma.shot import read_shot

if TYPE_CHECKING:
    from retrodict.plasma.cut import Cutter


def read_inputs(shot: str | os.PathLike[str], machine: str | os.PathLike[str]) -> "Cutter":
    """Read and check both files, before anything slow is imported."""
    setup = read_machine(machine)
    readings = read_shot(shot, setup)

    from retrodict.plasma.cut import Cutter
    from retrodict.plasma.sampling_rate import averaged_down

    readings, factor = averaged_down(readings, setup.prior.max_rate)
    return Cutter(readings, setup, factor)
