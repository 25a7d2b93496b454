"""The pieces that the population methods are built from."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import interpolate, stats

from retrodict.population.chart import Chart
from retrodict.population.emulation.spline import Spline
from retrodict.population.mixture import Mixture, log_normal
from retrodict.population.points import Points
from retrodict.population.staged import family_size
from retrodict.population.tempering import MixtureKernel
from retrodict.population.weights import resample, tail_index

seeds = st.integers(0, 2**32)


def two_blobs(rng, count=4000):
    z = rng.standard_normal((count, 2)) * [0.2, 0.5] + (rng.random((count, 1)) < 0.3) * 3
    return Mixture.fit(z, np.ones(count), 3, rng)


@given(seeds, st.integers(1, 50))
def test_resampling_gives_each_point_its_share_to_within_one(seed, count):
    rng = np.random.default_rng(seed)
    weights = rng.dirichlet(np.ones(9)) * (np.arange(9) != 4)
    counts = np.bincount(resample(weights, count, rng), minlength=9)
    assert np.all(abs(counts - count * weights / weights.sum()) < 1)
    assert counts[4] == 0


@given(seeds)
def test_a_mixtures_draws_follow_its_density(seed):
    rng = np.random.default_rng(seed)
    mixture = two_blobs(rng, 500)
    z = mixture.draw(4000, rng)
    ratios = np.exp(stats.multivariate_normal([0, 0], 0.04).logpdf(z) - mixture.log_density(z))
    assert abs(ratios.mean() - 1) < 4.5 * stats.sem(ratios)


def test_local_steps_leave_the_mixture_unchanged():
    rng = np.random.default_rng(0)
    mixture = two_blobs(rng)
    z = mixture.draw(20_000, rng)
    for _ in range(5):
        z = mixture.nudge(z, np.full(len(z), 0.6), rng)
    densities = (mixture.log_density(points) for points in (z, mixture.draw(20_000, rng)))
    assert stats.ks_2samp(*densities).pvalue > 1e-4


def test_the_kernel_keeps_a_target_that_leans_on_the_priors_edge():
    rng, target = np.random.default_rng(0), stats.beta(1, 6)

    def evaluate(z):
        return Points(z, target.logpdf(stats.norm.cdf(z)).sum(axis=1))

    points = evaluate(stats.norm.ppf(target.rvs((6000, 2), random_state=rng)))
    kernel = MixtureKernel(evaluate, rng, memory=-1, sweeps=6)
    moved = kernel.again(points, lambda points: points.score)
    assert (moved.z != points.z).mean() > 0.9
    assert stats.kstest(stats.norm.cdf(moved.z).ravel(), target.cdf).pvalue > 1e-4


def test_the_chart_straightens_a_ridge_and_leaves_a_free_axis_alone():
    rng = np.random.default_rng(0)
    along = rng.uniform(0.05, 0.6, 500)
    ridge = stats.norm.ppf([along, 0.3 + along + 1e-4 * rng.standard_normal(500)])
    z = np.column_stack([*ridge, rng.standard_normal(500)])
    chart = Chart.choose(z, np.full(500, 1 / 500))
    assert list(chart.flat) == [True, True, False]
    assert np.allclose(chart.back(chart.forward(z)), z)
    assert np.allclose(chart.log_jacobian(z), log_normal(z[:, :2]))


def test_the_chart_takes_the_bend_out_of_a_ridge():
    along, across = np.random.default_rng(0).standard_normal((2, 500))
    z = np.column_stack([along**2 + 1e-3 * across, along])
    chart = Chart.choose(z, np.full(500, 1 / 500))
    assert chart.forward(z)[:, 0].std() < 0.01
    assert np.allclose(chart.back(chart.forward(z)), z)


@given(seeds)
def test_the_spline_and_its_held_out_fits_match_scipys(seed):
    rng = np.random.default_rng(seed)
    x, y, new = rng.normal(size=(25, 2)), rng.normal(size=(25, 3)), rng.normal(size=(4, 2))
    spline = Spline(x, y, 3, 0, 0)

    def scipys(rows):
        return interpolate.RBFInterpolator(x[rows], y[rows], kernel="cubic", degree=2)

    features, close = spline.features(new), {"rtol": 1e-4, "atol": 1e-4}
    assert np.allclose(features @ spline.coefficients, scipys(slice(None))(new), **close)
    assert np.allclose(features @ spline.without(np.arange(5)), scipys(slice(5, 25))(new), **close)
    error = abs(scipys(slice(1, 25))(x[:1]) - y[0])
    assert np.allclose(spline.held_out_errors(np.array([0])), error, **close)


def test_copies_add_nothing_to_the_effective_size():
    z = np.random.default_rng(0).standard_normal((100, 2))
    assert np.isclose(family_size(np.repeat(z, 5, axis=0), np.repeat(np.arange(100), 5)), 100)


def test_the_tail_index_of_pareto_weights_is_their_shape():
    log_weights = 0.8 * np.random.default_rng(0).exponential(size=40_000)
    assert abs(tail_index(log_weights) - 0.8) < 4 * 0.8 / np.sqrt(200)
