"""Events, and the summary's words for them, from posteriors that are constructed to hold them."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from retrodict.plasma.campaigns.findings import findings

INTERVAL = 2e-6


def set_mode(piece, n, amplitude, frequency, draws=slice(None)):
    piece["mode_amplitude"][:, draws, n - 1] = amplitude
    piece["mode_frequency"][:, draws, n - 1] = frequency


def set_level(piece, samples, core, level):
    """Scale the inventory and the chords' fit by `level(samples)`."""
    piece["inventory"][..., 0] *= level(samples)
    piece["fit"][:, :14] *= level(core[:, None])


def circling(radius, frequency, core):
    angle = 2 * np.pi * frequency * INTERVAL * core
    return radius * np.column_stack([np.cos(angle), np.sin(angle)])


def only(events):
    assert len(events) == 1, events
    return events.iloc[0]


def test_an_idle_plasma_has_no_events(constructed):
    rec = constructed().finish()
    assert rec.events.empty
    assert list(rec.events) == [
        *("kind", "mode", "start", "stop", "probability", "amplitude", "frequency", "ambiguity")
    ]
    assert "No mode passes an amplitude of 0.02" in rec.summary()
    assert "or above 250 kHz" in rec.summary()
    assert "Frequencies" not in rec.summary()


def test_a_burst_has_its_times_size_and_frequency_and_grows_and_collapses(constructed):
    def story(piece, samples, _, rng):
        set_mode(piece, 3, np.where((samples >= 60) & (samples <= 170), 0.12, 0.001), -4e4)

    rec = constructed(story).finish()
    growth, mode, collapse = rec.events.itertuples(index=False)
    assert mode == pytest.approx(("mode", 3, 60 * INTERVAL, 170 * INTERVAL, 1, 0.12, -4e4, ""))
    assert growth[:6] == pytest.approx(("growth", 3, 59 * INTERVAL, 60 * INTERVAL, 1, 0.119))
    assert collapse[:4] == pytest.approx(("collapse", 3, 170 * INTERVAL, 171 * INTERVAL))
    assert "n = 3 is present from 0.12 to 0.34 ms, with amplitude 0.12, at -40 kHz" in rec.summary()
    assert rec.summary().count("assume that nothing is faster than 250 kHz") == 1
    assert list(rec.isel(time=100).events["kind"]) == ["mode"]
    assert rec.isel(time=[5, 200]).events.empty


@pytest.mark.parametrize(("frequency", "kinds"), [(6e4, ["growth", "wobble"]), (5e3, ["wobble"])])
def test_a_mode_1_grows_only_if_the_centre_cannot_stand_in_for_it(constructed, frequency, kinds):
    def story(piece, samples, *_):
        set_mode(piece, 1, np.where(samples > 20, 0.12, 0.001), frequency)

    assert list(constructed(story, times=48).finish().events["kind"]) == kinds


def test_the_probability_is_that_of_passing_the_threshold(constructed):
    def story(piece, *_):
        set_mode(piece, 2, np.linspace(0.0402, 0.1198, 200), 3e4)

    rec = constructed(story, times=24, prior="event_threshold = 0.06").finish()
    assert only(rec.events).probability == 0.75
    assert constructed(story, prior="event_threshold = 0.2").finish().events.empty


def test_a_mode_that_only_the_prior_allows_is_no_event(constructed):
    def story(piece, _, core, rng):
        piece["mode_amplitude"][:, :150] = 0.05
        piece["mode_frequency"][..., 0] = rng.normal(0, 1e3, 200)  # A shift along the chords.

    assert constructed(story).finish().events.empty


@pytest.mark.parametrize(
    ("frequency", "ambiguity"),
    [
        (np.tile([3e4, -3e4], 100), "direction"),
        (24e4, "aliasing"),
        (100.0, "standing"),
        (np.linspace(1e4, 25e4, 200), "frequency"),
    ],
)
def test_doubts_of_the_frequency_are_named(constructed, frequency, ambiguity):
    rec = constructed(lambda piece, *_: set_mode(piece, 2, 0.1, frequency), times=24).finish()
    assert only(rec.events).ambiguity == ambiguity


def test_two_mode_numbers_that_fit_are_both_shown(constructed):
    def story(piece, *_):
        set_mode(piece, 2, 0.1, 3e4, slice(140))
        set_mode(piece, 4, 0.1, 3e4, slice(140, None))

    events = constructed(story, times=24).finish().events
    assert list(events["mode"]) == [2, 4]
    np.testing.assert_allclose(events["probability"], [0.7, 0.3], rtol=1e-6)
    np.testing.assert_allclose(events["amplitude"], 0.1, rtol=1e-6)
    assert set(events["ambiguity"]) == {"mode number"}


@pytest.mark.parametrize("frequency", [-3e3, 6e3])
def test_a_moving_centre_and_a_slow_mode_1_are_one_wobble(constructed, frequency):
    def story(piece, _, core, rng):
        piece["centroid"] += 0.05 + circling(0.02, frequency, core)
        set_mode(piece, 1, 0.04, frequency / 2)

    wobble = only(constructed(story, times=480).finish().events)
    assert (wobble.kind, wobble["mode"], wobble.ambiguity) == ("wobble", 1, "")
    assert wobble.frequency == pytest.approx(frequency, rel=0.02)
    assert wobble.amplitude == pytest.approx(0.1, rel=0.2)


def test_slanted_chords_see_a_wobble_from_one_side(constructed):
    along = np.array([0.6, 0.8])

    def story(piece, _, core, rng):
        path = circling(0.02, 4e3, core)
        piece["centroid"] += path - np.outer(path @ along + rng.normal(0, 0.02), along)
        piece["centroid_covariance"] += 0.05**2 * np.outer(along, along)

    rec = constructed(story).finish()
    assert only(rec.events).ambiguity == "direction, position along the chords"
    assert abs(only(rec.events).frequency) == pytest.approx(4e3, rel=0.03)
    assert "position along the chords" in rec.summary()


def test_a_short_arc_is_given_no_frequency(constructed):
    def story(piece, _, core, rng):
        piece["centroid"] += circling(0.02, 2e3, core)

    rec = constructed(story, times=48).finish()
    assert only(rec.events).ambiguity == "drift"
    assert np.isnan(only(rec.events).frequency)
    assert "nan" not in rec.summary()


def test_a_few_lines_cannot_give_the_mode_number(constructed):
    def edit(shot):
        return replace(shot, values=np.where(np.arange(22) % 5, np.nan, shot.values))

    rec = constructed(lambda piece, *_: set_mode(piece, 2, 0.1, 3e4), times=24, edit=edit).finish()
    assert only(rec.events).ambiguity == "mode number"


def test_the_catalogue_takes_no_peak_from_times_without_readings(constructed):
    def edit(shot):
        return replace(shot, values=np.where(shot.time[:, None] > 95e-6, np.nan, shot.values))

    def story(piece, samples, core, rng):
        if core[0] >= 48:
            piece["misfit"][:] = np.nan
            piece["inventory"] *= 1 + 2 * (samples >= 56)[..., None]
            piece["centre"] += 0.1 * (samples >= 56)[..., None]

    row = findings(constructed(story, times=72, edit=edit).finish())["row"]
    assert row["peak_inventory"] == pytest.approx(1e19, rel=0.01)
    assert row["peak_displacement"] < 1e-3


def test_an_irregular_path_has_no_settled_frequency(constructed):
    def story(piece, _, core, rng):
        piece["centroid"] += rng.normal(0, 0.02, 2)

    assert only(constructed(story, draws=20).finish().events).ambiguity == "frequency"


def test_a_noisy_centroid_is_no_wobble(constructed):
    def story(piece, _, core, rng):
        piece["centroid"] += rng.normal(0, 0.01, 2)
        piece["centroid_covariance"] += 0.01**2 * np.eye(2)

    assert constructed(story, times=960, draws=20).finish().events.empty


def test_a_harmonic_of_a_wobble_says_so(constructed):
    def story(piece, *_):
        for n, amplitude, frequency in (1, 0.2, 3e4), (2, 0.03, 6e4), (3, 0.03, 5e4):
            set_mode(piece, n, amplitude, frequency)

    rec = constructed(story, times=48).finish()
    assert list(rec.events["kind"]) == ["wobble", "mode", "mode"]
    assert list(rec.events["ambiguity"]) == ["", "harmonic", ""]
    assert "may be a harmonic" in rec.summary()


def test_a_collapse_is_found_across_a_misfit_and_nothing_is_invented_in_or_after_it(constructed):
    def story(piece, samples, core, rng):
        set_level(piece, samples, core, lambda at: np.interp(at, [100, 115], [1, 0.01]))
        piece["fits"] &= core[0] != 96
        if core[0] >= 96:
            set_mode(piece, 2, 0.3, 3e4)
            piece["centroid"] += circling(0.1, 5e3, core)

    collapse, misfit = constructed(story).finish().events.itertuples(index=False)
    assert collapse[:4] == pytest.approx(("collapse", 0, 95 * INTERVAL, 120 * INTERVAL))
    assert collapse.amplitude == pytest.approx(0.99, abs=0.03)
    assert misfit[:4] == pytest.approx(("misfit", 0, 96 * INTERVAL, 119 * INTERVAL))


def test_a_slow_decay_is_not_sudden(constructed):
    def story(piece, samples, core, _):
        set_level(piece, samples, core, lambda at: 1 - at / 260)

    assert constructed(story).finish().events.empty


def test_a_step_that_no_line_shows_is_no_collapse(constructed):
    def story(piece, _, core, rng):
        piece["inventory"] /= 1 + (core[0] >= 48)

    assert constructed(story, times=96, draws=20).finish().events.empty


def test_noise_alone_holds_no_events(constructed):
    def story(piece, samples, core, _):
        set_mode(piece, 2, 0.3, 3e4)
        set_level(piece, samples, core, lambda at: 1 + (at > 100))
        piece["noise"] *= 100

    rec = constructed(story).finish()
    assert rec.events.empty
    assert "No plasma is seen" in rec.summary()


@pytest.mark.parametrize("quick", [False, True])
def test_unmixed_chains_are_marked_and_a_quick_look_is_approximate(constructed, quick):
    def story(piece, *_):
        set_mode(piece, 2, 0.1, 3e4)
        piece["mixed"][:] = False

    rec = constructed(story, times=48, quick=quick).finish()
    assert not rec.converged
    assert rec.approximate == quick
    if quick:
        assert only(rec.events).ambiguity == ""
        assert rec.summary().startswith("Approximate")
        assert "converged" not in rec.summary().lower()
    else:
        assert list(rec.events["kind"]) == ["unmixed", "mode"]
        assert rec.events["ambiguity"][1] == "unmixed chains"


def test_repairs_and_held_out_channels_are_reported(constructed):
    jumps = pd.DataFrame(
        {"chord": ["chord03"], "time": [1.23456789e-4], "fringes": [-2.0], "probability": [0.8]}
    )
    faults = pd.DataFrame(
        {"channel": [*"abcdefgh", "beam01"], "kind": ["wrapped"] * 8 + ["spike"]}
    ).assign(start=2e-5, stop=2e-5, size=np.nan)

    def edit(shot):
        values = shot.values.copy()
        values[:, 5:7] = np.nan
        held_out = shot.channels[5:7]
        return replace(shot, values=values, held_out=held_out, jumps=jumps, faults=faults)

    def story(piece, _, core, rng):
        piece["fit_sd"] = piece["noise"] * 0.75
        piece["fit"] += rng.normal(0, 1.25 * piece["noise"])
        piece["fit"][:, 6] *= 1.05

    rec = constructed(story, edit=edit, times=960, draws=20).finish()
    pd.testing.assert_frame_equal(rec.fringe_jumps, jumps)
    pd.testing.assert_frame_equal(rec.faults, faults)
    good, bad = rec.hold_out_check.itertuples()
    assert (good.channel, good.agrees, bad.agrees) == ("chord06", True, False)
    assert good.coverage == pytest.approx(0.9, abs=4 * np.sqrt(0.09 / 960))
    assert good.sigmas == pytest.approx(1, abs=4 / np.sqrt(2 * 960))
    for words in (
        "chord03 by -2 at 0.123457 ms (probability 0.80)",
        "left out: spike on beam01",
        "DISAGREES",
    ):
        assert words in rec.summary()


def holding_out(shot):
    values = shot.values.copy()
    values[:, 5] = np.nan
    return replace(shot, values=values, held_out=shot.channels[5:6])


@pytest.mark.parametrize(
    ("fit_sd", "lasting", "verdict"),
    [(2, 1, "It agrees."), (2, 1.85, "DOUBTFUL"), (0.2, 1.6, "DISAGREES"), (99, 0, "tests little")],
)
def test_a_held_out_chord_agrees_only_if_its_intervals_hold(constructed, fit_sd, lasting, verdict):
    """Sizes are in the noise's sd, and the `lasting` error in the whole prediction's."""

    def story(piece, _, core, rng):
        noise = piece["noise"][:, 5]
        piece["fit_sd"][:, 5] = fit_sd * noise
        piece["fit"][:, 5] += noise * rng.normal(lasting * np.hypot(1, fit_sd), 1, len(core))

    rec = constructed(story, edit=holding_out, draws=20).finish()
    (row,) = rec.hold_out_check.itertuples()
    assert row.sigmas < 2
    assert (row.agrees, row.disagrees) == (row.coverage > 0.8, verdict == "DISAGREES")
    assert verdict in rec.summary()


def test_times_without_plasma_do_not_vouch_for_a_held_out_chord(constructed):
    def story(piece, samples, core, _):
        piece["inventory"][..., 0] *= np.where(samples < 40, 1, 0.01)
        piece["fit"][:, 5] += 3 * piece["noise"][:, 5] * (core < 40)

    rec = constructed(story, edit=holding_out, draws=20).finish()
    assert rec.hold_out_check[["times", "disagrees"]].to_numpy().tolist() == [[40, True]]
    assert "no reading of the plasma" in rec.isel(time=slice(100, None)).summary()
