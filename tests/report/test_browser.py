"""The pages in headless Chromium."""

import io
import shutil
from urllib.parse import urlsplit

import numpy as np
import pytest
from PIL import Image

from retrodict import report

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")

OFFLINE = "quic background-networking component-update sync gpu"


@pytest.fixture(scope="module")
def tab():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        browser = driver.chromium.launch(
            executable_path=shutil.which("chromium"),
            args=[f"--disable-{feature}" for feature in OFFLINE.split()],
        )
        tab = browser.new_page(viewport={"width": 1160, "height": 900})
        tab.set_default_timeout(120_000)
        yield tab
        browser.close()


@pytest.fixture
def visit(tab, tmp_path):
    """Open a file or a report. The test fails if the page complains, or asks for anything."""
    complaints, requests, opened = [], [], []
    listeners = {
        "console": lambda message: complaints.append(message.text),
        "pageerror": lambda error: complaints.append(error),
        "dialog": lambda dialog: complaints.append(dialog),
        "request": lambda request: requests.append(request.url),
    }

    def open_page(page):
        if isinstance(built := page, report.Report):
            built.write(page := tmp_path / "page.html")
        opened.append(page.as_uri())
        tab.goto(page.as_uri())
        tab.wait_for_selector("body[data-drawn]")
        return tab

    for event, listener in listeners.items():
        tab.on(event, listener)
    yield open_page
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert not complaints
    assert [url for url in requests if urlsplit(url).scheme not in ("data", "blob")] == opened


def picture(tab, heading):
    tab.wait_for_selector("body[data-drawn]")
    return tab.get_by_label(heading, exact=True).evaluate("canvas => canvas.toDataURL()")


def inked(tab):
    """Whether each figure has coloured marks, and not only its axes."""
    return tab.locator("canvas").evaluate_all(
        """all => all.map(canvas => {
            const {data} = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
            for (let i = 0; i < data.length; i += 4)
                if (data[i + 3] > 50 && Math.abs(data[i] - data[i + 2]) > 80) return true;
            return false;
        })"""
    )


def test_every_kind_of_run_opens_on_its_verdict(visit, sampled, answered):
    for folder, answer in [sampled, *answered.values()]:
        tab = visit(folder / "report.html")
        assert tab.locator(".verdict p").first.inner_text() == answer.summary().splitlines()[0]
        assert set(inked(tab)) == {True}


def test_the_slider_and_the_button_move_the_picture(visit, small_run, rec):
    tab = visit(small_run / "run" / "report.html")
    assert tab.locator(".verdict p").all_inner_texts() == rec.summary().splitlines()
    assert set(inked(tab)) == {True}
    pictures = []
    for frame in (0, 7, 0):
        tab.get_by_role("slider").fill(str(frame))
        assert tab.locator("output").inner_text().startswith(f"{0.002 * frame:g} ms")
        pictures.append(picture(tab, "Cross-section"))
    assert pictures[0] == pictures[2] != pictures[1]
    tab.get_by_role("button", name="Play").click()
    tab.locator("output").filter(has_not_text="0 ms").wait_for()
    tab.get_by_role("button", name="Pause").click()


def test_the_browser_and_matplotlib_draw_the_same_plasma(visit, rec):
    built = report.build(rec)
    shown = Image.open(io.BytesIO(visit(built).locator("canvas").first.screenshot()))
    drawn = Image.open(io.BytesIO(built.figure("Cross-section")._repr_png_()))
    left, top, side, _ = built.charts["Cross-section"].placed[1][1]
    disc = left + 0.2 * side, top + 0.2 * side, left + 0.8 * side, top + 0.8 * side
    first, second = (np.array(image.convert("RGB").crop(disc), int) for image in (shown, drawn))
    assert np.abs(first - second).mean() < 0.5 * np.abs(first - second[::-1]).mean()
    assert np.abs(first - second).mean() < 4


def test_names_stay_text(visit, troubled, sampled, names):
    tab = visit(report.build(troubled))
    assert tab.locator("h1").inner_text() == "<script>.csv on </script>$x_{$"
    assert tab.locator("script").count() == 2
    tab = visit(sampled[0] / "report.html")
    assert {*names, "ValueError: <script>too steep"} <= set(tab.locator("td").all_inner_texts())
    assert tab.locator("script").count() == 2


def test_a_long_shot_is_small_and_can_be_zoomed(visit, altered, tmp_path):
    rec, rng = altered(np.arange(15_000) % 30), np.random.default_rng(0)
    # Repeated numbers would compress far better than a real shot's.
    for name in ("observed", "fit", "mode_amplitude", "mode_frequency", "centre"):
        rec.index[name] *= rng.normal(1, 0.02, rec.index[name].shape)
    tab = visit(report.build(rec))
    assert (tmp_path / "page.html").stat().st_size < 20e6

    whole, figure = picture(tab, "Modes"), tab.get_by_label("Diagnostics", exact=True)
    start, stop = ({"x": x, "y": 60} for x in (500, 520))
    figure.drag_to(figure, source_position=start, target_position=stop)
    assert picture(tab, "Modes") != whole
    figure.click(position=start)
    assert 12 < float(tab.locator("output").inner_text().split()[0]) < 14
    figure.dblclick(position=start)
    assert picture(tab, "Modes") == whole


def test_a_notebook_shows_the_whole_page(tab, sampled):
    tab.goto("about:blank")
    tab.set_content(report.build(sampled[1])._repr_html_())
    inner = tab.frame_locator("iframe")
    inner.locator("body[data-drawn]").wait_for()
    assert inner.locator("h1").inner_text() == "TMCMC"
