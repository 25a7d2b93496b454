import numpy as np
import pytest

import retrodict as rd
from retrodict.results.diagnostics import ess

DESIGN = np.random.default_rng(0).normal(size=(12, 20)) * np.geomspace(0.1, 100, 20)


@pytest.fixture(scope="session")
def agrees():
    """Whether first and second moments are within 4.5 Monte Carlo errors of the exact ones."""

    def check(draws, mean, variance):
        draws = np.asarray(draws, dtype=float)
        return all(
            np.all(np.abs(x.mean((0, 1)) - exact) < 4.5 * x.std((0, 1)) / np.sqrt(ess(x)))
            for x, exact in [(draws, mean), ((draws - mean) ** 2, variance)]
        )

    return check


@pytest.fixture(scope="session")
def linear():
    """An ill-conditioned linear problem. Sharing it shares its compiled density."""
    return rd.Problem(
        prior={"x": rd.normal(0, 1, shape=20)},
        model=rd.differentiable(lambda p: DESIGN @ p["x"]),
        data=DESIGN @ np.random.default_rng(1).normal(size=20),
        noise=rd.Noise(constant=0.5),
    )


@pytest.fixture(scope="session")
def linear_posterior():
    """Its exact means and variances, for any data."""

    def solve(data):
        rows = DESIGN[np.isfinite(data)]
        covariance = np.linalg.inv(np.eye(20) + rows.T @ rows / 0.25)
        return covariance @ rows.T @ data[np.isfinite(data)] / 0.25, np.diag(covariance)

    return solve


@pytest.fixture(scope="session")
def square():
    """x² = 4 has two sharp solutions, and the prior favours +2 by a factor of e^0.3."""
    return rd.Problem(
        prior={"x": rd.normal(0.3, 2)},
        model=rd.differentiable(lambda p: p["x"][None] ** 2),
        data=np.array([4.0]),
        noise=rd.Noise(constant=0.05),
    )
