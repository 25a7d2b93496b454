"""The verdicts on held-out lines of sound synthetic shots, and on the same with a wrong gain.

Usage: python benchmarks/hold_out.py [SHOTS] [FIRST_SEED]. Shots alternate between the preset's
chords with its beams and without them, and each holds out two lines.
"""

import sys
import tempfile

import numpy as np
import pandas as pd

from retrodict import plasma
from retrodict.plasma.events.hold_out import check
from retrodict.plasma.machine import parse_machine

TIMES, BRIEF, GAIN = 96, 24, 1.1


def verdicts(seed):
    text = plasma.preset(magnetics=False, shine_through=seed % 2 == 0)
    machine = parse_machine(text)
    lines = np.random.default_rng(seed).choice(machine.channels, 2, replace=False).tolist()
    shot = plasma.synthetic_shot(plasma.random_plasma(seed), machine=text, times=TIMES, seed=seed)
    with tempfile.TemporaryDirectory() as out:
        traces = plasma.reconstruct(shot, machine=machine, out=out, ess=100, hold_out=lines).traces
    yield check(traces, lines).assign(case=f"sound, {TIMES} times")
    for start in range(0, TIMES, BRIEF):
        part = traces.isel(time=slice(start, start + BRIEF))
        yield check(part, lines).assign(case=f"sound, {BRIEF} times")
    yield check(traces.assign(raw=GAIN * traces["raw"]), lines).assign(case=f"gain {GAIN}")


if __name__ == "__main__":
    count, first = (int(word) for word in (sys.argv[1:3] + ["40", "1000"][len(sys.argv) - 1 :]))
    rows = pd.concat(table for seed in range(first, first + count) for table in verdicts(seed))
    rows = rows.assign(lines=1, doubtful=~(rows["agrees"] | rows["disagrees"]))
    print(rows.groupby("case", sort=False)[["lines", "agrees", "doubtful", "disagrees"]].sum())
