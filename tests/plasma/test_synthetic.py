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
    Mode,
    Plasma,
    default_plasma,
    line_integrals,
    measure,
    preset,
    simulate,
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
