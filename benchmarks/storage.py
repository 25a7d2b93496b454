"""What it costs to store, join and open a long reconstruction.

    python benchmarks/storage.py [TIMES]

One window is sampled to 500 draws, and stands in for every block of a shot of 15,000 times. Each
figure is CPU time; opening is timed in a fresh process, with its imports.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from retrodict import plasma
from retrodict.plasma import store
from retrodict.plasma.block import Block
from retrodict.plasma.cut import Cutter
from retrodict.plasma.machine import parse_machine
from retrodict.plasma.synthetic import default_plasma, preset, shot_of
from retrodict.runtime.folder import RunFolder

READER = """
import sys, time, psutil
def mark(label):
    memory = psutil.Process().memory_info().rss / 1e6
    print(f"{label:<44}{time.process_time():8.2f} s since the start, {memory:.0f} MB")
from retrodict import plasma
load = plasma.load
mark("import")
rec = load(sys.argv[1])
one = rec.isel(time=rec.time.size // 2)
one.centre, one.mode_amplitude
mark("open, and read the draws of one time")
rec.summary()
mark("events and summary")
one.density([0.0], [0.1])
mark("the density at that time, which loads JAX")
"""


def timed(label, work, count=1):
    start = time.process_time()
    work()
    print(f"{label:<44}{1e3 * (time.process_time() - start) / count:8.1f} ms", flush=True)


def size(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()) / 1e6


def measure(folder, times):
    machine = parse_machine(preset())
    cutter = Cutter(shot_of(default_plasma(), machine, times=times // 24 * 24), machine)
    count = len(cutter.blocks)
    first, middle, last = (
        Block.of(cutter, index, seed=0, ess=500).pieces() for index in (0, 1, count - 1)
    )
    blocks = list(enumerate([first, *[middle] * (count - 2), last]))
    with RunFolder(folder, kind="plasma", fingerprint="benchmark", settings={}):
        store.write_index(folder, cutter)
        timed("write a block", lambda: [store.write_block(folder, *b) for b in blocks], count)
        timed("join, for each seam", lambda: store.join(folder), count - 1)
    print(f"{'size':<44}{size(folder):8.0f} MB", flush=True)
    subprocess.run([sys.executable, "-c", READER, folder], check=True)
    store.keep_summaries(folder)
    print(f"{'size of the summaries':<44}{size(folder):8.0f} MB")
    assert not plasma.load(folder).has_draws


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        measure(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 15_000)
