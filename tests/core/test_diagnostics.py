import numpy as np
import pytest
from arviz_stats.base import array_stats
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

from retrodict.errors import InputError
from retrodict.results.diagnostics import ess, ess_and_rhat, rhat, rhat_limit, tail_ess


def autoregressive(rng, shape, correlation):
    burn_in = 100
    shocks = rng.standard_normal((shape[0], shape[1] + burn_in, *shape[2:]))
    return lfilter([1], [1, -correlation], shocks, axis=1)[:, burn_in:]


def with_rejections(rng, draws):
    steps = np.arange(draws.shape[1]) * (rng.random(draws.shape[:2]) < 0.6)
    return np.take_along_axis(draws, np.maximum.accumulate(steps, axis=1)[..., None], axis=1)


@given(
    chains=st.integers(2, 6),
    length=st.integers(4, 200),
    correlation=st.floats(-0.9, 0.99),
    ties=st.booleans(),
    seed=st.integers(0, 2**32),
)
def test_agrees_with_arviz(chains, length, correlation, ties, seed):
    rng = np.random.default_rng(seed)
    draws = autoregressive(rng, (chains, length, 3), correlation)
    if ties and length > 20:
        draws = with_rejections(rng, draws)
    axes = {"chain_axis": 0, "draw_axis": 1}
    sizes, ratios = ess_and_rhat(draws)
    np.testing.assert_allclose(sizes, array_stats.ess(draws, **axes), rtol=1e-4)
    np.testing.assert_allclose(ratios, array_stats.rhat(draws, **axes), rtol=1e-4)
    np.testing.assert_array_equal([ess(draws), rhat(draws)], [sizes, ratios])


def test_tail_ess_agrees_with_arviz():
    draws = autoregressive(np.random.default_rng(0), (4, 301, 5), 0.7)
    expected = array_stats.ess(draws, chain_axis=0, draw_axis=1, method="tail", prob=0.05)
    np.testing.assert_allclose(tail_ess(draws), expected, rtol=1e-4)


def test_ess_of_an_autoregressive_process_is_known():
    draws = autoregressive(np.random.default_rng(1), (4, 4000, 5, 6), 0.5).astype(np.float32)
    sizes = ess(draws)
    assert sizes.shape == (5, 6)
    assert abs(sizes.mean() - 16000 / 3) < 4 * sizes.std() / np.sqrt(sizes.size)


def test_constant_stuck_and_non_finite_variables():
    draws = np.random.default_rng(2).standard_normal((4, 100, 6))
    draws[..., 0] = 3.0
    draws[..., 1] = np.arange(4)[:, None]
    draws[0, 0, 2], draws[1, 5, 3] = np.nan, np.inf
    draws[0, :, 4] *= 10
    sizes, ratios = ess_and_rhat(draws)
    assert (sizes[0], ratios[0]) == (400, 1)
    assert sizes[1] < 10 and ratios[1] > 100
    assert np.all(sizes[2:4] == 0) and np.all(ratios[2:4] == np.inf)
    assert ratios[4] > 1.1 > ratios[5]


def test_too_few_draws_never_look_converged():
    assert ess_and_rhat(np.arange(6.0).reshape(2, 3)) == (0, np.inf)
    with pytest.raises(InputError, match="chain, draw"):
        ess(np.zeros(10))


def test_rhat_limit_passes_mixed_chains_and_tightens_with_length():
    sizes, ratios = ess_and_rhat(autoregressive(np.random.default_rng(3), (8, 300, 600), 0.5))
    assert 1.01 < ratios.max() < rhat_limit(8, sizes.mean(), 600) < 1.05
    assert rhat_limit(8, 1e5, 600) == 1.01
    assert rhat_limit(8, 0, 600) == 1.05
