"""The cost of whole shots, through the command line at default settings.

    python benchmarks/shot_speed.py [CASE ...] [--keep FOLDER]

A case is `three`, `chords` or `quick` with a number of times, such as `three-200`, or `isttok`.
Core-seconds are those of the command and its workers, from reading to the report. Each case runs
with compiled code already in the cache, which a short shot fills first. Memory is the peak of the
sum over those processes.
"""

import argparse
import contextlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from retrodict import plasma

ISTTOK = Path(__file__).parents[2] / "shared" / "data" / "plasma" / "isttok"
MACHINES = {
    "three": plasma.preset(),
    "quick": plasma.preset(),
    "chords": plasma.preset(shine_through=False, magnetics=False),
}
CASES = [f"{name}-{times}" for times in (200, 15_000) for name in MACHINES] + ["isttok"]
OPEN = "import sys; from retrodict import plasma; plasma.load(sys.argv[1]).isel(time=-9).{}.values"


def measure(command):
    """Wall seconds, core-seconds and peak bytes of a command with its descendants."""
    began, seconds, peak = time.perf_counter(), {}, 0
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            seconds |= {member.pid: sum(member.cpu_times()[:2]) for member in family}
            peak = max(peak, sum(member.memory_info().rss for member in family))
        time.sleep(0.05 if time.perf_counter() - began < 30 else 0.5)
    if process.returncode not in (0, 3):
        sys.exit(f"{command} ended with status {process.returncode}")
    return time.perf_counter() - began, sum(seconds.values()), peak


def reconstruct(folder, out, *options):
    files = folder / "shot.csv", "--machine", folder / "machine.toml", "--out", out
    program = Path(sys.executable).with_name("retrodict")
    return measure([program, "plasma", "reconstruct", *files, *options])


def run(case, scratch):
    name, _, times = case.partition("-")
    folder, out, options = scratch / case, scratch / f"{case}-run", ["--quick"] * (name == "quick")
    if name == "isttok":
        folder, brief = ISTTOK, ["--from", "0.3", "--to", "0.31"]
    else:
        plasma.simulate(folder, machine=MACHINES[name], times=int(times))
        brief = ["--to", "6e-5"]
    reconstruct(folder, scratch / f"{case}-warm", *options, *brief)
    wall, cores, peak = reconstruct(folder, out, *options)
    converged = plasma.load(out).diagnostics["converged"]
    size = sum(file.stat().st_size for file in out.rglob("*") if file.is_file())
    opening = [
        measure([sys.executable, "-c", OPEN.format(member), out])[0]
        for member in ("mode_amplitude", "density([0.0], [0.0])")
    ]
    print(
        f"{case}: {wall:.0f} s, {cores / converged.size:.4f} core-s a time; "
        f"{converged.mean():.2%} converged; {peak / 1e9:.2f} GB of memory, {size / 1e6:.0f} MB on "
        f"disk; one time's modes in {opening[0]:.1f} s, its density in {opening[1]:.1f} s",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES)
    parser.add_argument("--keep", type=Path, help="an empty folder for the shots and runs")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        for case in arguments.cases:
            run(case, arguments.keep or Path(temporary))
