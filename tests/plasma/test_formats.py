"""Every format gives the same shot, and a damaged file gives a message."""

import io
import subprocess
import sys
import zipfile
import zlib
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat

from retrodict.errors import InputError
from retrodict.plasma.machine import parse_machine
from retrodict.plasma.readers import isolated
from retrodict.plasma.shot import read_shot

MACHINE = """
wall_radius = 1
[interferometer]
chords = [
  { name = "c1", start = [0, -1], end = [0, 1] },
  { name = "c2", start = [-1, 0], end = [1, 0] },
]
"""
TIME = np.arange(5.0)  # ms
CHORDS = np.array([[1, 2, np.nan, 4, 5], [6, 7, 8, 9, 10]])  # cm⁻²
NAMED = dict(zip(["c1", "c2"], CHORDS, strict=True))
BARE = 'time_unit = "ms"' + MACHINE.replace("chords", 'unit = "cm^-2"\nchords')
INDEXED = BARE.replace('"c1",', '"c1", source = "ne", index = 0,').replace(
    '"c2",', '"c2", source = "ne", index = 1,'
)


def dataset(dim="time"):
    variables = {name: (dim, values, {"units": "cm-2"}) for name, values in NAMED.items()}
    return xr.Dataset(variables, {dim: (dim, TIME, {"units": "milliseconds"})})


def labelled():
    ne = ("time", "chord"), CHORDS.T[:, ::-1], {"units": "1e4 m^-2"}
    return xr.Dataset({"ne": ne}, {"chord": ["c2", "c1"], "time": pd.to_timedelta(TIME, "ms")})


def hdf5(path):
    with h5py.File(path, "w", userblock_size=1024) as file:
        file.create_dataset("clock/t", data=TIME).attrs["Units"] = np.bytes_("ms")
        file["fir/time"] = h5py.SoftLink("/clock/t")
        file["elsewhere"] = h5py.ExternalLink("absent.h5", "/")
        file["probes/time"] = np.arange(9.0)
        for name, values in NAMED.items():
            file.create_dataset(f"fir/{name}/data", data=values).attrs["unit"] = "cm⁻²"


def matlab_73(path):
    with h5py.File(path, "w", userblock_size=512) as file:
        file["time"], file["ne"] = TIME[None], CHORDS.T
        file["time_unit"] = np.frombuffer("ms".encode("utf-16-le"), np.uint16)[:, None]
        file["time_unit"].attrs["MATLAB_class"] = np.bytes_("char")


def packed(path):
    packing = {"dtype": "int16", "scale_factor": 0.5, "add_offset": 3, "_FillValue": -99}
    dataset().to_netcdf(path, engine="scipy", encoding=dict.fromkeys(NAMED, packing))


def folder(path):
    path.mkdir()
    (path / "README.txt").write_text("Taken at lunch time.\n")
    pd.DataFrame({"t (ms)": TIME, "Value [cm^-2]": CHORDS[0]}).to_csv(path / "c1.csv")
    dataset().drop_vars("c1").to_netcdf(path / "rest.nc", engine="h5netcdf")


def bare_arrays(path):
    path.mkdir()
    for name, values in (NAMED | {"time": TIME}).items():
        np.save(path / name, values)


def table(*rows):
    body = pd.DataFrame(np.vstack([TIME, CHORDS]).T).to_csv(header=False, index=False)
    return lambda path: path.write_text("\n".join([*rows, body]), encoding="utf-8")


STRUCTS = {name: {"data": values, "units": "cm^-2"} for name, values in NAMED.items()}
RECORDS = pd.DataFrame(NAMED | {"time": TIME}).to_records()
FORMATS = {
    "unit row.csv": (table("Time,c1,c2", "[ms],cm^-2,cm^-2"), MACHINE),
    "suffix.csv": (table("time_ms,c1 (1e4 m⁻²),c2 (1e4/m2)"), MACHINE),
    "no units.txt": (table("time,c1,c2"), BARE),
    "groups.h5": (hdf5, MACHINE),
    "four.nc": (lambda path: dataset("clock").to_netcdf(path, engine="h5netcdf"), MACHINE),
    "labelled four.nc": (lambda path: labelled().to_netcdf(path, engine="h5netcdf"), MACHINE),
    "classic.nc": (packed, MACHINE),
    "labelled classic.cdf": (lambda path: labelled().to_netcdf(path, engine="scipy"), MACHINE),
    "plain.npz": (lambda path: np.savez(path, time=TIME, **NAMED, notes={"a": 1}), BARE),
    "matrix.npz": (lambda path: np.savez_compressed(path, ne=CHORDS, **{"t [ms]": TIME}), INDEXED),
    "records.npy": (lambda path: np.save(path, RECORDS), BARE),
    "structs.mat": (lambda path: savemat(path, {"fir": STRUCTS, "time_ms": TIME}), MACHINE),
    "seven.mat": (lambda p: savemat(p, {"ne": CHORDS.T, "t": TIME}, do_compression=True), INDEXED),
    "seven three.mat": (matlab_73, INDEXED.replace('time_unit = "ms"', "")),
    "folder": (folder, MACHINE),
    "arrays": (bare_arrays, BARE),
}


def check(shot):
    np.testing.assert_allclose(shot.time, TIME / 1e3, rtol=1e-15)
    np.testing.assert_array_equal(shot.values, CHORDS.T * 1e4)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    root = tmp_path_factory.mktemp("formats")
    for name, (write, _) in FORMATS.items():
        write(root / name)
    return root


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_shot(saved, name):
    check(read_shot(saved / name, parse_machine(FORMATS[name][1])))


@pytest.mark.parametrize("make", [dataset, labelled])
def test_a_dataset_is_read_and_left_as_it_was(make):
    given = make()
    check(read_shot(given, parse_machine(MACHINE)))
    xr.testing.assert_identical(given, make())


def test_a_file_that_is_open_elsewhere_can_be_read(saved):
    with h5py.File(saved / "groups.h5"):
        check(read_shot(saved / "groups.h5", parse_machine(MACHINE)))


def test_a_rate_stands_for_a_time_base(tmp_path):
    np.savez(tmp_path / "shot.npz", **NAMED)
    check(read_shot(tmp_path / "shot.npz", parse_machine("rate = 1e3\n" + BARE)))


def test_named_dimensions_tell_time_bases_of_one_length_apart():
    late = dataset("later").assign_coords(later=("later", TIME + 1, {"units": "ms"}))
    shot = read_shot(dataset().assign(c2=late.c2), parse_machine(MACHINE))
    np.testing.assert_array_equal(shot.values[:, 1], [np.nan, *CHORDS[1, :-1] * 1e4])


def test_a_time_base_that_nothing_uses_is_noted():
    shot = read_shot(dataset().assign(time_fir=("time", TIME + 1)), parse_machine(MACHINE))
    assert "'time_fir' was not used" in shot.notes[0]


@pytest.mark.parametrize(
    ("changes", "machine", "message"),
    [
        ({}, MACHINE, r"'time': the unit is missing.*time_unit = \"s\""),
        ({}, 'time_unit = "s"' + MACHINE, r"'c1': the unit is missing.*unit = \"m\^-2\""),
        ({"time_unit": "s"}, BARE, r"says \[s\] and the machine file says time_unit = 'ms'"),
        ({"time_unit": "min"}, BARE, "unknown unit 'min'"),
        ({"c1_unit": "m^-2"}, BARE, r"says \[m\^-2\] and the machine file says unit"),
        ({"c1_unit": "V"}, BARE, "Add `scale`"),
        ({"c2": TIME[1:]}, BARE, "'c2': has 4 samples, but its time base 'time' has 5"),
        ({"c2": TIME * 1j}, BARE, "'c2': holds complex numbers"),
        ({"c2": np.array([print] * 5)}, BARE, "'c2': .*real numbers"),
        ({"c2": CHORDS}, BARE, r"'c2': has the shape \(2, 5\).*`index`"),
        ({"ne": np.eye(5)}, INDEXED, "either axis could be time"),
        ({"ne": CHORDS}, INDEXED.replace("index = 1", "index = 2"), "Count them from 0"),
        ({"ne": CHORDS}, INDEXED.replace("index = 1", "index = 0"), "both 'c1' and 'c2' read it"),
        ({"time": -TIME}, BARE, "'time', sample 2: time runs backwards"),
        ({"clock": TIME}, 'time = "clokc"\n' + BARE, "Is 'clokc' the one called 'clock'"),
        ({"a/x": TIME, "b/x": TIME}, BARE.replace('"c1",', '"x",'), "'b/x': a duplicate of.*'a/x'"),
    ],
    ids=lambda value: value[:25] if isinstance(value, str) else "",
)
def test_what_could_be_misread_is_asked_about(tmp_path, changes, machine, message):
    np.savez(tmp_path / "shot.npz", **{"time": TIME} | NAMED | changes)
    with pytest.raises(InputError, match=rf"shot\.npz.*{message}"):
        read_shot(tmp_path / "shot.npz", parse_machine(machine))


def huge_hdf5(path):
    with h5py.File(path, "w") as file:
        for name in ("time", "c1", "c2"):
            file.create_dataset(name, (10**11,), float, compression="gzip")


def huge_npz(path):
    header = io.BytesIO()
    described = {"descr": "<f8", "fortran_order": False, "shape": (10**11,)}
    np.lib.format.write_array_header_1_0(header, described)
    with zipfile.ZipFile(path, "w") as archive:
        for name in ("time", "c1", "c2"):
            archive.writestr(f"{name}.npy", header.getvalue())


def huge_matlab(path):
    savemat(path, {})
    element = zlib.compress(np.array([14, 4 * 10**9], "<u4").tobytes())
    path.write_bytes(path.read_bytes() + np.array([15, len(element)], "<u4").tobytes() + element)


@pytest.mark.parametrize(
    ("name", "write"), [("a.h5", huge_hdf5), ("a.npz", huge_npz), ("a.mat", huge_matlab)]
)
def test_a_small_file_that_declares_huge_arrays_is_refused_unread(tmp_path, name, write):
    write(tmp_path / name)
    with pytest.raises(InputError, match="over the limit of 2,000 MB"):
        read_shot(tmp_path / name, parse_machine(BARE))


@pytest.mark.parametrize("name", ["groups.h5", "classic.nc", "matrix.npz", "seven.mat"])
@given(share=st.floats(0, 0.99))
def test_a_file_cut_short_is_refused_or_still_whole(saved, name, share):
    whole, path = (saved / name).read_bytes(), saved / f"cut {name}"
    path.write_bytes(whole[: int(share * len(whole))])
    try:
        check(read_shot(path, parse_machine(FORMATS[name][1])))
    except InputError as error:
        assert str(path) in str(error)


def spinning_hdf5(path):
    """The heap of its strings has an object of no size, past which libhdf5 never moves."""
    dataset().to_netcdf(path, engine="h5netcdf")
    whole = path.read_bytes()
    start = whole.index(b"GCOL") + 16
    path.write_bytes(whole[:start] + bytes(16) + whole[start + 16 :])


def crashing_matlab(path):
    """Its numbers are of type 0, for which SciPy's table holds a null pointer."""
    savemat(path, {"time": TIME} | NAMED)
    tags = np.array([[9, TIME.nbytes], [0, TIME.nbytes]], "<u4")
    path.write_bytes(path.read_bytes().replace(*map(bytes, tags)))


@pytest.mark.parametrize(("name", "write"), [("a.nc", spinning_hdf5), ("a.mat", crashing_matlab)])
def test_a_file_that_stops_its_library_stops_no_other(saved, tmp_path, monkeypatch, name, write):
    write(tmp_path / name)
    with monkeypatch.context() as patch, pytest.raises(InputError, match=f"{name}: cannot be read"):
        patch.setattr(isolated, "_SECONDS", 1.0)
        read_shot(tmp_path, parse_machine(BARE))
    monkeypatch.chdir(saved)
    with ThreadPoolExecutor(2) as threads:
        for shot in threads.map(read_shot, ["groups.h5"] * 6, [parse_machine(MACHINE)] * 6):
            check(shot)


def test_the_reading_process_is_kept_but_lets_go_of_the_file(tmp_path):
    readers = []
    for _ in range(2):
        hdf5(tmp_path / "shot.h5")
        check(read_shot(tmp_path / "shot.h5", parse_machine(MACHINE)))
        readers.append(isolated._idle[-1])
    assert readers[0] is readers[1]


def test_the_reading_process_bears_a_talkative_site_and_an_odd_path(saved, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("print('Loading site settings', flush=True)")
    monkeypatch.setattr(sys, "path", [tmp_path, *sys.path])
    isolated._end_idle()
    check(read_shot(saved / "groups.h5", parse_machine(MACHINE)))
    isolated._end_idle()


def test_bad_input_is_refused_before_anything_slow_is_imported(saved):
    (saved / "machine.toml").write_text(MACHINE)
    code = """
import sys
from retrodict.plasma.inputs import InputError, read_inputs
try:
    read_inputs("unit row.csv", "machine.toml", start=1.0)
except InputError:
    print("refused", *{"jax", "pandas", "xarray", "scipy", "h5py"} & set(sys.modules))
"""
    output = subprocess.check_output([sys.executable, "-c", code], text=True, cwd=saved)
    assert output.strip() == "refused"
