"""The CPU time and size of reports, and how quickly a browser redraws a long shot's.

    python benchmarks/reports.py [--folder DIR] [--picture docs/images/plasma.png]

Long shots repeat the blocks of a short one that is really sampled, with their stored readings and
quantiles jittered so that they compress no better than a real shot's. A folder that is given is
kept, and used again.
"""

import argparse
import io
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import xarray as xr
from PIL import Image

import retrodict as rd
from retrodict import plasma, report
from retrodict.plasma import store
from retrodict.plasma.synthetic import Fault

TIMES = 50
REDRAWS = {
    "a step of the slider": "slider.value = 5 * k; slider.oninput()",
    "a redraw of 16 traces over the whole shot": "chart.scrollIntoView(); chart.ondblclick()",
}


def short_shot(folder: Path) -> Path:
    modes = plasma.Mode(2, 0.1, -18e3), plasma.Mode(3, 0.22, 31e3, start=3e-5)
    ring = plasma.Plasma("hollow", 2.5e19, 0.42, (0.04, -0.02), (0.02, 8e3), modes)
    if not (folder / "run" / "report.html").exists():
        plasma.simulate(
            folder, plasma=ring, times=TIMES, faults=[Fault("jump", "chord06", 1, 5e-5)]
        )
        files = {"machine": folder / "machine.toml", "out": folder / "run"}
        plasma.reconstruct(folder / "shot.csv", hold_out=["chord08"], workers=1, **files)
    return folder / "run"


def long_shot(run: Path, times: int) -> Path:
    folder, repeats = run.with_name(f"run-{times}"), times // TIMES
    if (folder / "summary.nc").exists():
        return folder
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "blocks").mkdir(parents=True)
    shutil.copy(run / "run.json", folder)
    index = xr.load_dataset(run / "shot.nc")
    blocks = int(index["block"].max()) + 1
    for block in range(blocks * repeats):
        store.block_path(folder, block).hardlink_to(store.block_path(run, block % blocks))
    count = np.arange(TIMES * repeats)
    index = index.isel(time=count % TIMES).assign_coords(time=2e-6 * count)
    index["block"] += blocks * (count // TIMES)
    _jittered(index, "observed", "raw").to_netcdf(folder / "shot.nc")
    store.join(folder)
    summary = xr.load_dataset(folder / "summary.nc")
    names = "fit", "centre", "inventory", "mode_amplitude", "mode_frequency"
    _jittered(summary, *names).to_netcdf(folder / "summary.nc")
    return folder


def _jittered(table: xr.Dataset, *names: str) -> xr.Dataset:
    factors = xr.DataArray(
        np.random.default_rng(0).normal(1, 0.002, table.sizes["time"]), dims="time"
    )
    return table.assign({name: table[name] * factors for name in names}).drop_encoding()


def calibration(folder: Path, size: int) -> Path:
    """A run whose model returns its `size` parameters, as far as a small budget takes it."""
    problem = rd.Problem(
        {"x": rd.normal(0, 1, shape=size)},
        model=rd.vectorized(lambda p: p["x"]),
        data=np.zeros(size),
        noise=rd.Noise(constant=5),
    )
    out = folder / f"parameters-{size}"
    rd.sample(problem, method=rd.TMCMC(), out=out, workers=1, max_evaluations=5000)
    return out


def measure(name: str, folder: Path) -> None:
    start = time.process_time()
    report.build(folder).write(page := folder / "report.html")
    print(f"{name}: {time.process_time() - start:.2f} CPU-s, {page.stat().st_size / 1e6:.2f} MB")


def redraws(page: Path) -> None:
    """The least of ten times, in ms. Reading a pixel makes the browser finish its drawing."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        flags = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]
        tab = driver.chromium.launch(
            executable_path=shutil.which("chromium"), args=flags
        ).new_page()
        tab.goto(page.as_uri())
        tab.wait_for_selector("body[data-drawn]")
        for name, action in REDRAWS.items():
            script = """() => Math.min(...Array.from({length: 10}, (_, k) => {
                const slider = document.querySelector("input"), time = performance.now();
                const chart = document.querySelector('[aria-label="Fit: magnetic"]').parentNode;
                ACTION;
                for (const canvas of document.querySelectorAll("canvas"))
                    canvas.getContext("2d").getImageData(0, 0, 1, 1);
                return performance.now() - time;
            }))"""
            print(f"{name}: {tab.evaluate(script.replace('ACTION', action)):.0f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--folder", type=Path)
    parser.add_argument("--picture", type=Path, help="save the short shot's cross-section here")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.folder or Path(scratch)).absolute()
        run = short_shot(folder)
        if options.picture:
            report.build(run).figure("Cross-section").savefig(drawn := io.BytesIO(), dpi=110)
            six_bits = Image.open(drawn).convert("RGB").point(lambda level: level | 3)
            six_bits.save(options.picture, optimize=True)
            return
        for size in (3, 500):
            measure(f"{size} parameters", calibration(folder, size))
        measure(f"{TIMES} times, which may include compilation", run)
        for times in (200, 15_000):
            measure(f"{times:,} times", long := long_shot(run, times))
        redraws(long / "report.html")


if __name__ == "__main__":
    main()
