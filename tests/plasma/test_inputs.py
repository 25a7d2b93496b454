"""From raw signals on their own clocks to the shot that is reconstructed."""

import math
import pickle
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from retrodict.errors import InputError
from retrodict.plasma import faults
from retrodict.plasma.inputs import read_inputs
from retrodict.plasma.machine import parse_machine
from retrodict.plasma.readers.traces import Trace
from retrodict.plasma.sampling_rate import TimeBase
from retrodict.plasma.shot import read_shot

MACHINE = """
wall_radius = 1
[interferometer]
wavelength = 433e-6
noise = { constant = 1e17 }
chords = [
  { name = "c1", start = [0, -1], end = [0, 1] },
  { name = "c2", start = [-1, 0], end = [1, 0] },
]
[shine_through]
cross_section = 1e-19
noise = { constant = 0.01 }
beams = [{ name = "s1", start = [-1, 0], end = [1, 0] }]
[magnetics]
noise = { constant = 1e-3 }
probes = [{ name = "b1", angle = 0 }]
"""
FRINGE = 5.1494421e18
TIME = 2e-6 * np.arange(400)
UNITS = {"c1": "m^-2", "c2": "m^-2", "s1": "", "b1": "T"}
LEVELS = {"c1": 1e19, "c2": 1e19, "s1": 0.5, "b1": 0.1}


def machine(top="", **keys):
    text = MACHINE
    for name, extra in keys.items():
        text = text.replace(f'"{name}",', f'"{name}", {extra},')
    return parse_machine(f"{top}\n{text}")


def wave(time, frequency=20e3):
    return 1 + 0.1 * np.sin(2 * np.pi * frequency * time)


def dataset(**signals):
    """Each signal as (time, numbers, unit), or else a wave in SI."""
    usual = {name: (TIME, LEVELS[name] * wave(TIME), unit) for name, unit in UNITS.items()}
    return xr.Dataset(
        {
            name: xr.DataArray(values, [(f"{name} clock", time, {"units": "s"})], None, None, units)
            for name, (time, values, unit) in (usual | signals).items()
            for units in [{"units": unit}]
        }
    )


@pytest.fixture
def unmended(monkeypatch):
    monkeypatch.setattr(faults, "mend", lambda shot, machine: shot)


def test_raw_volts_become_readings():
    on = (TIME > 2e-4) * wave(TIME)
    shot = read_shot(
        dataset(
            adc0=(TIME + 1e-4, 0.3 - 2 * on, "V"),
            adc1=(TIME, 0.2 + 4 * (TIME > 1e-4) * (1 - 0.5 * on), "V"),
        ),
        machine(
            c1='source = "adc0", unit = "fringes", scale = -0.5, baseline = [0, 1.9e-4], '
            "delay = 1e-4, saturation = [-1.88, 5]",
            s1='source = "adc1", baseline = [0, 9e-5], reference = [1.1e-4, 1.9e-4]',
        ),
    )
    expected = np.where(on < 1.09, FRINGE * on, np.nan)
    np.testing.assert_allclose(shot.values[:, 0], expected, rtol=1e-7, atol=1e5)
    np.testing.assert_allclose(shot.values[51:, 2], 1 - 0.5 * on[51:])


def test_a_baseline_that_wraps_to_and_fro_is_not_averaged_to_zero():
    phase = np.angle(np.exp(1j * (3.1 + 0.1 * (-1) ** np.arange(400))))
    shot = read_shot(dataset(c1=(TIME, phase, "rad")), machine(c1="baseline = [0, 1]"))
    turns = shot.values[:, 0] / FRINGE
    np.testing.assert_allclose(np.abs(turns - turns.round()), 0.1 / (2 * math.pi), rtol=1e-4)


def test_a_coil_is_integrated_without_a_shift_of_phase():
    rate = 2 * np.pi * 20e3
    coil = dataset(b1=(TIME, rate * np.cos(rate * TIME), "V"))
    shot = read_shot(coil, machine(b1='reads = "dB/dt", unit = "mT/s", scale = 2'))
    gain = (rate * 1e-6) / math.tan(rate * 1e-6)  # The trapezoid rule's
    np.testing.assert_allclose(shot.values[:, 3], 2e-3 * gain * np.sin(rate * TIME), atol=1e-12)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"c1": "baseline = [-2, -1]"}, "holds no sample: the signal runs from 0 to"),
        ({"c1": "baseline = [2, 1]"}, "'c1' baseline: .*the smaller first"),
        ({"c2": "delay = 1"}, "'c2' runs from -1 .*`time_unit` and `delay`"),
        ({"c1": 'unit = "rads"'}, "'c1': unknown unit 'rads'"),
        ({"c1": "sacle = 2"}, "Did you mean 'scale'"),
        ({"b1": 'reads = "dB/dt"'}, r"does not go with the unit \[T\]"),
        ({"s1": "baseline = [0, 1], reference = [0, 1]"}, "the beam is off or unsteady"),
        ({"s1": "reference = 0.01"}, "a transmitted fraction cannot be 50"),
        ({"top": 'time_base = "b2"'}, "not an enabled channel"),
    ],
)
def test_bad_settings_are_named(keys, message):
    with pytest.raises(InputError, match=message):
        read_shot(dataset(), machine(**keys))


def test_an_instruments_keys_are_defaults_for_its_channels():
    text = MACHINE.replace("chords", "passes = 2\ncalibration_sd = 0.05\nchords")
    chords = parse_machine(text.replace('"c2",', '"c2", passes = 1, wavelength = 866e-6,'))
    chords = chords.interferometer
    assert (chords.weights.tolist(), chords.calibration_sds.tolist()) == ([2, 1], [0.05, 0.05])
    assert (chords.fringes, chords.fringe) == (pytest.approx([FRINGE, FRINGE / 2]), None)


def test_a_calibrated_machine_forgets_the_digitiser_and_can_be_written():
    raw = machine('time_unit = "ms"', c1='source = "x", scale = 2, passes = 2', s1="reference = 3")
    assert raw.calibrated() == machine(c1="passes = 2")
    assert parse_machine(raw.to_toml()) == raw


OVERRIDES = """
[[override]]
shots = [10, 19]
interferometer = { scale = 2 }
channels.c2 = { enabled = false }
[[override]]
shots = 19
channels.C1 = { scale = 3 }
"""


@pytest.mark.parametrize(
    ("name", "scale", "count"),
    [("9", 1, 4), ("c2w_010", 2, 3), ("shot19_2024", 3, 3), ("run20", 1, 4)],
)
def test_overrides_follow_the_number_in_the_shots_name(name, scale, count):
    setup = pickle.loads(pickle.dumps(parse_machine(MACHINE + OVERRIDES)))
    shot = read_shot(dataset().assign_attrs(shot=name), setup)
    assert (shot.values[0, 0], len(shot.channels)) == (scale * 1e19, count)
    assert len(shot.notes) == scale - 1


def test_overrides_are_checked_at_once_and_never_guess_the_shot():
    for old, new, message in [
        ("channels.c2", "channels.c22", "no channel 'c22'. Did you mean 'c2'"),
        ("scale = 2", "scael = 2", r"shots \[10, 19\].*Did you mean 'scale'"),
        ("[10, 19]", "[19, 10]", r"\[first, last\]"),
        ("override", "overide", "Did you mean 'override'"),
    ]:
        with pytest.raises(InputError, match=message):
            parse_machine(MACHINE + OVERRIDES.replace(old, new))
    with pytest.raises(InputError, match="needs the shot's number"):
        read_shot(dataset().assign_attrs(shot="20240105_12"), parse_machine(MACHINE + OVERRIDES))


@pytest.mark.parametrize("step", [1e-7, 1.37e-7])
def test_averaging_down_keeps_slow_signals_and_does_not_alias_fast_ones(step):
    base, time = TimeBase(1e-7 * np.arange(4000), 1e6), step * np.arange(4000)
    assert base.factor == 10
    slow, fast = (base.resampled(Trace(time, wave(time, f))) for f in (100e3, 1.1e6))
    np.testing.assert_allclose(slow[10:-10], wave(base.time, 100e3)[10:-10], atol=1e-3)
    np.testing.assert_allclose(fast[10:-10], 1, atol=1e-3)
    gap = base.resampled(Trace(time, np.where(abs(time - 2e-4) < 4.7e-6, np.nan, 1)))
    np.testing.assert_array_equal(np.flatnonzero(np.isnan(gap)), range(196, 205))


@given(st.floats(0.2, 8), st.floats(-1, 1))
def test_any_clock_is_read_at_the_right_times_and_no_sample_counts_twice(ratio, offset):
    time = 2e-6 * (offset + ratio * np.arange(int(400 / ratio)))
    frequency = 50e3 / max(ratio, 1)
    values = TimeBase(TIME, 1e6).resampled(Trace(time, wave(time, frequency)))
    inner = np.isfinite(values) & (abs(TIME - TIME.mean()) < 3e-4)
    np.testing.assert_allclose(values[inner], wave(TIME[inner], frequency), atol=5e-4)
    assert abs(np.isfinite(values).sum() - min(len(time), 400)) <= 3
    assert np.isfinite(values).sum() <= len(time)


def test_nothing_leaks_across_a_break_in_time():
    time = np.r_[1e-7 * np.arange(100), 1 + 1e-7 * np.arange(100)]
    values = TimeBase(time, 1e6).resampled(Trace(time, time.round()))
    np.testing.assert_allclose(values, np.repeat([0, 1], 10), atol=1e-12)


def test_each_channels_stated_noise_follows_its_own_averaging(unmended):
    rng, signals = np.random.default_rng(0), {}
    noises = {"c1": 1e17, "c2": 1e17, "s1": 0.01, "b1": 1e-3}
    for name, step in {"c1": 2.5e-7, "c2": 5e-7, "s1": 3.3e-6, "b1": 1e-7}.items():
        time = np.arange(0, 4e-3, step)
        signals[name] = time, rng.normal(LEVELS[name], noises[name], len(time)), UNITS[name]
    cutter = read_inputs(dataset(**signals), machine())
    stated = np.hstack([part.noise_terms()[0] for part in cutter.machine.instruments])
    stated /= np.sqrt(cutter.averaged)
    np.testing.assert_allclose(stated, list(noises.values()) / np.sqrt([4, 2, 1, 10]), rtol=1e-6)
    # The filter's shoulder removes a further 3%; 4 standard errors of 1,200 samples are 8%.
    np.testing.assert_allclose(np.nanstd(cutter.shot.values, axis=0), stated, rtol=0.11)
    assert len(signals["s1"][0]) - np.isfinite(cutter.shot.values[:, 2]).sum() in (0, 1)
    assert "s1: sampled 13.2 times slower" in " ".join(cutter.shot.notes)


FAST = 2e-7 * np.arange(4000)


def notes_of(names, signal, **options):
    noisy = np.random.default_rng(0).normal(signal, 0.005)
    signals = {name: (FAST, noisy * LEVELS[name], UNITS[name]) for name in names}
    shot = read_inputs(dataset(**signals), machine(), **options).shot
    return [note for note in shot.notes if "too fast" in note]


@pytest.mark.parametrize(
    ("names", "frequency", "words"),
    [
        (["b1"], 375e3, "b1: .* near 375 kHz.*up to 250 kHz.*to 125 kHz"),
        (UNITS, 875e3, "c1 and 3 more: .* near 875 kHz.*500 kHz.*missing"),
    ],
    ids=["a faster instrument", "averaging down"],
)
def test_a_wave_that_is_too_fast_for_the_time_base_is_named(unmended, names, frequency, words):
    signal = wave(FAST) + 0.2 * (FAST > 5e-4) * (wave(FAST, frequency) - 1)
    (note,) = notes_of(names, signal)
    assert re.match(words, note)
    assert not notes_of(names, signal, stop=4.9e-4)


@pytest.mark.parametrize(
    "signal",
    [
        wave(FAST, 240e3),
        1.0 * (FAST > 3e-4),
        np.random.default_rng(1).normal(0, 0.1, 4000).cumsum(),
    ],
    ids=["a slower wave", "a step", "turbulence"],
)
def test_no_wave_is_made_of_other_fast_changes(unmended, signal):
    assert not notes_of(["b1"], signal)


def test_a_table_of_mixed_rates_follows_the_interferometer_unless_told(tmp_path, unmended):
    table = pd.DataFrame({f"{name} [{UNITS[name]}]": LEVELS[name] * wave(TIME) for name in UNITS})
    table.iloc[np.arange(400) % 4 > 0, :2] = np.nan
    table.set_index(pd.Index(TIME, name="time [s]")).to_csv(tmp_path / "shot.csv")
    np.testing.assert_array_equal(
        read_inputs(tmp_path / "shot.csv", machine()).shot.time, TIME[::4]
    )
    shot = read_inputs(tmp_path / "shot.csv", machine('time_base = "s1"')).shot
    np.testing.assert_array_equal(shot.values, table)


@pytest.mark.parametrize("offset", [0, 0.3, 0.5])
def test_a_jump_is_seen_sharp_and_repaired_before_any_filter(monkeypatch, offset):
    time = TIME + 2e-6 * offset
    jumping = 1e19 * wave(time) + FRINGE * (np.arange(400) > 200)

    def mend(shot, machine):
        steps = np.diff(shot.values[:, 1], prepend=np.nan)
        assert np.count_nonzero(abs(steps) > 0.1 * FRINGE) == 1
        offsets = FRINGE * np.cumsum(steps > 0.9 * FRINGE)
        return replace(shot, values=shot.values - np.outer(offsets, [0, 1, 0, 0]))

    monkeypatch.setattr(faults, "mend", mend)
    setup = machine("prior.max_rate = 2.5e5")
    shot = read_inputs(dataset(c2=(time, jumping, "m^-2")), setup).shot
    np.testing.assert_allclose(shot.values[10:-10, 1], 1e19 * wave(shot.time)[10:-10], rtol=1e-3)
    np.testing.assert_allclose((shot.raw - shot.values)[120:, 1], FRINGE)


def test_a_wrapped_chord_that_is_faster_than_the_time_base_is_unwrapped_whole(monkeypatch):
    time = 1e-6 * np.arange(300)
    density = 1e19 * wave(time)

    def mend(shot, machine):
        assert np.ptp(shot.values[:150, 1]) > 0.9 * FRINGE
        values = shot.values.copy()
        values[:, 1] += FRINGE * np.round((1e19 - values[:, 1]) / FRINGE)
        return replace(shot, values=values)

    monkeypatch.setattr(faults, "mend", mend)
    shot = read_inputs(dataset(c2=(time, density % FRINGE, "m^-2")), machine()).shot
    np.testing.assert_allclose(shot.values[10:140, 1], density[20:280:2], rtol=1e-3)


def test_a_stretch_is_cut_from_the_whole_and_a_held_out_chord_stays_hidden(unmended):
    setup = machine("prior.max_rate = 2.5e5")
    whole = read_inputs(dataset(), setup).shot
    part = read_inputs(dataset(), setup, start=1e-4, stop=2e-4, hold_out="C2").shot
    np.testing.assert_array_equal(part.time, whole.time[25:51])
    np.testing.assert_array_equal(part.raw, whole.values[25:51])
    assert part.held_out == ("c2",)
    np.testing.assert_array_equal(np.isnan(part.values), [[False, True, False, False]] * 26)


def test_a_stretch_without_readings_is_refused(unmended):
    shot = dataset().map(lambda trace: trace.where(np.arange(trace.size) < 200), keep_attrs=True)
    with pytest.raises(InputError, match=r"no chord or beam has a reading to fit from 0\.0005 to"):
        read_inputs(shot, machine(), start=5e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"start": 0.5}, "holds 0 times.*runs from 0 to 0.000798 s"),
        ({"start": 2e-4, "stop": 1e-4}, "holds 0 times"),
        ({"stop": "1 ms"}, "stop: received '1 ms'"),
        ({"hold_out": ["c22"]}, "Did you mean 'c2'"),
        ({"hold_out": ["b1"]}, "not a chord or beam"),
        ({"hold_out": ["c1", "c2", "s1"]}, "leaves no chord or beam"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        read_inputs(dataset(), machine(), **options)
