"""ABC's simulations and accuracy beside pyABC's: python benchmarks/abc_runs.py

A run is accurate if its means are within 0.2 posterior sds of the reference and its sds within
20%. Ours runs at its defaults and stops by itself. pyABC has 500 particles and its default
distance, tolerances and transition, and is stopped at its first accurate generation, which a user
could not know.
"""

import logging
import tempfile

import numpy as np
import pyabc
from problems.likelihood_free import box, decay, moving_average, normal, triangle

import retrodict as rd

SEEDS, PEER_SEEDS = range(20), range(5)
PEER_LIMIT = 20_000


def euclidean(simulated, data):
    return np.linalg.norm(simulated - data)


def ours(case, seed, discrepancy, summarised):
    result = rd.sample(case.problem(discrepancy, summarised), seed=seed, workers=1)
    return result.evaluations, np.abs(case.errors(result.posterior["theta"].values[0])).max(axis=1)


def peer(case, seed, bounds, possible=lambda a, b: True):
    np.random.seed(seed)  # noqa: NPY002 (pyABC draws from the global state)
    rng, runs = np.random.default_rng(seed), []

    def model(p):
        runs.append(possible(p["a"], p["b"]))
        if not runs[-1]:  # Outside the prior, at no cost.
            return {"s": np.full(2, 1e6)}
        return {"s": case.summaries(case.simulate(np.array([p["a"]]), np.array([p["b"]]), rng))[0]}

    parts = [pyabc.RV("uniform", low, high - low) for low, high in bounds]
    prior = pyabc.Distribution(a=parts[0], b=parts[1])
    sampler = pyabc.sampler.SingleCoreSampler()
    smc = pyabc.ABCSMC(model, prior, population_size=500, sampler=sampler)
    with tempfile.TemporaryDirectory() as folder:
        smc.new(f"sqlite:///{folder}/abc.db", {"s": case.summaries(case.data)})
        history = smc.run(max_total_nr_simulations=PEER_LIMIT)
        # The first row is the calibration, before generation 0.
        spent = history.get_all_populations()["samples"].cumsum().to_numpy()[1:]
        for generation in range(len(spent)):
            frame, weights = history.get_distribution(t=generation)
            errors = np.abs(case.errors(frame[["a", "b"]].to_numpy(), weights)).max(axis=1)
            if errors.max() < 0.2:
                break
    return sum(runs[: spent[generation]]), errors


def row(name, method, answers):
    runs, errors = (np.array(part) for part in zip(*answers, strict=True))
    means, sds = np.median(errors, axis=0)
    print(
        f"| {name} | {method} | {np.median(runs):,.0f} | {runs.max():,} | {means:.2f} | "
        f"{sds:.0%} | {(errors.max(axis=1) < 0.2).sum()} of {len(runs)} |",
        flush=True,
    )


def main():
    logging.getLogger("ABC").setLevel(logging.ERROR)
    gauss, average, rectangle = normal(), moving_average(0, triangle), [(-2, 2), (-1, 1)]
    print("| Problem | Method | Simulations | Most | Mean's error | Sd's error | Accurate |")
    print("|---" * 7 + "|")
    for name, method, case, *way in [
        ("Normal", "summaries", gauss, euclidean, True),
        ("Normal", 'raw data, "gaussian"', gauss, "gaussian", False),
        ("MA(2)", "summaries", average, euclidean, True),
        ("MA(2), rectangle", "summaries", moving_average(0, box), euclidean, True),
        ("Decay", 'raw data, "sum_of_squares"', decay(), "sum_of_squares", False),
    ]:
        row(name, method, [ours(case, seed, *way) for seed in SEEDS])
    for name, case, *prior in [
        ("Normal", gauss, [(-5, 5), (0.1, 5)]),
        ("MA(2)", average, rectangle, lambda a, b: abs(a) < 1 + b),
    ]:
        row(name, "pyABC", [peer(case, seed, *prior) for seed in PEER_SEEDS])


if __name__ == "__main__":
    main()
