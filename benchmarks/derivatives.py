"""Derivatives beside numdifftools, both at their defaults: python benchmarks/derivatives.py

JAX gives the exact values. An error is the largest in the array over the largest exact entry, with
each derivative taken relative to its variable's size.
"""

import warnings

import jax
import jax.numpy as jnp
import numdifftools
import numpy as np
from problems import nist

import retrodict as rd

jax.config.update("jax_enable_x64", True)

T = np.linspace(0, 4, 9)

# Each takes NumPy or jax.numpy, and has a typical point.
PLAIN = {
    "exp": (lambda x, m: m.exp(x[0]), [1.0]),
    "log": (lambda x, m: m.log(x[0]), [2.0]),
    "sine": (lambda x, m: m.sin(3 * x[0]), [0.7]),
    "Runge": (lambda x, m: 1 / (1 + 25 * x[0] ** 2), [0.3]),
    "arctan": (lambda x, m: m.arctan(x[0]), [0.5]),
    "Rosenbrock": (
        lambda x, m: m.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2),
        [-1.2, 1.0, 0.5, 0.8],
    ),
    "log-sum-exp": (lambda x, m: m.log(m.sum(m.exp(x))), [0.3, -1.0, 2.0]),
    "product": (lambda x, m: m.sin(x[0] * x[1]) * m.exp(-x[2]) + m.sqrt(x[0]), [1.5, 0.6, 0.4]),
    "at zero": (lambda x, m: m.exp(x[0] - 2 * x[1]) * m.cos(x[1]), [0.0, 0.0]),
    "misfit": (lambda x, m: m.sum((x[0] * m.exp(-x[1] * T) - np.cos(T)) ** 2), [2.0, 0.7]),
}
SCALED = {
    "fast": (lambda x, m: m.sin(300 * x[0]), [1.0]),
    "slow": (lambda x, m: m.exp(x[0] / 1e6), [1e6]),
    "small": (lambda x, m: m.log(x[0]), [1e-7]),
    "Arrhenius": (lambda x, m: x[0] * m.exp(-x[1] / (8.314 * x[2])), [1e13, 1e5, 350.0]),
    "line": (lambda x, m: 1 / (1 + ((x[0] - 6563) / x[1]) ** 2), [6563.3, 0.5]),
}


class Counted:
    """A function with added normal noise, which counts its calls."""

    def __init__(self, fn, noise, seed):
        self.fn, self.noise, self.rng, self.calls = fn, noise, np.random.default_rng(seed), 0

    def __call__(self, x):
        self.calls += 1
        value = self.fn(np.atleast_1d(x))
        return value + self.noise * self.rng.standard_normal(np.shape(value))


def formulas(table, points):
    """Each function at its typical point and at others near it, with its exact derivatives."""
    rng = np.random.default_rng(0)
    for name, (fn, typical) in table.items():
        spread = 1e-5 if name == "line" else 0.3
        for index in range(points):
            x = np.array(typical) * np.exp(spread * bool(index) * rng.normal(size=len(typical)))
            yield name, lambda x, fn=fn: fn(x, np), lambda x, fn=fn: fn(x, jnp), x


def regressions():
    """The predictions of the NIST models at their certified values."""
    for name in nist.NAMES:
        data = nist.read(name)
        yield name, lambda b, data=data: data.model(b, data.x), None, data.certified


def exact(order, fn, traced, x):
    if traced is None:
        return np.stack([fn(x + 1e-100j * step).imag * 1e100 for step in np.eye(len(x))], -1)
    return np.asarray((jax.jacfwd if order == 1 else jax.hessian)(traced)(x))


def compare(order, fn, truth, x, noise, seed):
    """Our error and calls, the peer's, and our true error over the stated one, entry by entry."""
    size = np.where(x == 0, 1, np.abs(x))
    size = size if order == 1 else np.outer(size, size)
    noise = noise * np.abs(fn(x)).max()
    ours, theirs = Counted(fn, noise, seed), Counted(fn, noise, seed)
    found = (rd.jacobian if order == 1 else rd.hessian)(ours, x, workers=1)
    vector = np.ndim(fn(x)) > 0
    peer = numdifftools.Jacobian if vector else numdifftools.Gradient
    other = (peer if order == 1 else numdifftools.Hessian)(theirs)(x).reshape(truth.shape)
    errors = [
        np.abs((v - truth) * size).max() / np.abs(truth * size).max() for v in (found.value, other)
    ]
    mine, its = np.clip(np.nan_to_num(errors, nan=1), 1e-16, 1)
    # The exact values are themselves rounded.
    true = np.maximum(np.abs(found.value - truth), 1e-16 * np.abs(truth))
    ratios = (true / np.maximum(found.error, 1e-300))[np.abs(truth * size) > 1e-100]
    return [mine, its, ours.calls, theirs.calls, found.rounds], ratios


def row(title, order, cases, noise=0.0):
    results = [compare(order, *case, noise, seed) for seed, case in enumerate(cases)]
    figures = np.array([figures for figures, _ in results])
    mine, its, calls, their_calls, rounds = np.exp(np.log(figures).mean(axis=0))
    ratios = [ratios for _, ratios in results]
    typical = np.median([np.median(1 / r) for r in ratios])
    print(
        f"| {('Jacobian', 'Hessian')[order - 1]}, {title} | {len(cases)} | {mine:.1e} | {its:.1e} "
        f"| {calls:.0f} | {their_calls:.0f} | {rounds:.1f} | {typical:.0f} "
        f"| {max(r.max() for r in ratios):.1f} |",
        flush=True,
    )


def solved(order, cases):
    return [(fn, exact(order, fn, traced, x), x) for _, fn, traced, x in cases]


def main():
    warnings.simplefilter("ignore")
    print(
        "| Case | Points | Error | numdifftools | Evaluations | numdifftools | Rounds "
        "| Stated / true, median | True / stated, worst |\n" + "|---" * 9 + "|"
    )
    for order in (1, 2):
        plain = solved(order, formulas(PLAIN, 5))
        row("smooth", order, plain)
        row("badly scaled", order, solved(order, formulas(SCALED, 5)))
        if order == 1:
            row("NIST models", order, solved(order, regressions()))
        for noise in (1e-10, 1e-6, 1e-3):
            row(f"noise {noise:.0e}", order, plain, noise)


if __name__ == "__main__":
    main()
