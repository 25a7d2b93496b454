"""Preconditioners, and the condition number κ."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from problems import inverse

import retrodict as rd
from retrodict.gradient import metric
from retrodict.gradient.gaussian import Gaussian
from retrodict.gradient.kernels import Pace, Point, hamiltonian

SPECTRA = {
    "perfect": np.ones(50),
    "even": np.linspace(1, 4, 200),
    "geometric": np.geomspace(0.5, 10, 100),
    "one wide": np.r_[8, np.ones(99)],
    "a fifth narrow": np.r_[np.full(20, 0.1), np.ones(80)],
}


def exact_kappa(sds):
    return sds.max() * (sds**-4).sum() ** 0.25


@pytest.mark.parametrize("name", SPECTRA)
def test_both_estimates_of_kappa_are_within_a_fifth(name):
    sds, rng = SPECTRA[name], np.random.default_rng(0)
    turn = np.linalg.qr(rng.normal(size=(len(sds), len(sds))))[0]
    precision = turn / sds**2 @ turn.T

    def objective(u):
        return -np.vecdot(u, u @ precision) / 2, -u @ precision

    white = rng.normal(size=(30, len(sds))) * sds @ turn.T
    points, moves = [Point(white, *objective(white))], []
    pace = Pace(1.2 * sds.max() / exact_kappa(sds), np.pi / 2 * sds.max(), 1000)
    for _ in range(25):
        point, move = hamiltonian(objective, points[-1], pace, rng)
        points.append(point)
        moves.append((move.acceptance_rate, move.step_size))
    white, _, score = (np.concatenate(np.stack(f, axis=1)) for f in zip(*points, strict=True))
    frame, sample = Gaussian.diagonal(np.zeros(len(sds)), 1.0), metric.Sample(white, score)
    acceptance, step_size = np.swapaxes(moves, 0, 1)
    measured = metric.measured_kappa(
        metric.width(frame, sample), np.sqrt(np.mean(step_size**2)), acceptance.mean(), score
    )
    for estimate in (measured, metric.predicted_kappa(frame, sample)):
        assert estimate == pytest.approx(exact_kappa(sds), rel=0.2)


@pytest.mark.parametrize("name", SPECTRA)
def test_a_result_reports_the_kappa_that_a_diagonal_metric_cannot_remove(name):
    sds = SPECTRA[name]
    waves = np.fft.fft(np.eye(len(sds)), norm="ortho")
    turn = waves.real + waves.imag  # Orthogonal, and it spreads each sd over all the axes.
    problem = rd.Problem(
        log_density=lambda p: -((turn @ p["x"] / sds) ** 2).sum() / 2, initial={"x": 0 * sds}
    )
    stages = rd.sample(problem, method=rd.HMC(metric="diagonal")).stages
    assert stages["kappa"].iloc[-1] == pytest.approx(exact_kappa(sds), rel=0.2)


def test_stages_report_kappa_and_change_the_metric_only_while_that_repays():
    sds = np.geomspace(1, 6, 40)
    problem = rd.Problem(log_density=lambda p: -((p["x"] / sds) ** 2).sum() / 2, initial={"x": sds})
    stages = rd.sample(problem, method=rd.HMC(precondition="draws")).stages
    assert list(stages["stage"]) == ["warm-up", "warm-up", "draws"]
    assert list(stages["metric"]) == ["diagonal"] * 3
    best = 40**0.25
    assert stages["kappa"][0] > 1.5 * best
    np.testing.assert_allclose(stages["kappa"][1:], best, rtol=0.2)
    assert stages["predicted_kappa"][0] == pytest.approx(best, rel=0.2)


@pytest.mark.parametrize("source", ["hessian", "gauss-newton", "variational", "draws"])
@pytest.mark.parametrize("form", ["low-rank", "dense"])
def test_every_source_leads_to_a_good_metric(linear, linear_posterior, agrees, source, form):
    result = rd.sample(linear, method=rd.HMC(metric=form, precondition=source))
    assert result.converged
    assert agrees(result.posterior["x"], *linear_posterior(linear.data))
    assert result.stages["kappa"].iloc[-1] < 2 * 20**0.25


def test_gauss_newton_needs_residuals():
    problem = rd.Problem(log_density=lambda p: -(p["x"] ** 2), initial={"x": 0.0})
    with pytest.raises(rd.InputError, match="needs residuals"):
        rd.sample(problem, method=rd.HMC(precondition="gauss-newton"))


def test_a_diagonal_metric_takes_thousands_of_badly_scaled_unknowns(agrees):
    sds = np.geomspace(1e-4, 1e3, 5001)
    problem = rd.Problem(
        log_density=lambda p: -((p["x"] / sds - 1) ** 2).sum() / 2, initial={"x": 0 * sds}
    )
    result = rd.sample(problem, ess=100, method=rd.HMC(metric="diagonal"))
    assert result.converged
    assert agrees(result.posterior["x"].values[..., ::100] / sds[::100], 1, 1)


def test_a_deconvolution_gets_a_low_rank_metric_and_its_exact_posterior(agrees):
    problem = inverse.deconvolution()
    result = rd.sample(problem)
    assert result.converged and result.evaluations < 10_000
    assert result.stages["metric"].str.startswith("rank").all()
    # The map from z to the data is a convolution, so each Fourier component stands alone.
    gain = np.fft.fft(problem.predict(np.eye(1000)[0])) / 0.01
    variance = 1 / (1 + np.abs(gain) ** 2)
    mean = variance * gain.conj() * np.fft.fft(problem.data) / 0.01
    waves = slice(1, 100, 3)
    draws = np.fft.fft(result.latent)[..., waves].real
    assert agrees(draws, mean[waves].real, 500 * variance[waves])


@given(st.integers(0, 2**32), st.sampled_from([5, 70]), st.integers(0, 5))
def test_a_gaussians_maps_agree_with_its_matrix(seed, dimension, rank):
    rng, identity = np.random.default_rng(seed), np.eye(dimension)
    frame = Gaussian.diagonal(rng.normal(size=dimension), np.exp(rng.normal(size=dimension)))
    root = np.diag(frame.scale)
    for _ in range(2 * bool(rank)):
        vectors = np.linalg.qr(rng.normal(size=(dimension, rank)))[0]
        stretch = rng.uniform(2, 5, rank)
        frame = frame.stretched(vectors, stretch)
        root = root @ (identity + vectors * (stretch - 1) @ vectors.T)
    rows = frame.colour(identity)
    np.testing.assert_allclose(rows.T @ rows, root @ root.T, atol=1e-8)
    np.testing.assert_allclose(frame.pull(identity), rows.T, atol=1e-9)
    np.testing.assert_allclose(frame.whiten(frame.position(identity)), identity, atol=1e-9)
    np.testing.assert_allclose(frame.push(frame.pull(identity)), identity, atol=1e-9)
    assert frame.log_volume == pytest.approx(np.linalg.slogdet(root)[1])
