"""The instruments of a machine file, one in each module."""

from retrodict.plasma.instruments.base import Instrument, NoiseTerms
from retrodict.plasma.instruments.channel import Channel
from retrodict.plasma.instruments.emission import Emission
from retrodict.plasma.instruments.interferometer import Interferometer
from retrodict.plasma.instruments.line import Line, LineInstrument
from retrodict.plasma.instruments.magnetics import Magnetics
from retrodict.plasma.instruments.shine_through import ShineThrough

__all__ = [
    "Channel",
    "Emission",
    "Instrument",
    "Interferometer",
    "Line",
    "LineInstrument",
    "Magnetics",
    "NoiseTerms",
    "ShineThrough",
]
