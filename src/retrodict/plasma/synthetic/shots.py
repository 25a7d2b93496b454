"""Synthetic shots, in memory and in files."""

import csv
import io
import math
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from retrodict.errors import InputError
from retrodict.plasma.machine import Machine, parse_machine
from retrodict.plasma.synthetic.faults import Fault
from retrodict.plasma.synthetic.plasmas import Plasma, default_plasma
from retrodict.plasma.synthetic.presets import preset
from retrodict.plasma.synthetic.readings import measure

if TYPE_CHECKING:
    import xarray as xr

    from retrodict.plasma.shot import Shot

MAX_READINGS = 20_000_000  # times × channels in one simulated shot
TRUTH_FLOOR = 0.05
"""The truth is given, and judged, where it is above this share of its peak."""
_TRUTH_TIMES, _TRUTH_GRID = 10, 21


def shot_of(
    plasma: Plasma,
    machine: Machine,
    *,
    times: int = 200,
    interval: float = 2e-6,
    seed: int = 0,
    faults: Iterable[Fault] = (),
) -> "Shot":
    """The readings at `times` samples from t = 0, `interval` seconds apart."""
    from retrodict.plasma.shot import Shot

    most = MAX_READINGS // len(machine.channels)
    if not 2 <= times <= most:
        raise InputError(f"times is {times}. For this machine, give from 2 to {most:,}.")
    if not 0 < interval < math.inf:
        raise InputError(f"interval is {interval}. Give a positive number of seconds.")
    if seed < 0:
        raise InputError(f"seed is {seed}. Give a whole number that is 0 or more.")
    time = interval * np.arange(times)
    return Shot(time, measure(plasma, machine, time, seed, faults), machine.channels)


def synthetic_shot(
    plasma: Plasma | None = None,
    *,
    machine: str = preset(),
    times: int = 200,
    interval: float = 2e-6,
    seed: int = 0,
    faults: Iterable[Fault] = (),
) -> "xr.Dataset":
    """The shot that `simulate` would write, as a Dataset that `reconstruct` takes."""
    import xarray as xr

    parsed = parse_machine(machine)
    plasma = plasma or default_plasma(parsed.wall_radius)
    shot = shot_of(plasma, parsed, times=times, interval=interval, seed=seed, faults=faults)
    traces = zip(_units(parsed).items(), shot.values.T, strict=True)
    variables = {name: ("time", trace, {"units": unit}) for (name, unit), trace in traces}
    return xr.Dataset(variables, {"time": ("time", shot.time, {"units": "s"})})


def simulate(
    out: str | os.PathLike[str],
    *,
    plasma: Plasma | None = None,
    machine: str = preset(),
    times: int = 200,
    interval: float = 2e-6,
    seed: int = 0,
    faults: Iterable[Fault] = (),
) -> None:
    """Write machine.toml, shot.csv and truth.csv in the folder `out`.

    `machine` is the text of a machine file, and `plasma` defaults to `default_plasma` in its
    vessel. The shot has `times` samples, `interval` seconds apart. If one of the files exists
    with other content, InputError is raised and nothing is written. Readings are calibrated, so
    the machine is written without any settings for raw signals.
    """
    parsed = parse_machine(machine)
    plasma = plasma or default_plasma(parsed.wall_radius)
    shot = shot_of(plasma, parsed, times=times, interval=interval, seed=seed, faults=faults)
    files = {
        "machine.toml": machine if parsed == parsed.calibrated() else parsed.calibrated().to_toml(),
        "shot.csv": shot_text(parsed, shot.time, shot.values),
        "truth.csv": _truth(plasma, parsed, shot.time),
    }
    _write_new(Path(out), {name: text.encode() for name, text in files.items()})


def shot_text(machine: Machine, time: np.ndarray, values: np.ndarray) -> str:
    """A shot file of the machine's readings (times, channels)."""
    return _csv([f"{name} [{unit}]" for name, unit in _units(machine).items()], time, values)


def _units(machine: Machine) -> dict[str, str]:
    return {name: part.unit for part in machine.instruments for name in part.names}


def _truth(plasma: Plasma, machine: Machine, time: np.ndarray) -> str:
    """The field on a grid, where it is above 5% of the peak, at evenly spread sample times."""
    chosen = np.unique(((np.arange(_TRUTH_TIMES) + 0.5) * len(time) / _TRUTH_TIMES).astype(int))
    axis = machine.wall_radius * (np.arange(_TRUTH_GRID) / (_TRUTH_GRID // 2) - 1)
    t, y, x = np.meshgrid(time[chosen], axis, axis, indexing="ij")
    field = plasma.density(x, y, t)
    kept = (field > TRUTH_FLOOR * plasma.peak) & (np.hypot(x, y) < machine.wall_radius)
    headings = ["x [m]", "y [m]", "{} [{}]".format(*machine.field)]
    return _csv(headings, t[kept], np.stack([x, y, field], axis=-1)[kept])


def _csv(headings: Sequence[str], time: np.ndarray, values: np.ndarray) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerow(["time [s]", *headings])
    formats = ["%.12g"] + ["%.7g"] * len(headings)
    np.savetxt(text, np.column_stack([time, values]), fmt=formats, delimiter=",")
    return text.getvalue()


def _write_new(folder: Path, files: dict[str, bytes]) -> None:
    try:
        for name, content in files.items():
            if (folder / name).exists() and (folder / name).read_bytes() != content:
                raise InputError(
                    f"{folder / name} exists with other content, and is left as it is. "
                    "Choose another folder, or remove the file."
                )
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            if not (folder / name).exists():
                partial = folder / f".{name}.{os.getpid()}.partial"
                partial.write_bytes(content)
                partial.replace(folder / name)
    except OSError as error:
        raise InputError(
            f"{error.filename or folder}: cannot write there: {error.strerror}. "
            "Choose another folder."
        ) from None
