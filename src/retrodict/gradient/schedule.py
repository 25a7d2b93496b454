"""The stages of a run: adapt the step, draw a little, estimate κ, and change what repays it.

No choice but when to stop depends on the ESS asked for, so a run for a higher one extends a run for
a lower one.
"""

import math
from typing import Any

import numpy as np

from retrodict.gradient import metric, start
from retrodict.gradient.checkpoints import Arrays
from retrodict.gradient.density import parameters
from retrodict.gradient.elbo import Fit
from retrodict.gradient.ensemble import MAX_RUNGS, SWEEPS, Draws, Ensemble
from retrodict.gradient.kernels import hamiltonian
from retrodict.gradient.search import Search
from retrodict.gradient.verdict import DIVERGENCE_LIMIT, Mixing

# Lengths are in checkpoints of `SWEEPS` draws.
_WARM_UP = (2, 2, 2, 3, 3, 4, 4, 6, 6, 8, 10, 12)
_FIRST_LOOK = 10
_PATIENCE = (8, 16, 32, 64)  # Draws for each effective one, before each successive retuning.
_MAX_ACCEPTANCE = 0.99
_MAX_STEPS = 256


class Schedule:
    """Runs an ensemble. `stages` has a row for each stage, and the last made the `draws`."""

    def __init__(self, ensemble: Ensemble, search: Search, form: str, max_draws: int) -> None:
        self.ensemble, self.search, self.density = ensemble, search, ensemble.density
        self.stages: list[dict[str, Any]] = []
        self._form, self._budget = form, max_draws // SWEEPS
        self._patience, self._searches = list(_PATIENCE), 3
        self._efficiency, self._pooled = 1.0, False
        self._shelved: list[Fit] = []

    def run(self, ess: float) -> tuple[Draws, Arrays, Mixing]:
        """The draws, the parameters' values there, and their diagnostics."""
        self._warm_up(_WARM_UP)
        while True:
            draws, judged = self._draw(ess)
            if judged:
                self._record("draws", draws)
                return draws, *judged
            if self._adapt("discarded", draws, disagree=draws.value.shape[1] > 50):
                self._warm_up(_WARM_UP[3:])
            else:
                self.ensemble.advance(gain=0.1)

    def divergent(self, divergences: int, draws: int) -> bool:
        """Each effective draw would enter a missed region with a chance equal to its mass. So the
        slower the chains, the fewer divergences it takes to hide one."""
        least = _FIRST_LOOK * SWEEPS * self.ensemble.chains
        return divergences > DIVERGENCE_LIMIT * self._efficiency * max(draws, least)

    def _warm_up(self, lengths: tuple[int, ...]) -> None:
        ensemble = self.ensemble
        for stage, length in enumerate(lengths):
            # Until the metric is right, a new one gains more than long trajectories would.
            steps = min(2 * ensemble.pace.max_steps, _MAX_STEPS)
            ensemble.pace = ensemble.pace._replace(max_steps=steps)
            parts = []
            for part in range(length):
                if self.density.spent and (stage or part):
                    return
                parts.append(ensemble.advance(gain=0.1 if part else 0.3))
            draws = Draws.join(parts).at(np.s_[:, length * SWEEPS // 3 :])
            steady = _rhat(draws) < 1.5 and not _drifting(draws)
            if (
                not self._adapt("warm-up", draws, disagree=len(self.stages) > 6 or stage > 3)
                and steady
            ):
                if draws.diverging.mean() > 4 * DIVERGENCE_LIMIT:
                    self._calm()
                break
        ensemble.pace = ensemble.pace._replace(max_steps=_MAX_STEPS)

    def _adapt(self, stage: str, draws: Draws, disagree: bool) -> bool:
        """Learn from a stage's draws, and say whether anything changed."""
        row, sound = self._record(stage, draws), self._sound(draws)
        strayed = not sound[draws.acceptance_rate.mean(axis=1) > 0.1].all()
        if (strayed or (disagree and _rhat(draws) > 1.5)) and self._find_modes():
            return True
        poor = row["kappa"] > 20 * self.density.dimension**0.25 or row["rungs"] == MAX_RUNGS
        if poor and row["rungs"] > 1 and len(self.stages) > 1 and not self._pooled:
            # Such peaks usually lie along one curved ridge. If not, the chains will disagree.
            self._pooled, self._shelved = True, self.ensemble.fits
            self.ensemble.pool()
            return True
        self.ensemble.restart(sound)
        changed, row["predicted_kappa"] = self.ensemble.refit(draws.at(sound), self._form)
        row["restarted"] = int((~sound).sum())
        return changed or sound.mean() < 0.8

    def _sound(self, draws: Draws) -> np.ndarray:
        """The chains that are neither stuck nor far below the rest."""
        rates, heights = draws.acceptance_rate.mean(axis=1), draws.value.mean(axis=1)
        # Within one mode the log density scatters by √(dimension / 2).
        upper, median = np.quantile(heights, [0.9, 0.5])
        margin = 8 + 3 * math.sqrt(self.density.dimension / 2) + 3 * (upper - median)
        sound = (rates >= np.median(rates) / 8) & (heights >= median - margin)
        return sound if sound.any() else ~sound

    def _find_modes(self) -> bool:
        """Climb from where the chains are, and temper if that finds new modes that matter."""
        if self._shelved:
            self.ensemble.use(self._shelved)
            self._shelved = []
            return True
        if not self._searches:
            return False
        self._searches -= 1
        known = list(self.search.peaks)
        self.search.climb(self.ensemble.positions[: self.ensemble.chains])
        weighed = start.weigh(self.search, self.search.peaks)
        floor = self.ensemble.log_masses.max() - start.NEGLIGIBLE
        fits = [
            fit for peak, fit in weighed if peak.regular and peak not in known and fit.bound > floor
        ]
        if fits:
            self.ensemble.use(self.ensemble.fits + fits)
        return bool(fits)

    def _draw(self, ess: float) -> tuple[Draws, tuple[Arrays, Mixing] | None]:
        """Draw at a fixed tuning, until the end or until another tuning is worth a try."""
        parts: list[Draws] = []
        # The weights of modes are worth more draws than their ESS alone would ask for.
        look = _FIRST_LOOK * min(self.ensemble.rungs, 2)
        look = max(look, math.ceil(ess / self.ensemble.chains / SWEEPS))
        review, divergences, done = _FIRST_LOOK, 0, False
        while True:
            parts.append(self.ensemble.advance())
            made, self._budget = len(parts), self._budget - 1
            divergences += parts[-1].diverging.sum()
            ended = self._budget <= 0 or self.density.spent
            free = not ended and self._budget > 3 * made
            due = made >= look and not (done and self.density.checkpoints.ahead)
            if ended or due or made == review:
                draws = Draws.join(parts)
                values = parameters(self.density.problem, draws.position)
                mixing = Mixing.of(values)
            if made == review:
                review, self._efficiency = 2 * review, min(1.0, 2 * mixing.ess / draws.value.size)
                if free and self._patience and mixing.size * self._patience[0] < draws.value.size:
                    del self._patience[0]
                    return draws, None
            if free and self.divergent(divergences, made * parts[0].value.size) and self._calm():
                return Draws.join(parts), None
            if due:
                shortfall = mixing.shortfall(ess)
                hopeless = made > self._budget / 8 and made * shortfall > 4 * (made + self._budget)
                hopeless |= self.divergent(divergences // 2, draws.value.size)
                done = (shortfall <= 1 and mixing.agreed) or hopeless
                look = made if done else math.ceil(made * np.clip(1.1 * shortfall, 1.15, 3))
            if ended or (done and not self.density.checkpoints.ahead):
                return draws, (values, mixing)

    def _calm(self) -> bool:
        """Take shorter steps, if the aim for the acceptance rate can still be raised."""
        ensemble = self.ensemble
        if ensemble.acceptance >= _MAX_ACCEPTANCE:
            return False
        ensemble.acceptance = 1 - (1 - ensemble.acceptance) / 2.5
        ensemble.pace = ensemble.pace._replace(step_size=0.65 * ensemble.pace.step_size)
        return True

    def _record(self, stage: str, draws: Draws) -> dict[str, Any]:
        """Add a row to `stages`. Its κ is that of the mode with most draws."""
        ensemble, mode = self.ensemble, np.bincount(draws.mode.ravel()).argmax()
        frame, own = ensemble.frames[mode], np.flatnonzero(draws.mode == mode)
        rows = np.unravel_index(own[:: math.ceil(len(own) / 512)], draws.mode.shape)
        sample = metric.Sample(draws.position[rows], frame.push(draws.score[rows]))
        step_size = math.sqrt((draws.step_size**2).mean())
        acceptance = np.where(draws.barred, 1, draws.acceptance_rate).mean()
        if ensemble.kernel.move is hamiltonian:
            width = metric.width(frame, sample)
            kappa = metric.measured_kappa(width, step_size, acceptance, draws.score[rows])
        else:
            kappa = metric.predicted_kappa(frame, sample)
        self.stages.append(
            {
                "stage": stage,
                "metric": frame.form,
                "rungs": ensemble.rungs,
                "step_size": step_size,
                "steps": draws.n_steps.mean(),
                "acceptance": acceptance,
                "kappa": kappa,
                "predicted_kappa": math.nan,
                "restarted": 0,
                "evaluations": self.density.evaluations,
            }
        )
        return self.stages[-1]


def _rhat(draws: Draws) -> float:
    """The plain R-hat of the worst axis, which is enough to tell gross disagreement."""
    z = draws.position
    ratio = z.mean(axis=1).var(axis=0, ddof=1) / z.var(axis=1, ddof=1).mean(axis=0)
    return float(np.sqrt(1 + ratio.max()))


def _drifting(draws: Draws) -> bool:
    """Whether the chains' log densities are still moving one way."""
    early, late = (half.mean(axis=1) for half in np.array_split(draws.value, 2, axis=1))
    change = late - early
    return bool(abs(change.mean()) > 4 * change.std(ddof=1) / math.sqrt(len(change)))
