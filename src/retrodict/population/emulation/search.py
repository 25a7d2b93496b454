"""The search for the posterior: the runs that teach the emulators, and the plan for each round."""

from functools import partial

import numpy as np
from scipy import special
from scipy.stats import qmc

from retrodict.errors import InputError
from retrodict.population.emulation.advance import advance
from retrodict.population.emulation.archive import Archive, borrowed
from retrodict.population.emulation.mirrors import mirrors
from retrodict.population.emulation.proposal import Proposal, propose
from retrodict.population.emulation.region import Region, cloud_size, restored, stored
from retrodict.population.emulation.survey import (
    MOST_REGIONS,
    design,
    fewest_runs,
    pruned,
    scout,
    survey,
    unclaimed,
)
from retrodict.population.evaluator import Evaluator
from retrodict.population.optimisation.landscape import Landscape
from retrodict.population.optimisation.summits import Summits
from retrodict.population.scatter import Scatter
from retrodict.runtime.driver import Exhausted

_BATCH, _FIRST_BATCH, _MOST_IMAGES = 40, 64, 80


class Search:
    """Holds the `archive` of runs and the `regions` that follow the posterior."""

    def __init__(self, evaluate: Evaluator, seed: int, batch: int | None) -> None:
        self._evaluate, self._problem, self._seed = evaluate, evaluate.problem, seed
        self.batch = batch or max(_BATCH, fewest_runs(self._problem))
        self.noisy = self._problem.stochastic and self._problem.has_residuals
        self.archive = Archive.empty(self._problem)
        dimension = self._problem.dimension
        cloud = self._rng(0).standard_normal((cloud_size(dimension), dimension))
        self.regions = [Region(cloud, np.zeros(dimension))]
        self.exponents: list[float] = []  # The highest after each plan.
        self._tried = np.empty(0, int)
        self._scouted = 0
        self._mirrored = False
        self._climbing_doubts: list[str] | None = None

    def start(self) -> None:
        """Run an even design over the prior, until enough of it has worked."""
        sequence = qmc.Halton(self._problem.dimension, rng=self._rng(1))
        count = max(self.batch, _FIRST_BATCH, 2 * fewest_runs(self._problem))
        for _ in range(6):
            self.learn(special.ndtri(sequence.random(count)))
            if self.archive.good.sum() > 2 * len(self._problem.model_axes) + 8:
                break
            count = len(self.archive.runs)
        else:
            raise InputError(
                f"The likelihood is above zero at only {self.archive.good.sum()} of {count} draws "
                "from the prior. Narrow the prior to where the model works."
                + self._evaluate.first_failure()
            )
        if lent := borrowed(self._problem, self._evaluate.driver):
            self.archive = self.archive.extended(lent)

    def learn(self, z: np.ndarray, repeats: int = 2) -> Scatter:
        """Run points for the emulators alone. Only a noisy simulator is repeated."""
        runs = self._evaluate.repeated(z, repeats if self.noisy else 1)
        self.record(runs)
        return runs

    def record(self, runs: Scatter) -> None:
        self.archive = self.archive.extended(runs.points(), runs.covariance)

    def advance(self, count: int) -> Proposal | None:
        """A proposal of `count` points if every region has settled; otherwise, search a round.

        Plans are journalled. That spares a resumed run their cost, and keeps another processor's
        rounding from choosing other points.
        """
        name = f"plan {len(self.exponents)} from {len(self.archive.runs)} runs"
        plan = self._evaluate.driver.remember(name, partial(self._plan, count))
        self.regions, self._tried = restored(plan), plan["tried"]
        self._scouted = int(plan["scouted"])
        self.exponents.append(max(region.exponent for region in self.regions))
        if "design" not in plan:
            return Proposal(*(plan[field] for field in Proposal._fields))
        self.learn(plan["design"])
        if self._stalled():
            self._climb()
        return None

    def reflect(self) -> bool:
        """Once, run the best run's mirror images and then theirs. Say whether any is a new mode."""
        best = self.archive.runs[np.argmax(self.archive.runs.score, keepdims=True)]
        sources, found = best.z, False
        for _ in range(0 if self._mirrored else 3):
            images = mirrors(self._problem, sources, self.archive.runs.z, _MOST_IMAGES)
            images = images[~np.any([region.covers(images) for region in self.regions], axis=0)]
            if not len(images):
                break
            self.learn(images)
            sources = images[self.archive.runs.score[-len(images) :] > best.score - 12]
            found |= len(sources) > 0
        self._mirrored = True
        return found

    def doubts(self) -> list[str]:
        """Reasons to think that part of the posterior has not been found."""
        doubts = list(self._climbing_doubts or [])
        if not all(region.mixed for region in self.regions):
            doubts.append(
                "The posterior is a ridge so thin and curved that its ends may have been missed. "
                "Fix a parameter, or choose parameters, such as logarithms, that straighten it."
            )
        if len(unclaimed(self.archive, self.regions)):
            doubts.append(
                "The posterior has more modes than could be followed, and the draws leave some "
                "out. Break the model's symmetries with the prior, or narrow it."
            )
        return doubts

    def _plan(self, count: int) -> dict[str, np.ndarray]:
        step = len(self.exponents)
        rng = self._rng(3 + step)
        regions, tried = survey(self.regions, self.archive, self._tried, rng, early=step < 4)
        scouts = self._scouts(regions, rng)
        # An emulator of outputs sees far, but a log-likelihood's needs runs on the slope first.
        if scouts and self._problem.has_residuals:
            regions = pruned([*regions, advance(scouts[0], self.archive, rng)], self.archive)
        else:
            regions += scouts
        if all(region.settled for region in regions):
            runs = propose(regions, count, rng)._asdict()
        else:
            # A search that drags on gets larger rounds, since rounds cost time too.
            batch = int(self.batch * min(1.1 ** max(0, step - 8), 6))
            runs = {"design": design(regions, self.archive, batch)}
        return (
            stored(regions)
            | {"tried": tried, "scouted": np.array(self._scouted + len(scouts))}
            | runs
        )

    def _scouts(self, regions: list[Region], rng: np.random.Generator) -> list[Region]:
        """Each settled region earns a scout. Two more go only to runs that stand out strongly."""
        spare = len(regions) + 2 - self._scouted
        if not (spare > 0 and len(regions) < MOST_REGIONS and all(r.settled for r in regions)):
            return []
        return scout(self.archive, regions, 1.6 if spare > 2 else 4.0, rng)

    def _stalled(self) -> bool:
        if self._climbing_doubts is not None or not self._problem.has_residuals:
            return False
        if len(exponents := self.exponents) < 8 or max(exponents) == 1:
            return False
        return len(exponents) > 20 or max(exponents[-4:]) < min(0.15, 4 * max(exponents[:-4]))

    def _climb(self) -> None:
        """Start again from the peaks that many climbs find, which serves for needles."""
        landscape = Landscape(self._evaluate, of_z=not self._problem.prior.has_density)
        summits = Summits(landscape, self._seed, 2 * self.batch)
        summits.find()
        if summits.exhausted:
            raise Exhausted(summits.warnings[0])
        rng, dimension = self._rng(2), self._problem.dimension
        self.regions, self._climbing_doubts = [], summits.warnings
        for peak in summits.peaks[:MOST_REGIONS]:
            # The prior bounds the spread where the data do not.
            root = np.linalg.qr(np.vstack([peak.root, 3 * np.eye(dimension)]), mode="r")
            steps = np.linalg.solve(root, rng.standard_normal((dimension, cloud_size(dimension))))
            y = peak.spot.y + steps.T
            y = np.where(y == landscape.box.clip(y), y, peak.spot.y - steps.T)
            cloud = landscape.latent(landscape.box.clip(y))
            self.regions.append(Region(cloud, np.zeros(dimension)))
        self.learn(design(self.regions, self.archive, 2 * self.batch))

    def _rng(self, stream: int) -> np.random.Generator:
        return np.random.default_rng([self._seed, 3, stream])
