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


def minimize(seeds=3):
    print(
        "| Function | Size | To 1e-8 | To the end | Rounds | pycma | lq-CMA |\n" + "|---" * 7 + "|"
    )
    for name, (fn, size, reach) in (OBJECTIVES | HELD_OUT).items():
        ours, ends = [], []
        for seed in range(seeds):
            watched = Watched(fn, lambda x, value: value < TARGET)
            ends.append(rd.minimize(watched, [(-reach, reach)] * size, seed=seed, workers=1))
            ours.append(watched.first or ends[-1].evaluations)
        box = np.full(size, -reach), np.full(size, reach)
        peers = [
            cell(
                [peer(v, cap, fn, lambda x, value: value < TARGET, *box, s) for s in range(seeds)],
                cap,
            )
            for v, cap in CAPS.items()
        ]
        missed = sum(end.value >= TARGET for end in ends)
        print(
            f"| {name}{'*' * (name in HELD_OUT)} | {size} | {mean(ours):,.0f}"
            f"{f' ({missed} missed)' if missed else ''} "
            f"| {mean([e.evaluations for e in ends]):,.0f} "
            f"| {mean([e.rounds for e in ends]):,.0f} | {' | '.join(peers)} |",
            flush=True,
        )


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


def regression(data, multiples=WIDE):
    """The problem with flat priors and an unknown noise level, and the priors' bounds."""
    low, high = np.sort(np.outer(multiples, data.certified), axis=0)
    problem = rd.Problem(
        {
            "b": rd.uniform(low, high),
            "sigma": rd.loguniform(data.residual_sd / 100, data.residual_sd * 100),
        },
        model=rd.vectorized(lambda p: data.model(p["b"], data.x)),
        data=data.y,
        noise=rd.Noise(constant="sigma"),
    )
    return problem, low, high


def fit(name, seeds, peer_seeds):
    data = nist.read(name)
    problem, low, high = regression(data)
    found = [rd.most_probable(problem, seed=seed, workers=1) for seed in range(seeds)]
    right = np.array([is_certified(data, each.parameters["b"]) for each in found])
    silent = (~right & [each.converged for each in found]).sum()

    def squares(b):
        return np.sum((data.model(b, data.x) - data.y) ** 2) / data.residual_sd**2

    theirs = [
        peer("lq", NIST_CAP, squares, lambda b, value: is_certified(data, b), low, high, seed)
        for seed in range(peer_seeds)
    ]
    runs = mean([each.evaluations for each in found])
    print(
        f"| {name} | {len(low)} | {right.sum()}/{seeds} | {silent} | {runs:,.0f} "
        f"| {mean([each.rounds for each in found]):,.0f} | {cell(theirs, NIST_CAP)} |",
        flush=True,
    )
    return right.mean(), runs, np.mean([bool(t) for t in theirs]), mean(theirs, NIST_CAP)


def regressions(seeds=3, peer_seeds=1):
    print("| Set | Size | Right | Wrong, unwarned | Runs | Rounds | lq-CMA |\n" + "|---" * 7 + "|")
    right, runs, solved, theirs = np.array([fit(name, seeds, peer_seeds) for name in nist.NAMES]).T
    print(
        f"\nRight on {right.sum():.1f} of {len(right)} in {mean(runs):,.0f} runs to the end; "
        f"lq-CMA on {solved.sum():.1f} in at least {mean(theirs):,.0f} runs to the target."
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for part in sys.argv[1:] or ["minimize", "nist"]:
        {"minimize": minimize, "nist": regressions}[part]()
