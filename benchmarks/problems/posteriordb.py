"""Nine reference posteriors from posteriordb, each written from its `model.md`."""

import json
from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm
from scipy import stats

import retrodict as rd
from problems import SHARED
from retrodict.gradient.density import parameters
from retrodict.results.diagnostics import ess

FOLDER = SHARED / "posteriordb"


@dataclass(frozen=True)
class Posterior:
    """A problem, and the map from its parameters to the quantities that the reference reports."""

    problem: rd.Problem
    report: Callable[[dict], dict] = dict

    def reported(self, latent: np.ndarray) -> dict[str, np.ndarray]:
        """Draws (chain, draw) of each scalar, named as in the reference, from (chain, draw, z)."""
        values = jax.jit(jax.vmap(jax.vmap(lambda p: self.report(p))))
        scalars = {}
        for name, draws in jax.device_get(values(parameters(self.problem, latent))).items():
            if draws.ndim == 2:
                scalars[name] = draws
            else:
                draws = draws.reshape(*draws.shape[:2], -1)
                scalars |= {f"{name}[{i + 1}]": draws[..., i] for i in range(draws.shape[2])}
        return scalars


def _regression(prior, mean, y):
    return rd.Problem(
        prior, model=rd.differentiable(mean), data=y, noise=rd.Noise(constant="sigma")
    )


def ark(data):
    order, y = int(data["K"]), data["y"]
    lagged = np.stack([y[order - lag : -lag] for lag in range(1, order + 1)], axis=1)
    prior = {
        "alpha": rd.normal(0, 10),
        "beta": rd.normal(0, 10, shape=order),
        "sigma": stats.halfcauchy(0, 2.5),
    }
    return Posterior(_regression(prior, lambda p: p["alpha"] + lagged @ p["beta"], y[order:]))


def diamonds(data):
    centred = data["X"][:, 1:] - data["X"][:, 1:].mean(axis=0)
    prior = {
        "b": rd.normal(0, 1, shape=centred.shape[1]),
        "Intercept": stats.t(3, 8, 10),
        "sigma": abs(10 * stats.make_distribution(stats.t)(df=3)),
    }
    return Posterior(_regression(prior, lambda p: p["Intercept"] + centred @ p["b"], data["Y"]))


def eight_schools(data):
    def effects(p):
        return p["mu"] + p["tau"] * p["eta"]

    problem = rd.Problem(
        {"eta": rd.normal(0, 1, shape=8), "mu": rd.normal(0, 5), "tau": stats.halfcauchy(0, 5)},
        model=rd.differentiable(effects),
        data=data["y"],
        noise=rd.Noise(known=data["sigma"]),
    )
    return Posterior(problem, lambda p: {"theta": effects(p), "mu": p["mu"], "tau": p["tau"]})


def garch(data):
    """The prior is improper, so this one is a bare density over unbounded coordinates."""
    y = data["y"]

    def constrained(p):
        alpha1 = jax.nn.sigmoid(p["logit_alpha1"])
        beta1 = (1 - alpha1) * jax.nn.sigmoid(p["logit_share"])
        return {"mu": p["mu"], "alpha0": jnp.exp(p["log_alpha0"]), "alpha1": alpha1, "beta1": beta1}

    def log_density(p):
        c = constrained(p)
        shocks = c["alpha0"] + c["alpha1"] * (y - c["mu"]) ** 2
        _, variance = jax.lax.scan(
            lambda now, shock: (shock + c["beta1"] * now, now), data["sigma1"] ** 2, shocks
        )
        rest = 1 - c["alpha1"] - c["beta1"]
        jacobian = c["alpha0"] * c["alpha1"] * c["beta1"] * rest
        return norm.logpdf(y, c["mu"], jnp.sqrt(variance)).sum() + jnp.log(jacobian)

    initial = dict.fromkeys(["mu", "log_alpha0", "logit_alpha1", "logit_share"], 0.0)
    problem = rd.Problem(log_density=rd.differentiable(log_density), initial=initial)
    return Posterior(problem, constrained)


def gp_poisson(data):
    squared = (data["x"][:, None] - data["x"]) ** 2

    def log_rate(p):
        covariance = p["alpha"] ** 2 * jnp.exp(-squared / (2 * p["rho"] ** 2))
        return jnp.linalg.cholesky(covariance + 1e-10 * np.eye(len(squared))) @ p["z"]

    def log_likelihood(p):
        f = log_rate(p)
        return (data["k"] * f - jnp.exp(f)).sum()

    prior = {
        "rho": stats.gamma(25, scale=1 / 4),
        "alpha": rd.halfnormal(2),
        "z": rd.normal(0, 1, shape=len(squared)),
    }
    problem = rd.Problem(prior, log_likelihood=rd.differentiable(log_likelihood))
    return Posterior(problem, lambda p: {"rho": p["rho"], "alpha": p["alpha"], "f": log_rate(p)})


def kidscore(data):
    """The flat prior becomes a normal so wide that it moves no mean by 10⁻⁵ of an sd."""
    prior = {"beta": rd.normal(0, 1e4, shape=2), "sigma": stats.halfcauchy(0, 2.5)}
    iq, score = data["mom_iq"], data["kid_score"]
    return Posterior(_regression(prior, lambda p: p["beta"][0] + p["beta"][1] * iq, score))


def lotka_volterra(data):
    steps = 4  # Of Runge–Kutta, in each year.

    def log_populations(p):
        a, b, c, d = p["theta"]

        def slope(x):
            return jnp.stack([a - b * jnp.exp(x[1]), d * jnp.exp(x[0]) - c]) / steps

        def step(x, _):
            k1 = slope(x)
            k2 = slope(x + k1 / 2)
            k3 = slope(x + k2 / 2)
            return x + (k1 + 2 * k2 + 2 * k3 + slope(x + k3)) / 6, x

        path = jax.lax.scan(step, jnp.log(p["z_init"]), length=steps * len(data["ts"]) + 1)[1]
        return path[::steps]

    centre, width = np.array([1, 0.05, 1, 0.05]), np.array([0.5, 0.05, 0.5, 0.05])
    prior = {
        "theta": stats.truncnorm(-centre / width, np.inf, centre, width),
        "z_init": rd.lognormal(np.log(10), 1, shape=2),
        "sigma": rd.lognormal(-1, 1, shape=2),
    }
    observed = np.log(np.vstack([data["y_init"], data["y"]]))
    return Posterior(_regression(prior, log_populations, observed))


def normal_mixture(data):
    """Two ordered N(0, 2) means are an independent centre and gap."""

    def means(p):
        return p["centre"] + p["gap"] * np.array([-0.5, 0.5])

    def log_likelihood(p):
        lower, upper = norm.logpdf(data["y"], means(p)[:, None], p["sigma"][:, None])
        return jnp.logaddexp(jnp.log(p["theta"]) + lower, jnp.log1p(-p["theta"]) + upper).sum()

    prior = {
        "centre": rd.normal(0, 2**0.5),
        "gap": rd.halfnormal(8**0.5),
        "sigma": rd.halfnormal(2, shape=2),
        "theta": stats.beta(5, 5),
    }
    problem = rd.Problem(prior, log_likelihood=rd.differentiable(log_likelihood))
    return Posterior(problem, lambda p: {"mu": means(p), "sigma": p["sigma"], "theta": p["theta"]})


def sblrc(data):
    prior = {"beta": rd.normal(0, 10, shape=int(data["D"])), "sigma": rd.halfnormal(10)}
    return Posterior(_regression(prior, lambda p: data["X"] @ p["beta"], data["y"]))


BUILDERS = {
    "arK": ark,
    "diamonds": diamonds,
    "eight_schools_noncentered": eight_schools,
    "garch11": garch,
    "gp_pois_regr": gp_poisson,
    "kidscore_momiq": kidscore,
    "lotka_volterra": lotka_volterra,
    "low_dim_gauss_mix": normal_mixture,
    "sblrc": sblrc,
}


def read(name: str) -> dict[str, np.ndarray]:
    data = json.loads((FOLDER / name / "data.json").read_text())
    return {key: np.asarray(values, dtype=float) for key, values in data.items()}


def load(name: str) -> Posterior:
    return BUILDERS[name](read(name))


def errors(name: str, reported: dict[str, np.ndarray]) -> dict[str, float]:
    """How far each mean and 5% and 95% quantile is from the reference, in standard errors.

    The error joins ours and the reference's. A quantile is judged by the share of our draws below
    the reference's value, whose error needs no density.
    """
    reference = json.loads((FOLDER / name / "reference.json").read_text())["parameters"]
    found = {}
    for label, exact in reference.items():
        draws = reported[label]
        error = np.hypot(draws.std() / np.sqrt(ess(draws)), exact["mcse_mean"])
        found[f"{label} mean"] = float((draws.mean() - exact["mean"]) / error)
        for key, share in (("q05", 0.05), ("q95", 0.95)):
            below = draws <= exact[key]
            error = np.sqrt(share * (1 - share) * (1 / ess(below) + 1 / exact["n_draws"]))
            found[f"{label} {key}"] = float((below.mean() - share) / error)
    return found
