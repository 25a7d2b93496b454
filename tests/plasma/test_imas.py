import math

import h5py
import numpy as np
import pytest

from retrodict.errors import InputError
from retrodict.plasma.inputs import read_inputs
from retrodict.plasma.readers.recording import read_recording

UNSET = -9e40
NONE = [UNSET] * 3
VERTICAL = [[1.0, 0.3, -1.0], [1.0, 0.3, 1.0], NONE]
REFLECTED = [[1.2, 0.3, -1.0], [1.2, 0.3, 1.0], [1.2, 0.3, -1.0]]
ACROSS = [[0.5, 0.0, 0.0], [0.5, math.pi / 2, 0.2], NONE]
DATA = 1e19 * (1 + np.arange(8.0).reshape(2, 4))


def write(path, sights=(VERTICAL, REFLECTED), changes=()):
    """Two channels, in the layout of the Access Layer's HDF5 backend."""
    nodes = {
        "name": [b"a", b"b"],
        "n_e_line&data": DATA,
        "n_e_line&time": np.tile(np.arange(4.0), (2, 1)),
        "wavelength[]&value": [[1e-3, UNSET], [1e-3, 1e-5]],
    } | dict(changes)
    for which, points in zip(("first", "second", "third"), np.swapaxes(sights, 0, 1), strict=True):
        for axis, values in zip(("r", "phi", "z"), points.T, strict=True):
            nodes[f"line_of_sight&{which}_point&{axis}"] = values
    with h5py.File(path / "interferometer.h5", "w") as file:
        for node, values in nodes.items():
            file[f"interferometer/channel[]&{node}"] = values
    return path / "interferometer.h5"


def test_vest_has_the_lengths_times_and_paths_of_its_file(shared_data):
    path = shared_data / "plasma/vest-imas/interferometer_dd4.1.1.nc"
    recording = read_recording(path, None)
    machine, chords = recording.machine, recording.machine.interferometer
    assert machine.channels == ("94GHz_H_ch05", "282GHz_V_ch01")
    assert [trace.count for trace in recording.traces] == [189, 191]
    with h5py.File(path) as file:
        ids = file["interferometer/0"]
        for k, trace in enumerate(recording.traces):
            np.testing.assert_array_equal(
                trace.time, ids["channel.n_e_line.time"][k, : trace.count]
            )
            np.testing.assert_array_equal(
                trace.values, ids["channel.n_e_line.data"][k, : trace.count]
            )
        ends = [
            [ids[f"channel.line_of_sight.{which}_point.{axis}"][:] for axis in "rz"]
            for which in ("first", "second")
        ]
        per_radian = ids["channel.wavelength.phase_to_n_e_line"][:, 0]
    segments = chords.segments(machine.wall_radius)
    np.testing.assert_allclose(segments + machine.imas.origin, np.transpose(ends, (2, 0, 1)))
    lengths = np.linalg.norm(segments[:, 1] - segments[:, 0], axis=1)
    np.testing.assert_allclose(chords.reading(lengths), [2 * 0.7, 2.4])
    np.testing.assert_allclose(chords.fringes / (2 * math.pi), per_radian, rtol=0.003)
    assert np.isfinite(read_inputs(path.parent).shot.raw).sum(axis=0).tolist() == [189, 191]


def test_poloidal_chords_give_a_circle_about_their_middle(tmp_path):
    machine = read_recording(write(tmp_path), None).machine
    assert (machine.imas.plane, machine.imas.origin) == ("r-z", (1.1, 0))
    assert machine.wall_radius == pytest.approx(math.hypot(0.1, 1))
    chords = [(c.start, c.end, c.passes, c.wavelength) for c in machine.interferometer.chords]
    assert chords == [((-0.1, -1), (-0.1, 1), 1, 1e-3), ((0.1, -1), (0.1, 1), 2, None)]


def test_midplane_chords_keep_their_length_in_space(tmp_path):
    diameter = [[0.5, 1.0, 0.0], [0.5, 1.0 + math.pi, 0.0], NONE]
    machine = read_recording(write(tmp_path, [ACROSS, diameter]), None).machine
    assert (machine.imas.plane, machine.wall_radius) == ("r-phi", pytest.approx(0.5))
    lengths = [math.dist(c.start, c.end) * c.weight for c in machine.interferometer.chords]
    assert lengths == pytest.approx([math.sqrt(0.5 + 0.2**2), 1], rel=1e-5)


def test_a_chords_tilt_says_whether_it_rises(tmp_path):
    back = [ACROSS[1], ACROSS[0], NONE]
    chords = read_recording(write(tmp_path, [ACROSS, back]), None).machine.interferometer.chords
    rise = math.degrees(math.atan(0.2 / math.sqrt(0.5)))
    assert [chord.tilt for chord in chords] == pytest.approx([rise, -rise], abs=1e-3)
    sights = [[[1.0, 0.3, -0.3], [1.0, 0.3 + turn, 0.3], NONE] for turn in (0.1, -0.1)]
    chords = read_recording(write(tmp_path, sights), None).machine.interferometer.chords
    assert chords[0].tilt == -chords[1].tilt > 5


def test_a_machine_file_settles_the_plane_the_vessel_and_the_noise(tmp_path):
    shot, path = write(tmp_path, [VERTICAL, ACROSS]), tmp_path / "machine.toml"
    with pytest.raises(InputError, match=r'no one plane.*plane = "r-z"'):
        read_recording(shot, None)
    path.write_text(
        'wall_radius = 0.5\nimas = { plane = "r-z", origin = [1.25, 0] }\n'
        "[interferometer]\nnoise = { constant = 1e17 }\n"
    )
    recording = read_recording(shot, path)
    assert recording.notes == ("b leaves the r-z plane, and is left out.",)
    assert recording.machine.interferometer.chords[0].start == (-0.25, -1)
    assert recording.machine.interferometer.noise.constant == 1e17


def test_a_beam_that_returns_by_another_path_is_not_taken_for_one_chord(tmp_path):
    recording = read_recording(write(tmp_path, [VERTICAL, [*REFLECTED[:2], [1.6, 0.3, -1]]]), None)
    assert recording.machine.channels == ("a",)
    assert "b is reflected along another path" in recording.notes[0]


def test_invalid_samples_and_padding_are_missing(tmp_path):
    changes = {
        "n_e_line&validity_timed": [[0, -1, 1, 0], [-999_999_999] * 4],
        "n_e_line&data_SHAPE": [[4], [3]],
        "n_e_line&time_SHAPE": [[4], [3]],
    }
    first, second = read_recording(write(tmp_path, changes=changes), None).traces
    np.testing.assert_array_equal(first.values, [1e19, np.nan, 3e19, 4e19])
    np.testing.assert_array_equal(second.values, DATA[1, :3])
    invalid = {"n_e_line&validity": [-999_999_999, -2]}
    assert read_recording(write(tmp_path, changes=invalid), None).dead == ("b",)


def test_a_homogeneous_time_serves_every_channel(tmp_path):
    with h5py.File(write(tmp_path), "a") as file:
        file["interferometer/ids_properties&homogeneous_time"] = 1
        file["interferometer/time"] = [4.0, 5, 6, 7]
    assert [trace.time[0] for trace in read_recording(tmp_path, None).traces] == [4, 4]


def test_other_files_need_a_machine(tmp_path):
    (tmp_path / "shot.csv").write_text("time [s],a\n")
    with pytest.raises(InputError, match="a machine file is needed"):
        read_recording(tmp_path / "shot.csv", None)
