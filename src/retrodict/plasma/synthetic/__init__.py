"""Known plasmas and the shots they would give. Nothing here is shared with the prior."""

from retrodict.plasma.synthetic.faults import Fault
from retrodict.plasma.synthetic.modes import Mode
from retrodict.plasma.synthetic.plasmas import Plasma, default_plasma
from retrodict.plasma.synthetic.presets import preset
from retrodict.plasma.synthetic.readings import line_integrals, measure
from retrodict.plasma.synthetic.shots import shot_of, simulate, synthetic_shot
from retrodict.plasma.synthetic.variety import random_mode, random_plasma, typical_plasma

__all__ = [
    "Fault",
    "Mode",
    "Plasma",
    "default_plasma",
    "line_integrals",
    "measure",
    "preset",
    "random_mode",
    "random_plasma",
    "shot_of",
    "simulate",
    "synthetic_shot",
    "typical_plasma",
]
