import numpy as np
import pytest
from residual_check import GAPS, POWER_LAW, RIGHT, T, share
from scipy import stats

import retrodict as rd


@pytest.mark.parametrize(
    ("truths", "scatter"),
    [([RIGHT], 0.2), ([RIGHT], 0.02), ([RIGHT], 0.0), ([GAPS], 0.1), ([RIGHT, RIGHT], 0.1)],
)
def test_false_alarms_are_rare(truths, scatter):
    assert share("", truths, scatter, 200) <= stats.binom(200, 0.01).isf(1e-4) / 200


def test_a_wrong_trend_within_the_error_bars_is_found():
    assert share("ModelDiscrepancy", [POWER_LAW], 0.03, 50) > 0.8
    assert share("misses", [POWER_LAW], 0.03, 5) == 0


def test_the_discrepancy_term_answers_the_note():
    noise = rd.Noise(constant=0.03, discrepancy=rd.ModelDiscrepancy(T, sd=0.2, length=1))
    assert share("", [POWER_LAW], 0.03, 10, noise) == 0


def test_groups_that_fit_only_apart_are_found():
    assert share("trend", [RIGHT * 1.1, RIGHT * 0.9], 0.05, 30) > 0.8


def test_error_bars_that_are_far_too_small_are_found():
    assert share("misses", [RIGHT], 0.5, 20, rd.Noise(constant=0.1)) > 0.8


def test_a_result_carries_the_note_and_still_converges():
    data = {"a": POWER_LAW, "b": np.full(13, np.nan), "c": POWER_LAW, "d": 1.0}
    problem = rd.Problem(
        {"unused": rd.normal(0, 1)},
        model=lambda p: {"a": RIGHT, "b": RIGHT, "c": POWER_LAW, "d": 1.0},
        data=data,
        noise=rd.Noise(constant=0.2),
    )
    z = np.random.default_rng(0).standard_normal((1, 20, 1))
    counts = {"evaluations": 20, "rounds": 1, "seed": 0}
    result = rd.Result.from_draws(
        {"unused": z[..., 0]}, {}, latent=z, problem=problem, method="A", warnings=[], **counts
    )
    assert result.converged and "residuals of data['a'] follow" in result.summary()
