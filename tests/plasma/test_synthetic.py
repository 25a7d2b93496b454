from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import quad
from scipy.special import erf

from retrodict.errors import InputError
from retrodict.plasma.machine import parse_machine, read_machine
from retrodict.plasma.shot import read_shot
from retrodict.plasma.synthetic import (
    Fault,
    Mode,
    Plasma,
    default_plasma,
    line_integrals,
    measure,
    preset,
    random_plasma,
    simulate,
    synthetic_shot,
    typical_plasma,
)

PROFILES = ["rigid-rotor", "hollow", "double-humped", "peaked"]
MACHINE = parse_machine(preset())
CHORDS = MACHINE.interferometer.segments(MACHINE.wall_radius)


@given(st.floats(0.1, 0.6), st.floats(-0.1, 0.1), st.floats(-0.1, 0.1))
def test_chords_match_the_abel_transform_of_a_gaussian(separatrix, x0, y0):
    plasma = Plasma("peaked", peak=1.0, separatrix=separatrix, offset=(x0, y0))
    width = separatrix / np.sqrt(2)
    across, along = (CHORDS[:, 0, 0] - x0) / width, (CHORDS[:, :, 1] - y0) / width
    exact = width * np.sqrt(np.pi) / 2 * np.exp(-(across**2)) * np.diff(erf(along))[:, 0]
    np.testing.assert_allclose(line_integrals(plasma, CHORDS, np.zeros(1))[0], exact, rtol=1e-9)


@pytest.mark.parametrize("profile", PROFILES)
def test_chords_match_adaptive_quadrature(profile):
    plasma = Plasma(profile, 1.0, wobble=(0.05, 1e3), modes=(Mode(3, 0.1, 2e4),))
    exact = [
        quad(lambda y, x: plasma.density(x, y, 1e-5), y0, y1, args=(x,))[0]
        for (x, y0), (_, y1) in CHORDS
    ]
    np.testing.assert_allclose(
        line_integrals(plasma, CHORDS, np.array([1e-5]))[0], exact, atol=1e-7
    )


@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.parametrize("n", [1, 2, 4])
def test_a_mode_has_its_stated_amplitude_phase_and_direction(profile, n):
    plasma = Plasma(profile, offset=(0.1, 0), wobble=(0.02, 5e3), modes=(Mode(n, 0.1, -3e4, 0.4),))
    t, r, theta = 7e-6, np.linspace(0, 1.5, 600)[:, None], np.arange(16) * np.pi / 8
    x0, y0 = plasma.centre(t)
    density = plasma.density(x0 + r * np.cos(theta), y0 + r * np.sin(theta), t)
    harmonic = 2 * np.sum(r * density * np.exp(1j * n * theta)) / np.sum(r * density)
    assert harmonic == pytest.approx(0.1 * np.exp(1j * (-2 * np.pi * 3e4 * t + 0.4)), rel=1e-3)
    assert density.mean(axis=1).max() == pytest.approx(plasma.peak, rel=1e-3)
    assert np.ptp(density[0]) == 0


def test_a_positive_wobble_turns_counter_clockwise():
    centre = Plasma(offset=(0.1, 0.2), wobble=(0.01, 1.0)).centre([0, 0.25])
    np.testing.assert_allclose(centre, [[0.11, 0.2], [0.1, 0.21]])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"profile": "flat"}, "rigid-rotor"),
        ({"separatrix": 0}, "positive"),
        ({"modes": (Mode(2, 0.9, 0),)}, "negative"),
        ({"startup": (2e-5, 1e-5)}, "later end"),
        ({"collapse": (1e-5, 2e-5, 1.5)}, "share lost"),
        ({"tilt": (90, 0)}, "below 90"),
    ],
)
def test_impossible_plasmas_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        Plasma(**settings)


@given(st.floats(-180, 180))
def test_the_preset_has_parallel_chords_at_any_angle(angle):
    machine = parse_machine(preset(chord_angle=angle, shine_through=False, magnetics=False))
    direction = np.diff(machine.interferometer.segments(0.8), axis=1)[:, 0] @ [1, 1j]
    assert len(machine.channels) == 14
    np.testing.assert_allclose(
        direction / abs(direction), np.exp(1j * np.radians(angle)), atol=1e-4
    )


def test_noise_follows_the_machine():
    law = "constant = 1e17, proportional = 5e7, relative = 0.01, known = 5e16"
    text = preset(magnetics=False).replace("constant = 1e17, relative = 0.01", law)
    count = 2000
    values = measure(Plasma(), parse_machine(text), np.zeros(count), seed=1)
    chords, beams = (
        instrument.reading(line_integrals(Plasma(), instrument.segments(0.8), np.zeros(1))[0])
        for instrument in MACHINE.line_instruments
    )
    sd = np.r_[np.sqrt(1e34 + 25e14 * chords + 1e-4 * chords**2 + 25e32), [0.01] * 8]
    scores = (values - np.r_[chords, beams]) / sd
    assert np.abs(scores.mean(axis=0)).max() < 5 / np.sqrt(count)
    assert np.abs(scores.var(axis=0) - 1).max() < 5 * np.sqrt(2 / count)


def test_probes_see_the_mode_number_and_direction():
    time = np.arange(100) * 2e-6
    probes = measure(Plasma(modes=(Mode(3, 0.1, -25e3),)), MACHINE, time)[:, -32:]
    spectrum = np.abs(np.fft.fft2(probes - probes.mean(axis=0)))[:, :16]
    row, n = np.unravel_index(spectrum.argmax(), spectrum.shape)
    assert (n, -np.fft.fftfreq(100, 2e-6)[row]) == (3, pytest.approx(-25e3))


def test_simulated_files_hold_the_measurements_and_the_truth(tmp_path):
    simulate(tmp_path, times=30, seed=3)
    plasma, machine = default_plasma(), read_machine(tmp_path / "machine.toml")
    shot = read_shot(tmp_path / "shot.csv", machine)
    assert shot.values.shape == (30, 54)
    np.testing.assert_allclose(shot.values, measure(plasma, machine, shot.time, 3), rtol=1e-6)
    t, x, y, density = np.loadtxt(tmp_path / "truth.csv", delimiter=",", skiprows=1).T
    assert len(set(t)) == 10
    assert set(t) <= set(shot.time)
    assert density.min() > 0.05 * plasma.peak
    np.testing.assert_allclose(density, plasma.density(x, y, t), rtol=1e-6)


def test_a_small_emission_machine_with_unknown_noise_can_be_simulated(tmp_path):
    chord = '{ name = "a, b", start = [-0.1, 0], end = [0.1, 0], gain = 2 }'
    simulate(tmp_path, machine=f"wall_radius = 0.1\nemission.chords = [{chord}]", times=5)
    machine = read_machine(tmp_path / "machine.toml")
    shot = read_shot(tmp_path / "shot.csv", machine)
    exact = 2 * line_integrals(default_plasma(0.1), machine.emission.segments(0.1), shot.time)
    np.testing.assert_allclose(shot.values, exact, atol=0.05 * exact.max())


def test_rerunning_is_harmless_and_other_files_are_never_overwritten(tmp_path):
    simulate(tmp_path, times=5)
    simulate(tmp_path, times=5)
    (tmp_path / "machine.toml").unlink()
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(InputError, match=r"shot\.csv exists with other content"):
        simulate(tmp_path, times=5, seed=1)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    with pytest.raises(InputError, match="cannot write"):
        simulate(tmp_path / "shot.csv", times=5)


@pytest.mark.parametrize(
    ("key", "value"), [("times", 1), ("times", 10**9), ("interval", 0.0), ("seed", -1)]
)
def test_bad_settings_are_refused(tmp_path, key, value):
    with pytest.raises(InputError, match=f"{key} is {value}"):
        simulate(tmp_path, **{key: value})


def harmonic(plasma, n, t):
    """The mean over the section of a·exp(iφ), from the density alone."""
    r, theta = np.linspace(0, 1.5, 600)[:, None], np.arange(32) * np.pi / 16
    density = plasma.density(r * np.cos(theta), r * np.sin(theta), t)
    return 2 * np.sum(r * density * np.exp(1j * n * theta)) / np.sum(r * density)


def inventory(plasma, t):
    axis = np.linspace(-1.2, 1.2, 121)
    return plasma.density(axis, axis[:, None], t).sum()


@pytest.mark.parametrize("radius", [None, 0.9])
def test_a_mode_grows_chirps_and_dies(radius):
    mode = Mode(2, 0.2, 3e4, start=1e-4, stop=4e-4, growth=1e5, chirp=-5e7, radius=radius)
    plasma = Plasma("hollow", modes=(mode,))
    times = [0, 1e-5, 1e-4, 2.5e-4, 2.501e-4, 4e-4, 6e-4]
    early, later, start, full, just_after, stop, gone = (harmonic(plasma, 2, t) for t in times)
    assert np.log(abs(later / early)) / 1e-5 == pytest.approx(1e5, rel=1e-3)
    np.testing.assert_allclose(np.abs([start, full, stop, gone]), [0.1, 0.2, 0.1, 0], atol=1e-4)
    assert np.angle(just_after / full) / (2 * np.pi * 1e-7) == pytest.approx(22.5e3, rel=1e-3)


def test_modes_that_follow_one_another_may_each_be_deep():
    first, second = Mode(2, 0.4, 3e4, stop=1e-4), Mode(3, 0.4, 3e4, start=4e-4)
    Plasma(modes=(first, second))
    with pytest.raises(InputError, match="negative"):
        Plasma(modes=(replace(first, stop=9e-4), second))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n": 0}, "whole number"),
        ({"amplitude": np.nan}, "finite"),
        ({"growth": 1e4}, "needs a start"),
        ({"start": 2.0, "stop": 1.0}, "after start"),
        ({"start": 1.0, "frequency": 0}, "needs a growth"),
    ],
)
def test_impossible_modes_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        Mode(**{"n": 2, "amplitude": 0.1, "frequency": 1e4} | settings)


def test_only_start_up_and_collapse_change_the_inventory():
    plasma = Plasma(breathing=(0.1, 0.37), startup=(1, 3), collapse=(6, 8, 0.8))
    shares = [inventory(plasma, t) / inventory(Plasma(), 0) for t in (0, 2, 3, 4, 5, 7, 9)]
    np.testing.assert_allclose(shares, [0, 0.5, 1, 1, 1, 0.6, 0.2], atol=1e-6)


def test_a_tilted_chord_crosses_a_leaning_column_at_their_relative_angle():
    chord = '{ name = "a", start = [-0.8, 0], end = [0.8, 0], tilt = 20 }'
    machine = parse_machine(
        f"wall_radius = 0.8\n[interferometer]\nnoise.constant = 1.0\nchords = [{chord}]"
    )
    plasma = Plasma("peaked", separatrix=0.2, tilt=(30, 0))
    across = plasma.peak * 0.2 * np.sqrt(np.pi / 2)
    exact = across * np.cos(np.radians(30)) / np.cos(np.radians(20 + 30))
    assert measure(plasma, machine, [0.0]).item() == pytest.approx(exact)


def test_only_tilted_lines_see_along_the_axis():
    mode = Mode(2, 0.2, 3e4)
    straight = measure(Plasma(modes=(mode,)), MACHINE, [0.0])[0, :22]
    tilted = [line.tilt != 0 for lines in MACHINE.line_instruments for line in lines.lines]
    for column in (Plasma(modes=(mode,), length=0.5), Plasma(modes=(replace(mode, pitch=4),))):
        assert (measure(column, MACHINE, [0.0])[0, :22] != straight).tolist() == tilted


def test_a_gridded_simulation_is_measured_like_the_plasma_that_it_holds():
    source = Plasma(offset=(0.05, -0.1), tilt=(5, 0), collapse=(0, 4e-5, 0.5))
    x, y = np.linspace(-0.8, 0.8, 81), np.linspace(0.8, -0.8, 101)
    z, time = np.linspace(-0.3, 0.3, 7), np.linspace(0, 4e-5, 5)
    values = source.density(x, y[:, None], time[:, None, None, None], z[:, None, None])
    grid = Plasma.from_grid(values, x=x, y=y, z=z, time=time)
    later = np.r_[time, 1.0]
    expected, seen = (measure(plasma, MACHINE, later)[:, :14] for plasma in (source, grid))
    np.testing.assert_allclose(seen, expected, atol=0.004 * expected.max())
    assert grid.offset == pytest.approx(source.offset, abs=1e-3)
    assert grid.separatrix == pytest.approx(source.separatrix, rel=0.05)


def test_a_mode_added_to_a_grid_has_its_stated_amplitude():
    axis = np.linspace(-0.8, 0.8, 81)
    values = Plasma("hollow").density(axis, axis[:, None], 0)
    plasma = Plasma.from_grid(values, x=axis, y=axis, modes=(Mode(3, 0.1, 0, 0.4),))
    assert harmonic(plasma, 3, 0) == pytest.approx(0.1 * np.exp(0.4j), rel=0.01)


@pytest.mark.parametrize(
    ("values", "x", "message"),
    [
        (np.ones((3, 2)), [0, 1, 2], r"axes \(y, x\)"),
        (np.ones((2, 3)), [0, 2, 1], "in order"),
        (np.full((2, 3), np.nan), [0, 1, 2], "finite"),
    ],
)
def test_bad_grids_are_refused(values, x, message):
    with pytest.raises(InputError, match=message):
        Plasma.from_grid(values, x=x, y=[0, 1])


FRINGE = 5.149e18


@pytest.mark.parametrize(
    ("fault", "spoil"),
    [
        (Fault("jump", "chord07", -2, 1.5), lambda v: v - FRINGE * np.array([0, 0, 2, 2, 2])),
        (Fault("jump", "chord07", 1, 1, 2), lambda v: v + FRINGE * np.array([0, 0, 0.5, 1, 1])),
        (Fault("wrap", "chord07"), lambda v: (v + FRINGE / 2) % FRINGE - FRINGE / 2),
        (Fault("spike", "chord07", 0.5, 2.5), lambda v: v + v.max() * np.array([0, 0, 0, 0.5, 0])),
        (Fault("saturation", "chord07", 0.7), lambda v: np.minimum(v, 0.7 * v.max())),
        (Fault("gain", "chord07", 1.2), lambda v: 1.2 * v),
        (Fault("dead", "chord07", time=1, duration=2), lambda v: v * [1, 0, 0, 1, 1]),
    ],
)
def test_a_fault_spoils_its_own_channel_alone(fault, spoil):
    plasma, time = Plasma(startup=(0, 4)), np.arange(5.0)
    expected = measure(plasma, MACHINE, time)
    expected[:, 6] = spoil(expected[:, 6])
    np.testing.assert_allclose(measure(plasma, MACHINE, time, faults=[fault]), expected, atol=2e15)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (("melt", "chord01"), "Unknown fault"),
        (("jump", "chord01"), "give its time"),
        (("gain", "chord99"), "no such channel"),
        (("wrap", "beam1"), "only an interferometer"),
    ],
)
def test_impossible_faults_are_refused(fault, message):
    with pytest.raises(InputError, match=message):
        measure(Plasma(), MACHINE, [0.0], faults=[Fault(*fault)])


@given(st.integers(0, 2**32))
def test_random_plasmas_repeat_are_positive_and_fit_in_the_vessel(seed):
    plasma, axis = random_plasma(seed), np.linspace(-0.8, 0.8, 41)
    density = plasma.density(axis, axis[:, None], 1e-5)
    assert plasma == random_plasma(seed)
    assert density.min() >= 0
    assert density[np.hypot(axis, axis[:, None]) > 0.8].sum() < 0.01 * density.sum()


def test_a_typical_plasma_suits_the_instruments():
    typical = typical_plasma(MACHINE)
    assert (typical.peak, typical.separatrix) == pytest.approx((2.5e19, 0.37))
    chord = '{ name = "a", start = [-0.1, 0], end = [0.1, 0] }'
    text = f"wall_radius = 0.1\n[interferometer]\nwavelength = 2e-3\nchords = [{chord}]"
    small = parse_machine(text)
    assert 2 < measure(typical_plasma(small), small, [0.0]).item() / small.interferometer.fringe < 6


def test_a_shot_in_memory_reads_like_its_files(tmp_path):
    raw = preset().replace("wavelength = 433e-6", "wavelength = 433e-6\nscale = 7.0")
    simulate(tmp_path, machine=raw, times=5)
    machine = read_machine(tmp_path / "machine.toml")
    expected = measure(default_plasma(), MACHINE, 2e-6 * np.arange(5))
    for source in (tmp_path / "shot.csv", synthetic_shot(times=5)):
        np.testing.assert_allclose(read_shot(source, machine).values, expected, rtol=1e-6)
