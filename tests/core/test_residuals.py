"""The notes on residuals, for a saturating curve fitted to 13 points by importance sampling."""

import numpy as np
import pytest
from scipy import stats

import retrodict as rd
from retrodict.problem.outputs import Outputs
from retrodict.results import residuals

T = np.linspace(0.25, 7, 13)
PRIOR = {"height": rd.uniform(1, 2.2), "time": rd.loguniform(0.4, 3)}
RIGHT, WRONG = 1.5 * (1 - np.exp(-T / 1.2)), T**0.24


def curve(p):
    return p["height"][:, None] * (1 - np.exp(-T / p["time"][:, None]))


def share(word, truths, scatter, noise, trials):
    """The share of simulated data sets, a group for each truth, whose notes hold `word`."""
    rng = np.random.default_rng(0)
    data = {f"run{index}": truth for index, truth in enumerate(truths)}
    base = rd.Problem(PRIOR, model=curve, data=data, noise=noise)
    z = rng.standard_normal((2000, 2))
    values, found = np.tile(curve(base.prior.batch(z)), len(truths)), 0
    for _ in range(trials):
        problem = base.with_data(
            {n: v + scatter * rng.standard_normal(13) for n, v in data.items()}
        )
        likelihoods = problem.log_likelihoods(z, values)
        weights = np.exp(likelihoods - likelihoods.max())
        rows = rng.choice(len(z), 200, p=weights / weights.sum())
        notes = residuals.notes(problem, z[rows], Outputs(values[rows], None, {}))
        found += any(word in note for note in notes)
    return found / trials


@pytest.mark.parametrize(
    ("truths", "scatter"),
    [
        ([RIGHT], 0.2),
        ([RIGHT], 0.02),
        ([RIGHT], 0.0),
        ([np.where(np.arange(13) % 5 == 2, np.nan, RIGHT)], 0.1),
        ([RIGHT, RIGHT], 0.1),
    ],
)
def test_false_alarms_are_rare(truths, scatter):
    found = share(" ", truths, scatter, rd.Noise(constant=0.2), 200)
    assert found <= stats.binom(200, 0.01).isf(1e-4) / 200


def test_a_wrong_trend_within_the_error_bars_is_found():
    assert share("ModelDiscrepancy", [WRONG], 0.03, rd.Noise(constant=0.2), 50) > 0.8
    assert share("misses", [WRONG], 0.03, rd.Noise(constant=0.2), 5) == 0


def test_the_discrepancy_term_answers_the_note():
    noise = rd.Noise(constant=0.03, discrepancy=rd.ModelDiscrepancy(T, sd=0.2, length=1))
    assert share(" ", [WRONG], 0.03, noise, 10) == 0


def test_groups_that_fit_only_apart_are_found():
    assert share("trend", [RIGHT * 1.1, RIGHT * 0.9], 0.05, rd.Noise(constant=0.2), 30) > 0.8


def test_error_bars_that_are_far_too_small_are_found():
    assert share("misses", [RIGHT], 0.5, rd.Noise(constant=0.1), 20) > 0.8
