"""Work out the calibration cases' answers without Retrodict's samplers, into references.json.

    PYTHONPATH=benchmarks python -m problems.reference [CASE ...]

The synthetic cases are exact, by direct draws or by quadrature. Each of the others is found at
least twice, by least squares from many starts and by tempering from the prior, and each finding is
weighed by importance sampling in the prior's unit cube. An answer is stored only once two
findings agree. With no names, the stored cases are worked out again. Bennett5, ENSO, MGH17 and
the Lanczos sets have no stored answer.
"""

import json
import sys
import warnings
from typing import NamedTuple

import numpy as np
from scipy import optimize, special, stats
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

from problems.calibration import CASES, DENSITIES, REFERENCES, Case, Curved, Reference

STARTS = 60
PARTICLES = 2000
COMPONENTS = 16
DRAWS = 300_000
CHUNK = 500  # Keeps a chunk's residuals in the processor's cache.


class Disagreement(Exception):
    """Independent estimates differ, or are too rough to serve as a reference."""


def log_posterior(case: Case, u: np.ndarray) -> np.ndarray:
    """Over the unit cube, where the prior's density is 1."""
    inside = np.all((u > 0) & (u < 1), axis=1)
    theta = case.prior_transform(u[inside])
    values = np.full(len(u), -np.inf)
    chunks = np.array_split(theta, 1 + len(theta) // CHUNK)
    values[inside] = np.concatenate([case.log_likelihood(chunk) for chunk in chunks])
    return values


def ess(log_weights: np.ndarray) -> float:
    return 1 / np.sum(special.softmax(log_weights) ** 2)


def resample(log_weights, size, rng):
    return rng.choice(len(log_weights), size, p=special.softmax(log_weights))


def evolve(case, u, values, beta, steps, rng):
    """Differential-evolution Metropolis moves, at lengths that also suit thin curved ridges."""
    for _ in range(steps):
        first, second = rng.integers(len(u), size=(2, len(u)))
        length = 1.5 * 10 ** (-2 * rng.random((len(u), 1)) ** 2) / np.sqrt(u.shape[1])
        moved = u + length * (u[first] - u[second])
        new = log_posterior(case, moved)
        accept = -rng.exponential(size=len(u)) < beta * (new - values)
        u, values = np.where(accept[:, None], moved, u), np.where(accept, new, values)
    return u, values


def by_tempering(case, rng):
    """One population, led from the prior to the posterior."""
    u = rng.random((PARTICLES, len(case.names)))
    values, beta = log_posterior(case, u), 0.0
    while beta < 1:
        step = 1 - beta
        while ess(step * values) < 0.5 * np.isfinite(values).sum():
            step *= 0.8
        kept = resample(step * values, PARTICLES, rng)
        beta = min(1, beta + step)
        u, values = evolve(case, u[kept], values[kept], beta, 4 * u.shape[1], rng)
    return [u]


def by_least_squares(case, rng):
    """A population in each minimum of the residuals whose posterior density is not negligible."""
    data = case.fit["data"]
    groups = len(data) if isinstance(data, dict) else 1  # Each has a noise level, listed last.

    def residuals(u):
        theta = case.prior_transform(np.append(u, [0.5] * groups))
        output = case.function(dict(zip(case.names, theta, strict=True)))
        flat = np.ravel([output[g] - data[g] for g in data]) if groups > 1 else output - data
        return np.nan_to_num(flat).clip(-1e30, 1e30)

    peaks = []
    for start in rng.random((STARTS, len(case.names) - groups)):
        fit = optimize.least_squares(residuals, start, bounds=(1e-6, 1 - 1e-6), max_nfev=100)
        if all(np.abs(fit.x - peak[:-groups]).max() > 0.01 for peak in peaks):
            noises = np.linspace(0.01, 0.99, 50)
            line = np.array([np.append(fit.x, [noise] * groups) for noise in noises])
            peaks.append(line[np.argmax(log_posterior(case, line))])
    heights = log_posterior(case, np.array(peaks))
    return [_spread(case, peak, rng) for peak in np.array(peaks)[heights > heights.max() - 15]]


def _spread(case, peak, rng):
    u = np.clip(peak + 1e-7 * rng.standard_normal((PARTICLES // 4, len(peak))), 1e-9, 1 - 1e-9)
    return evolve(case, u, log_posterior(case, u), 1.0, 60 * len(peak), rng)[0]


class Component(NamedTuple):
    """A Student-t density, kept as a factor since some ridges are too thin for a covariance."""

    weight: float
    mean: np.ndarray
    factor: np.ndarray
    dof: float

    def draw(self, count, rng):
        scales = np.sqrt(self.dof / rng.chisquare(self.dof, (count, 1)))
        return self.mean + scales * rng.standard_normal((count, len(self.mean))) @ self.factor.T

    def log_density(self, u):
        white = (u - self.mean) @ np.linalg.inv(self.factor).T
        standard = stats.multivariate_t(np.zeros(len(self.mean)), df=self.dof)
        return standard.logpdf(white) - np.linalg.slogdet(self.factor)[1] + np.log(self.weight)


def fit_mixture(u, rng):
    """Components that follow the population, and a heavy-tailed one that covers it."""
    mean = u.mean(axis=0)
    factor = np.linalg.qr(u - mean, mode="r").T / np.sqrt(len(u))
    count = min(COMPONENTS, len(u) // 100)
    fit = GaussianMixture(count, max_iter=25, random_state=rng.integers(2**31))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        fit.fit(np.linalg.solve(factor, (u - mean).T).T)
    return [Component(0.1, mean, factor, 2)] + [
        Component(0.9 * weight, mean + factor @ centre, factor @ np.linalg.cholesky(shape), 6)
        for weight, centre, shape in zip(fit.weights_, fit.means_, fit.covariances_, strict=True)
    ]


def weigh(case, populations, draws, rng):
    """Importance draws, their log weights, and the population that each lies in."""
    mixtures = [fit_mixture(u, rng) for u in populations]
    components = [component for mixture in mixtures for component in mixture]
    counts = rng.multinomial(draws, np.array([c.weight for c in components]) / len(mixtures))
    u = np.concatenate([c.draw(count, rng) for c, count in zip(components, counts, strict=True)])
    parts = [special.logsumexp([c.log_density(u) for c in m], axis=0) for m in mixtures]
    proposal = special.logsumexp(parts, axis=0) - np.log(len(mixtures))
    return u, log_posterior(case, u) - proposal, np.argmax(parts, axis=0)


def importance(case, populations, refits, rng):
    for _ in range(refits):
        u, log_weights, home = weigh(case, populations, DRAWS // 10, rng)
        masses = np.bincount(home, special.softmax(log_weights))
        populations = [
            u[home == k][resample(log_weights[home == k], 3 * PARTICLES, rng)]
            for k in np.flatnonzero(masses > 1e-5)
        ]
        # Moves part the copies that resampling made, and reach into the tails.
        populations = [evolve(case, p, log_posterior(case, p), 1.0, 6, rng)[0] for p in populations]
    u, log_weights, _ = weigh(case, populations, DRAWS, rng)
    good = np.isfinite(log_weights)
    return Reference(
        special.logsumexp(log_weights) - np.log(DRAWS),
        np.sqrt(1 / ess(log_weights) - 1 / DRAWS),
        *moments(case.prior_transform(u[good]), special.softmax(log_weights[good])),
    )


def moments(theta, weights=None):
    means = np.average(theta, axis=0, weights=weights)
    return means, np.sqrt(np.average((theta - means) ** 2, axis=0, weights=weights))


def sampled(case: Case, rng) -> Reference:
    """A finding that misses a mode has too little evidence, so the two highest must agree."""
    findings = [importance(case, by_least_squares(case, rng), 2, rng)]
    for find, refits in [(by_tempering, 2), *[(by_least_squares, 6)] * 2, (by_tempering, 6)]:
        findings.append(importance(case, find(case, rng), refits, rng))
        one, two = sorted(findings, key=lambda r: r.log_evidence - 3 * r.log_evidence_error)[-2:]
        gap, apart = abs(one.log_evidence - two.log_evidence), one.mean_error(two.means)
        error = np.hypot(one.log_evidence_error, two.log_evidence_error) / 2
        found = ", ".join(f"{r.log_evidence:.4f} ± {r.log_evidence_error:.4f}" for r in findings)
        found += f", with the best two's means {apart:.3f} sd apart"
        if error <= 0.005 and gap <= 6 * error and apart <= 0.02:
            print(f"{case.name}: {found}", flush=True)
            return Reference(
                (one.log_evidence + two.log_evidence) / 2,
                max(error, gap / 2),
                (one.means + two.means) / 2,
                (one.sds + two.sds) / 2,
            )
    raise Disagreement(found)


def drawn(case: Case, rng, draws=4_000_000) -> Reference:
    """The likelihood is a density, so the evidence is its mass in the box over the box's volume."""
    density, half = DENSITIES[case.name]
    theta = density.rvs(draws, rng)
    inside = np.all(np.abs(theta) < half, axis=1)
    return Reference(
        np.log(inside.mean()) - density.dim * np.log(2 * half),
        np.sqrt(1 / inside.sum() - 1 / draws),
        *moments(theta[inside]),
    )


def integrated(shape: Curved) -> Reference:
    """The prior is isotropic, so each rotated pair is a separate integral in two dimensions."""
    axis, step = np.linspace(-12, 12, 241, retstep=True)
    pairs = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 1, 2) + shape.data
    logs = stats.norm.logpdf(shape.observe(pairs), shape.data, shape.noise)
    logs = (logs + stats.norm.logpdf(pairs, 0, shape.prior_sd)).sum(axis=-1)
    weights = special.softmax(logs, axis=0)
    means = np.einsum("gp,gpi->pi", weights, pairs)
    covariances = np.einsum("gp,gpi,gpj->pij", weights, pairs - means, pairs - means)
    rotation = shape.rotation.reshape(8, 2, 16)
    return Reference(
        np.sum(special.logsumexp(logs, axis=0) + 2 * np.log(step)),
        0.0,
        means.ravel() @ shape.rotation,
        np.sqrt(np.einsum("pik,pij,pjk->k", rotation, covariances, rotation)),
    )


def solve(name: str) -> Reference:
    rng = np.random.default_rng(0)
    if name.startswith("curved"):
        return integrated(Curved())
    return (drawn if name in DENSITIES else sampled)(CASES[name](), rng)


def store(name: str, reference: Reference) -> None:
    stored = json.loads(REFERENCES.read_text()) if REFERENCES.exists() else {}
    stored[name] = {key: np.asarray(value).tolist() for key, value in vars(reference).items()}
    lines = [f"{json.dumps(key)}: {json.dumps(stored[key])}" for key in CASES if key in stored]
    REFERENCES.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    for name in sys.argv[1:] or json.loads(REFERENCES.read_text()):
        try:
            store(name, solve(name))
        except Disagreement as found:
            print(f"{name}: not stored, as the estimates are {found}", flush=True)
