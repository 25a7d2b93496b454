"""Whatever is typed into a machine or shot file, it is read or refused with a message."""

import tomllib
from contextlib import suppress
from functools import reduce
from operator import getitem

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from retrodict.errors import InputError
from retrodict.plasma.instruments import NoiseTerms
from retrodict.plasma.instruments.channel import CLOCK_KEYS
from retrodict.plasma.instruments.interferometer import Chord, Interferometer
from retrodict.plasma.instruments.magnetics import Probe
from retrodict.plasma.instruments.shine_through import Beam
from retrodict.plasma.machine import Machine, machine_of, parse_machine
from retrodict.plasma.overrides import Override
from retrodict.plasma.shot import read_shot

pytestmark = pytest.mark.filterwarnings("error")

MACHINE = """wall_radius = 1
time_unit = "ms"
[interferometer]
wavelength = 1e-3
baseline = [0, 1]
noise = { constant = [1e17, 2e17] }
chords = [
  { name = "c1", start = [0, -1], end = [0, 1], unit = "rad", scale = 2, delay = 1e-4 },
  { name = "c2", start = [-1, 0], end = [1, 0], source = "x", saturation = [-9, 9] },
]
[shine_through]
cross_section = 1e-19
beams = [{ name = "s1", start = [-1, 0], end = [1, 0], reference = 4 }]
[magnetics]
probes = [{ name = "b1", angle = 0, time = "t2" }]
[[override]]
shots = [1, 2]
channels.c2 = { tilt = 5 }
"""
SHOT = """time,c1 [V],x [1e19 m^-2],s1,t2 [ms],b1 [T/s]
0,1.5,2.5,0.25,0.5,-1.25
1,1.6,2.6,0.35,1.5,-1.35
2,1.7,2.7,0.45,,
"""
PIECES = st.text('[]{}(),;.=#"\n\t -+/e019\0µ', max_size=3) | st.sampled_from(
    ["nan", "inf", "e308", "e-320", "true", "[[", "9" * 400, "time", "c1"]
)
SHARED = [*Chord.raw_keys, "enabled", "passes", "wavelength"]
TABLES = {
    (): [*Machine.model_fields, *CLOCK_KEYS, "override"],
    ("interferometer",): [*Interferometer.model_fields, *SHARED],
    ("interferometer", "noise"): [*NoiseTerms.model_fields],
    ("interferometer", "chords", 0): [*Chord.model_fields],
    ("shine_through", "beams", 0): [*Beam.model_fields],
    ("magnetics", "probes", 0): [*Probe.model_fields],
    ("override", 0): [*Override.model_fields, *Machine.model_fields],
}
PLACES = [(table, key) for table, keys in TABLES.items() for key in keys]
KEYS = st.sampled_from(["c1", "x", "t2", "rad", *SHARED])
VALUES = st.recursive(
    st.booleans() | st.integers() | st.floats() | KEYS | PIECES,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=4,
)


@st.composite
def mistyped(draw, text):
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(text)))
        text = text[:start] + draw(PIECES) + text[start + draw(st.integers(0, 3)) :]
    return text


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("fuzz") / "shot1.csv"

    def read(machine, text=SHOT):
        path.write_text(text, encoding="utf-8")
        shot = read_shot(path, machine)
        assert (np.diff(shot.time) > 0).all()
        assert shot.values.shape == (len(shot.time), len(shot.channels))
        assert not np.isinf(shot.values).any()

    read(parse_machine(MACHINE))
    return read


@settings(max_examples=150)
@given(mistyped(SHOT))
def test_a_mistyped_shot(read, text):
    with suppress(InputError):
        read(parse_machine(MACHINE), text)


@settings(max_examples=100)
@given(mistyped(MACHINE))
def test_a_mistyped_machine(read, text):
    with suppress(InputError):
        read(parse_machine(text))


@settings(max_examples=100)
@given(st.sampled_from(PLACES), VALUES)
def test_any_value_under_any_key(read, place, value):
    document, (table, key) = tomllib.loads(MACHINE), place
    reduce(getitem, table, document)[key] = value
    with suppress(InputError):
        read(machine_of(document, "machine.toml"))
