"""Blocks, seams and summaries."""

import errno
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import retrodict as rd
from retrodict import plasma
from retrodict.plasma import store
from retrodict.plasma.store.seams import continuation


def stepped(piece, _, core, rng):
    """Mode 2 has an sd of 0.01, and a mean that differs by as much from one window to the next."""
    draws = piece["centre"].shape[1]
    piece["mode_amplitude"][..., 1] = rng.normal(0.1 + 0.01 * (core[0] // 24 % 2), 0.01, draws)
    piece["mode_frequency"][..., 1] = rng.choice([-3e4, 3e4], draws)


def test_a_step_between_windows_is_spread_over_their_overlap_without_narrowing(constructed):
    amplitude = constructed(stepped, draws=2000).finish().mode_amplitude.sel(mode=2)
    error = 0.01 / np.sqrt(2000)
    assert abs(amplitude.mean("draw").diff("time")).max() < 0.01 / 5 + 4 * error
    assert amplitude.std("draw").min() > 0.01 - 4 * error
    assert amplitude.std("draw").max() < np.hypot(0.01, 0.005) + 4 * error


def test_draws_keep_their_direction_as_far_as_the_shares_allow(constructed):
    run = constructed(stepped, draws=500)
    forward = run.finish().mode_frequency.sel(mode=2).values > 0
    counts = [(run.piece(index)["mode_frequency"][0, :, 1] > 0).sum() for index in range(10)]
    assert np.diff(forward).sum() == np.abs(np.diff(counts)).sum()


@given(st.integers(1, 400), st.integers(0, 100))
def test_matching_recovers_a_shuffle(draws, seed):
    rng = np.random.default_rng(seed)
    before = rng.normal(size=(draws, 3))
    after = rng.permutation(before)
    np.testing.assert_array_equal(after[continuation(before, after)], before)


@pytest.mark.parametrize("flag", ["fits", "mixed"])
def test_a_failed_window_lends_no_draws(constructed, flag):
    def story(piece, _, core, rng):
        if core[0] == 48:
            piece["mode_amplitude"] += 1
            piece[flag][:] = False

    spoilt = (constructed(story).finish().mode_amplitude > 1).mean(["draw", "mode"])
    np.testing.assert_array_equal(spoilt, np.arange(240) // 24 == 2)


def test_no_draw_crosses_a_break_in_time(constructed):
    def story(piece, _, core, rng):
        piece["inventory"] *= 1 + (core[0] >= 100)

    def edit(shot):
        return replace(shot, time=shot.time + 1e-3 * (np.arange(240) >= 100))

    doubled = (constructed(story, edit=edit).finish().inventory > 1.5e19).mean("draw")
    np.testing.assert_array_equal(doubled, np.arange(240) >= 100)


def test_quantiles_and_selections_are_those_of_the_draws(constructed):
    rec = constructed(stepped).finish()
    for name in ("centre", "inventory", "mode_amplitude", "mode_frequency"):
        expected = getattr(rec, name).astype(float).quantile([0.05, 0.5, 0.95], "draw")
        np.testing.assert_allclose(rec.quantiles[name], expected, rtol=1e-6)
    shares = rec.quantiles[["mode_probability", "counter_clockwise"]].to_array()
    expected = [(rec.mode_amplitude > 0.02).mean("draw"), (rec.mode_frequency > 0).mean("draw")]
    np.testing.assert_allclose(shares, expected, rtol=1e-6)
    picks = {"time": [239, 47, 3, 48, 47], "draw": [150, 1, 7]}
    assert rec.isel(**picks).mode_phase.equals(rec.mode_phase.isel(picks))


def test_blocks_in_any_order_and_a_full_disk_give_the_same_result(constructed, monkeypatch):
    def full(path, data):
        path.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    def fails(step, *arguments):
        with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
            patch.setattr(Path, "write_bytes", full)
            step(*arguments)

    run = constructed(stepped)
    run.write([7, 2, 3])
    fails(run.write, [0])
    assert [store.stored_draws(run.folder, index) for index in range(3)] == [0, 0, 200]
    partial = plasma.load(run.folder)
    assert partial.centre.shape == (200, 72, 2)
    assert partial.summary().startswith("Unfinished: 168 times")
    with pytest.raises(rd.InputError, match="168 times are still to do"):
        store.keep_summaries(run.folder)

    run.write([9, 0, 8, 1, 6, 4, 5])
    fails(store.join, run.folder)
    fails(store.keep_summaries, run.folder)
    store.join(run.folder)
    resumed, undisturbed = plasma.load(run.folder), constructed(stepped).finish()
    assert resumed.mode_amplitude.equals(undisturbed.mode_amplitude)
    assert resumed.index.identical(undisturbed.index)


def test_more_draws_replace_the_summary(constructed):
    run = constructed(stepped, draws=50)
    run.finish(join=True)
    run.draws = 80
    run.write([4])
    assert plasma.load(run.folder).centre.shape == (50, 240, 2)
    assert run.finish(join=True).quantiles.equals(constructed(stepped, draws=80).finish().quantiles)


def test_summaries_outlive_the_draws(constructed):
    run = constructed(stepped)
    whole = run.finish(join=True)
    store.block_path(run.folder, 0).unlink()  # As if a first attempt had been killed.
    store.keep_summaries(run.folder)
    store.join(run.folder)
    rec = plasma.load(run.folder)
    assert not list(run.folder.glob("blocks/*"))
    assert rec.converged
    assert rec.quantiles.equals(whole.quantiles)
    assert list(rec.events["mode"]) == [2]
    assert "The draws were dropped" in rec.summary()
    with pytest.raises(rd.InputError, match="keeps only summaries"):
        rec.density([0], [0])
    (run.folder / "summary.nc").write_bytes(b"cut short")
    with pytest.raises(rd.InputError, match="damaged"):
        plasma.load(run.folder)


def test_stored_arrays_and_events_are_read_without_jax(constructed):
    script = f"""
import sys
from retrodict import plasma
rec = plasma.load({str(constructed().finish(join=True).folder)!r})
rec.isel(time=5).mode_amplitude, rec.summary()
assert "jax" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
