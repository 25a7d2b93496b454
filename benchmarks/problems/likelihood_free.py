"""Problems for ABC, with posteriors that are worked out without it."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy import special, stats

import retrodict as rd


class Case(NamedTuple):
    """A prior of one pair, `theta`, and `simulate(a, b, rng)` for arrays of its two parts.

    `exact()` gives the means and sds of the posterior given the data's `summaries`.
    """

    prior: Any
    simulate: Callable[[np.ndarray, np.ndarray, np.random.Generator], np.ndarray]
    summaries: Callable[[np.ndarray], np.ndarray]
    data: np.ndarray
    exact: Callable[[], tuple[np.ndarray, np.ndarray]]

    def problem(self, discrepancy="sum_of_squares", summarised=True):
        """As one whose model returns the summaries, or else the raw data."""
        simulate, reduce = self.simulate, self.summaries if summarised else np.asarray

        @rd.vectorized
        @rd.stochastic
        def model(p, rng):
            return reduce(simulate(*p["theta"].T, rng))

        data = reduce(self.data)
        return rd.Problem({"theta": self.prior}, model=model, data=data, discrepancy=discrepancy)

    def errors(self, draws, weights=None):
        """The errors of the means, in sds, and of the sds, as shares. `draws` is (n, 2)."""
        (mean, sd), (exact_mean, exact_sd) = _moments(draws, weights), self.exact()
        return (mean - exact_mean) / exact_sd, sd / exact_sd - 1


def normal(mean=2.0, sd=1.5, seed=0, bounds=((-5, 5), (0.1, 5))):
    """A normal's mean and sd from 50 points. The summaries are sufficient."""

    def simulate(mean, sd, rng):
        return mean[:, None] + sd[:, None] * rng.standard_normal((len(mean), 50))

    def summaries(x):
        return np.stack([x.mean(axis=-1), x.std(axis=-1)], axis=-1)

    data = simulate(np.array([mean]), np.array([sd]), np.random.default_rng(seed))[0]

    @cache
    def exact():
        centre, spread = summaries(data)
        near = (centre - 2 * spread, centre + 2 * spread), (spread / 3, spread * 3)
        axes = [np.linspace(*np.clip(n, *b), 400) for n, b in zip(near, bounds, strict=True)]
        grid = np.reshape(np.meshgrid(*axes), (2, -1)).T
        mean, sd = grid.T
        logs = 50 * (stats.norm.logpdf(centre, mean, sd) - (spread / sd) ** 2 / 2)
        return _moments(grid, np.exp(logs - logs.max()))

    return Case(rd.uniform(*np.transpose(bounds)), simulate, summaries, data, exact)


def decay(seed=0):
    """The height and rate of an exponential from 60 noisy points, which are not summarised."""
    times = np.linspace(0, 5, 60)

    def curve(height, rate):
        return height[:, None] * np.exp(-rate[:, None] * times)

    def simulate(height, rate, rng):
        return rng.normal(curve(height, rate), 0.1)

    data = simulate(np.array([2.0]), np.array([0.7]), np.random.default_rng(seed))[0]

    @cache
    def exact():
        axes = np.linspace(1.5, 2.5, 100), np.linspace(0.5, 0.9, 100)
        grid = np.reshape(np.meshgrid(*axes), (2, -1)).T
        logs = stats.norm.logpdf(data, curve(*grid.T), 0.1).sum(axis=1)
        return _moments(grid, special.softmax(logs))

    return Case(rd.uniform([0, 0], [5, 3]), simulate, np.asarray, data, exact)


def triangle(z):
    """Uniform where MA(2) is invertible: between (−2, 1), (2, 1) and (0, −1)."""
    across, up = special.ndtr(z)
    return np.array([2 * np.sqrt(up) * (2 * across - 1), 2 * np.sqrt(up) - 1])


def box(z):
    """Uniform on the rectangle round that triangle, where the posterior has a long, thin arm."""
    across, up = special.ndtr(z)
    return np.array([4 * across - 2, 2 * up - 1])


def moving_average(seed=0, support=triangle):
    """MA(2) at (0.6, 0.2) from 100 points, with the autocovariances at lags 1 and 2."""

    def simulate(first, second, rng):
        noise = rng.standard_normal((len(first), 102))
        return noise[:, 2:] + first[:, None] * noise[:, 1:-1] + second[:, None] * noise[:, :-2]

    def summaries(x):
        return np.stack([(x[..., lag:] * x[..., :-lag]).mean(axis=-1) for lag in (1, 2)], axis=-1)

    data = simulate(np.array([0.6]), np.array([0.2]), np.random.default_rng(seed))[0]

    @cache
    def exact():
        """Rejection: the nearest 2,000 of 4 million simulations from the prior."""
        rng = np.random.default_rng(1)
        draws = support(rng.standard_normal((2, 4_000_000))).T
        parts = [summaries(simulate(*part.T, rng)) for part in np.split(draws, 400)]
        distances = np.square(np.vstack(parts) - summaries(data)).sum(axis=1)
        return _moments(draws[np.argsort(distances)[:2000]], None)

    return Case(rd.transformed(support, 2), simulate, summaries, data, exact)


def _moments(draws, weights):
    mean = np.average(draws, axis=0, weights=weights)
    return mean, np.sqrt(np.average(np.square(draws - mean), axis=0, weights=weights))
