"""How often the residual check reports a trend, with the right model and with a wrong one.

A saturating curve is fitted to 13 points a group. Posteriors come from importance sampling of
the prior, which keeps thousands of fits quick.
"""

import numpy as np

import retrodict as rd
from retrodict.problem.outputs import Outputs
from retrodict.results import residuals

T = np.linspace(0.25, 7, 13)
PRIOR = {"height": rd.uniform(1, 2.2), "time": rd.loguniform(0.4, 3)}
RIGHT, POWER_LAW = 1.5 * (1 - np.exp(-T / 1.2)), T**0.24
GAPS = np.where(np.arange(13) % 5 == 2, np.nan, RIGHT)
BARS = rd.Noise(constant=0.2)


def curve(p):
    return p["height"][:, None] * (1 - np.exp(-T / p["time"][:, None]))


def share(word, truths, scatter, trials, noise=BARS):
    """The share of simulated data sets, a group for each truth, whose notes hold `word`."""
    rng = np.random.default_rng(0)
    data = {f"run{index}": truth for index, truth in enumerate(truths)}
    base = rd.Problem(PRIOR, model=rd.vectorized(curve), data=data, noise=noise)
    z = rng.standard_normal((2000, 2))
    values, found = np.tile(curve(base.prior.batch(z)), len(truths)), 0
    for _ in range(trials):
        problem = base.with_data({name: rng.normal(truth, scatter) for name, truth in data.items()})
        likelihoods = problem.log_likelihoods(z, values)
        weights = np.exp(likelihoods - likelihoods.max())
        rows = rng.choice(len(z), 200, p=weights / weights.sum())
        notes = residuals.notes(problem, z[rows], Outputs(values[rows], None, {}))
        found += any(word in note for note in notes)
    return found / trials


if __name__ == "__main__":
    cases = {
        "right model": [RIGHT],
        "right model, 3 missing": [GAPS],
        "right model, 3 groups": [RIGHT] * 3,
        "power law": [POWER_LAW],
        "2 groups, 10% high and low": [RIGHT * 1.1, RIGHT * 0.9],
    }
    scatters = (0.02, 0.05, 0.1, 0.2)
    print(f"{'scatter, with error bars of 0.2':32}", *(f"{scatter:6}" for scatter in scatters))
    for name, truths in cases.items():
        print(f"{name:32}", *(f"{share('trend', truths, sd, 2000):6.1%}" for sd in scatters))
