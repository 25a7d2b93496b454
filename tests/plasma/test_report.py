"""The report, on a real run and on copies of it with the stored arrays altered."""

import base64
import io
import json
import shutil
from html.parser import HTMLParser

import numpy as np
import pytest
import xarray as xr
from matplotlib.colors import to_hex
from matplotlib.image import imread
from matplotlib.text import Text

from retrodict import plasma
from retrodict.plasma.blobs import Blobs
from retrodict.report import plasma as report
from retrodict.report.drawing import BLUE, VERMILION, scaled_unit
from retrodict.report.plasma.view import MOST_TIMES

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = [], [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        if data.strip() and self.lasttag != "style":
            self.text.append(data.strip())


def page_of(rec, folder):
    report.write_report(rec, folder / "page.html")
    return Page(folder / "page.html")


@pytest.fixture
def stored(small_run):
    """The run's arrays as one block, with few draws."""
    files = sorted((small_run / "run" / "blocks").iterdir())
    return xr.concat([xr.load_dataset(file) for file in files], "time").isel(draw=slice(20))


@pytest.fixture
def machine(small_run):
    return json.loads(xr.load_dataset(small_run / "run" / "shot.nc").attrs["machine"])


@pytest.fixture
def rebuild(small_run, tmp_path, machine):
    """Write a run that holds these arrays and the `machine` fixture's present contents."""

    def write(block, **attributes):
        count = block.sizes["time"]
        block = block.assign_coords(time=2e-6 * np.arange(count)).drop_encoding()
        (tmp_path / "blocks").mkdir()
        block.to_netcdf(tmp_path / "blocks" / "00000.nc")
        shutil.copy(small_run / "run" / "run.json", tmp_path)
        attributes["machine"] = json.dumps(machine)
        xr.Dataset(
            {"block": ("time", np.zeros(count, int)), "row": ("time", np.arange(count))},
            {"time": block["time"]},
            xr.load_dataset(small_run / "run" / "shot.nc").attrs | attributes,
        ).to_netcdf(tmp_path / "shot.nc")
        return plasma.load(tmp_path)

    return write


def dots(axes, colour):
    """The points of the marker-only lines of one colour, (point, x or y)."""
    lines = [line for line in axes.lines if line.get_linestyle() == "None"]
    return np.vstack([line.get_xydata() for line in lines if to_hex(line.get_color()) == colour])


def unconverged_spans(axes):
    return [
        (path.vertices[:, 0].min(), path.vertices[:, 0].max())
        for collection in axes.collections
        if collection.get_paths() and to_hex(collection.get_facecolor()[0]) == VERMILION
        for path in collection.get_paths()
    ]


def test_the_page_opens_with_the_verdict_and_needs_no_other_file(small_run):
    page = Page(small_run / "run" / "report.html")
    statements = plasma.load(small_run / "run").summary().splitlines()
    assert page.text[2 : 2 + len(statements)] == statements
    assert all(link.startswith("data:") for link in page.links)
    images = [link.split(",")[1] for link in page.links if link.startswith("data:image/png")]
    assert len(images) == 8
    assert all(imread(io.BytesIO(base64.b64decode(image))).std() > 0.05 for image in images)


def test_the_cross_section_is_the_field_the_right_way_up(small_run):
    view = report.View(plasma.load(small_run / "run"))
    image = report.cross_section(view).axes[0].images[0]
    axis = np.linspace(-0.8, 0.8, len(image.get_array()))
    row, column = 20, 33
    expected = view.instant.density(axis[column], axis[row]).mean() / 1e19
    assert image.origin == "lower"
    assert image.get_array()[row, column] == pytest.approx(float(expected), rel=1e-3)


def test_names_stay_text(stored, machine, rebuild, tmp_path):
    names = ["<script>", "$x_{", "$x_{$"]
    for chord, name in zip(machine["interferometer"]["chords"], names, strict=False):
        chord["name"] = name
    machine["name"] = "<script>$x_{$"
    rec = rebuild(stored, shot="<script>.csv", dead="<script>", unit="$x_{$")
    page = page_of(rec, tmp_path)
    assert "script" not in page.tags
    assert "<script>.csv on <script>$x_{$" in page.text
    figure = report.traces(report.View(rec), rec.machine.interferometer)
    assert set(names) <= {text.get_text() for text in figure.findobj(Text)}


def test_both_directions_show_and_weak_or_free_form_draws_do_not(stored, rebuild):
    stored["mode_amplitude"][:] = [0.001, 0.2, 0.001, 0.001]
    stored["mode_frequency"][::2], stored["mode_frequency"][1::2] = 20e3, -20e3
    stored["free_form"][:10] = True
    block = stored.pad(term=(0, Blobs(4).size), constant_values=0)
    axes = report.modes(report.View(rebuild(block))).axes
    weak, strong = dots(axes[1], BLUE), dots(axes[4], BLUE)
    assert len(weak) == 0
    assert set(strong[:, 1]) == {-20, 20}
    assert np.mean(strong[:, 1] > 0) == pytest.approx(0.5, abs=0.05)
    assert strong[:, 0].min() >= 19  # Halfway from the tenth time to the eleventh, in µs.
    assert axes[4].get_ylim()[0] < -20 < 20 < axes[4].get_ylim()[1]


@pytest.mark.parametrize("count", [1, 8])
def test_each_mode_has_a_row(stored, machine, rebuild, count):
    machine["prior"]["modes"] = count
    block = stored.isel(mode=np.arange(count) % 4).pad(term=(0, 100), constant_values=0)
    rows = report.modes(report.View(rebuild(block))).axes[::3]
    assert [row.get_ylabel() for row in rows] == [f"n = {n + 1}\namplitude" for n in range(count)]


def test_the_instant_is_converged_and_holds_plasma(stored, rebuild):
    stored["mixed"][:], stored["fits"][:] = False, True
    stored["mixed"][[3, 20, 21, 22]] = True
    stored["level"][20:] *= 0.01
    assert report.View(rebuild(stored)).position == 3


def test_a_long_shot_hides_no_bad_time(stored, rebuild):
    block = stored.isel(time=np.arange(3000) % 30, draw=slice(4)).copy(deep=True)
    block["mixed"][:], block["fits"][:] = True, True
    block["mixed"][1501], block["rhat"][1501] = False, 1.7
    block["observed"][1501, 5] += 100 * block["noise"][1501, 5].item()
    view = report.View(rebuild(block))
    assert view.overview.time.size == MOST_TIMES

    rhat = report.diagnostics(view).axes[1]
    assert rhat.patches[0].get_data().values.max() == pytest.approx(1.7)
    for axes in (rhat, report.centre(view).axes[-1]):
        assert unconverged_spans(axes) == [pytest.approx((3.001, 3.003))]
    _, zoom, residuals, _ = report.traces(view, view.rec.machine.interferometer).axes
    assert np.diff(zoom.lines[1].get_xdata()) == pytest.approx(0.002)
    cells = residuals.collections[0].get_array()
    assert np.unravel_index(cells.argmax(), cells.shape) == (5, 200)


def test_the_worst_of_2000_channels_is_named(stored, machine, rebuild):
    chord = machine["interferometer"]["chords"][6]
    machine["interferometer"]["chords"] = [chord | {"name": f"c{k}"} for k in range(2000)]
    machine["shine_through"] = machine["magnetics"] = None
    block = stored.isel(channel=np.full(2000, 6)).copy(deep=True)
    block["observed"][:, 1234] *= 1.2
    view = report.View(rebuild(block))
    rows = report.traces(view, view.rec.machine.interferometer).axes[0].get_yticklabels()
    assert len(rows) < 20
    assert "c1234" in [row.get_text() for row in rows]


@pytest.mark.parametrize("times", [1, 2])
def test_a_run_with_almost_nothing_in_it_has_a_report(stored, rebuild, tmp_path, times):
    block = stored.isel(time=slice(times))
    block["mixed"][:] = False
    block["misfit"][:], block["ess"][:], block["rhat"][:] = np.nan, np.nan, np.inf
    block["observed"][:, 0] = block["observed"][:, 14:] = np.nan
    page = page_of(rebuild(block), tmp_path)
    assert page.text[2].startswith("NOT converged")
    assert any("This time did NOT converge" in text for text in page.text)
    assert page.tags.count("img") == 8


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
