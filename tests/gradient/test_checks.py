"""Predictive checks, and simulation-based calibration."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import pytest

import retrodict as rd
from retrodict.calibration import check_calibration
from retrodict.gradient import kernels
from retrodict.results.checks import check_posterior, check_prior

X = np.linspace(0, 1, 40)
NOISE = np.random.default_rng(0).normal(size=40)


@pytest.fixture(scope="module")
def decay():
    return rd.Problem(
        {"rate": rd.lognormal(0, 0.5), "sigma": rd.lognormal(-2, 0.5)},
        model=rd.differentiable(lambda p: jnp.exp(-p["rate"] * X)),
        data=np.where(np.arange(40) == 3, np.nan, np.exp(-X) + 0.1 * NOISE),
        noise=rd.Noise(constant="sigma"),
    )


@pytest.fixture(scope="module")
def black_box():
    return rd.Problem(
        {"x": rd.normal(0, 1)},
        model=rd.vectorized(lambda p: p["x"][:, None] * np.ones(4)),
        data=NOISE[4:8],
        noise=rd.Noise(constant=1),
    )


@dataclass
class Conjugate:
    """Draws from the black box's exact posterior, with any of three faults."""

    shift: float = 0.0
    width: float = 1.0
    blind: bool = False

    def sample(self, problem, ess, job):
        white = np.random.default_rng(job.seed).normal(size=(1, 200, 1))
        z = (
            white
            if self.blind
            else problem.data.sum() / 5 + (self.width * white + self.shift) / 5**0.5
        )
        counts = {"evaluations": 0, "rounds": 0, "warnings": [], "seed": job.seed}
        return rd.Result.from_draws(
            {"x": z[..., 0]},
            {},
            latent=z,
            outputs=z * np.ones(4),
            problem=problem,
            method="",
            **counts,
        )


def test_hmc_is_calibrated(decay):
    check = check_calibration(decay, datasets=60, ess=100)
    assert check.passed, check.summary()
    assert list(check.table.index) == ["rate", "sigma", "log likelihood"]
    assert check.draws["rate"].shape == (60,)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({}, "Passed"),
        ({"shift": 0.5}, "x are too high"),
        ({"width": 0.6}, "x are too narrow"),
        ({"width": 1.7}, "x are too wide"),
        ({"blind": True}, "log likelihood are too low"),
    ],
)
def test_a_biased_sampler_fails_calibration_and_its_fault_is_named(black_box, fault, words):
    check = check_calibration(black_box, method=Conjugate(**fault))
    assert check.passed == (not fault)
    assert words in check.summary()


def test_hmc_with_too_little_momentum_fails_calibration(decay, monkeypatch):
    leapfrog = kernels.leapfrog
    monkeypatch.setattr(
        kernels,
        "leapfrog",
        lambda f, start, momentum, *rest: leapfrog(f, start, momentum / 2, *rest),
    )
    assert "too narrow" in check_calibration(decay, datasets=30, ess=100).summary()


def test_the_prior_check_simulates_the_exact_marginal_and_finds_wrong_units(black_box, agrees):
    check = check_prior(black_box, draws=2000)
    assert check.passed and agrees(check.draws["y"].values[None], 0, 2)
    wrong = check_prior(black_box.with_data(np.full(4, 100.0)), statistics={"level": np.median})
    assert wrong.table.loc[("y", "level"), "share_below"] == 1
    assert "The level of y is 100" in wrong.warnings[0]


def test_the_prior_check_counts_draws_at_which_the_model_fails():
    root = rd.differentiable(lambda p: jnp.sqrt(p["x"])[None])
    problem = rd.Problem({"x": rd.normal(1, 1)}, model=root, data=[1.0], noise=rd.Noise(constant=1))
    assert "no finite output at" in check_prior(problem).warnings[-1]


def test_the_posterior_check_finds_an_outlier_also_in_a_loaded_result(decay, tmp_path):
    assert check_prior(decay).passed and check_posterior(rd.sample(decay)).passed
    rd.sample(decay.with_data(decay.data - 5 * (np.arange(40) == 20)), out=tmp_path)
    assert any("The min of y" in warning for warning in check_posterior(rd.load(tmp_path)).warnings)


def test_checks_need_data_and_usable_settings(black_box):
    bare = rd.Problem({"x": rd.normal(0, 1)}, log_likelihood=lambda p: 0.0)
    for check in (check_prior, check_calibration, check_posterior):
        with pytest.raises(rd.InputError, match=f"{check.__name__}: .*model and data"):
            check(bare)
    with pytest.raises(rd.InputError, match="statistics"):
        check_prior(black_box, statistics=[np.max])
    with pytest.raises(rd.InputError, match="datasets"):
        check_calibration(black_box, datasets=2)
