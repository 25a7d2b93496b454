"""Standard functions for optimisers, each with the least value 0."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Objective(NamedTuple):
    fn: Callable[[np.ndarray], float]
    size: int
    reach: float = 5.0  # The box is ±reach on every axis.


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def ellipsoid(x):
    return np.sum(np.geomspace(1, 1e6, len(x)) * x**2)


def powers(x):
    return np.sum(np.abs(x) ** np.linspace(2, 6, len(x)))


def ridge(x):
    return x[0] ** 2 + 100 * np.linalg.norm(x[1:])


def rastrigin(x):
    return np.sum(x**2 + 10 * (1 - np.cos(2 * np.pi * x)))


def ackley(x):
    funnel = 20 - 20 * np.exp(-0.2 * np.sqrt(np.mean(x**2)))
    return funnel + np.e - np.exp(np.mean(np.cos(2 * np.pi * x)))


def griewank(x):
    return 1 + np.sum(x**2) / 4000 - np.prod(np.cos(x / np.sqrt(1 + np.arange(len(x)))))


def zakharov(x):
    weighted = (1 + np.arange(len(x))) @ x / 2
    return np.sum(x**2) + weighted**2 + weighted**4


def powell(x):
    a, b, c, d = x.reshape(-1, 4).T
    return np.sum((a + 10 * b) ** 2 + 5 * (c - d) ** 2 + (b - 2 * c) ** 4 + 10 * (a - d) ** 4)


def levy(x):
    w = np.pi * (1 + (x - 1) / 4)
    middle = (w[:-1] / np.pi - 1) ** 2 * (1 + 10 * np.sin(w[:-1] + 1) ** 2)
    return (
        np.sin(w[0]) ** 2 + middle.sum() + (w[-1] / np.pi - 1) ** 2 * (1 + np.sin(2 * w[-1]) ** 2)
    )


def beale(x):
    return np.sum((np.array([1.5, 2.25, 2.625]) - x[0] + x[0] * x[1] ** np.arange(1, 4)) ** 2)


def dixon_price(x):
    return (x[0] - 1) ** 2 + np.arange(2, len(x) + 1) @ (2 * x[1:] ** 2 - x[:-1]) ** 2


def bohachevsky(x):
    return [1, 2] @ x**2 + [0.3, 0.4] @ (1 - np.cos(np.pi * x * [3, 4]))


def moved(fn, size, reach=5.0):
    """`fn` turned and shifted, so that neither the axes nor the centre of the box help."""
    rng = np.random.default_rng(size)
    turn = np.linalg.qr(rng.standard_normal((size, size)))[0]
    centre = reach * rng.uniform(-0.6, 0.6, size)
    return Objective(lambda x: fn(turn @ (x - centre)), size, reach)


OBJECTIVES = {
    "Rosenbrock": Objective(rosenbrock, 10),
    "Ellipsoid": moved(ellipsoid, 10),
    "Different powers": moved(powers, 10),
    "Sum of absolute values": moved(lambda x: np.abs(x).sum(), 5),
    "Rastrigin": moved(rastrigin, 3),
    "Ackley": moved(ackley, 10, 30.0),
    "Levy": Objective(levy, 5, 10.0),
    "Griewank": moved(griewank, 10, 600.0),
    "Sharp ridge": moved(ridge, 5),
}
# These played no part in the choice of any setting.
HELD_OUT = {
    "Beale": Objective(beale, 2, 4.5),
    "Powell": moved(powell, 8),
    "Zakharov": moved(zakharov, 10),
    "Dixon–Price": Objective(dixon_price, 5, 10.0),
    "Bohachevsky": moved(bohachevsky, 2, 100.0),
}
