"""Faults are found and mended, and what the plasma does is left alone."""

from dataclasses import replace

import fringes
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from retrodict.errors import InputError
from retrodict.plasma import repair_fringes
from retrodict.plasma.faults import mend
from retrodict.plasma.faults.evidence import GRID
from retrodict.plasma.faults.offsets import _smooth
from retrodict.plasma.inputs import read_inputs
from retrodict.plasma.machine import parse_machine
from retrodict.plasma.shot import Shot
from retrodict.plasma.synthetic import Fault, Mode, Plasma, default_plasma, preset, shot_of
from retrodict.plasma.synthetic.readings import measure

STEP = 2e-6
MACHINE = parse_machine(preset(magnetics=False))
CHORDS_ALONE = parse_machine(preset(magnetics=False, shine_through=False))
CHORDS, FRINGE = MACHINE.interferometer.names, MACHINE.interferometer.fringe
PLASMA = default_plasma()
STARTING = replace(PLASMA, startup=(20 * STEP, 50 * STEP))
COLLAPSING = replace(PLASMA, collapse=(70 * STEP, 76 * STEP, 0.6))
WRAPS = [Fault("wrap", chord) for chord in CHORDS]


def jump(chord, size, sample, ramp=0):
    """A slip whose first spoilt sample is `sample`."""
    return Fault("jump", CHORDS[chord], size, (sample - 0.5) * STEP, ramp * STEP)


def shots(faults, plasma=PLASMA, machine=MACHINE, times=120):
    """The same readings without the faults and with them."""
    return [shot_of(plasma, machine, times=times, faults=spoilt) for spoilt in ([], faults)]


def assert_restored(values, clean, left_out):
    error = (values - clean.values[:, : values.shape[1]])[:, : len(CHORDS)] / FRINGE
    assert np.nanmax(np.abs(error)) < 0.15
    assert np.isnan(values).sum() <= left_out


def traces(faults, **options):
    clean, shot = shots(faults, **options)
    return clean, shot.values[:, : len(CHORDS)]


@pytest.mark.parametrize(
    ("plasma", "faults"),
    [
        (PLASMA, [jump(4, 1, 40), jump(9, -3, 80, ramp=9), jump(4, -1, 100)]),
        (PLASMA, [jump(5, -1, 60, ramp=4), jump(6, -1, 60, ramp=4), jump(7, -1, 60, ramp=4)]),
        (COLLAPSING, [jump(6, 1, 73), jump(2, -2, 70, ramp=6)]),
        (Plasma(modes=(Mode(2, 0.45, 110e3),)), [jump(3, 1, 14), jump(10, -1, 60, ramp=7)]),
        (PLASMA, [jump(chord, 1, 50) for chord in range(14)]),
    ],
    ids=["steps and ramps", "neighbours", "collapse", "strong mode", "every chord"],
)
def test_jumps_are_repaired_and_listed(plasma, faults):
    clean, shot = shots(faults, plasma)
    mended = mend(shot, MACHINE)
    assert len(mended.jumps) == len(faults)
    for fault in faults:
        timely = mended.jumps.time.between(fault.time - STEP, fault.time + fault.duration + STEP)
        (row,) = mended.jumps[timely & (mended.jumps.chord == fault.channel)].itertuples()
        assert row.fringes == fault.size
        assert 0.95 < row.probability <= 1
    assert set(mended.faults.kind) <= {"ramp"}
    assert_restored(mended.values, clean, left_out=45)
    assert np.array_equal(mended.raw, shot.values)


def with_pellet(shot):
    since = np.arange(len(shot.time)) - 60
    lump = np.outer((since >= 0) * np.exp(-since / 40), np.exp(-((np.arange(14) - 5) ** 2) / 2))
    return replace(shot, values=shot.values + FRINGE * lump)


@pytest.mark.parametrize(
    ("plasma", "change"),
    [
        (replace(STARTING, collapse=(90 * STEP, 91 * STEP, 1.0)), replace),
        (Plasma("hollow", modes=(Mode(3, 0.4, 170e3, start=60 * STEP),)), replace),
        (Plasma("double-humped", modes=(Mode(2, 0.2, 0.0),)), replace),
        (PLASMA, with_pellet),
    ],
    ids=["sudden collapse", "fast mode", "locked mode", "pellet of one fringe"],
)
def test_what_the_plasma_does_is_left_alone(plasma, change):
    shot = change(shot_of(plasma, CHORDS_ALONE, times=120))
    mended = mend(shot, CHORDS_ALONE)
    assert mended.jumps.empty
    assert mended.faults.empty
    assert np.array_equal(mended.values, shot.values)


def test_steps_are_found_wherever_they_fall_in_a_long_shot():
    samples = 190 + 53 * np.arange(14)
    shot = shots([jump(chord, 1, sample) for chord, sample in enumerate(samples)], times=1000)[1]
    mended = mend(shot, MACHINE)
    assert np.array_equal(mended.jumps.time, shot.time[samples])
    assert mended.faults.empty


def test_a_ramp_of_many_samples_is_found_in_averaged_traces():
    clean, shot = shots([jump(8, 2, 300, ramp=70)], times=800)
    mended = mend(shot, MACHINE)
    assert list(mended.jumps.fringes) == [2]
    assert_restored(mended.values, clean, left_out=130)


def test_a_slip_while_the_chord_is_missing_is_repaired():
    clean, shot = shots([jump(6, -1, 60)])
    shot.values[40:80, 6] = np.nan
    mended = mend(shot, MACHINE)
    assert list(mended.jumps.fringes) == [-1]
    assert_restored(mended.values, clean, left_out=40)


def in_bursts(faults=()):
    """Four bursts of 40 samples, in each of which the plasma is another. As `shots` gives them."""
    plasmas = PLASMA, Plasma("hollow", offset=(0.1, 0)), Plasma(peak=0.4 * PLASMA.peak), PLASMA
    time = STEP * (500 * np.arange(4)[:, None] + np.arange(40))
    parts = [measure(plasmas[k], CHORDS_ALONE, time[k], seed=k) for k in range(4)]
    clean, shot = (Shot(time.ravel(), np.vstack(parts), CHORDS) for _ in range(2))
    for fault in faults:
        fault.apply(CHORDS_ALONE, shot.time, shot.values)
    return clean, shot


def test_what_the_plasma_does_between_bursts_is_left_alone():
    for seed in (2, 3, 12, 21, 24):  # Taken as unbroken, these would be wrapped, slipped or spiky.
        assert fringes.clean_bursts(seed) == {"shots": 1, "with jumps": 0}
    shot, _ = in_bursts()
    table = pd.DataFrame(shot.values, pd.to_timedelta(shot.time, "s"))
    assert repair_fringes(table, FRINGE)[1].empty


def test_jumps_in_bursts_and_between_them_are_repaired():
    clean, shot = in_bursts([jump(6, 2, 300), jump(6, -1, 520), jump(3, 1, 1015, ramp=3)])
    shot.values[80:120, 9] = np.nan
    shot.values[120:, 9] -= FRINGE
    mended = mend(shot, CHORDS_ALONE)
    assert list(mended.jumps.chord) == [CHORDS[chord] for chord in (6, 6, 3, 9)]
    assert list(mended.jumps.fringes) == [2, -1, 1, -1]
    assert list(mended.jumps.time[:2]) == list(shot.time[[40, 60]])
    assert_restored(mended.values, clean, left_out=55)


def test_a_step_of_no_whole_count_is_left_out_and_not_rounded():
    mended = mend(shots([jump(6, 1.45, 70)])[1], MACHINE)
    assert mended.jumps.empty
    ((channel, kind, start, stop, trust),) = mended.faults.itertuples(index=False)
    assert (channel, kind, round(start / STEP), round(stop / STEP)) == (
        CHORDS[6],
        "doubtful",
        70,
        119,
    )
    assert trust < 0.05
    assert np.array_equal(np.flatnonzero(np.isnan(mended.values[:, 6])), np.arange(70, 120))


def test_a_drift_too_slow_to_place_is_exposed_by_the_baseline():
    plasma = replace(STARTING, collapse=(330 * STEP, 350 * STEP, 1.0))
    mended = mend(shots([jump(6, 1, 30, ramp=310)], plasma, times=400)[1], MACHINE)
    assert np.isnan(mended.values[120:250, 6]).all()
    assert set(mended.faults.channel) == {CHORDS[6]}


def test_a_count_that_is_wrong_before_the_plasma_is_reset():
    clean, shot = shots([jump(3, 2, -5)], STARTING)
    mended = mend(shot, MACHINE)
    assert mended.jumps[["time", "fringes"]].to_numpy().tolist() == [[0, 2]]
    assert_restored(mended.values, clean, left_out=0)


@pytest.mark.parametrize("plasma", [STARTING, PLASMA], ids=["from the dark", "by the profile"])
def test_wrapped_phase_is_unwrapped(plasma):
    clean, shot = shots(WRAPS, plasma)
    mended = mend(shot, MACHINE)
    assert set(mended.faults.kind) == {"wrapped"}
    assert_restored(mended.values, clean, left_out=0)


def test_wrapped_phase_whose_count_cannot_be_known_is_refused():
    machine = CHORDS_ALONE.interferometer.model_copy(
        update={"chords": CHORDS_ALONE.interferometer.chords[5:8]}
    )
    machine = CHORDS_ALONE.model_copy(update={"interferometer": machine})
    with pytest.raises(InputError, match=r"phase is wrapped.*from before the plasma"):
        mend(shot_of(PLASMA, machine, faults=WRAPS[5:8]), machine)


@pytest.mark.parametrize(
    ("fault", "most"),
    [
        (Fault("spike", "chord05", 0.3, 49.5 * STEP, 2 * STEP), 2),
        (Fault("spike", "beam2", -0.5, 49.5 * STEP), 1),
        (Fault("saturation", "chord04", 0.85), 110),
        (Fault("dead", "chord07", 0, 49.5 * STEP, 6 * STEP), 6),
        (Fault("gain", "chord09", 0.75), 120),
    ],
    ids=lambda value: getattr(value, "kind", ""),
)
def test_other_faults_are_left_out_and_listed(fault, most):
    clean, shot = shots([fault])
    mended = mend(shot, MACHINE)
    assert mended.jumps.empty
    assert set(zip(mended.faults.channel, mended.faults.kind, strict=True)) == {
        (fault.channel, fault.kind.replace("dead", "dropout"))
    }
    assert np.isnan(mended.values[shot.values != clean.values]).all()
    assert np.isnan(mended.values).sum() <= most
    if fault.kind == "gain":
        assert mended.faults["size"][0] == pytest.approx(fault.size, abs=0.06)


def test_a_frozen_channel_is_left_out_but_coarse_readings_are_not():
    shot = shot_of(PLASMA, MACHINE, times=120)
    coarse = replace(shot, values=shot.values.copy())
    coarse.values[:, :14] = np.round(coarse.values[:, :14] / FRINGE * 8) * FRINGE / 8
    assert mend(coarse, MACHINE).faults.empty
    shot.values[50:62, 4] = shot.values[50, 4]
    assert mend(shot, MACHINE).faults.kind.tolist() == ["frozen"]


@settings(max_examples=12)
@given(st.integers(2, 45), st.integers(0, 10**6), st.sampled_from([0, 0.1, 0.9]))
def test_short_and_patchy_shots_come_through_unchanged(times, seed, missing):
    shot = shot_of(PLASMA, MACHINE, times=times, seed=seed)
    shot.values[np.random.default_rng(seed).random(shot.values.shape) < missing] = np.nan
    assert np.array_equal(mend(shot, MACHINE).values, shot.values, equal_nan=True)


def test_the_chain_of_offsets_agrees_with_enumeration():
    rng, near = np.random.default_rng(0), np.abs(GRID) <= 0.125
    kernels, evidence = rng.random((2, 2, len(GRID)))
    kernels *= near
    first, second = np.ix_(*[np.flatnonzero(near)] * 2)
    total = first + second - len(GRID) // 2
    joint = kernels[0][first] * evidence[0][first] * kernels[1][second] * evidence[1][total]
    joint /= joint.sum()
    states, steps = _smooth(list(kernels), list(evidence))
    assert states[0][near] == pytest.approx(joint.sum(axis=1))
    assert steps[1][near] == pytest.approx(joint.sum(axis=0))
    assert states[1] == pytest.approx(np.bincount(total.ravel(), joint.ravel(), len(GRID)))


def test_traces_come_back_in_the_form_they_came_in():
    clean, values = traces([jump(4, -2, 70)], times=100)
    table = pd.DataFrame(values, pd.Index(clean.time, name="time"), CHORDS)
    array = xr.DataArray(table.T, dims=("chord", "time"), attrs={"units": "m^-2"})
    for given_as, as_array in [
        (table, np.asarray),
        (table.rename_axis("Time [s]").reset_index(), lambda table: table.to_numpy()[:, 1:]),
        (array, lambda array: array.to_numpy().T),
        (table.to_xarray(), lambda dataset: dataset.to_pandas().to_numpy()),
    ]:
        repaired, jumps = repair_fringes(given_as, FRINGE)
        assert type(repaired) is type(given_as)
        assert_restored(as_array(repaired), clean, left_out=0)
        assert np.array_equal(as_array(given_as), values)
        assert jumps.iloc[:, :3].to_numpy().tolist() == [[CHORDS[4], clean.time[70], -2]]


def test_a_lone_trace_is_repaired_through_a_strong_mode():
    rng, time = np.random.default_rng(0), np.arange(300)
    phase = 20 + 4 * np.sin(0.9 * time) + 0.1 * rng.standard_normal(300)
    repaired, jumps = repair_fringes(-(phase + 2 * np.pi * (time >= 130)), 2 * np.pi)
    assert repaired == pytest.approx(-phase)
    assert jumps.iloc[:, :3].to_numpy().tolist() == [[0, 130, -1]]


def test_without_a_fringe_the_offset_is_fitted():
    _, values = traces([jump(8, 1.37, 50)])
    (row,) = repair_fringes(values)[1].itertuples()
    assert (row.chord, row.fringes / FRINGE) == (8, pytest.approx(1.37, abs=0.1))


@pytest.mark.parametrize(
    ("given_as", "fringe", "message"),
    [
        (np.ones((3, 2)), None, "4 times or more"),
        (np.ones((14, 500)), None, "transpose"),
        (np.ones((9, 2)), -1, "positive number"),
        (np.ones((9, 2)), [1, 2, 3], "each of the 2 chords"),
        (pd.DataFrame({"time": [0, 2, 1, 3], "a": 1.0}), None, "do not rise"),
        (pd.DataFrame({"a": range(5), "note": "x"}), None, "numbers alone"),
        (xr.DataArray(np.ones((9, 2))), None, "over 'time'"),
    ],
)
def test_unusable_traces_are_refused(given_as, fringe, message):
    with pytest.raises(InputError, match=message):
        repair_fringes(given_as, fringe)


def read(shared_data, name):
    folder = shared_data / "plasma" / name
    return read_inputs(folder / "shot.csv", folder / "machine.toml").shot


def test_the_reference_shot_has_its_three_jumps(shared_data):
    shot = read(shared_data, "fringe-jumps")
    assert list(shot.jumps.chord) == ["fir05", "fir10", "fir08"]
    assert list(shot.jumps.fringes) == [1, -2, -1]
    first, second, third = np.searchsorted(shot.time, shot.jumps.time)
    assert (first, second) == (50, 110)
    assert 150 <= third < 158
    assert list(shot.faults.kind) == ["ramp"]
    assert np.isnan(shot.values[150:157, 7]).all()


@pytest.mark.parametrize("name", ["rotating", "rotating-interferometer-only", "isttok"])
def test_nothing_is_removed_from_the_sound_reference_shots(shared_data, name):
    shot = read(shared_data, name)
    assert shot.jumps.empty
    assert shot.faults.empty


@pytest.mark.parametrize("number", [86507, 86508, 86512, 86516])
def test_the_one_real_jump_of_h1_is_found(shared_data, number):
    measured = pd.read_csv(shared_data / "plasma" / "h1" / f"{number}.csv")
    repaired, jumps = repair_fringes(measured)
    if number == 86508:
        (row,) = jumps.itertuples()
        assert (row.chord, row.fringes) == ("ne_17", pytest.approx(-2.17, abs=0.1))
        assert 0.05605 <= row.time <= 0.05645
        assert repaired.ne_17.isna().sum() < 40
        assert abs(repaired.ne_17.iloc[-50:].mean()) < 0.1
        repaired["ne_17"] = measured.ne_17
    else:
        assert jumps.empty
    assert repaired.equals(measured)
