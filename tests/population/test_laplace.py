import numpy as np
import pytest
from scipy import stats

import retrodict as rd

T = np.linspace(0, 1, 8)
BASIS = np.vander(T, 3)
Y = BASIS @ [1, -2, 0.5] + 0.1 * np.random.default_rng(0).standard_normal(8)
LINEAR = rd.Problem(
    {"c": rd.normal(0, 2, shape=3)},
    model=lambda p: BASIS @ p["c"],
    data=Y,
    noise=rd.Noise(constant=0.1),
)


def sample(problem, **options):
    return rd.sample(problem, method=rd.Laplace(), workers=1, **options)


def test_a_linear_model_s_posterior_and_evidence():
    result = sample(LINEAR)
    covariance = np.linalg.inv(BASIS.T @ BASIS / 0.01 + np.eye(3) / 4)
    mean, sd = covariance @ BASIS.T @ Y / 0.01, np.sqrt(np.diag(covariance))
    evidence = stats.multivariate_normal.logpdf(Y, cov=4 * BASIS @ BASIS.T + 0.01 * np.eye(8))
    draws = result.posterior["c"].to_numpy()[0]
    assert result.converged and result.diagnostics["ess"].min() >= 500
    assert (np.abs(draws.mean(axis=0) - mean) < 4 * sd / 500**0.5).all()
    assert draws.std(axis=0) == pytest.approx(sd, rel=4 / 1000**0.5)
    assert abs(result.log_evidence - evidence) < 4 * result.log_evidence_error
    assert result.evaluations < 1000


def test_the_weights_correct_a_skewed_posterior():
    prior = {"rate": rd.loguniform(1e-3, 1e3)}
    result = sample(rd.Problem(prior, log_likelihood=lambda p: stats.poisson.logpmf(3, p["rate"])))
    # The posterior is gamma(3), and the normal fit's mean is 3.5.
    assert result.converged
    assert abs(result.posterior["rate"].mean() - 3) < 4 * (3 / 500) ** 0.5


def test_two_modes_keep_their_shares():
    def log_likelihood(p):
        return np.logaddexp(*(stats.norm.logpdf(p["a"], [-1, 1], [0.05, 0.1]) + np.log([0.3, 0.7])))

    result = sample(rd.Problem({"a": rd.normal(0, 1)}, log_likelihood=log_likelihood))
    assert result.converged
    assert abs((result.posterior["a"] > 0).mean() - 0.7) < 4 * (0.21 / 500) ** 0.5


def test_a_curved_posterior_is_called_poor():
    problem = rd.Problem(
        {"x": rd.normal(0, 1, shape=2)},
        model=lambda p: p["x"][1:] - p["x"][0] ** 2,
        data=[0.0],
        noise=rd.Noise(constant=0.01),
    )
    result = sample(problem)
    assert "approximation is poor" in result.warnings[0]


@pytest.mark.parametrize("limit", [20, 300])
def test_a_limit_ends_it_and_it_resumes(tmp_path, limit):
    stopped = sample(LINEAR, max_evaluations=limit, out=tmp_path)
    assert stopped.evaluations <= limit and "max_evaluations" in stopped.warnings[0]
    assert np.array_equal(sample(LINEAR, out=tmp_path).latent, sample(LINEAR).latent)
    assert rd.load(tmp_path).converged
