"""Failure probabilities with known answers.

`LISTED` holds those of ../shared/data/reliability.md, which come from otbenchmark, with its
recomputed values. `FURTHER` holds some with closed forms, mostly in many dimensions.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

import retrodict as rd

ROOT2 = np.sqrt(2)
tail = stats.norm.sf


class Case(NamedTuple):
    """`g` takes one array for each input. `inputs` is a count of standard normals, or priors."""

    g: Callable[..., np.ndarray]
    inputs: int | list[Any]
    probability: float
    error: float = 0.0

    @property
    def prior(self):
        if isinstance(self.inputs, int):
            return {"x": rd.normal(0, 1, shape=self.inputs)}
        return {f"x{index}": prior for index, prior in enumerate(self.inputs)}

    @property
    def margin(self):
        g = self.g
        return rd.vectorized(lambda p: g(*np.column_stack(list(p.values())).T))


def lognormal(mean, sd):
    variance = np.log1p((sd / mean) ** 2)
    return rd.lognormal(np.log(mean) - variance / 2, np.sqrt(variance))


def gumbel(mean, sd):
    scale = sd * np.sqrt(6) / np.pi
    return stats.gumbel_r(mean - np.euler_gamma * scale, scale)


def least(*margins):
    return np.min(margins, axis=0)


def along(x):
    """A standard normal along the diagonal."""
    return sum(x) / np.sqrt(len(x))


def four_branch(k):
    def g(a, b):
        bowl = 3 + 0.1 * (a - b) ** 2 - abs(a + b) / ROOT2
        return least(bowl, k / ROOT2 - abs(a - b))

    return g


def rp14(a, b, c, d, e):
    return a - 32 / (np.pi * b**3) * np.sqrt(c**2 * d**2 / 16 + e**2)


def rp35(a, b):
    return least(2 - b + np.exp(-0.1 * a**2) + (0.2 * a) ** 4, 4.5 - a * b)


def rp38(a, b, c, d, e, f, g):
    above = d**2 - 4 * e * f * g**2 + d * (f + 4 * e + 2 * f * g)
    return 155900 - a * b**3 / (2 * c**3) * above / (d * e * (d + f + 2 * f * g))


def rp55(a, b):
    d = abs(a - b)
    return least(0.2 + 0.6 * d**4 - d / ROOT2, 5 / ROOT2 - 2.2 - d)


def rp57(a, b):
    return least(np.maximum(3 - a**2 + b**3, 2 - a - 8 * b), (a + 3) ** 2 + (b + 3) ** 2 - 4)


def rp91(a, b, c, d, e):
    first = 0.847 + 0.96 * b + 0.986 * c - 0.216 * d + 0.077 * b**2 + 0.11 * c**2 + 7 / 378 * d**2
    first -= b * c + 0.106 * b * d + 0.11 * c * d
    return least(
        first, 84000 * a / np.sqrt(c**2 + d**2 - c * d + 3 * e**2) - 1, 84000 * a / abs(d) - 1
    )


def rp110(a, b, *_):
    return least(np.where(a <= 3.5, 0.85 - 0.1 * a, 4 - a), np.where(b <= 2, 2.3 - b, 0.5 - b / 10))


N = rd.normal
LISTED = {
    "RP8": Case(
        lambda a, b, c, d, e, f: a + 2 * b + 2 * c + d - 5 * e - 5 * f,
        [*[lognormal(120, 12)] * 4, lognormal(50, 10), lognormal(40, 8)],
        7.90e-4,
        1e-6,
    ),
    "RP14": Case(
        rp14,
        [rd.uniform(70, 80), N(39, 0.1), gumbel(1500, 350), N(400, 0.1), N(250000, 35000)],
        7.75e-4,
        2e-6,
    ),
    "RP22": Case(lambda a, b: 2.5 - (a + b) / ROOT2 + 0.1 * (a - b) ** 2, 2, 4.20731e-3),
    "RP24": Case(
        lambda a, b: 2.5 - 0.2357 * (a - b) + 0.00463 * (a + b - 20) ** 4,
        [N(10, 3)] * 2,
        2.85995e-3,
    ),
    "RP25": Case(lambda a, b: np.maximum(a**2 - 8 * b + 16, -16 * a + b + 32), 2, 4.14857e-5),
    "RP28": Case(lambda a, b: a * b - 146.14, [N(78064, 11710), N(0.0104, 0.00156)], 1.4533e-7),
    "RP31": Case(lambda a, b: 2 - b + 256 * a**4, 2, 3.22668e-3),
    "RP33": Case(lambda a, b, c: least(3 * np.sqrt(3) - a - b - c, 3 - c), 3, 2.57560e-3),
    "RP35": Case(rp35, 2, 3.47895e-3),
    "RP38": Case(
        rp38, [N(m, m / 10) for m in (350, 50.8, 3.81, 173, 9.38, 33.1, 0.036)], 8.050e-3, 5e-7
    ),
    "RP53": Case(
        lambda a, b: np.sin(2.5 * a) + 2 - (a**2 + 4) * (b - 1) / 20,
        [N(1.5, 1), N(2.5, 1)],
        3.13205e-2,
    ),
    "RP54": Case(lambda *x: sum(x) - 8.951, [stats.expon(scale=np.ones(20))], 9.90603e-4),
    "RP55": Case(rp55, [rd.uniform(-1, 1)] * 2, 0.56001),
    "RP57": Case(rp57, 2, 2.82375e-2),
    "RP63": Case(lambda a, *x: 0.1 * np.square(x).sum(axis=0) - 4.5 - a, 100, 3.76944e-4),
    "RP75": Case(lambda a, b: 3 - a * b, 2, 9.81930e-3),
    "RP89": Case(lambda a, b: least(8 - a**2 - b, 6 - a / 5 - b), 2, 5.47128e-3),
    "RP91": Case(
        rp91, [N(0.07433, 0.005), N(0.1, 0.01), N(13, 60), N(4751, 48), N(-684, 11)], 7.0025e-4
    ),
    "RP107": Case(lambda *x: 5 * np.sqrt(10) - sum(x), 10, 2.86652e-7),
    "RP110": Case(rp110, 2, 3.19579e-5),
    "RP111": Case(lambda a, b: 12.5 - abs(a * b), 2, 8.03509e-7),
    "four-branch": Case(four_branch(7), 2, 2.22280e-3),
    "four-branch, k = 6": Case(four_branch(6), 2, 4.45733e-3),
}
FURTHER = {
    "linear, 100-D": Case(lambda *x: stats.norm.isf(1e-6) - along(x), 100, 1e-6),
    "two-sided, 100-D": Case(lambda *x: 4.5 - abs(along(x)), 100, 2 * tail(4.5)),
    "RP110 in 30-D": Case(rp110, 30, 3.19579e-5),
    "largest of 10": Case(lambda *x: 4.5 - np.max(x, axis=0), 10, 1 - (1 - tail(4.5)) ** 10),
    "least of 5": Case(lambda *x: 1.5 - np.min(x, axis=0), 5, tail(1.5) ** 5),
    "outside a sphere, 20-D": Case(
        lambda *x: 60 - np.square(x).sum(axis=0), 20, stats.chi2(20).sf(60)
    ),
    "yes or no, 5-D": Case(lambda *x: np.where(along(x) > 4, -1.0, 1.0), 5, tail(4)),
    "staircase": Case(lambda a, b: 3.5 - np.floor(a), 2, tail(4)),
    "linear at 1e-12": Case(lambda *x: stats.norm.isf(1e-12) - along(x), 3, 1e-12),
}
