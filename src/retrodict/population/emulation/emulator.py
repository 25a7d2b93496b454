"""A local stand-in for the model, fitted to the runs about a cloud of points."""

import warnings
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg, spatial

from retrodict.population.emulation.archive import Archive
from retrodict.population.emulation.spline import Spline, quadratic_terms
from retrodict.population.mixture import log_normal
from retrodict.population.scatter import widened_likelihoods

_MOST_RUNS = 1600
_FOLDS = 4
_BLOCK = 200_000  # Array elements handled at once, which stay in the cache.


class Recipe(NamedTuple):
    """Positions in `_CHOICES`."""

    whitening: int = 1
    reach: int = 0
    cap: int = 1
    power: int = 0
    nugget: int = 0
    ridge: int = 0


_CHOICES = {
    "whitening": (0.0, 0.5, 1.0),  # The power of the cloud's scales that distances are divided by.
    "reach": (1, 2, 6),  # Multiplies the fewest runs that are used.
    "cap": (1e6, 4.0, 1.0),  # Misfits beyond this many medians are compressed.
    "power": (3, 5),
    "nugget": (1e-11, 1e-5, 1e-3, 0.1, 10.0),
    "ridge": (1e-8, 0.1),
}


class _Fit(NamedTuple):
    spline: Spline
    projection: np.ndarray
    rows: np.ndarray
    scale: float  # A log-likelihood's depth below the best is fitted as log(1 + depth / scale).
    loss: float

    def outputs(self, warped: np.ndarray) -> np.ndarray:
        return warped if self.scale == np.inf else -self.scale * np.expm1(-warped / self.scale)


class Emulator:
    """Emulates the model's outputs, not its likelihood, since they are the smoother.

    Its settings descend from `recipe` on the cross-validated error at the best runs nearby.
    """

    def __init__(self, archive: Archive, cloud: np.ndarray, recipe: Recipe) -> None:
        self._archive, self._problem = archive, archive.problem
        x = archive.coordinates(cloud)
        self._centre = x.mean(axis=0)
        _, scales, axes = np.linalg.svd(x - self._centre, full_matrices=False)
        self._axes, self._scales = axes.T, np.maximum(scales / np.sqrt(len(x)), 1e-12)
        self._radii = self._radius(archive.x) / self._radius(x).max()
        self._nearest = np.flatnonzero(archive.good)[np.argsort(self._radii[archive.good])]
        self._inside = int((self._radii[archive.good] < 1.3).sum())

        close = self._rows(1)
        self._best = close[np.argsort(-archive.runs.score[close])[: max(8, len(close) // 3)]]
        self._prepare_outputs(cloud)
        self._distant = self._best
        self.recipe, self._fit = self._tuned(recipe)
        self._heed_distant_runs()
        folds = np.argsort(-archive.runs.score[self._fit.rows])
        self._variants = [self._fit.spline.without(folds[i::_FOLDS]) for i in range(_FOLDS)]

    def log_likelihood(self, z: np.ndarray) -> np.ndarray:
        return self._log_likelihoods(z, [self._fit.spline.coefficients])[0]

    def doubt(self, z: np.ndarray) -> float:
        """A jackknife's typical error in the differences of log-likelihood among these points."""
        z = z[:: max(1, len(z) // 100)]
        full, *variants = self._log_likelihoods(z, [self._fit.spline.coefficients, *self._variants])
        with np.errstate(invalid="ignore"):
            errors = np.nan_to_num(
                np.array(variants) - full, nan=1e100, posinf=1e100, neginf=-1e100
            )
        errors -= np.median(errors, axis=1, keepdims=True)
        return float(np.quantile(np.hypot.reduce(errors, axis=0), 0.7))

    def survival(self, z: np.ndarray) -> np.ndarray:
        """The share of the nearest runs that gave a likelihood above zero."""
        archive = self._archive
        if archive.good.all():
            return np.ones(len(z))
        metric, tree = self._neighbours
        return archive.good[tree.query(archive.coordinates(z) @ metric, k=3, eps=1)[1]].mean(axis=1)

    @cached_property
    def _neighbours(self) -> tuple[np.ndarray, spatial.KDTree]:
        metric = self._axes / np.sqrt(self._scales)
        return metric, spatial.KDTree(self._archive.x @ metric)

    def _radius(self, x: np.ndarray) -> np.ndarray:
        return np.linalg.norm((x - self._centre) @ (self._axes / self._scales), axis=1)

    def _heed_distant_runs(self) -> None:
        """Also fit poor runs that it takes for good, and good ones nearby that it misses."""
        runs = self._archive.runs
        for _ in range(3):
            others = np.setdiff1d(self._nearest, self._fit.rows)
            predicted = self.log_likelihood(runs.z[others]) + log_normal(runs.z[others])
            bar = min(runs.score[self._best].min(), runs.score[self._best[0]] - 10)
            true = runs.score[others]
            invented = predicted > np.maximum(bar, true + 1)
            missed = (true > np.maximum(bar, predicted + 1)) & (self._radii[others] < 3)
            misjudged = others[invented | missed]
            if not len(misjudged):
                return
            self._distant = np.union1d(self._distant, misjudged[:: 1 + len(misjudged) // 200])
            self._fit = self._fitted(self.recipe)

    def _log_likelihoods(self, z: np.ndarray, variants: list[np.ndarray]) -> np.ndarray:
        x = (self._archive.coordinates(z) - self._centre) @ self._fit.projection
        scores = np.empty((len(variants), len(z)))
        step = max(16, _BLOCK // max(variants[0].shape))
        for block in (slice(start, start + step) for start in range(0, len(z), step)):
            features = self._fit.spline.features(x[block])
            for row, coefficients in zip(scores, variants, strict=True):
                with np.errstate(all="ignore"):
                    values = self._origin + self._unit * self._fit.outputs(features @ coefficients)
                    row[block] = widened_likelihoods(self._problem, z[block], values, self._spread)
        return np.where(np.isfinite(scores), scores, -np.inf)

    def _prepare_outputs(self, cloud: np.ndarray) -> None:
        """Outputs are measured from the data in noise sds, or from the best log-likelihood."""
        problem, runs = self._problem, self._archive.runs
        assert runs.values is not None
        best, self._spread = runs.values[self._best[:1]], self._archive.scatter
        if runs.variances is not None:
            self._spread = runs.variances[self._best].mean(axis=0)
        self._origin, self._unit = best[0], np.ones(1)
        if problem.has_residuals:
            variances = problem.variances(np.median(cloud, axis=0)[None], best)[0]
            if self._spread is not None:
                variances += self._spread if self._spread.ndim == 1 else self._spread.diagonal()
            self._origin = np.nan_to_num(problem.observed)
            self._unit = np.where(np.isnan(problem.observed), 0, np.sqrt(variances))

    def _rows(self, reach: int) -> np.ndarray:
        fewest = max(36, 2 * quadratic_terms(len(self._centre)))
        rows = self._nearest[: max(self._inside, reach * fewest)]
        return np.sort(rows)[-_MOST_RUNS:]

    def _tuned(self, recipe: Recipe) -> tuple[Recipe, _Fit]:
        best = self._fitted(recipe)
        for name, choices in _CHOICES.items():
            for step in (1, -1):
                start = recipe
                while 0 <= (position := getattr(recipe, name) + step) < len(choices):
                    trial = recipe._replace(**{name: position})
                    if (fit := self._fitted(trial)).loss > best.loss - 0.02:
                        break
                    recipe, best = trial, fit
                if recipe != start:
                    break
        return recipe, best

    def _fitted(self, recipe: Recipe) -> _Fit:
        whitening, reach, cap, power, nugget, ridge = (
            choices[position] for choices, position in zip(_CHOICES.values(), recipe, strict=True)
        )
        archive, rows = self._archive, np.union1d(self._rows(int(reach)), self._distant)
        assert archive.runs.values is not None
        projection = self._axes / self._scales**whitening
        x = (archive.x[rows] - self._centre) @ projection
        size = np.median(np.linalg.norm(x, axis=1)) + 1e-300
        with (
            np.errstate(all="ignore"),
            warnings.catch_warnings(action="ignore", category=linalg.LinAlgWarning),
        ):
            y = np.where(self._unit > 0, (archive.runs.values[rows] - self._origin) / self._unit, 0)
            judged = np.searchsorted(rows, self._best)
            if self._problem.has_residuals:
                warped, scale = _capped(y, cap, judged), np.inf
            else:
                scale = cap * (2 - np.median(y[judged])) + max(y.max(), 0)
                warped = -scale * np.log1p(-y / scale)
            spline = Spline(x / size, warped, int(power), nugget, ridge)
            errors = np.linalg.norm(spline.held_out_errors(judged), axis=1)
            errors *= 1 - y[judged, 0] / scale
            loss = np.log(errors + 0.3 * np.median(errors) + 1e-6).mean()
        return _Fit(spline, projection / size, rows, scale, float(np.nan_to_num(loss, nan=np.inf)))


def _capped(y: np.ndarray, cap: float, spared: np.ndarray) -> np.ndarray:
    """Shrink the wildest rows, such as those near a pole, which would spoil the fit everywhere."""
    sizes = np.hypot.reduce(y, axis=1, initial=0)
    limit = max(cap * np.median(sizes), 2 * sizes[spared].max(), 20)
    excess = np.maximum(sizes / limit, 1)
    return y * ((1 + np.log(excess)) / excess)[:, None]
