"""The CPU time of each command and public function, on a small input and on a large one.

    python benchmarks/interfaces.py [WORD ...]

Words pick the rows whose names hold them. Models are cheap and plasmas get the quick look, so the
figures are the library's own cost. A command is a fresh process. A function is timed after one call
on the small input, which pays for its imports and is listed as "first".
"""

# The table reads best with one row to a line.
# ruff: noqa: E501
import os
import subprocess
import sys
import tempfile
from contextlib import chdir
from functools import cache, partial
from itertools import count
from pathlib import Path

import numpy as np

import retrodict as rd
from retrodict import plasma, report
from retrodict.plasma.inputs import read_inputs
from retrodict.runtime.compiled import keep_compiled_code

STUDY = """
data = {{ file = "{0}.csv", column = "y" }}
conditions = {{ x = {{ column = "x" }} }}
noise = {{ constant = 1 }}
prior = {{ a = {{ normal = [0, 1] }}, b = {{ normal = [0, 1] }} }}
model = {{ python = "model.py:line" }}
"""
NUMBERS = count()
ONE = {"workers": 1}


def fresh():
    return f"run{next(NUMBERS)}"


def line(data=20, parameters=2, mark=lambda fn: fn, noise=None):
    rng = np.random.default_rng(0)
    design = rng.normal(size=(data, parameters))
    return rd.Problem(
        {"a": rd.normal(0, 1, shape=parameters)},
        model=mark(lambda p: design @ p["a"]),
        data=design @ np.full(parameters, 0.5) + rng.normal(size=data),
        noise=noise or rd.Noise(constant=1),
    )


def rough(data):
    wiggle = rd.ModelDiscrepancy(points=np.linspace(0, 1, data), sd=0.1, length=0.2)
    return line(data, noise=rd.Noise(constant=1, discrepancy=wiggle))


def likelihood_free(data):
    model = rd.stochastic(lambda p, rng: p["a"] + rng.normal(size=data))
    observed = np.random.default_rng(0).normal(size=data)
    return rd.Problem({"a": rd.normal(0, 3)}, model=model, data=observed, discrepancy="quantile")


def sampling(problem, method=None, **options):
    return lambda: rd.sample(problem, method=method, out=fresh(), **ONE, **options)


@cache
def sampled(data):
    return rd.sample(line(data), out=f"sampled{data}", **ONE)


def stored(data):
    sampled(data)
    return f"sampled{data}"


def study(data):
    x = np.linspace(0, 1, data)
    table = np.column_stack([x, x + np.random.default_rng(0).normal(size=data)])
    np.savetxt(f"{data}.csv", table, delimiter=",", header="x,y")
    Path("model.py").write_text("def line(p): return p['a'] * p['x'] + p['b']")
    Path(f"{data}.toml").write_text(STUDY.format(data))
    return f"{data}.toml"


@cache
def shot(times):
    plasma.simulate(f"shot{times}", times=times)
    return f"shot{times}/shot.csv", f"shot{times}/machine.toml"


def quick(times, out=None):
    file, machine = shot(times)
    return lambda: plasma.reconstruct(file, machine=machine, out=out or fresh(), quick=True, **ONE)


def fitted(times):
    """A reconstruction that has read nothing yet."""
    if not Path(out := f"fitted{times}").exists():
        quick(times, out)()
    return plasma.load(out)


@cache
def shots(number):
    (folder := Path(f"shots{number}")).mkdir()
    for index in range(number):
        (folder / f"{index}.csv").hardlink_to(shot(24)[0])
    return folder


def chords_only():
    Path("chords.toml").write_text(plasma.preset(shine_through=False, magnetics=False))
    return "chords.toml"


def traces(times):
    rng, wave = np.random.default_rng(0), np.sin(np.arange(times) / 300)[:, None] + 2
    values = 5 * wave * np.hanning(16)[1:-1] + rng.normal(0, 0.05, (times, 14))
    values[times // 2 :, 3] += 2 * np.pi
    return values


def command(*words):
    line = [sys.executable, "-m", "retrodict", *map(str, words)]

    def call():
        done = subprocess.run(line, capture_output=True, text=True)
        assert done.returncode in (0, 3), done.stderr

    return call


def looking(*words, out=None):
    """A plasma command's quick look."""
    return command("plasma", *words, "--quick", "--workers", 1, "--out", out or fresh())


def campaign(number):
    return looking("campaign", shots(number), "--machine", shot(24)[1], out=f"campaign{number}")


def catalogued(number):
    if not Path(out := f"campaign{number}").exists():
        campaign(number)()
    return out


def opened(load, folder):
    return load(folder).summary()


def bowl(x):
    return float(np.sum((x - 0.3) ** 2) + np.sin(x.sum()))


def rare(size):
    prior = {"x": rd.normal(0, 1, shape=size)}
    return partial(rd.failure_probability, lambda p: 4 - p["x"].sum() / size**0.5, prior, **ONE)


def smooth(size):
    return line(200, size, rd.differentiable)


DATA, PARAMETERS, TIMES = ("data", 20, 10_000), ("parameters", 2, 40), ("times", 24, 2000)
LONG, SHOTS, RADII = ("times", 200, 150_000), ("shots", 2, 30), np.linspace(0, 0.5, 20)
# A name, what is counted, the two sizes, and what makes the call that is timed.
ROWS = [
    ("retrodict run", *DATA, lambda n: command("run", study(n), "--workers", 1)),
    ("retrodict run --dry-run", "data", 20, 10**6, lambda n: command("run", study(n), "--dry-run")),
    ("retrodict status", *DATA, lambda n: command("status", stored(n))),
    ("retrodict report, of a study", *DATA, lambda n: command("report", stored(n))),
    ("retrodict plasma simulate", *LONG, lambda n: command("plasma", "simulate", "--times", n, "--out", f"shot{n}")),
    ("retrodict plasma reconstruct", *TIMES, lambda n: looking("reconstruct", shot(n)[0], "--machine", shot(n)[1], out=f"fitted{n}")),
    ("retrodict report, of a plasma", *TIMES, lambda n: command("report", fitted(n).folder)),
    ("retrodict plasma campaign", *SHOTS, campaign),
    ("retrodict plasma catalogue", *SHOTS, lambda n: command("plasma", "catalogue", catalogued(n), "--like", 0)),
    ("retrodict plasma scorecard", "shots", 1, 10, lambda n: looking("scorecard", "--machine", chords_only(), "--shots", n)),
    ("rd.gaussian_process", "points", 20, 3000, lambda n: partial(rd.gaussian_process, np.arange(n), length=n / 10)),
    ("rd.multivariate_normal", "parameters", 2, 1000, lambda n: partial(rd.multivariate_normal, np.zeros(n), np.eye(n) + 1)),
    ("rd.sample, Emulated", *DATA, lambda n: sampling(line(n))),
    ("rd.sample, Emulated", "parameters", 2, 20, lambda n: sampling(line(200, n))),
    ("rd.sample, ModelDiscrepancy", "data", 20, 1000, lambda n: sampling(rough(n))),
    ("rd.sample, TMCMC", *DATA, lambda n: sampling(line(n), rd.TMCMC())),
    ("rd.sample, Laplace", *PARAMETERS, lambda n: sampling(line(200, n), rd.Laplace())),
    ("rd.sample, ABCSubSim", "data", 20, 1000, lambda n: sampling(likelihood_free(n))),
    ("rd.sample, HMC", "parameters", 2, 200, lambda n: sampling(smooth(n))),
    ("rd.sample, RandomWalk", *PARAMETERS, lambda n: sampling(smooth(n), rd.RandomWalk())),
    ("rd.sample, Variational", *PARAMETERS, lambda n: sampling(smooth(n), rd.Variational())),
    ("rd.sample_many", "data sets", 2, 40, lambda n: partial(rd.sample_many, p := smooth(2), [p.data] * n)),
    ("rd.most_probable", *PARAMETERS, lambda n: partial(rd.most_probable, line(200, n), **ONE)),
    ("rd.minimize", *PARAMETERS, lambda n: partial(rd.minimize, bowl, [(-2, 2)] * n, **ONE)),
    ("rd.failure_probability", "parameters", 2, 200, rare),
    ("rd.jacobian", "parameters", 2, 200, lambda n: partial(rd.jacobian, np.sin, np.ones(n), **ONE)),
    ("rd.hessian", *PARAMETERS, lambda n: partial(rd.hessian, bowl, np.ones(n), **ONE)),
    ("rd.map", "items", 10, 100_000, lambda n: partial(rd.map, abs, range(n), **ONE)),
    ("rd.check_prior", *DATA, lambda n: partial(rd.check_prior, line(n), **ONE)),
    ("rd.check_posterior", *DATA, lambda n: partial(rd.check_posterior, sampled(n))),
    ("rd.check_calibration", "data sets", 10, 100, lambda n: partial(rd.check_calibration, line(), datasets=n, **ONE)),
    ("rd.load and summary", *DATA, lambda n: partial(opened, rd.load, stored(n))),
    ("rd.compare", "results", 2, 100, lambda n: partial(rd.compare, {str(k): sampled(20) for k in range(n)})),
    ("Result.predict", *DATA, lambda n: partial(sampled(n).predict, **ONE)),
    ("report.corner", *DATA, lambda n: partial(report.corner, sampled(n))),
    ("plasma.synthetic_shot", *LONG, lambda n: partial(plasma.synthetic_shot, times=n)),
    ("Reading and mending a shot", *LONG, lambda n: partial(read_inputs, *shot(n))),
    ("plasma.repair_fringes", *LONG, lambda n: partial(plasma.repair_fringes, traces(n), 2 * np.pi)),
    ("plasma.window_problem", "times", 200, 15_000, lambda n: partial(plasma.window_problem, shot(n)[0], machine=shot(n)[1], start=0, stop=4e-5)),
    ("plasma.load and summary", *TIMES, lambda n: partial(opened, plasma.load, fitted(n).folder)),
    ("Reconstruction.density, 20 points", *TIMES, lambda n: partial(fitted(n).density, RADII, RADII)),
    ("Reconstruction.profile, 20 radii", *TIMES, lambda n: partial(fitted(n).profile, RADII)),
    ("Reconstruction.predicted", *TIMES, lambda n: partial(getattr, fitted(n), "predicted")),
    ("report.save_movie", *TIMES, lambda n: partial(report.save_movie, fitted(n), f"{n}.gif")),
]  # fmt: skip


def seconds(call):
    """Of this process and of its finished children."""
    start = sum(os.times()[:4])
    call()
    return sum(os.times()[:4]) - start


def main(words):
    keep_compiled_code()
    print("| Call | Sizes | First (s) | Small (s) | Large (s) |\n|---|---|--:|--:|--:|")
    for name, unit, small, large, make in ROWS:
        if not words or any(word in name for word in words):
            first = "" if name.startswith("retrodict") else f"{seconds(make(small)):.2f}"
            figures = " | ".join(f"{seconds(make(size)):.2f}" for size in (small, large))
            print(f"| {name} | {small:,} and {large:,} {unit} | {first} | {figures} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        main(sys.argv[1:])
