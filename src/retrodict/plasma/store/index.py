"""`shot.nc`: what a run knows before it samples."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from retrodict.plasma.store.blocks import write_dataset

if TYPE_CHECKING:
    from retrodict.plasma.cut import Cutter

_INDEX = "shot.nc"


def write_index(folder: Path, cutter: "Cutter", approximate: bool = False) -> None:
    """Store the machine, the readings and their faults, and the block of each time."""
    shot, machine = cutter.shot, cutter.machine
    inputs = {
        "dead": shot.dead,
        "held_out": shot.held_out,
        "notes": shot.notes,
        "fringe_jumps": shot.jumps.to_dict("list"),
        "faults": shot.faults.to_dict("list"),
    }
    attributes = {
        "machine": machine.model_dump_json(),
        "inputs": json.dumps(inputs),
        "shot": shot.name,
        "unit": f"{shot.emission_unit}/m" if shot.emission_unit else machine.field[1],
        "averaged": cutter.averaged,
        "approximate": int(approximate),
        "interval": np.median(np.diff(shot.time)),
    }
    block = np.repeat(np.arange(len(cutter.blocks)), [len(times) for times in cutter.blocks])
    variables = {
        "block": ("time", block),
        "observed": (("time", "channel"), shot.values),
        "raw": (("time", "channel"), shot.raw),
    }
    coords = {"time": ("time", shot.time, {"units": "s"}), "channel": list(shot.channels)}
    write_dataset(folder / _INDEX, xr.Dataset(variables, coords, attributes))


def read_index(folder: Path) -> xr.Dataset:
    return xr.load_dataset(folder / _INDEX, engine="h5netcdf")
