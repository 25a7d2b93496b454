"""Several modes, and shapes that mislead a search for peaks."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.stats import norm, t
from scipy import special, stats

import retrodict as rd
from retrodict.gradient.curvature import Curvature
from retrodict.gradient.density import Density, numerics
from retrodict.gradient.elbo import Fit
from retrodict.gradient.ensemble import Ensemble, Kernel
from retrodict.gradient.gaussian import Gaussian
from retrodict.gradient.kernels import hamiltonian
from retrodict.gradient.schedule import Schedule
from retrodict.gradient.search import Search

MIXTURES = {
    "alike": (lambda x: norm.logpdf(x, -2, 0.5), lambda x: norm.logpdf(x, 3, 0.5)),
    "one narrow": (lambda x: norm.logpdf(x, -3, 0.2), lambda x: norm.logpdf(x, 2, 0.8)),
    "one heavy-tailed": (lambda x: t.logpdf(x, 5, -2, 0.3), lambda x: norm.logpdf(x, 2, 0.4)),
}


def mixture(light, heavy, share=0.2):
    def log_density(p):
        return jnp.logaddexp(
            np.log(share) + light(p["x"]).sum(), np.log1p(-share) + heavy(p["x"]).sum()
        )

    return rd.differentiable(log_density)


@pytest.mark.parametrize("bare", [False, True])
@pytest.mark.parametrize("name", MIXTURES)
def test_modes_in_twenty_dimensions_get_their_weights(name, bare, agrees):
    density = mixture(*MIXTURES[name])
    problem = rd.Problem(log_density=density, initial={"x": np.zeros(20)})
    if not bare:
        problem = rd.Problem({"x": rd.uniform(-20, 20, shape=20)}, log_likelihood=density)
    for seed in range(2):
        result = rd.sample(problem, ess=1500, seed=seed)
        light = result.posterior["x"].values.mean(axis=2) < 0
        assert result.converged and "tempered" in result.notes[0]
        assert abs(light.mean() - 0.2) < 0.05 and agrees(light, 0.2, 0.16)


@pytest.mark.parametrize("method", [rd.HMC(), rd.RandomWalk()])
def test_both_roots_of_a_square_are_weighed(square, agrees, method):
    result, share = rd.sample(square, ess=3000, method=method), special.expit(0.3)
    assert result.converged
    assert agrees(result.posterior["x"] > 0, share, share * (1 - share))


@pytest.mark.parametrize("share", [0.2, 1e-30])
def test_chains_in_a_mode_that_the_search_missed_start_tempering_or_are_restarted(share, agrees):
    density = Density(
        rd.Problem(log_density=mixture(*MIXTURES["alike"], share), initial={"x": np.zeros(3)})
    )
    rng = np.random.default_rng(0)
    with numerics():
        search = Search(Curvature(density, rng))
        search.climb(np.full((1, 3), 3.0))
        (peak,) = search.peaks
        fit = Fit(Gaussian.diagonal(peak.frame.mean, 0.5), peak.log_mass)
        ensemble = Ensemble(density, Kernel(hamiltonian, 1.0, 0.9, 1.5), [fit], rng)
        ensemble.positions[:5] -= 5
        schedule = Schedule(ensemble, search, "auto", 5000)
        light = schedule.run(1000)[0].position.mean(axis=2) < 0
    if share > 0.1:
        assert ensemble.rungs > 1 and agrees(light, 0.2, 0.16)
    else:
        assert schedule.stages[0]["restarted"] == 5 and ensemble.rungs == 1 and not light.any()


@pytest.mark.parametrize("width", [1.0, 3.0])
def test_a_centred_funnel_is_right_or_says_that_it_is_not(width, agrees):
    def log_density(p):
        return norm.logpdf(p["v"], 0, width) + norm.logpdf(p["x"], 0, jnp.exp(p["v"] / 2)).sum()

    problem = rd.Problem(log_density=log_density, initial={"v": 0.0, "x": np.zeros(9)})
    result = rd.sample(problem, max_evaluations=1e6)
    assert result.converged or (width > 1 and "eparametrise" in result.summary())
    assert not result.converged or agrees(result.posterior["v"], 0, width**2)


@pytest.mark.parametrize("centred", [False, True])
def test_a_hierarchy_is_sampled_although_its_peak_is_far_from_its_mass(centred, agrees):
    y = np.hypot(1, 0.5) * np.random.default_rng(0).normal(size=120)

    def log_density(p):
        tau = jnp.exp(p["log_tau"])
        effects = p["x"] if centred else tau * p["x"]
        prior = norm.logpdf(p["x"], 0, tau if centred else 1).sum() + p["log_tau"] - tau
        return prior + norm.logpdf(y, effects, 0.5).sum()

    result = rd.sample(rd.Problem(log_density=log_density, initial={"log_tau": 0.0, "x": 0 * y}))
    tau = np.linspace(0.3, 3, 1000)
    weight = special.softmax(stats.norm.logpdf(y[:, None], 0, np.hypot(tau, 0.5)).sum(0) - tau)
    assert result.converged
    assert agrees(
        np.exp(result.posterior["log_tau"]), weight @ tau, np.cov(tau, aweights=weight, ddof=0)
    )


def test_near_flat_priors_and_wild_scales_need_no_tuning(agrees):
    exposure = np.array([1e-3, 1.0, 1e4])

    def log_likelihood(p):
        return (50 * exposure * p["b"] - jnp.exp(exposure * p["b"])).sum()

    prior = {"b": rd.normal(0, 1e6, shape=3)}
    result = rd.sample(rd.Problem(prior, log_likelihood=rd.differentiable(log_likelihood)))
    assert result.converged
    assert agrees(np.exp(exposure * result.posterior["b"].values), 50, 50)
