"""A Levenberg–Marquardt climb to a peak. It asks for its runs, so that many can share rounds."""

import itertools
from collections.abc import Generator, Iterable
from dataclasses import dataclass, field
from typing import TypeAlias, TypeVar

import numpy as np

from retrodict.population.optimisation.bowl import Bowl, Peak
from retrodict.population.optimisation.descent import slopes
from retrodict.population.optimisation.landscape import Landscape, Spot

T = TypeVar("T")
Asking: TypeAlias = Generator[np.ndarray, list[Spot], T]  # Yields y, and is sent the spots there.

_NEGLIGIBLE = 0.01  # In log density: a peak that could gain only this is settled.


def together(landscape: Landscape, tasks: Iterable[Asking[T]]) -> list[T]:
    """Run the tasks side by side, with one round for all that they ask."""
    waiting: dict[int, tuple[Asking[T], list[Spot] | None]] = {
        index: (task, None) for index, task in enumerate(tasks)
    }
    results = {}
    while True:
        asked = {}
        for index, (task, spots) in waiting.items():
            try:
                asked[index] = task, task.send(spots)  # type: ignore[arg-type]
            except StopIteration as end:
                results[index] = end.value
        if not asked:
            return [results[index] for index in sorted(results)]
        answers = iter(landscape.spots(np.vstack([y for _, y in asked.values()])))
        waiting = {
            i: (task, list(itertools.islice(answers, len(y)))) for i, (task, y) in asked.items()
        }


@dataclass
class Climber:
    """`roughness` is the relative error of the model's outputs. `peaks` are those found so far."""

    landscape: Landscape
    roughness: float
    peaks: list[Peak] = field(default_factory=list)

    def climb(self, spot: Spot, *, precise: bool = False) -> Asking[Peak]:
        """Climb until little is left to gain, a known peak is reached, or hope is lost.

        A `precise` climb uses central differences, and goes on to the last digits.
        """
        radius, scales = 0.2, np.full(len(self.landscape.model_axes), 0.1)
        central, history = precise or self.roughness > 1e-7, []
        for _ in range(200 if precise else 100):
            spot = self.landscape.with_best_noise(spot, 1e-13 if precise else 1e-4)
            if not precise and (known := self._reached(spot)):
                return known
            jacobian = yield from self._jacobian(spot, scales, central=central)
            bowl = Bowl(self.landscape, spot, jacobian)
            scales, full = bowl.scales(), bowl.step(1.0)
            left = bowl.gain(full) if np.abs(full).max() > 1e-11 else 0.0
            history.append(spot.cost)
            if left < (1e-11 if precise else 1e-4 + 1e-9 * abs(spot.cost)):
                break
            if not precise and self._hopeless(history):
                break
            better, radius = yield from self._advance(bowl, spot, radius)
            if better is None:
                break
            spot = better
        return bowl.peak(settled=left < _NEGLIGIBLE + 1e-9 * abs(spot.cost))

    def _reached(self, spot: Spot) -> Peak | None:
        """The known peak whose linear model holds as far as the spot, which then leads to it."""
        axes = self.landscape.model_axes
        for peak in self.peaks:
            if not (peak.settled and peak.spot.cost < spot.cost and peak.jacobian is not None):
                continue
            shift, change = (spot.y - peak.spot.y)[axes], spot.values - peak.spot.values
            implied = np.linalg.lstsq(peak.jacobian, change)[0]
            pairs = (change, peak.jacobian @ shift), (shift, implied)
            if all(np.linalg.norm(a - b) < 0.2 * np.linalg.norm(a) for a, b in pairs):
                return peak
        return None

    def _hopeless(self, history: list[float]) -> bool:
        """Whether the climb is far below the best peak, and would need long to catch up."""
        gap = history[-1] - self.landscape.lowest.cost
        return len(history) > 5 and gap > 10 and history[-5] - history[-1] < 0.02 * gap

    def _jacobian(self, spot: Spot, scales: np.ndarray, *, central: bool) -> Asking[np.ndarray]:
        axes = self.landscape.model_axes
        x, power = spot.y[axes], 1 / 3 if central else 1 / 2
        step = np.clip(self.roughness**power * scales, 1e-10 * np.abs(x), 0.1)
        points = self.landscape.box[axes].neighbours(x, step, central=central)
        near = yield self.landscape.moved(spot.y, axes, points)
        jacobian = slopes(x, points, (np.array([each.values for each in near]) - spot.values).T)[0]
        if np.isnan(jacobian).any() and not central:
            return (yield from self._jacobian(spot, scales, central=True))
        return np.nan_to_num(jacobian)

    def _advance(self, bowl: Bowl, spot: Spot, radius: float) -> Asking[tuple[Spot | None, float]]:
        """A better spot, if there is one within reach, and the next step's radius."""
        for _ in range(8):
            step = bowl.step(radius)
            promised, length = bowl.gain(step), float(np.linalg.norm(step))
            if promised < 1e-15 * abs(spot.cost) + 1e-13 or length < 1e-12:
                break
            trial = yield from self._follow(bowl, spot, step)
            ratio = (spot.cost - trial.cost) / promised
            radius = (
                max(radius, 3 * length) if ratio > 0.6 else length if ratio > 0.1 else length / 2.5
            )
            if ratio > 0:
                return trial, min(radius, 1.0)
        return None, radius

    def _follow(self, bowl: Bowl, spot: Spot, step: np.ndarray) -> Asking[Spot]:
        """Try the step, then bend it along a curved valley until the outputs are as it promised.

        Each bend costs one run. It is a fixed-point iteration, which Anderson's mixing speeds up.
        """
        axes, promised = self.landscape.model_axes, bowl.gain(step)
        trials, shortfalls, bends, bent, x = [], [], [], [], spot.y[axes] + step
        for _ in range(10):
            (trial,) = yield self.landscape.moved(spot.y, axes, x[None])
            trials.append(trial)
            shortfalls.append(trial.cost - spot.cost + promised)
            stalled = len(trials) > 2 and shortfalls[-1] > 0.9 * min(shortfalls[:-2])
            if stalled or not 0.3 * min(promised, bowl.misfit(trial)) < shortfalls[-1] < 1e100:
                break
            bend = bowl.bend(step, trial)
            bends.append(bowl.root @ bend)
            bent.append(trial.y[axes] + bend)
            if not bends[-1] @ bends[-1] > 0.03 * shortfalls[-1]:
                break  # The fault lies where no step can mend it.
            mix = np.linalg.lstsq(np.diff(bends[-4:], axis=0).T, bends[-1], rcond=1e-6)[0]
            x = bent[-1] - mix @ np.diff(bent[-4:], axis=0)
        return min(trials, key=lambda trial: trial.cost)
