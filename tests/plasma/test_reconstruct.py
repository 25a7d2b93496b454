"""Whole reconstructions, on default settings unless a test says otherwise."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
import seams

import retrodict as rd
from retrodict import plasma
from retrodict.plasma import Mode, Plasma, preset
from retrodict.plasma.synthetic import default_plasma


def reconstruct(folder, out=None, **options):
    out = out or folder / "run"
    return plasma.reconstruct(
        folder / "shot.csv", machine=folder / "machine.toml", out=out, **options
    )


def edit_shot(folder, change):
    shot = pd.read_csv(folder / "shot.csv")
    change(shot)
    shot.to_csv(folder / "shot.csv", index=False)


def error_and_coverage(rec, folder):
    truth = pd.read_csv(folder / "truth.csv").to_numpy()
    draws = np.hstack(
        [
            rec.sel(time=when, method="nearest").density(*truth[truth[:, 0] == when, 1:3].T)[:, 0]
            for when in np.unique(truth[:, 0])
        ]
    )
    low, high = np.quantile(draws, [0.05, 0.95], axis=0)
    error = np.sqrt(np.mean((draws.mean(axis=0) - truth[:, 3]) ** 2)) / truth[:, 3].max()
    return error, np.mean((low <= truth[:, 3]) & (truth[:, 3] <= high))


def test_three_instruments_give_the_density_and_the_signed_frequency(shared_data, tmp_path):
    folder = shared_data / "plasma/rotating"
    rec = reconstruct(folder, tmp_path)
    error, coverage = error_and_coverage(rec, folder)
    assert error < 0.03
    assert 0.8 < coverage < 0.99
    frequency = rec.mode_frequency.sel(mode=2)
    assert (abs(frequency.median("draw") + 28e3) < 2e3).all()
    assert ((frequency < 0).mean("draw") > 0.99).all()
    assert rec.converged
    assert rec.diagnostics["ess"].min() >= 500
    assert rec.diagnostics["rhat"].max() <= 1.05
    (mode,) = rec.events.query("kind == 'mode'").itertuples()
    assert (mode.mode, mode.ambiguity) == (2, "")
    assert mode.frequency == pytest.approx(-28e3, abs=2e3)


def test_parallel_chords_alone_show_both_directions_and_a_sliding_centre(shared_data, tmp_path):
    rec = reconstruct(shared_data / "plasma/rotating-interferometer-only", tmp_path)
    forward = rec.mode_frequency.sel(mode=2) > 0
    assert rec.converged
    assert (abs(forward.mean("draw") - 0.5) < 0.1).all()
    # A draw keeps its direction over a seam, as far as the two windows' shares agree.
    assert forward.astype(int).diff("time").astype(bool).mean("draw").max() < 0.1
    across, along = rec.centre.std("draw").T
    assert (along > 0.04).all()
    assert (across < 0.005).all()
    assert "direction is not settled" in rec.summary()
    assert list(rec.events.query("mode == 2")["ambiguity"]) == [
        "direction, position along the chords"
    ]


@pytest.mark.parametrize("dead", ["beam", "probe"])
def test_beams_place_the_centre_and_probes_settle_the_direction(tmp_path, dead):
    plasma.simulate(tmp_path, times=24)

    def unplug(shot):
        shot.loc[:, shot.columns.str.match(rf"{dead}\d")] = np.nan

    edit_shot(tmp_path, unplug)
    rec = reconstruct(tmp_path, ess=100)
    assert f"Left out as dead: {dead}" in rec.summary()
    along = rec.centre.sel(axis="y").std("draw").mean()
    if dead == "beam":
        assert (rec.mode_frequency.sel(mode=2) > 0).mean() > 0.99
        assert along > 0.04
    else:
        assert along < 0.01


def test_a_double_humped_plasma_with_samples_missing(tmp_path):
    humped = Plasma("double-humped", offset=(0.02, 0.04), modes=(Mode(3, 0.12, -47e3),))
    plasma.simulate(tmp_path, plasma=humped, times=48)

    def lose(shot):
        lost = np.random.default_rng(0).random(shot.shape) < 0.1
        lost[30], lost[:, 0] = True, False
        shot[lost] = np.nan

    edit_shot(tmp_path, lose)
    rec = reconstruct(tmp_path, ess=200)
    error, coverage = error_and_coverage(rec, tmp_path)
    assert rec.converged
    assert error < 0.05
    assert 0.8 < coverage < 0.99
    assert abs(rec.mode_frequency.sel(mode=3).median() + 47e3) < 2e3
    assert (rec.mode_amplitude.sel(mode=[1, 2, 4]).median("draw") < 0.02).all()


def test_a_mode_that_starts_chirps_and_dies_shows_no_seam_and_predicts_a_chord(tmp_path):
    burst = Mode(2, 0.15, 30e3, start=40e-6, stop=150e-6, chirp=1.5e8)
    truth = Plasma(modes=(burst,))
    plasma.simulate(tmp_path, plasma=truth, times=96)
    rec = reconstruct(tmp_path, ess=200, hold_out=["chord05"])
    figures = seams.figures(rec, truth).loc[["amplitude", "frequency (kHz)", "phase (rad)"]]
    assert (figures["in overlaps"] < 1).all()
    assert (figures["RMS error"] < 2 * figures["median sd"]).all()
    (mode,) = rec.events.query("kind == 'mode'").itertuples()
    present = rec.time.values[burst.amplitude_at(rec.time.values) > 0.02]
    assert (mode.start, mode.stop) == pytest.approx(present[[0, -1]], abs=1e-5)
    (check,) = rec.hold_out_check.itertuples()
    assert check.agrees
    assert check.relative_rms < 0.04


@pytest.mark.parametrize("noticed_early", [True, False])
def test_a_faulty_chord_becomes_no_plasma(tmp_path, monkeypatch, noticed_early):
    if not noticed_early:
        monkeypatch.setattr("retrodict.plasma.faults.mend", lambda shot, _: shot)
    plasma.simulate(tmp_path, times=24)

    def jump(shot):
        shot.iloc[:, 6] += 5.149e18

    edit_shot(tmp_path, jump)
    rec = reconstruct(tmp_path, ess=50)
    if noticed_early:
        assert list(rec.faults["channel"]) == ["chord06"]
        assert list(rec.events.query("kind == 'mode'")["mode"]) == [2]
    else:
        assert not rec.diagnostics["converged"].any()
        assert list(rec.events["kind"]) == ["misfit"]
        assert "at odds with the other channels: chord06." in rec.summary()
    assert error_and_coverage(rec, tmp_path)[0] < 0.03


def test_a_lone_sample_between_breaks_is_reconstructed(tmp_path):
    plasma.simulate(tmp_path, times=60)
    shot = pd.read_csv(tmp_path / "shot.csv").iloc[np.r_[:10, 30, 50:60]]
    shot.to_csv(tmp_path / "shot.csv", index=False)
    rec = reconstruct(tmp_path, ess=50)
    assert rec.diagnostics["mixed"].all()
    assert rec.diagnostics["converged"].drop_isel(time=10).all()
    # One instant cannot show that its mode turns, and wrong gains may explain a still one.
    assert rec.diagnostics["doubt"][10] in ("", "gains")
    assert list(np.unique(rec.diagnostics["window"])) == [0, 10, 11]


def test_a_standing_mode_is_not_blamed_on_a_chord(tmp_path):
    plasma.simulate(tmp_path, plasma=Plasma(modes=(Mode(2, 0.2, 0, phase=1),)), times=24)
    rec = reconstruct(tmp_path, ess=50)
    assert rec.converged
    assert rec.mode_amplitude.sel(mode=2).mean() == pytest.approx(0.2, abs=0.03)


def test_a_mode_beyond_the_prior_is_not_passed_off_as_lower_ones(tmp_path):
    plasma.simulate(tmp_path, plasma=Plasma(modes=(Mode(5, 0.2, 40e3),)), times=24)
    rec = reconstruct(tmp_path, ess=50)
    assert not rec.diagnostics["fits"].any()
    assert set(rec.diagnostics["doubt"].values) == {"mode number"}
    assert "The probes see a mode beyond [prior] modes" in rec.summary()


def test_a_measured_discharge_is_fitted_through_its_start_and_end(shared_data, tmp_path):
    folder = shared_data / "plasma/isttok"
    shutil.copy(folder / "machine.toml", tmp_path)
    pd.read_csv(folder / "shot.csv")[298:394].to_csv(tmp_path / "shot.csv", index=False)
    rec = reconstruct(tmp_path, ess=200)
    observed = rec.traces["observed"]
    bright = observed.sum("channel") > 0.1 * observed.sum("channel").max()
    residual = rec.predicted.mean("draw") - observed
    misfit = np.sqrt((residual**2).mean("channel")) / observed.max("channel")
    np.testing.assert_allclose(rec.diagnostics["misfit"][bright], misfit[bright], rtol=0.1)
    assert misfit[bright].median() < 0.06
    assert rec.diagnostics["converged"].mean() >= 0.95
    assert rec.inventory.mean("draw")[-1] < 0.02 * rec.inventory.mean("draw").max()
    assert rec.field[0] == "emissivity"
    assert list(rec.events.query("mode == 0 and kind != 'unmixed'")["kind"]) == [
        "growth",
        "collapse",
    ]


def test_a_free_form_field_covers_a_known_plasma(tmp_path):
    machine = re.sub("noise = .*", "", preset()) + '\n[prior]\nform = "free"\n'
    plasma.simulate(tmp_path, plasma=Plasma("peaked", separatrix=0.55), machine=machine, times=2)
    rec = reconstruct(tmp_path, ess=200)
    assert rec.converged
    assert rec.diagnostics["free_form"].all()
    assert error_and_coverage(rec, tmp_path)[1] > 0.8
    glance = reconstruct(tmp_path, tmp_path / "quick", quick=True)
    assert glance.diagnostics["fits"].all()
    np.testing.assert_allclose(glance.inventory.mean(), rec.inventory.mean(), rtol=0.03)


def test_derived_quantities_match_the_simulated_plasma(small_run):
    rec, truth = plasma.load(small_run / "run"), default_plasma()
    (mode,), time = truth.modes, rec.time.values
    np.testing.assert_allclose(rec.centre.mean("draw"), truth.centre(time), atol=0.01)
    np.testing.assert_allclose(rec.mode_amplitude.sel(mode=2).mean(), mode.amplitude, rtol=0.1)
    lag = np.exp(1j * (rec.mode_phase.sel(mode=2) - mode.angle(time))).mean("draw")
    assert np.abs(np.angle(lag)).max() < 0.1

    radius, angle = np.array([0.2, 0.3]), np.linspace(0, 2 * np.pi, 17)[:-1, None]
    x, y = truth.centre(0.0)
    ring = truth.density(x + radius * np.cos(angle), y + radius * np.sin(angle), 0.0)
    first = rec.isel(time=0)
    np.testing.assert_allclose(first.profile(radius).mean("draw")[0], ring.mean(0), rtol=0.05)
    depth = 2 * np.abs((ring * np.exp(2j * angle)).mean(0)) / ring.mean(0)
    np.testing.assert_allclose(first.mode_profile(radius).mean("draw")[0, 1], depth, atol=0.03)

    axis = np.linspace(-0.8, 0.8, 161)
    total = truth.density(*np.meshgrid(axis, axis), 0.0).sum() * 0.01**2
    np.testing.assert_allclose(first.inventory.mean(), total, rtol=0.02)
    assert (first.density([0.7], [0.7]) == 0).all()
    probes = rec.traces.isel(channel=slice(22, None))
    assert (probes["observed"] - probes["fit"]).std() < 0.5 * probes["observed"].std("time").mean()


def test_stored_draws_belong_to_the_same_plasmas_as_the_density_across_a_seam(small_run):
    rec = plasma.load(small_run / "run").isel(time=[3, 13, 16], draw=slice(12))
    x, y = (axis.ravel() for axis in np.meshgrid(*[np.linspace(-0.8, 0.8, 81)] * 2))
    total = rec.density(x, y).sum("point") * 0.02**2
    assert (abs(total - rec.inventory) < 0.3 * rec.inventory.std("draw")).all()


def test_a_selection_gives_the_same_draws_as_the_whole(small_run):
    rec = plasma.load(small_run / "run")
    stretch = slice(2e-5, 4.1e-5)
    whole = rec.density([0.1, 0.2], [0.0, 0.1])
    assert whole.dims == ("draw", "time", "point")
    assert rec.sel(time=stretch).density([0.1, 0.2], [0.0, 0.1]).equals(whole.sel(time=stretch))
    picks = {"time": [29, 3, 4, 20], "draw": [5, 1]}
    assert rec.isel(**picks).centre.equals(rec.centre.isel(picks))
    with pytest.raises(rd.InputError, match="selection is empty"):
        rec.sel(time=slice(1, 2))


def test_an_interrupted_run_opens_and_resumes_to_the_same_result(small_run, tmp_path):
    def interrupt(done, _):
        if done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        reconstruct(small_run, tmp_path, ess=100, workers=1, progress=interrupt)
    partial = plasma.load(tmp_path)
    assert partial.time.size == 15
    assert not partial.converged
    assert partial.summary().startswith("Unfinished")

    counts = []
    resumed = reconstruct(
        small_run, tmp_path, ess=100, progress=lambda done, _: counts.append(done)
    )
    assert counts == [15, 30]
    assert resumed.density([0.1], [0.2]).equals(
        plasma.load(small_run / "run").density([0.1], [0.2])
    )
    assert reconstruct(small_run, tmp_path, ess=150).diagnostics["ess"].min() >= 150
    with pytest.raises(rd.InputError, match="other inputs"):
        reconstruct(small_run, tmp_path, seed=1)
