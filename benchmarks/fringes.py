"""How often fringe jumps and other faults are found, and how often clean shots are touched.

Usage: python benchmarks/fringes.py [SHOTS] [FIRST_SEED] [STUDY ...]. Shots alternate between the
preset and its chords alone. A jump is right if its chord and its count are, and its time lies in
its ramp, to within one sample.
"""

import sys
import time
from collections import Counter
from dataclasses import replace

import numpy as np

from retrodict.errors import InputError
from retrodict.plasma import repair_fringes
from retrodict.plasma.faults import mend
from retrodict.plasma.machine import parse_machine
from retrodict.plasma.shot import Shot
from retrodict.plasma.synthetic import Fault, preset, random_mode, random_plasma, shot_of
from retrodict.plasma.synthetic.readings import measure
from retrodict.plasma.synthetic.variety import log_uniform, with_modes

STEP, TIMES = 2e-6, 200
MACHINES = [parse_machine(preset(magnetics=False, shine_through=beams)) for beams in (True, False)]
CHORDS, FRINGE = MACHINES[0].interferometer.names, MACHINES[0].interferometer.fringe


def varied_plasma(rng):
    """Any profile, often with a strong mode that may start and chirp, a start-up or a collapse."""
    plasma = random_plasma(rng)
    if rng.random() < 0.5:
        frequency = rng.choice([-1, 1]) / (STEP * log_uniform(rng.random(), 2.5, 60))
        mode = random_mode(rng, int(rng.integers(1, 5)), rng.uniform(0.2, 0.45), frequency)
        if rng.random() < 0.5:
            chirp = frequency * rng.uniform(-0.4, 0.2) / (TIMES * STEP)
            mode = replace(mode, start=STEP * rng.uniform(20, 150), chirp=chirp)
        plasma = with_modes(plasma, mode, *plasma.modes[:1])
    if rng.random() < 0.3:
        start = STEP * rng.uniform(10, 30)
        plasma = replace(plasma, startup=(start, start + STEP * rng.uniform(4, 40)))
    if rng.random() < 0.4:
        start, length = STEP * rng.uniform(80, 150), STEP * log_uniform(rng.random(), 1, 30)
        plasma = replace(plasma, collapse=(start, start + length, min(rng.uniform(0.3, 1.4), 1.0)))
    return plasma


def with_pellet(shot, machine, plasma, rng):
    """The shot with a lump 4 to 12 cm wide, of up to 1.5 fringes, that comes at once and fades."""
    place = complex(*plasma.offset) + rng.uniform(0, 0.35) * np.exp(2j * np.pi * rng.random())
    width, since = rng.uniform(0.04, 0.12), shot.time / STEP - rng.uniform(30, 170)
    history = np.clip(since / rng.uniform(0.5, 6), 0, 1) * np.exp(-since / rng.uniform(10, 150))
    height, values = rng.uniform(0.4, 1.5) * FRINGE, shot.values.copy()
    for lines, span in machine.spans:
        start, end = (lines.segments(machine.wall_radius) @ [1, 1j]).T
        miss = ((place - start) * abs(end - start) / (end - start)).imag
        lump = height * np.outer(history, np.exp(-((miss / width) ** 2) / 2))
        values[:, span] = lines.reading(lines.integral(values[:, span]) + lump)
    return replace(shot, values=values)


def random_jumps(rng, plasma):
    """One to three slips: steps or ramps, of one to three fringes, some in pairs or a collapse."""
    jumps, free = [], list(rng.permutation(len(CHORDS)))
    for _ in range(rng.integers(1, 4)):
        ramp = 0 if rng.random() < 0.5 else STEP * rng.integers(2, 13)
        when = STEP * (rng.integers(5, TIMES - 18) + 0.5)
        if plasma.collapse and rng.random() < 0.4:
            when = rng.uniform(*plasma.collapse[:2])
        size, chord = rng.choice([-1, 1]) * rng.choice([1, 1, 1, 2, 3]), free.pop()
        jumps.append(Fault("jump", CHORDS[chord], size, when, ramp))
        if chord + 1 in free and rng.random() < 0.25:
            free.remove(chord + 1)
            jumps.append(replace(jumps[-1], channel=CHORDS[chord + 1]))
    return jumps


def case(seed, faults=lambda rng, plasma: []):
    rng, machine = np.random.default_rng(seed), MACHINES[seed % 2]
    plasma = varied_plasma(rng)
    spoilt = faults(rng, plasma)
    shots = [shot_of(plasma, machine, times=TIMES, seed=seed, faults=f) for f in ([], spoilt)]
    return machine, *shots, spoilt, plasma, rng


def matches(found, jump):
    timely = found.time.between(jump.time - STEP, jump.time + jump.duration + STEP)
    return timely & (found.chord == jump.channel) & (abs(found.fringes - jump.size) < 0.25)


def tally(found, values, clean, jumps):
    """Counts for one shot. A reading is wrong if it is kept and 0.25 fringes off."""
    hits = [matches(found, jump) for jump in jumps]
    error = abs(values - clean.values[:, : len(CHORDS)]) / FRINGE
    return {
        "jumps": len(jumps),
        "right": sum(hit.any() for hit in hits),
        "right with p > 0.99": sum((hit & (found.probability > 0.99)).any() for hit in hits),
        "false": len(found) - sum(hit.sum() for hit in hits),
        "readings": error.size,
        "left out": np.isnan(error).sum(),
        "wrong": (error > 0.25).sum(),
    }


def jumps(seed):
    machine, clean, shot, spoilt, *_ = case(seed, random_jumps)
    mended = mend(shot, machine)
    return tally(mended.jumps, mended.values[:, : len(CHORDS)], clean, spoilt)


def without_geometry(seed, fringe=FRINGE):
    _, clean, shot, spoilt, *_ = case(seed, random_jumps)
    values, found = repair_fringes(shot.values[:, : len(CHORDS)], fringe)
    size = found.fringes if fringe else found.fringes / FRINGE
    found = found.assign(chord=np.take(CHORDS, found.chord), time=found.time * STEP, fringes=size)
    return tally(found, values, clean, spoilt)


def without_fringe(seed):
    return without_geometry(seed, None)


def touched(shot, machine):
    mended = mend(shot, machine)
    kinds = {f"with {kind}": 1 for kind in mended.faults.kind}
    return {"shots": 1, "with jumps": int(len(mended.jumps) > 0)} | kinds


def clean(seed):
    machine, shot, *_ = case(seed)
    return touched(shot, machine)


def pellets(seed):
    machine, shot, _, _, plasma, rng = case(seed)
    return touched(with_pellet(shot, machine, plasma, rng), machine)


def others(seed):
    """A spike, a clipped chord or a wrong gain, on one of the eight inner chords."""
    kind = ("spike", "saturation", "gain")[seed // 2 % 3]

    def fault(rng, plasma):
        sign, chord = rng.choice([-1, 1]), CHORDS[rng.integers(3, 11)]
        if kind == "spike":
            when, length = STEP * (rng.integers(5, 195) - 0.5), STEP * rng.integers(1, 4)
            return [Fault(kind, chord, sign * rng.uniform(0.2, 1), when, length)]
        size = 1 + sign * rng.uniform(0.15, 0.4) if kind == "gain" else rng.uniform(0.7, 0.95)
        return [Fault(kind, chord, size)]

    machine, _, shot, (spoilt,), *_ = case(seed, fault)
    mended = mend(shot, machine)
    own = mended.faults.channel == spoilt.channel
    found = int((own & (mended.faults.kind == kind)).any())
    return {kind: 1, f"{kind} found": found, "false": (~own).sum() + len(mended.jumps)}


def wrapped(seed):
    machine, clean, shot, *_ = case(seed, lambda *_: [Fault("wrap", chord) for chord in CHORDS])
    try:
        error = abs(mend(shot, machine).values - clean.values)[:, : len(CHORDS)] / FRINGE
    except InputError:
        return {"shots": 1, "refused": 1}
    outcome = "wrong" if (error > 0.25).any() else "right"
    return {"shots": 1, "left out" if np.isnan(error).mean() > 0.5 else outcome: 1}


def burst_case(seed):
    """Bursts of 16 to 100 samples, 10 to 1,000 apart. In a third, each has a plasma of its own."""
    rng, machine = np.random.default_rng(seed), MACHINES[seed % 2]
    length = round(log_uniform(rng.random(), 16, 100))
    period = length + round(log_uniform(rng.random(), 10, 1000))
    bursts = STEP * (period * np.arange(TIMES // length)[:, None] + np.arange(length))
    plasma, parts = varied_plasma(rng), []
    for burst in bursts:
        if seed % 3:
            parts.append(measure(plasma, machine, burst, rng))
        else:
            since = burst - burst[0] + STEP * rng.uniform(0, TIMES - length)
            parts.append(measure(varied_plasma(rng), machine, since, rng))
    return machine, Shot(bursts.ravel(), np.vstack(parts), machine.channels), length, rng


def clean_bursts(seed):
    machine, shot, *_ = burst_case(seed)
    return touched(shot, machine)


def burst_jumps(seed):
    """One slip in a break, and one on another chord in a burst, as a step or a short ramp."""
    machine, clean, length, rng = burst_case(seed)
    starts, values = rng.choice(clean.time[length::length], 2), clean.values.copy()
    inside = starts[1] + STEP * (rng.integers(length - 5) + 0.5)
    places = (starts[0] - STEP / 2, 0), (inside, STEP * rng.choice([0, 0, 2, 4]))
    sizes = rng.choice([-1, 1], 2) * rng.choice([1, 1, 1, 2, 3], 2)
    chords = rng.choice(CHORDS, 2, replace=False)
    spoilt = [Fault("jump", *what, *at) for *what, at in zip(chords, sizes, places, strict=True)]
    for jump in spoilt:
        jump.apply(machine, clean.time, values)
    mended = mend(replace(clean, values=values), machine)
    return tally(mended.jumps, mended.values[:, : len(CHORDS)], clean, spoilt)


def speed():
    for times in (1_500, 15_000):
        plasma = varied_plasma(np.random.default_rng(0))
        faults = [Fault("jump", CHORDS[k % 14], 1, STEP * k) for k in range(300, times, 499)]
        shot = shot_of(plasma, MACHINES[0], times=times, faults=faults)
        start = time.process_time()
        found = len(mend(shot, MACHINES[0]).jumps)
        cost = 1e3 * (time.process_time() - start) / times
        print(f"{times} times, {found} of {len(faults)} jumps: {cost:.2f} CPU ms a time")


STUDIES = [jumps, clean, pellets, without_geometry, without_fringe, others, wrapped]
STUDIES += [clean_bursts, burst_jumps]

if __name__ == "__main__":
    count, first = (int(word) for word in (sys.argv[1:3] + ["200", "5000"][len(sys.argv) - 1 :]))
    for study in STUDIES:
        if study.__name__ in sys.argv[3:] or not sys.argv[3:]:
            total = Counter()
            for seed in range(first, first + count):
                total.update(study(seed))
            print(f"{study.__name__:17}", ", ".join(f"{n} {what}" for what, n in total.items()))
    if "speed" in sys.argv[3:] or not sys.argv[3:]:
        speed()
