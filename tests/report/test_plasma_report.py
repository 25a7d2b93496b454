"""The plasma's figures, on a real run and on altered copies of it."""

import json
import shutil
import subprocess

import numpy as np
import pytest
from matplotlib.text import Text
from PIL import Image, ImageSequence
from typer.testing import CliRunner

from retrodict import InputError, plasma, report
from retrodict.cli import app
from retrodict.plasma import store
from retrodict.report.drawing import scaled_unit
from retrodict.report.plasma import history, leave_report, player, signals
from retrodict.report.plasma import view as views
from retrodict.report.plasma.view import View

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")


def panels(chart):
    return [panel for panel, _ in chart.placed]


def labelled(panel, label):
    return next(mark for mark in panel.marks if mark.label == label)


def test_the_cross_section_is_the_field_the_right_way_up(rec):
    view = View(rec)
    image = report.build(rec).figure("Cross-section").axes[0].images[0]
    count = len(image.get_array())
    axis, row, column = 0.8 * (2 * np.arange(count) + 1 - count) / count, 18, 30
    draws = rec.isel(time=view.position).density(axis[column], axis[row]).values / 1e19
    assert (image.origin, *image.get_extent()) == ("lower", -0.8, 0.8, -0.8, 0.8)
    error = draws.std() / np.sqrt(player.SECTION_DRAWS)
    assert image.get_array()[row, column] == pytest.approx(draws.mean(), abs=5 * error)


def test_names_stay_text_in_figures(troubled, names):
    figure = report.build(troubled).figure("Fit: interferometer")
    figure.draw_without_rendering()
    assert set(names) <= {text.get_text() for text in figure.findobj(Text)}


def test_mended_and_held_out_channels_show_their_raw_readings(troubled, names):
    charts = report.build(troubled).charts
    jump, spike = panels(charts["Repairs"])
    step = labelled(jump, "as read").y - labelled(jump, "repaired").y
    factor = scaled_unit(troubled.traces["raw"].values[:, 0], "")[0]
    assert step == pytest.approx(np.repeat([0, 5.149e18 / factor], [10, 20]), abs=1e-4)
    assert (jump.title, spike.title) == (names[0], names[3])
    assert np.isfinite(labelled(panels(charts["Held out"])[0], "readings").y).all()
    assert {"fringe jump", "spike"} <= set(panels(charts["Timeline"])[0].y.names.values())


def test_frequencies_of_a_short_shot_are_its_draws(rec):
    mode = int(rec.quantiles["mode_probability"].mean("time").argmax("mode"))
    dots = panels(history.modes(View(rec)))[3 * mode + 1].marks[-1]
    assert len(dots.y) > 2000
    assert np.isin(dots.y, rec.mode_frequency.values[..., mode] / 1e3).all()


def test_both_directions_show_and_weak_or_free_form_times_do_not(altered):
    rec = altered(np.arange(600) % 30)
    rec.index["mode_probability"][:] = [0, 1, 0, 0]
    rec.index["mode_frequency"][:] = np.array([-20e3, 20e3, 20e3])[:, None, None]
    rec.index["free_form"][:10] = True
    weak, strong = panels(history.modes(View(rec)))[1:5:3]
    assert len(weak.marks[-2].y) == 1800 and not len(weak.marks[-1].y)
    assert set(strong.marks[-1].y) == {-20, 20}
    assert strong.marks[-1].x.min() == pytest.approx(0.02)
    assert strong.y.low < -20 < 20 < strong.y.high


def test_the_page_opens_on_a_converged_time_with_plasma(altered):
    rec = altered()
    rec.index["mixed"][:], rec.index["fits"][:] = False, True
    rec.index["mixed"][[3, 20, 21, 22]] = True
    rec.index["inventory"][:, 20:] *= 0.01
    assert View(rec).position == 3


def test_a_long_shot_hides_no_bad_time(altered, monkeypatch):
    monkeypatch.setattr(views, "MOST_TIMES", 500)
    rec = altered(np.arange(3000) % 30)
    rec.index["mixed"][:], rec.index["fits"][:] = True, True
    rec.index["mixed"][1501], rec.index["rhat"][1501] = False, 1.7
    rec.index["observed"][1501, 5] += 100 * rec.index["noise"][1501, 5].item()
    view = View(rec)
    assert len(view.time) == 500

    rhat = panels(history.diagnostics(view))[1]
    assert rhat.marks[-1].y.max() == pytest.approx(1.7)
    assert labelled(rhat, "not converged").x == pytest.approx([3.001, 3.003])
    cells = panels(signals.traces(view, rec.machine.interferometer))[1].image.values[::-1]
    assert np.unravel_index(np.nanargmax(cells), cells.shape) == (5, views.COLUMNS // 2)
    assert (np.diff(view.frames) == 1).sum() >= views.IN_FULL // 2


def test_the_worst_of_2000_channels_is_named(rec, altered):
    machine = json.loads(rec.machine.model_dump_json())
    chord = machine["interferometer"]["chords"][6]
    machine["interferometer"]["chords"] = [chord | {"name": f"c{k}"} for k in range(2000)]
    wide = altered(machine=machine | {"shine_through": None, "magnetics": None})
    table = wide.index.isel(channel=np.full(2000, 6)).copy(deep=True)
    table["observed"][:, 1234] *= 1.2
    table = table.assign_coords(channel=list(wide.machine.channels))
    view = View(type(wide)(wide.folder, wide.machine, table, table))
    rows = panels(signals.traces(view, wide.machine.interferometer))[0].y.names
    assert len(rows) < 20 and "c1234" in rows.values()


@pytest.mark.parametrize("times", [1, 2])
def test_a_run_with_almost_nothing_in_it_has_a_report(altered, tmp_path, times):
    rec = altered(slice(times))
    rec.index["mixed"][:] = False
    rec.index["misfit"][:], rec.index["ess"][:], rec.index["rhat"][:] = np.nan, np.nan, np.inf
    rec.index["observed"][:] = np.nan
    built = report.build(rec)
    built.write(tmp_path / "page.html")
    assert built.summary.startswith("NOT converged")
    assert built.charts["Cross-section"].frames.labels[0] == "0 ms, NOT converged"
    built.figure("Diagnostics").draw_without_rendering()


def test_a_quick_look_says_so_on_every_frame(altered):
    rec = altered(approximate=1)
    rec.index["mixed"][:], rec.index["fits"][:] = False, True
    built = report.build(rec)
    assert "(approximate)" in built.title and not built.converged
    assert all(
        text.endswith(", approximate") for text in built.charts["Cross-section"].frames.labels
    )
    assert [panel.y.label for panel in panels(built.charts["Diagnostics"])] == ["misfit (%)"]


def test_summaries_have_a_page_that_spares_the_one_made_from_draws(copied):
    full = (copied / "report.html").read_bytes()
    store.keep_summaries(copied)
    charts = report.build(copied).charts
    assert "Modes" in charts and "Cross-section" not in charts
    assert "summaries.html" in CliRunner().invoke(app, ["report", str(copied)]).stdout
    assert (copied / "report.html").read_bytes() == full
    with pytest.raises(InputError, match="only summaries"):
        report.save_movie(copied, copied / "movie.gif")


def test_a_failing_report_costs_only_a_warning(copied, monkeypatch):
    monkeypatch.setattr(player, "player", lambda view: 1 / 0)
    with pytest.warns(RuntimeWarning, match="the run is stored.*ZeroDivision"):
        leave_report(plasma.load(copied))


def test_the_command_saves_a_stretch_and_its_movie(copied):
    movie = copied / "movie.gif"
    arguments = ["report", str(copied), "--from", "9us", "--to", "0.015ms", "--movie", str(movie)]
    assert "stretch.html" in CliRunner().invoke(app, arguments).stdout
    with Image.open(movie) as gif:
        frames = [np.array(frame.convert("L"), int) for frame in ImageSequence.Iterator(gif)]
    assert len(frames) == 3
    assert np.abs(frames[2] - frames[0])[40:230, 290:470].max() > 5  # In the first draw's disc.


@pytest.mark.skipif(not shutil.which("ffprobe"), reason="ffmpeg is not installed")
def test_an_mp4_has_every_frame(rec, tmp_path):
    report.save_movie(rec.isel(time=slice(3)), tmp_path / "movie.mp4")
    asked = "ffprobe -v error -show_entries stream=nb_frames -of csv=p=0 movie.mp4"
    assert subprocess.check_output(asked.split(), cwd=tmp_path).strip() == b"3"


@pytest.mark.parametrize(
    ("name", "cause"), [("a.avi", ".gif or .mp4"), ("a.mp4", "ffmpeg"), ("b/a.gif", "folder")]
)
def test_a_movie_that_cannot_be_saved_is_refused(rec, tmp_path, monkeypatch, name, cause):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(InputError, match=cause):
        report.save_movie(rec, tmp_path / name)


@pytest.mark.parametrize(
    ("values", "unit", "expected"),
    [
        ([2.5e19, np.nan], "m^-3", (1e19, "10¹⁹ m⁻³")),
        ([-4e-5], "T", (1e-5, "10⁻⁵ T")),
        ([0.3], "fraction", (1, "fraction")),
        ([np.nan], "T", (1, "T")),
    ],
)
def test_powers_of_ten_move_into_the_unit(values, unit, expected):
    factor, text = scaled_unit(np.array(values), unit)
    assert (factor, text) == (pytest.approx(expected[0]), expected[1])
