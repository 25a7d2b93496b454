"""A campaign's jobs without the plasma, for trying the scheduler at any size.

A shot is a text file with its number of blocks, and a block's result is an empty file.
"""

import os
import time
from dataclasses import dataclass

import numpy as np

from retrodict.errors import InputError
from retrodict.plasma import load_catalogue
from retrodict.plasma.campaigns.inbox import Inbox
from retrodict.plasma.campaigns.likeness import outline
from retrodict.plasma.campaigns.machine_file import MachineFile
from retrodict.plasma.campaigns.recipe import Plan, Recipe
from retrodict.plasma.campaigns.run import serve
from retrodict.report.runs import REPORT
from retrodict.runtime.pools import Needs


@dataclass(frozen=True, kw_only=True)
class StandIn(Recipe):
    """Each block is sent `size` bytes, and sleeps for `seconds`."""

    seed: int = 0
    ess: int = 500
    reports: bool = False
    size: int = 0
    seconds: float = 0.0

    def read(self, folder, source, machine):
        if not source.read_text().strip().isdecimal():
            raise InputError(f"{source}: is not a count.")
        count = int(source.read_text())
        folder.mkdir(parents=True, exist_ok=True)
        missing = sorted(set(range(count)) - {int(file.name) for file in folder.glob("[0-9]*")})
        return Plan([24] * count, dict.fromkeys(missing, b"." * self.size))

    def sample(self, folder, index, block):
        if self.seconds:
            time.sleep(self.seconds)
        with self._writing():
            (folder / str(index)).touch()

    def finish(self, folder):
        blocks = list(folder.glob("[0-9]*"))
        (folder / REPORT).touch()
        for file in blocks if self.summaries_only else ():
            file.unlink()
        return invented(times=24 * len(blocks), modes={2: (0.1, 30e3)})


def run(recipe, folder, workers, *, settings=None, **options):
    """The campaign on `folder/shots`, into `folder/out`. Returns its catalogue."""
    inbox, out = Inbox(folder / "shots"), folder / "out"
    serve(inbox, out, recipe, MachineFile(None), settings, workers, **options)
    return load_catalogue(out)


@dataclass(frozen=True)
class Processes:
    """A value for `workers`: local processes that take many blocks at once, as on a GPU."""

    count: int

    def open_pool(self, needs, folder):
        from retrodict.runtime.cluster import LocalPool

        return LocalPool(self.count, Needs(start=f"{__name__}:threads"))


def threads(worker):
    return int(os.environ.get("STAND_IN_THREADS", "1"))


def invented(*, times=48, modes=None, inventory=1e19, probability=1.0, converged=True):
    """The findings of a steady shot, whose `modes` map n to an amplitude and a frequency."""
    clock, waves = np.linspace(0, 2e-6 * times, 32), np.zeros((2, 32, 4))
    events = []
    for n, (amplitude, frequency) in (modes or {}).items():
        waves[0, :, n - 1], waves[1, :, n - 1] = amplitude, abs(frequency)
        event = {"kind": "mode" if n > 1 else "wobble", "mode": n, "start": 0.0, "stop": clock[-1]}
        event |= {"probability": probability, "amplitude": amplitude, "frequency": frequency}
        events.append(event | {"ambiguity": ""})
    row = {"converged": converged, "trusted_share": 1.0, "times": times, "start": 0.0}
    row |= {"stop": clock[-1], "peak_inventory": inventory, "peak_displacement": 0.0}
    traces = {"inventory": np.full((32, 1), inventory), "position": np.zeros((32, 2))}
    traces |= {"amplitude": waves[0], "frequency": waves[1]}
    shape = outline(clock, traces, np.ones(32, bool))
    return {"row": row, "modes": 4, "events": events, "outline": shape}
