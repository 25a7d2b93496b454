"""Failure probabilities beside OpenTURNS's subset sampling: python benchmarks/rare_events.py

Both run over 30 seeds, in one process, and ours at its defaults.
"Cost" is the estimates' scatter,
relative to the true value, times the square root of all runs: lower is better, and it does not
change with the effort spent.
"""

import numpy as np
import openturns as ot
from problems.reliability import FURTHER, LISTED

import retrodict as rd

SEEDS = range(30)
COMPARED = "linear, 100-D", "four-branch", "RP110"


def ours(case, seed):
    answer = rd.failure_probability(case.margin, case.prior, seed=seed, workers=1)
    return answer.probability, answer.cov, answer.evaluations, not answer.converged


def openturns(case, seed):
    """1,000 points a level. The compared problems have standard normal inputs."""
    ot.RandomGenerator.SetSeed(seed)
    runs = []

    def margin(x):
        runs.append(len(x))
        return case.g(*np.asarray(x).T)[:, None]

    function = ot.PythonFunction(case.inputs, 1, func_sample=margin)
    output = ot.CompositeRandomVector(function, ot.RandomVector(ot.Normal(case.inputs)))
    algorithm = ot.SubsetSampling(ot.ThresholdEvent(output, ot.Less(), 0.0))
    algorithm.setMaximumOuterSampling(10)
    algorithm.setBlockSize(100)
    algorithm.run()
    result = algorithm.getResult()
    return result.getProbabilityEstimate(), result.getCoefficientOfVariation(), sum(runs), False


def row(name, method, case):
    probabilities, covs, runs, warned = np.array([method(case, seed) for seed in SEEDS]).T
    ratios = probabilities / case.probability
    scatter = ratios.std(ddof=1)
    error = np.hypot(scatter / np.sqrt(len(SEEDS)), case.error / case.probability)
    print(
        f"| {name} | {case.probability:.2e} | {ratios.mean():.3f} | "
        f"{(ratios.mean() - 1) / error:+.1f} | {scatter:.3f} | {np.sqrt(np.mean(covs**2)):.3f} | "
        f"{runs.mean():,.0f} | {scatter * np.sqrt(runs.mean()):.1f} | {warned.sum():.0f} |",
        flush=True,
    )


def main():
    cases = LISTED | FURTHER
    print("| Problem | Truth | Mean / truth | In s.e. | Scatter | Stated | Runs | Cost | Warned |")
    print("|---" * 9 + "|")
    for name, case in cases.items():
        row(name, ours, case)
    for name in COMPARED:
        row(f"{name}: OpenTURNS", openturns, cases[name])


if __name__ == "__main__":
    main()
