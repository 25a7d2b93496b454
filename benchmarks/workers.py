"""How busy the workers are kept, and what the runtime adds to each model run.

python benchmarks/workers.py [--workers 32] [--batch 256] [--rounds 4] [--seconds 1.0]
"""

import argparse
import tempfile
import time

import numpy as np

import retrodict as rd
from retrodict.runtime.driver import Driver, Request
from retrodict.runtime.job import Job

GRID = np.linspace(0, 1, 20)


def sleep(p):
    time.sleep(p["a"])
    return p["a"]


def line(p):
    return p["a"] * GRID


@rd.vectorized
def lines(p):
    return p["a"][:, None] * GRID


def driver(model, **job):
    return Driver(model, Job(caller="benchmark", **job), kind="benchmark", identity="", settings={})


def busy_share(workers, batch, rounds, seconds):
    """Seconds asleep over the workers' seconds, with and without start-up, in a run folder."""
    rng = np.random.default_rng(0)
    times = rng.uniform(0.5 * seconds, 1.5 * seconds, (rounds, batch))
    with tempfile.TemporaryDirectory() as out, driver(sleep, workers=workers, out=out) as opened:
        ends = [time.perf_counter()]
        for row in times:
            opened.evaluate(Request({"a": row}))
            ends.append(time.perf_counter())
    whole = times.sum() / (workers * (ends[-1] - ends[0]))
    later = times[1:].sum() / (workers * (ends[-1] - ends[1]))
    print(
        f"{workers} workers, {rounds} rounds of {batch} runs of {0.5 * seconds:g} to "
        f"{1.5 * seconds:g} s: {whole:.1%} busy with start-up, {later:.1%} after the first round"
    )


def cost(model, folder, workers, rounds=100, batch=1000):
    """Microseconds of wall time for each run of a trivial model, after a first round."""
    rng = np.random.default_rng(0)
    with (
        tempfile.TemporaryDirectory() as out,
        driver(model, workers=workers, out=out if folder else None) as opened,
    ):
        opened.evaluate(Request({"a": rng.random(batch)}))
        start = time.perf_counter()
        for _ in range(rounds):
            opened.evaluate(Request({"a": rng.random(batch)}))
        return 1e6 * (time.perf_counter() - start) / (rounds * batch)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"workers": 32, "batch": 256, "rounds": 4, "seconds": 1.0}.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    busy_share(**vars(parser.parse_args()))
    print("µs a run, the model's own included: no folder, run folder, 2 workers")
    for name, model in {"plain": line, "vectorized": lines}.items():
        costs = cost(model, False, 1), cost(model, True, 1), cost(model, False, 2, rounds=20)
        print(f"{name:>10}", *(f"{value:7.1f}" for value in costs))


if __name__ == "__main__":
    main()
