import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from retrodict.errors import InputError
from retrodict.plasma.machine import parse_machine, read_machine
from retrodict.plasma.readers.table import MAX_BYTES
from retrodict.plasma.shot import read_shot

MACHINE = """
wall_radius = 1
[interferometer]
wavelength = 433e-6
chords = [
  { name = "c1", start = [0, -1], end = [0, 1] },
  { name = "c2", start = [-1, 0], end = [1, 0] },
  { name = "c3", start = [-1, 0], end = [0, 1], enabled = false },
]
[shine_through]
cross_section = 1e-19
beams = [{ name = "s1", start = [-1, 0], end = [1, 0] }]
[magnetics]
probes = [{ name = "b1", angle = 0 }]
"""
HEADER = "time [s],c1 [m^-2],c2 [m^-2],s1,b1 [T]\n"
CLEAN = HEADER + (
    "0,1.5e+18,2.5e+18,0.25,-1.25e-03\n"
    "0.001,1.6e+18,2.6e+18,0.35,-1.35e-03\n"
    "0.002,1.7e+18,2.7e+18,0.45,-1.45e-03\n"
)
VALUES = np.array(
    [
        [1.5e18, 2.5e18, 0.25, -1.25e-3],
        [1.6e18, 2.6e18, 0.35, -1.35e-3],
        [1.7e18, 2.7e18, 0.45, -1.45e-3],
    ]
)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("shots") / "shot.csv"

    def read(text, machine=MACHINE, encoding="utf-8"):
        path.write_bytes(text.encode(encoding))
        return read_shot(path, parse_machine(machine))

    return read


def each_row(change):
    return "".join(change(line) + "\n" for line in CLEAN.splitlines())


SAVED_AS = {
    "clean": CLEAN,
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", " , "),
    "upper case": CLEAN.upper(),
    "round brackets": CLEAN.replace(" [", "(").replace("]", ")").replace("^-2", "⁻²"),
    "titles": 'Shot 7, "quiet\ntime, 12:00\n# c1, c2\n\n' + CLEAN,
    "comments": "# " + CLEAN.replace("\n0.001", "\n# gas puff, 2 ms\n0.001"),
    "empty rows": CLEAN.replace("\n", "\n\n,,,,\n"),
    "trailing separators": CLEAN.replace("3\n", "3,\n"),
    "no final line break": CLEAN.rstrip(),
    "quoted": each_row(lambda line: '"' + line.replace(",", '","').replace(".", ",") + '"'),
    "other columns": each_row(lambda line: f'"a, b.\nc",{line},x').replace("\nc", "c", 1),
    "column order": each_row(lambda line: ",".join(reversed(line.split(",")))),
    "fortran": CLEAN.replace("e+", "D+").replace("e-", "d-"),
    "unicode minus": CLEAN.replace("-", "−"),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_the_way_a_file_is_saved_does_not_matter(read, form):
    shot = read(SAVED_AS[form])
    np.testing.assert_array_equal(shot.time, [0, 0.001, 0.002])
    np.testing.assert_array_equal(shot.values, VALUES)
    assert (shot.channels, shot.dead, shot.name) == (("c1", "c2", "s1", "b1"), (), "shot.csv")


@given(arrays(float, (4, 2), elements=st.floats(-1e26, 1e26), unique=True), st.sampled_from(",;\t"))
def test_numbers_are_read_exactly(read, values, separator):
    rows = "".join(f"{k},{a!r},{b!r},0.5,1\n" for k, (a, b) in enumerate(values.tolist()))
    np.testing.assert_array_equal(
        read((HEADER + rows).replace(",", separator)).values[:, :2], values
    )


@pytest.mark.parametrize(
    ("old", "new", "column", "factor"),
    [
        ("[s]", "[ms]", 0, 1e-3),
        ("[s]", "[µs]", 0, 1e-6),
        ("c1 [m^-2]", "c1 [cm^-2]", 1, 1e4),
        ("c1 [m^-2]", "c1 [fringes]", 1, 5.149e18),
        ("c1 [m^-2]", "c1 [rad]", 1, 5.149e18 / (2 * math.pi)),
        ("s1", "s1 [%]", 3, 0.01),
        ("[T]", "[mT]", 4, 1e-3),
        ("[T]", "[G]", 4, 1e-4),
    ],
)
def test_units_are_converted_to_si(read, old, new, column, factor):
    small = CLEAN.replace("e+18", "e+00")
    expected = np.column_stack([[0, 1e-3, 2e-3], VALUES / [1e18, 1e18, 1, 1]])
    shot = read(small.replace(old, new))
    expected[:, column] *= factor
    np.testing.assert_allclose(np.column_stack([shot.time, shot.values]), expected, rtol=1e-4)


@pytest.mark.parametrize("cell", ["", " ", "NaN", "NA", "#N/A", "inf", "-Inf"])
def test_missing_samples_are_nan(read, cell):
    shot = read(CLEAN.replace("1.6e+18", cell).replace("-1.45e-03", cell))
    expected = VALUES.copy()
    expected[1, 0] = expected[2, 3] = np.nan
    np.testing.assert_array_equal(shot.values, expected)


def test_an_instrument_that_reads_only_zeros_is_dead(read):
    assert read(HEADER + "0,0,0,0.5,1\n1,0,0,0.6,2\n").dead == ("c1", "c2")


def test_empty_and_flat_channels_are_dead(read):
    shot = read(HEADER + "0,0,1e18,0.5,\n1,0,2e18,0.5,\n")
    assert shot.dead == ("c1", "b1")  # The beam is flat too, but no other beam varies.
    np.testing.assert_array_equal(np.isnan(shot.values), [[True, False, False, True]] * 2)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("c2 [", "c_2 [", "channel 'c2'.*'c_2'.*`source`.*enabled = false"),
        ("time", "clock", "no time column"),
        ("2.6e+18", "9.969e+36", "line 3, column 3 .*no real reading.*leave the cell empty"),
        ("b1 [T]", "b1 [T],C1", "column 6 .*duplicate of line 1, column 2"),
        ("time [s]", "time", r"column 1 .*unit is missing.*\[ms\]"),
        ("c1 [m^-2]", "c1", r"column 2 .*unit is missing.*\[rad\]"),
        ("b1 [T]", "b1", "column 5 .*unit is missing"),
        ("[T]", "[V]", r"unknown unit 'V'.*\[mT\]"),
        ("0.002,", "0.0005,", "line 4, .*backwards"),
        ("0.002,", "\n0.001,", "line 5, .*repeats"),
        ("0.001,", ",", "line 3, .*time is missing"),
        ("2.6e+18", "bad", r"line 3, column 3 \('c2 \[m\^-2\]'\): 'bad' is not a number"),
        ("2.6e+18", '"2.6\n7"', "line 4, column 3 .*not a number"),
        ("2.6e+18", "2.6\0", "line 3, column 3 .*not a number"),
        ("0.001,", "#DIV/0!,", "line 3, column 1 .*not a number"),
        ("2.6e+18", '"2,600"', "line 3, column 3 .*has a comma"),
        ("2.6e+18", "2,6e+18", "line 3: the header has 5 cells and this row has 6"),
        ("2.6e+18", '"2.6e+18', "line 3: .*quotation marks"),
        (CLEAN, HEADER.replace(",", ";") + "0;1,234;1;1;1\n1;987;2;1;1\n", "decimals or thousands"),
        (CLEAN, HEADER + "0,1,1,25,1\n1,2,2,35,2\n", r"column 4 .*\[%\]"),
        (CLEAN, HEADER + "0,,,,1\n1,,,,2\n", "no chord or beam"),
        (CLEAN, HEADER + "0,1,1,1,1\n", "at least 2 rows"),
        (CLEAN, HEADER, "at least 2 rows"),
        (HEADER, "", "no row of headings"),
        (CLEAN, "", "empty"),
    ],
)
def test_bad_input_is_named(read, old, new, message):
    with pytest.raises(InputError, match=rf"shot\.csv.*{message}"):
        read(CLEAN.replace(old, new))


def test_a_truncated_last_row_is_never_misread(read):
    for end in range(CLEAN.rindex("0.002") + 1, len(CLEAN) - 1):
        if CLEAN[:end].endswith(("0.45,", "0.45,-")):
            assert np.isnan(read(CLEAN[:end]).values[-1, -1])
        else:
            with pytest.raises(InputError, match="line 4"):
                read(CLEAN[:end])


def test_a_fault_deep_in_a_long_file_is_placed(read):
    rows = [f"{k},{k},1.5,0.5,1\n" for k in range(45_000)]
    np.testing.assert_array_equal(read(HEADER + "".join(rows)).values[:, 0], range(45_000))
    rows[44_000] = "44000,1,2,0.5,x\n"
    with pytest.raises(InputError, match="line 44002, column 5"):
        read(HEADER + "".join(rows))


def test_a_phase_needs_a_wavelength(read):
    with pytest.raises(InputError, match="Add `wavelength`"):
        read(CLEAN.replace("m^-2", "rad"), MACHINE.replace("wavelength = 433e-6", ""))


def test_emission_keeps_its_one_unit(read):
    camera = MACHINE.partition("[shine")[0].replace(
        "interferometer]\nwavelength = 433e-6", "emission]"
    )
    shot = read(CLEAN.replace("m^-2", "kW/m^2"), camera)
    assert shot.emission_unit == "kW/m^2"
    np.testing.assert_array_equal(shot.values, VALUES[:, :2])
    with pytest.raises(InputError, match="one unit"):
        read(CLEAN.replace("m^-2", "V", 1), camera)


def test_other_encodings_and_huge_files_are_refused(read, tmp_path):
    with pytest.raises(InputError, match="not UTF-8"):
        read(CLEAN.replace("[s]", "[µs]"), encoding="cp1252")
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(InputError, match="over the limit"):
        read_shot(tmp_path / "huge.csv", parse_machine(MACHINE))


@pytest.mark.parametrize("name", ["rotating", "rotating-interferometer-only", "isttok"])
def test_reference_shots_are_read_as_written(shared_data, name):
    folder = shared_data / "plasma" / name
    shot = read_shot(folder / "shot.csv", read_machine(folder / "machine.toml"))
    expected = np.loadtxt(folder / "shot.csv", delimiter=",", skiprows=1)
    np.testing.assert_array_equal(np.column_stack([shot.time, shot.values]), expected)
