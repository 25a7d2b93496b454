import math
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from retrodict.errors import InputError
from retrodict.plasma.instruments import Line
from retrodict.plasma.machine import MAX_CHANNELS, Machine, parse_machine, read_machine

MACHINE = """
name = "test"
wall_radius = 0.5

[magnetics]
probes = [{ name = "b1", angle = 90 }, { name = "b2", angle = 0, enabled = false }]

[shine_through]
cross_section = 1e-19
beams = [{ name = "s1", start = [-0.5, 0], end = [0.5, 0], tilt = 60 }]

[interferometer]
noise = { constant = [1e17, 2e17, 3e17], relative = 0.01 }
chords = [
  { name = "c1", start = [0.3, -1], end = [0.3, 1] },
  { name = "c2", start = [9, 9], end = [9, 8], enabled = false },
  { name = "c3", start = [0, 0.1], end = [0, -0.9], tilt = -60 },
]
"""
EMISSION = '[emission]\nchords = [{ name = "e", start = [-1, 0], end = [1, 0], gain = 3 }]\n'


def test_channels_are_ordered_by_instrument_and_disabled_ones_vanish():
    machine = parse_machine(MACHINE)
    assert machine.channels == ("c1", "c3", "s1", "b1")
    assert [instrument.unit for instrument in machine.instruments] == ["m^-2", "fraction", "T"]
    assert machine.field == ("density", "m^-3")
    assert machine.magnetics.angles == pytest.approx([math.pi / 2])
    assert machine.magnetics.noise_terms() is None
    np.testing.assert_array_equal(
        machine.interferometer.noise_terms(), [[1e17, 3e17], [0, 0], [0.01, 0.01], [0, 0]]
    )
    assert len({machine, parse_machine(MACHINE)}) == 1


def test_an_instrument_with_every_channel_disabled_is_absent():
    machine = parse_machine(MACHINE.replace("angle = 90", "angle = 90, enabled = false"))
    assert machine.magnetics is None
    assert machine.channels == ("c1", "c3", "s1")


def test_lines_are_clipped_to_the_wall_and_never_lengthened():
    segments = parse_machine(MACHINE).interferometer.segments(0.5)
    np.testing.assert_allclose(segments, [[[0.3, -0.4], [0.3, 0.4]], [[0, 0.1], [0, -0.5]]])


@given(st.floats(0, 2 * math.pi), st.floats(-0.99, 0.99), st.floats(1, 2), st.floats(1, 2))
def test_a_crossing_line_is_clipped_to_the_chord_of_the_circle(angle, offset, before, after):
    turn = np.array([[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]])
    start, end = (np.array([[-before, offset], [after, offset]]) @ turn).tolist()
    half = math.sqrt(1 - offset**2)
    expected = np.array([[-half, offset], [half, offset]]) @ turn
    np.testing.assert_allclose(Line(name="a", start=start, end=end).clipped(1), expected, atol=1e-9)


def test_readings_include_tilt_and_gain():
    machine = parse_machine(MACHINE)
    assert machine.interferometer.reading(np.array([1.0, 1.0])) == pytest.approx([1, 2])
    assert machine.shine_through.reading(np.array([1e19])) == pytest.approx([math.exp(-2)])
    camera = parse_machine("wall_radius = 1\n" + EMISSION)
    assert camera.emission.reading(np.array([2.0])) == pytest.approx([6])
    assert camera.field[0] == "emissivity"


@given(st.floats(1e16, 4e19))
def test_integral_inverts_reading(value):
    for instrument in parse_machine(MACHINE).line_instruments:
        integral = np.full((3, len(instrument.names)), value)
        np.testing.assert_allclose(instrument.integral(instrument.reading(integral)), integral)


def test_an_opaque_beam_has_a_finite_integral_and_a_missing_one_stays_missing():
    integral = parse_machine(MACHINE).shine_through.integral(np.array([[-0.01], [np.nan]]))
    assert 0 < integral[0, 0] < np.inf
    assert np.isnan(integral[1, 0])


def test_readings_can_be_compiled_and_differentiated():
    import jax

    beams = parse_machine(MACHINE).shine_through
    slope = jax.jit(jax.grad(lambda z: beams.reading(1e19 * z).sum()))(jax.numpy.ones(1))
    assert float(slope[0]) == pytest.approx(-2 * math.exp(-2), rel=1e-5)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("wall_radius", "wall_raduis", "wall_raduis: unknown key. Did you mean 'wall_radius'"),
        ("tilt = 60", "tlit = 60", r"\[shine_through\] beams 's1' tlit: .*Did you mean 'tilt'"),
        ("relative", "gaussian", "valid keys here are constant, proportional, relative, known"),
        ("[magnetics]", "[prior]\nmodse = 2\n[magnetics]", r"\[prior\] modse: .*mean 'modes'"),
        ("cross_section = 1e-19", "", r"\[shine_through\] cross_section: this key is required"),
        ('name = "b1", ', "", "probes entry 1 name: this key is required"),
        ("wall_radius = 0.5", "wall_radius = 0,5", "not valid TOML.*line 3"),
        ("wall_radius = 0.5", "wall_radius = 500", "wall_radius: 500 .*in metres"),
        ("wall_radius = 0.5", "wall_radius = 15", "every line of .* Give both in metres"),
        ("wall_radius = 0.5", "wall_radius = nan", "wall_radius: got nan.*finite"),
        ("angle = 90", 'angle = "90"', "'b1' angle: got '90'.*number"),
        ("tilt = 60", "tilt = 90", "'s1' tilt: got 90.*less than 90"),
        ("[interferometer]", "[interferometer]\nwavelength = 433", "wavelength: .*in metres"),
        ("[magnetics]", "[magnetics]\nnoise = 0.1", "noise: got 0.1.*table"),
        ("[magnetics]", "[magnetics]\nnoise = {}", "every noise term is zero for 'b1'"),
        ("relative = 0.01", "relative = -1", "noise relative: got -1"),
        ("2e17, ", "", "noise.constant has 2 values for 3 channels"),
        ('"s1"', '"C 1"', r"'C 1' in \[shine_through\] duplicates the name of 'c1'"),
        ('"s1"', '"Time"', "time column"),
        ("end = [0.3, 1]", "end = [0.3, -1]", "'c1': .*no length"),
        ("end = [0.3, 1]", "end = [0.3, 1, 0]", r"'c1' end: .*\[x, y\]"),
        ("end = [0.3, 1]", "end = [0.3, -0.6]", "'c1' lies outside the vessel"),
        ("end = [0.3, 1]", "end = [1, 0]", "'c1' lies outside the vessel"),
        ("end = [0.3, 1]", "end = [300, 1000]", "'c1' ends far outside the vessel.*in metres"),
        ("[magnetics]", EMISSION + "[magnetics]", "one field"),
        (MACHINE, MACHINE.partition("[shine_through]")[0], "probes alone"),
        (MACHINE, "wall_radius = 1", "no instrument"),
    ],
    ids=lambda text: text[:30],
)
def test_bad_input_is_named(old, new, message):
    with pytest.raises(InputError, match=f"^my.toml.*{message}"):
        parse_machine(MACHINE.replace(old, new), source="my.toml")


def test_too_many_channels_are_refused():
    probes = "".join(f'{{ name = "p{k}", angle = 0 }},' for k in range(MAX_CHANNELS))
    with pytest.raises(InputError, match=f"limit of {MAX_CHANNELS}"):
        parse_machine(MACHINE.replace("probes = [", "probes = [" + probes))


def test_files_are_read_as_utf8(tmp_path):
    path = tmp_path / "machine.toml"
    with pytest.raises(InputError, match="cannot read the machine file"):
        read_machine(path)
    path.write_text(MACHINE, encoding="utf-8-sig", newline="\r\n")
    assert read_machine(path) == parse_machine(MACHINE)
    path.write_text(MACHINE, encoding="utf-16")
    with pytest.raises(InputError, match="not UTF-8"):
        read_machine(path)


def test_checking_a_machine_imports_nothing_heavy():
    code = (
        "import sys, retrodict.plasma.machine, retrodict.plasma.synthetic;"
        "print(*{'jax', 'pandas', 'xarray'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


def test_the_manuals_machine_files_are_valid():
    page = (Path(__file__).parents[2] / "docs/plasma-files.md").read_text(encoding="utf-8")
    plain, raw, override, _ = re.findall(r"```toml\n(.*?)```", page, re.DOTALL)
    assert parse_machine(plain).channels == ("chord1", "chord2", "beam1", "probe1", "probe2")
    machine, _ = parse_machine(raw + override).for_shot("47230")
    assert [channel.scale for channel in machine.enabled] == [-6.1, None, 40]


def test_the_manuals_new_instrument_needs_one_field_of_the_machine():
    page = (Path(__file__).parents[2] / "docs/machine.md").read_text(encoding="utf-8")
    code, table = re.findall(r"```(?:python|toml)\n(.*?)```", page, re.DOTALL)
    exec(code, names := {})
    kind = names["Refractometer"]

    class Extended(Machine):
        refractometer: kind | None = None

    machine = Extended.model_validate(tomllib.loads(f'time_unit = "ms"\n{MACHINE}{table}'))
    assert machine.channels[-2:] == ("pulse1", "b1")
    assert machine.enabled[-2].time_unit == "ms"
    delay = machine.line_instruments[-1].reading(np.array([1e19]))
    assert delay == pytest.approx(1e9 * 40.31 * 1e19 / (299_792_458 * 140e9**2), rel=1e-3)
    assert machine.refractometer.integral(delay) == pytest.approx(1e19)
