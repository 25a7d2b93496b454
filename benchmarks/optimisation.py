"""Optimisation beside pycma, in runs of the function: python benchmarks/optimisation.py [PART ...]

The parts are `minimize` and `nist`. A peer that has not reached the target by its cap is counted at
the cap, which favours it.
"""

import contextlib
import itertools
import sys
import warnings

import cma
import numpy as np
from problems import nist
from problems.objectives import HELD_OUT, OBJECTIVES

import retrodict as rd

TARGET = 1e-8
DIGITS = 1e-4
WIDE = (0.1, 10)  # Each NIST prior is uniform between these multiples of the certified value.
CAPS = {"plain": 20_000, "lq": 3_000}
SEEDS = {"plain": 7, "lq": 3}
NIST_CAP = 15_000


class Stop(Exception):
    pass


class Watched:
    """Counts a function's runs, and notes the first at which the best point so far is `solved`."""

    def __init__(self, fn, solved, cap=None):
        self.fn, self.solved, self.cap = fn, solved, cap
        self.runs, self.first, self.lowest = 0, None, np.inf

    def __call__(self, x):
        value = self.fn(x)
        self.runs += 1
        if value < self.lowest:
            self.lowest = value
            if self.first is None and self.solved(x, value):
                self.first = self.runs
        if self.cap and (self.first or self.runs >= self.cap):
            raise Stop
        return value


def peer(variant, cap, fn, solved, low, high, seed):
    """The runs that pycma needs, with restarts that double its population, or None by its cap."""
    watched, rng = Watched(fn, solved, cap), np.random.default_rng(seed)

    def scaled(unit):
        value = watched(low + np.asarray(unit) * (high - low))
        return min(value, 1e100) if np.isfinite(value) else 1e100

    options = {"bounds": [0, 1], "seed": seed + 1, "verbose": -9}
    search = cma.fmin2 if variant == "plain" else cma.fmin_lq_surr2
    with contextlib.suppress(Stop):
        search(scaled, lambda: rng.uniform(0.1, 0.9, len(low)), 0.25, options, restarts=20)
    return watched.first


def mean(runs, cap=None):
    return np.exp(np.mean(np.log([cap if count is None else count for count in runs])))


def cell(runs, cap):
    missed = sum(count is None for count in runs)
    return f"{mean(runs, cap):,.0f}" + (f" ({missed} capped)" if missed else "")


def heading(*titles):
    print(f"| {' | '.join(titles)} |\n{'|---' * len(titles)}|")


def reached(x, value):
    return value < TARGET


def minimize():
    heading("Function", "Size", "To 1e-8", "To the end", "Rounds", "pycma", "lq-CMA")
    for name, (fn, size, reach) in (OBJECTIVES | HELD_OUT).items():
        box = np.full(size, -reach), np.full(size, reach)
        watchers = [Watched(fn, reached) for _ in range(SEEDS["plain"])]
        ends = [
            rd.minimize(w, np.transpose(box), seed=s, workers=1) for s, w in enumerate(watchers)
        ]
        first = f"{mean([w.first or w.runs for w in watchers]):,.0f}"
        if missed := sum(w.first is None for w in watchers):
            first += f" ({missed} missed)"
        totals = [
            f"{mean(c):,.0f}" for c in np.transpose([(e.evaluations, e.rounds) for e in ends])
        ]
        peers = [
            cell([peer(v, cap, fn, reached, *box, seed) for seed in range(SEEDS[v])], cap)
            for v, cap in CAPS.items()
        ]
        cells = [name + "†" * (name in HELD_OUT), str(size), first, *totals, *peers]
        print(f"| {' | '.join(cells)} |", flush=True)


def is_certified(data, b):
    """Whether b has four digits of the certified values, in any order of a sum's like terms."""
    terms = {
        "Lanczos": [[0, 1], [2, 3], [4, 5]],
        "Gauss": [[2, 3, 4], [5, 6, 7]],
        "ENSO": [[3, 4, 5], [6, 7, 8]],
    }.get(data.name.rstrip("123"), [[0]])
    for order in itertools.permutations(terms):
        swapped = np.array(b, dtype=float)
        swapped[np.ravel(terms)] = swapped[np.ravel(order)]
        if np.abs(swapped / data.certified - 1).max() < DIGITS:
            return True
    return False


def fit(name, seeds):
    """One data set's row: flat priors and an unknown noise level for us, χ² for the peer."""
    data = nist.read(name)
    low, high = np.sort(np.outer(WIDE, data.certified), axis=0)
    sigma = rd.loguniform(data.residual_sd / 100, data.residual_sd * 100)

    def squares(b):
        with np.errstate(over="ignore"):
            return np.sum((data.model(b, data.x) - data.y) ** 2) / data.residual_sd**2

    def solved(b, value):
        return is_certified(data, b)

    def find(seed):
        watched = Watched(squares, solved)

        def model(p):
            watched(p["b"])
            return data.model(p["b"], data.x)

        prior, noise = {"b": rd.uniform(low, high), "sigma": sigma}, rd.Noise(constant="sigma")
        problem = rd.Problem(prior, model=model, data=data.y, noise=noise)
        found = rd.most_probable(problem, seed=seed, workers=1)
        right = is_certified(data, found.parameters["b"])
        first = watched.first if right else NIST_CAP
        return right, found.converged and not right, first, found.evaluations, found.rounds

    right, silent, *counts = np.transpose([find(seed) for seed in range(seeds)])
    theirs = peer("lq", NIST_CAP, squares, solved, low, high, seed=0)
    first, runs, rounds = map(mean, counts)
    print(
        f"| {name} | {len(low)} | {right.sum()}/{seeds} | {silent.sum()} | {first:,.0f} "
        f"| {runs:,.0f} | {rounds:,.0f} | {cell([theirs], NIST_CAP)} |",
        flush=True,
    )
    return right, first, runs, theirs


def regressions(seeds=4):
    heading(
        "Set", "Size", "Right", "Wrong, unwarned", "To 4 digits", "To the end", "Rounds", "lq-CMA"
    )
    right, first, runs, theirs = zip(*(fit(name, seeds) for name in nist.NAMES), strict=True)
    print(
        f"\nRight on {np.sum(right, axis=0).tolist()} of {len(right)} sets by seed, in "
        f"{mean(first):,.0f} runs to 4 digits and {mean(runs):,.0f} to the end. lq-CMA is right on "
        f"{sum(map(bool, theirs))}, in at least {mean(theirs, NIST_CAP):,.0f} runs to 4 digits."
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for part in sys.argv[1:] or ["minimize", "nist"]:
        {"minimize": minimize, "nist": regressions}[part]()
