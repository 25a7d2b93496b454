"""From the first draws to a failure probability with the c.o.v. asked for."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from retrodict.population.mixture import log_normal
from retrodict.population.points import Evaluate
from retrodict.population.rare.importance import Sampler, Weighed
from retrodict.population.rare.inputs import Margin
from retrodict.population.rare.proposal import Blend, Part
from retrodict.population.rare.regions import MOST_REGIONS, separate
from retrodict.population.rare.subset import FAILING, LENGTH, Reach, descend, indicator
from retrodict.population.weights import normalised

_MOST_DRAWS = 4000  # Of a posterior's, at which the margin is run.
_DISAGREEMENT = 4.0  # Standard errors between two estimates that leave both in doubt.


class Tally(NamedTuple):
    """A `probability` with its relative `variance`, and failing `z` with their `weights`."""

    method: str
    probability: float
    variance: float
    z: np.ndarray
    weights: np.ndarray

    @classmethod
    def even(cls, method: str, probability: float, variance: float, z: np.ndarray) -> "Tally":
        return cls(method, probability, variance, z, np.ones(len(z)))

    def exceeds(self, other: "Tally") -> bool:
        """Whether this estimate is higher than chance can explain."""
        error = np.sqrt(self.variance + other.variance)
        return bool(self.probability > other.probability * np.exp(_DISAGREEMENT * error))


@dataclass
class Search:
    """The steps of an estimate. After any of them, or a limit, `best` is the best so far.

    `unknown` is the probability of parameters that gave no margin, and `bound` is an upper bound
    for as long as no failure has been seen. `likelihood` turns the inputs' normal into a posterior.
    """

    margin: Margin
    likelihood: Evaluate | None
    cov: float
    chains: int
    rng: np.random.Generator
    best: Tally = field(init=False)
    unknown: float = 0.0
    bound: float = 1.0
    levels: list[dict[str, float]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._inputs, self._driver = self.margin.inputs, self.margin.driver
        self._dimension = self._inputs.dimension
        self.best = Tally.even("no method", np.nan, np.inf, np.empty((0, self._dimension)))

    def run(self, importance: bool) -> bool:
        """Whether the c.o.v. was reached."""
        if self._inputs.draws is not None and self._count_draws(self._inputs.draws):
            return True
        seen, reach = self.best.z, self._first_descent()
        subset = self.best
        if self._inputs.draws is None and len(self.levels) == 1 and self._met():
            return True
        if importance and self._weigh(reach, seen):
            self._compare(subset)
        elif len(reach.failing):
            weighed, self.best = self.best, subset
            self._repeat()
            self._compare(weighed)
        else:
            return False
        return True

    @property
    def extrapolated(self) -> bool:
        """Whether the estimate rests on a normal fitted to a posterior."""
        exact = ("posterior draws", *(("importance sampling",) if self.likelihood else ()))
        return self._inputs.draws is not None and self.best.method not in exact

    def _met(self) -> bool:
        return self.best.variance <= self.cov**2

    def _count_draws(self, draws: np.ndarray) -> bool:
        self._driver.announce("posterior draws")
        points = self.margin(draws[:: -(-len(draws) // _MOST_DRAWS)])
        fails = points.score >= FAILING
        share, size = float(fails.mean()), min(self._inputs.ess, len(points))
        variance = _binomial_variance(share, size)
        self.best = Tally.even("posterior draws", share, variance, points.z[fails])
        self.unknown, self.bound = float(np.mean(np.array(points.failed))), min(1, 3 / size)
        return self._met()

    def _first_descent(self) -> Reach:
        for reach in self._descend(self.chains):
            self.best = Tally.even(
                "subset simulation", reach.probability, reach.variance, reach.failing.z
            )
            self.bound = reach.bound
            self.levels.append(
                {
                    "margin": -reach.stage.level,
                    "probability": float(np.exp(reach.stage.log_mass)),
                    "evaluations": self._driver.evaluations,
                }
            )
        if len(self.levels) == 1:
            variance = _binomial_variance(reach.probability, len(reach.stage.points))
            self.best = self.best._replace(method="Monte Carlo", variance=variance)
        return reach

    def _descend(self, chains: int) -> Iterator[Reach]:
        self._driver.announce("level 0")
        for index, reach in enumerate(descend(self.margin, self._dimension, chains, self.rng)):
            self.unknown = max(self.unknown, reach.unknown)
            self._driver.announce(f"level {index + 1}, below {np.exp(reach.stage.log_mass):.1g}")
            yield reach

    def _repeat(self) -> None:
        """Average independent simulations. They grow, since bias falls with size."""
        runs, sizes = [self.best], [self.chains]
        while not self._met():
            sizes.append(max(4 * self.chains, sum(sizes) // 2))
            *_, reach = self._descend(sizes[-1])
            runs.append(Tally.even("", reach.probability, reach.variance, reach.failing.z))
            self.best = _average(runs, np.array(sizes) / sum(sizes))

    def _weigh(self, reach: Reach, seen: np.ndarray) -> bool:
        """Importance sampling, and whether it found a proposal that can be trusted."""
        size = LENGTH * max(self.chains, self._dimension)
        sampler = Sampler(self._event, self._dimension, size, self.rng)
        if len(self.levels) == 1 and reach.probability > 1 / LENGTH and self.likelihood is None:
            return self._gather(sampler.plain(), "Monte Carlo")
        wide = sampler.wide(reach.probability or min(reach.bound, 1e-8))
        known = self.rng.permutation(np.unique(np.vstack([reach.failing.z, seen]), axis=0))
        witnesses, groups = self._explore(wide, size, known[: size // 15])
        if len(groups) > 3 and min(map(len, groups)) < 10:
            # Where regions were only just met, others have been missed.
            witnesses, groups = self._explore(wide, 5 * size, witnesses)
        if not len(witnesses) or (len(groups) == MOST_REGIONS and len(reach.failing)):
            return False
        chains = reach.failing.z if len(reach.failing) else witnesses
        regions = sampler.cover(chains, seen, groups=groups)
        return self._gather(sampler.rounds(regions, wide), "importance sampling")

    def _explore(
        self, wide: Blend, count: int, known: np.ndarray
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """Failing points from `known` and from wide draws, and their regions."""
        self._driver.announce("exploring", 4 * count)
        explored = Weighed.draw(self._fails, wide, count, self.rng)
        self.unknown = max(self.unknown, explored.unanswered / count)
        nearest = explored.z[np.argsort(np.square(explored.z).sum(axis=1))]
        witnesses = np.vstack([known, nearest[: count // 4]])
        return witnesses, separate(witnesses, lambda z: self.margin(z).score >= FAILING)

    def _gather(self, rounds: Iterator[tuple[Weighed, bool]], method: str) -> bool:
        log_scale, scale_variance = self._normaliser()
        aim = np.sqrt(max(self.cov**2 - scale_variance, 0.5 * self.cov**2))
        for weighed, trusted in rounds:
            variance = weighed.variance + scale_variance
            if len(weighed.z) and (trusted or variance < self.best.variance):
                probability = min(1.0, float(np.exp(weighed.log_mass - log_scale)))
                weights = normalised(weighed.log_weights)
                self.best = Tally(method, probability, variance, weighed.z, weights)
            if trusted:
                self.unknown = max(self.unknown, weighed.unanswered / weighed.drawn)
                if weighed.meets(aim):
                    return True
            missing = min(weighed.variance / aim**2 - 1, 1e3) if trusted else 2
            self._driver.announce(method, int(max(missing, 0) * weighed.drawn))
        self.notes.append("Importance sampling found no good proposal for this failure region.")
        return False

    def _fails(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        points = self.margin(z)
        return indicator(points, FAILING), np.array(points.failed)

    def _event(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        log_factor, lost = self._fails(z)
        if self.likelihood is not None and (fails := log_factor == 0).any():
            log_factor[fails] = self._posterior(z[fails])[0]
        return log_factor, lost

    def _posterior(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The posterior's density over that of the fitted normal, up to a constant."""
        assert self.likelihood is not None
        latent = self._inputs.latent(z)
        log_ratio = self.likelihood(latent).score + log_normal(latent) - log_normal(z)
        return log_ratio, np.zeros(len(z), bool)

    def _normaliser(self) -> tuple[float, float]:
        """The log of that constant, and its relative variance."""
        if self.likelihood is None or self._inputs.draws is None:
            return 0.0, 0.0
        self._driver.announce("weighing the posterior")
        sampler = Sampler(self._posterior, self._dimension, 100 + 20 * self._dimension, self.rng)
        wide = Blend([(1, Part.sphere(self._dimension, 2))])
        for weighed, trusted in sampler.rounds(sampler.cover(self._inputs.draws), wide):
            if trusted and weighed.meets(self.cov / 2):
                break
        else:
            self.warnings.append(
                "The posterior is too far from a mixture of normals to be weighed. Sample it to "
                "an ess at which some hundred draws fail."
            )
        return weighed.log_mass, weighed.variance

    def _compare(self, other: Tally) -> None:
        """Either method errs low when it misses a region, so only a higher rival is a worry."""
        if self.likelihood is not None or not np.isfinite(other.variance):
            return
        found = f"{other.method.capitalize()} gave {other.probability:.3g}"
        if other.exceeds(self.best):
            self.warnings.append(
                f"{found}, which is higher than chance allows, so the estimate may lack a region "
                "of failure. Run again with a larger batch=."
            )
        elif self.best.exceeds(other):
            self.notes.append(f"{found}: it missed a region that wider draws found.")


def _binomial_variance(share: float, size: float) -> float:
    # That every draw failed does not make failure certain.
    return max(1 - share, 1 / size) / (share * size) if share else np.inf


def _average(runs: list[Tally], shares: np.ndarray) -> Tally:
    """The mean of simulations, with the larger of their stated variance and their scatter."""
    values = np.array([run.probability for run in runs])
    mean = float(shares @ values)
    stated = np.square(shares) @ [run.variance if run.probability else 1.0 for run in runs]
    scatter = shares @ np.square(values / mean - 1) / (len(runs) - 1)
    pairs = zip(runs, shares * values, strict=True)
    weights = np.concatenate([mass * run.weights / max(len(run.z), 1) for run, mass in pairs])
    z = np.vstack([run.z for run in runs])
    return Tally("subset simulation", mean, float(max(stated, scatter)), z, weights)
