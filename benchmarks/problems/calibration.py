"""Black-box calibration problems: `CASES[name]()` builds one.

Each is written twice: as an `rd.Problem` around a plain function of one point, and in NumPy and
SciPy alone, for peers and for the answers that reference.py stores in references.json.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from scipy import integrate, stats

import retrodict as rd
from problems import SHARED, nist

REFERENCES = Path(__file__).with_name("references.json")


@dataclass(frozen=True)
class Reference:
    """A problem's answer. Arrays follow the case's `names`."""

    log_evidence: float
    log_evidence_error: float
    means: np.ndarray
    sds: np.ndarray

    def mean_error(self, means: np.ndarray) -> float:
        """The worst parameter's error, in posterior standard deviations."""
        return float(np.max(np.abs(means - self.means) / self.sds))


@dataclass(frozen=True)
class Case:
    """`theta` is (..., parameters), in the order of `names`."""

    name: str
    prior: dict  # Retrodict's priors, by name
    function: Callable[[dict], np.ndarray]  # The model, or without `fit` the log-likelihood
    marginals: list  # The same priors as SciPy distributions
    log_likelihood: Callable[[np.ndarray], np.ndarray]
    fit: dict = field(default_factory=dict)  # The problem's data and noise

    @property
    def names(self) -> list[str]:
        return list(self.prior)

    @cached_property
    def problem(self) -> rd.Problem:
        role = "model" if self.fit else "log_likelihood"
        return rd.Problem(prior=self.prior, **{role: self.function}, **self.fit)

    @cached_property
    def reference(self) -> Reference:
        stored = json.loads(REFERENCES.read_text())[self.name]
        return Reference(
            **{k: np.array(v) if k in ("means", "sds") else v for k, v in stored.items()}
        )

    def prior_transform(self, u: np.ndarray) -> np.ndarray:
        """From the unit cube to `theta`."""
        return np.stack([m.ppf(u[..., i]) for i, m in enumerate(self.marginals)], axis=-1)

    def draws(self, result: rd.Result) -> np.ndarray:
        """A result's posterior as `theta`."""
        return np.stack([result.posterior[name].values.ravel() for name in self.names], axis=-1)


def _numbered(letter, priors):
    return {f"{letter}{i}": prior for i, prior in enumerate(priors, 1)}


def _on_dict(function, names):
    """A function of a vector, as the plain function of named parameters that a user would give."""
    names = list(names)
    return lambda p: function(np.array([p[name] for name in names]))


def _normal_log_likelihood(residuals, sd):
    with np.errstate(all="ignore"):
        total = -np.sum(0.5 * (residuals / sd) ** 2 + np.log(sd * np.sqrt(2 * np.pi)), axis=-1)
    return np.where(np.isnan(total), -np.inf, total)


def regression(name: str) -> Case:
    """Each parameter is uniform from 0.2 to 3 times its certified value, and the noise sd
    log-uniform from 0.1 to 10 times the certified residual sd."""
    data = nist.read(name)
    bounds = np.sort(np.outer(data.certified, [0.2, 3]))
    noise = 0.1 * data.residual_sd, 10 * data.residual_sd
    prior = _numbered("b", [rd.uniform(low, high) for low, high in bounds])
    return Case(
        name,
        prior=prior | {"sigma": rd.loguniform(*noise)},
        function=_on_dict(lambda b: data.model(b, data.x), prior),
        fit={"data": data.y, "noise": rd.Noise(constant="sigma")},
        marginals=[stats.uniform(low, high - low) for low, high in bounds]
        + [stats.loguniform(*noise)],
        log_likelihood=lambda theta: _normal_log_likelihood(
            data.y - data.model(theta[..., :-1], data.x), theta[..., -1:]
        ),
    )


def _growth(logs, _time, a, b, c, d):
    """The Lotka–Volterra equations, for the logarithms of the prey and predator counts."""
    prey, predators = np.exp(logs)
    return np.array([a - b * predators, d * prey - c])


def _log_counts(theta, years, steps=10):
    """(..., species, years + 1) by classical Runge–Kutta, with `steps` steps a year."""
    *rates, prey, predators = np.moveaxis(theta, -1, 0)
    logs, h = np.log([prey, predators]), 1 / steps
    path = [logs]
    with np.errstate(all="ignore"):
        for _ in range(years * steps):
            k1 = _growth(logs, None, *rates)
            k2 = _growth(logs + h / 2 * k1, None, *rates)
            k3 = _growth(logs + h / 2 * k2, None, *rates)
            k4 = _growth(logs + h * k3, None, *rates)
            logs = logs + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
            path.append(logs)
    return np.moveaxis(path[::steps], (0, 1), (-1, -2))


def lotka_volterra() -> Case:
    """posteriordb's hare and lynx pelts, with its priors."""
    raw = json.loads((SHARED / "posteriordb" / "lotka_volterra" / "data.json").read_text())
    observed, times = np.log([raw["y_init"], *raw["y"]]).T, [0, *raw["ts"]]
    rate, coupling = stats.truncnorm(-2, np.inf, 1, 0.5), stats.truncnorm(-1, np.inf, 0.05, 0.05)
    start, noise = rd.lognormal(np.log(10), 1), rd.lognormal(-1, 1)

    def model(p):
        rates = tuple(float(p[name]) for name in "abcd")
        logs = integrate.odeint(_growth, np.log([p["u0"], p["v0"]]), times, rates, mxstep=5000)
        return {"hare": logs[:, 0], "lynx": logs[:, 1]}

    def log_likelihood(theta):
        residuals = observed - _log_counts(theta[..., :6], raw["N"])
        return _normal_log_likelihood(residuals, theta[..., 6:, None]).sum(axis=-1)

    return Case(
        "lotka_volterra",
        prior={"a": rate, "b": coupling, "c": rate, "d": coupling, "u0": start, "v0": start}
        | {"sigma_hare": noise, "sigma_lynx": noise},
        function=model,
        fit={
            "data": {"hare": observed[0], "lynx": observed[1]},
            "noise": rd.Noise(constant={"hare": "sigma_hare", "lynx": "sigma_lynx"}),
        },
        marginals=[rate, coupling] * 2
        + [stats.lognorm(1, scale=10)] * 2
        + [stats.lognorm(1, scale=np.exp(-1))] * 2,
        log_likelihood=log_likelihood,
    )


def _covariance(sds, correlation):
    """Correlations are `correlation` to the power of the distance between two axes."""
    axes = np.arange(len(sds))
    return np.outer(sds, sds) * correlation ** np.abs(axes[:, None] - axes)


class Mixture:
    """Two Gaussians some 20 sd apart. The lighter one is also the narrower."""

    dim = 4
    weights = (0.1, 0.9)
    modes = (
        stats.multivariate_normal([-4, 3, -3, 4], _covariance([0.3, 0.5, 0.4, 0.3], -0.5)),
        stats.multivariate_normal([3, -2, 4, -1], _covariance([0.7, 0.4, 0.6, 0.5], 0.6)),
    )

    def _parts(self, x):
        return [np.log(w) + m.logpdf(x) for w, m in zip(self.weights, self.modes, strict=True)]

    def logpdf(self, x):
        return np.logaddexp(*self._parts(x))

    def rvs(self, size, random_state):
        light = random_state.random((size, 1)) < self.weights[0]
        return np.where(light, *(mode.rvs(size, random_state) for mode in self.modes))

    def light_weight(self, theta, weights=None):
        """The share of the draws `theta` in the first mode, which should be 0.1."""
        return float(np.average(np.greater(*self._parts(theta)), weights=weights))


class Banana:
    """x1 is standard normal, and x2 is normal about x1² − 4 with sd 0.5."""

    dim = 2

    def logpdf(self, x):
        straight = np.stack([x[..., 0], x[..., 1] - x[..., 0] ** 2 + 4], axis=-1)
        return _normal_log_likelihood(straight, np.array([1, 0.5]))

    def rvs(self, size, random_state):
        along, across = random_state.standard_normal((2, size))
        return np.stack([along, along**2 - 4 + 0.5 * across], axis=-1)


MIXTURE = Mixture()
_CENTRE, _SHAPE = [1, -2, 3, 0.5], _covariance([0.3, 1, 0.5, 0.7], 0.7)
# Likelihoods that are normalised densities, each with the half-width of its uniform prior.
DENSITIES = {
    "gaussian": (stats.multivariate_normal(_CENTRE, _SHAPE), 10),
    "banana": (Banana(), 10),
    "mixture": (MIXTURE, 10),
    "heavy_tails": (stats.multivariate_t(_CENTRE, _SHAPE, df=3), 30),
}


def boxed(name: str) -> Case:
    density, half = DENSITIES[name]
    prior = _numbered("x", [rd.uniform(-half, half)] * density.dim)
    return Case(
        name,
        prior=prior,
        function=_on_dict(density.logpdf, prior),
        marginals=[stats.uniform(-half, 2 * half)] * density.dim,
        log_likelihood=density.logpdf,
    )


class Curved:
    """Eight bananas in 16 rotated axes, under a normal prior 5 to 10 times as wide.

    Each pair of axes (a, b) is seen as a and b − log cosh(a − bend). The ridge is no polynomial,
    and moves 2.6 noise sds across at 2 sds along.
    """

    prior_sd = 5.0
    noise = np.array([1.0, 0.5])

    def __init__(self):
        rng = np.random.default_rng(16)
        self.rotation = np.linalg.qr(rng.standard_normal((16, 16)))[0]
        self.data = 3 * rng.standard_normal((8, 2))

    def observe(self, pairs):
        """(..., 8, 2) to the same shape. Each bend lies at its datum, inside the posterior."""
        along, across = np.moveaxis(pairs, -1, 0)
        offset = along - self.data[:, 0]
        return np.stack([along, across - np.logaddexp(offset, -offset) + np.log(2)], axis=-1)

    def model(self, theta):
        pairs = (theta @ self.rotation.T).reshape(*theta.shape[:-1], 8, 2)
        return self.observe(pairs).reshape(theta.shape)

    def log_likelihood(self, theta):
        return _normal_log_likelihood(self.data.ravel() - self.model(theta), np.tile(self.noise, 8))


def curved(name: str) -> Case:
    """With its model and data as "curved", and as a bare log-likelihood under any other name."""
    shape = Curved()
    prior = _numbered("x", [rd.normal(0, shape.prior_sd)] * 16)
    fit = {"data": shape.data.ravel(), "noise": rd.Noise(constant=np.tile(shape.noise, 8))}
    return Case(
        name,
        prior=prior,
        function=_on_dict(shape.model if name == "curved" else shape.log_likelihood, prior),
        fit=fit if name == "curved" else {},
        marginals=[stats.norm(0, shape.prior_sd)] * 16,
        log_likelihood=shape.log_likelihood,
    )


CASES: dict[str, Callable[[], Case]] = {
    **{name: partial(regression, name) for name in nist.NAMES},
    "lotka_volterra": lotka_volterra,
    **{name: partial(boxed, name) for name in DENSITIES},
    **{name: partial(curved, name) for name in ("curved", "curved_likelihood")},
}
