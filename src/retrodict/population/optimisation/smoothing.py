"""The peak of a noisy or rough simulator, from a quadratic fitted to a cloud of its runs."""

from dataclasses import replace

import numpy as np

from retrodict.population.optimisation.bowl import Bowl, Peak
from retrodict.population.optimisation.climb import Asking
from retrodict.population.optimisation.descent import Box, descend
from retrodict.population.optimisation.landscape import Landscape, Spot

_ROUNDS = 14
_PRECISION = 0.1  # The standard error that is wanted, in posterior sds.
_SMOOTH = 1e-14
_FULL_QUADRATIC = 8  # With more axes than this, their products are left out.


def roughness(landscape: Landscape, spot: Spot, rng: np.random.Generator) -> float:
    """The outputs' relative scatter about a cubic along a short line (Moré and Wild 2011).

    A stochastic model's scatter is also left in the landscape.
    """
    axes = landscape.model_axes
    line = np.where(spot.y[axes] < 0.5, 1, -1) * rng.uniform(0.5, 1, len(axes))
    for spacing in (3e-5, 1e-3, 3e-2):
        t = np.arange(8.0)
        near = landscape.spots(
            landscape.moved(spot.y, axes, spot.y[axes] + np.outer(t[1:], spacing * line))
        )
        values = np.array([each.values for each in [spot, *near]])
        if not (good := np.isfinite(values).all(axis=1)).sum() > 5:
            break
        # Rounded outputs show their error only over steps that change them.
        if np.diff(values[good], axis=0).any(axis=1).all():
            scatter = _fit(np.vander(t[good], 4, increasing=True), values[good])[1]
            if landscape.problem.stochastic:
                landscape.scatter = (scatter + scatter.mean()) / 2
            size = np.linalg.norm(values[good].mean(axis=0))
            return float(np.clip(np.sqrt(scatter.sum()) / (size + 1e-300), _SMOOTH, 1))
    return _SMOOTH


def smoothed(landscape: Landscape, peak: Peak, rng: np.random.Generator) -> Asking[Peak]:
    """Move the peak to the top of the fit, and add runs about it until its place is known."""
    axes, cloud = landscape.model_axes, [peak.spot]
    count = least = max(24, 2 * _terms(np.zeros((1, len(axes)))).shape[1])
    observed, spread = landscape.problem.observed, 2.0
    for _ in range(_ROUNDS):
        centre, root = peak.spot.y[axes], peak.root[np.ix_(axes, axes)] / spread
        shape = np.linalg.inv(np.linalg.qr(np.vstack([root, 8 * np.eye(len(axes))]), mode="r"))
        half = rng.standard_normal((count // 2, len(axes))) @ shape.T
        cloud += yield landscape.moved(peak.spot.y, axes, centre + np.vstack([half, -half]))
        white = np.linalg.solve(shape, (np.array([s.y[axes] for s in cloud]) - centre).T).T
        near = np.linalg.norm(white, axis=1) < len(axes) ** 0.5 + 2.5
        near &= np.isfinite([spot.cost for spot in cloud])
        if near.sum() < 0.6 * least:
            continue
        spots = [spot for spot, chosen in zip(cloud, near, strict=True) if chosen]
        peak, moved, share = _top(landscape, peak.spot, shape, white[near], spots)
        # Errors in the fitted slopes pull on the residuals too, but less so in a wider cloud.
        misfit = np.nansum((landscape.weights(peak.spot) * (observed - peak.spot.values)) ** 2)
        needed = share * (1 + misfit / spread**2) / _PRECISION**2
        if moved < 1 and near.sum() > needed:
            return replace(peak, settled=True)
        if moved < 1 and spread > 1:
            count = int(np.clip(needed - near.sum(), least, min(2 * count, 20 * least)))
        spread = float(np.clip(2 * (share * misfit) ** 0.5, 1, 4))
    return replace(peak, settled=False)


def _top(
    landscape: Landscape, spot: Spot, shape: np.ndarray, white: np.ndarray, spots: list[Spot]
) -> tuple[Peak, float, float]:
    """The fit's peak, how far that moved, and the scatter's largest share of the variance."""
    axes, centre = landscape.model_axes, spot.y[landscape.model_axes]
    coefficients, scatter = _fit(_terms(white), np.array([each.values for each in spots]))
    extra = scatter if landscape.problem.stochastic else None
    if landscape.reports_variance:
        extra = np.nan_to_num(np.mean([each.extra for each in spots], axis=0))  # type: ignore[arg-type]
    inverse = np.linalg.inv(shape)

    def outputs(x: np.ndarray) -> np.ndarray:
        return _terms((x - centre) @ inverse.T) @ coefficients

    def cost(x: np.ndarray) -> np.ndarray:
        beyond = np.maximum(np.linalg.norm((x - centre) @ inverse.T, axis=1) - 3, 0)
        inside = landscape.costs_given(landscape.moved(spot.y, axes, x), outputs(x), extra)
        return inside + 1e3 * beyond**3

    best, box = centre, Box(landscape.box.low[axes], landscape.box.high[axes])
    for _ in range(2):
        best, value = descend(cost, best, cost(best[None])[0], box, gain=1e-6)
        y, values = landscape.moved(spot.y, axes, best[None]), outputs(best[None])[0]
        value = landscape.costs_given(y, values, extra)[0]
        spot = landscape.with_best_noise(Spot(y[0], values, extra, value))
    jacobian = (outputs(best + shape.T) - outputs(best - shape.T)).T / 2 @ inverse
    weights = landscape.weights(spot)
    share = float(
        (np.linalg.qr(weights[:, None] * jacobian)[0].T ** 2 @ (scatter * weights**2)).max()
    )
    peak = Bowl(landscape, spot, jacobian).peak(settled=False)
    return peak, float(np.linalg.norm(inverse @ (best - centre))), share


def _terms(x: np.ndarray) -> np.ndarray:
    size = x.shape[1]
    i, j = np.triu_indices(size) if size <= _FULL_QUADRATIC else np.diag_indices(size)
    return np.hstack([np.ones((len(x), 1)), x, x[:, i] * x[:, j]])


def _fit(terms: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients, and the variance of each output about the fit."""
    coefficients, _, rank, _ = np.linalg.lstsq(terms, values - values[0])
    left = values - values[0] - terms @ coefficients
    coefficients[0] += values[0]
    return coefficients, np.square(left).sum(axis=0) / max(len(terms) - rank, 1)
