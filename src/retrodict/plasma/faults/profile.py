"""What the lines would read of any smooth, roughly round plasma: a check on each one's level.

The field is a Gaussian process: round about some centre, plus a smaller part of any shape.
Centres, lengths and sizes are summed over on a grid. Lengths are in wall radii.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import special

_NODES = (np.arange(32) + 0.5) / 32
_RADII = np.linspace(0, 1.3, 34)
# Profiles, as the length of their features and the radius at which they fade.
_PROFILES = [(0.07, 0.5), (0.07, 0.9), *product((0.12, 0.2), (0.4, 0.55, 0.9))]
_LOPSIDED, _SCATTERS = (0.01, 0.04, 0.15), (0.005, 0.02, 0.07)
_CROSS_CALIBRATION = 0.1
_MISCALIBRATED = 0.01  # The prior chance for each line.
_SURE, _LEAST_ERROR = 0.95, 0.08
_KEPT = 3000  # Partial counts carried from chord to chord.


class Prediction(NamedTuple):
    """Each line given all the others, for each setting of the field: (setting, line)."""

    log_weight: np.ndarray
    mean: np.ndarray
    variance: np.ndarray

    def log_density(self, readings: np.ndarray) -> np.ndarray:
        misfit = (readings - self.mean) ** 2 / self.variance
        return self.log_weight - (misfit + np.log(2 * np.pi * self.variance)) / 2


@dataclass(frozen=True, eq=False)
class Geometry:
    """Lines of sight, whose levels are in-plane line integrals in any one unit.

    Attributes
    ----------
    ends : (line, 2), as x + iy.
    instrument : a label that lines of one instrument share.
    calibration : the stated relative standard deviation of each line's gain.
    centre : where the plasma is expected.
    """

    ends: np.ndarray
    instrument: np.ndarray
    calibration: np.ndarray
    centre: complex

    def __getitem__(self, lines: np.ndarray) -> "Geometry":
        return Geometry(
            self.ends[lines], self.instrument[lines], self.calibration[lines], self.centre
        )

    @cached_property
    def _points(self) -> np.ndarray:
        return self.ends[:, :1] + np.diff(self.ends) * _NODES

    def covariance(self, length: float) -> np.ndarray:
        """That of the lines under features of this length, with a mean variance of 1."""
        sites = _square(1.0, int(2.5 / length))
        closeness = np.exp(-((np.abs(self._points[..., None] - sites) / length) ** 2))
        seen = closeness.mean(axis=1) * np.abs(np.diff(self.ends))
        return seen @ seen.T / np.mean((seen**2).sum(axis=1))

    @cached_property
    def _any_shape(self) -> np.ndarray:
        return self.covariance(0.16)

    def _round(self, centres: np.ndarray, profiles: list[tuple[float, float]]) -> np.ndarray:
        """The covariances (centre × profile, line, line) of round fields, each of peak about 1."""
        radius = np.abs(self._points - centres[:, None, None])[..., None]
        rings = np.exp(-(((radius - _RADII) / _RADII[1]) ** 2)).mean(axis=2)
        rings *= np.abs(np.diff(self.ends)) / np.sqrt(np.pi)
        lengths, edges = np.transpose(profiles)[..., None, None]
        fading = np.exp(-((_RADII / edges) ** 4))
        alike = 1 + np.exp(-(((_RADII[:, None] - _RADII) / lengths) ** 2) / 2)
        radial = fading * fading.swapaxes(1, 2) * alike / 3
        covariances = rings[:, None] @ radial @ rings[:, None].swapaxes(2, 3)
        return covariances.reshape(-1, *covariances.shape[2:])

    def _flaws(self, shape: np.ndarray, lopsided: float, scatter: float) -> np.ndarray:
        """The covariance of what is not round, for levels of this shape and a peak of 1."""
        envelope = np.sqrt(np.abs(shape) + 0.1)
        own = (scatter * (np.abs(shape) + 0.3)) ** 2 + (self.calibration * shape) ** 2
        together = (self.instrument[:, None] == self.instrument) * np.outer(shape, shape)
        uneven = lopsided**2 * np.outer(envelope, envelope) * self._any_shape
        return uneven + np.diag(own) + _CROSS_CALIBRATION**2 * together

    def predict(self, levels: np.ndarray) -> Prediction:
        """What each line should read, given the others' levels."""
        peak = np.abs(levels).max() or 1.0
        shape, centre = levels / peak, self.centre
        for reach, count, flaw in ((0.3, 7, 0.1), (0.07, 5, 0.04), (0.024, 5, 0.02)):
            centres = centre + _square(reach, count)
            rounds = self._round(centres, [(0.1, 0.8)])
            rough = _leave_one_out(rounds + self._flaws(shape, flaw, flaw / 2), shape)
            # Any one line may be wrong, and must not pull the centre.
            centre = centres[special.logsumexp(rough.log_weight, axis=1).argmax()]
        centres = centre + _square(0.01, 3)
        flaws = np.array([self._flaws(shape, *sizes) for sizes in product(_LOPSIDED, _SCATTERS)])
        covariances = self._round(centres, _PROFILES)[:, None] + flaws
        fine = _leave_one_out(covariances.reshape(-1, *flaws.shape[1:]), shape)
        return Prediction(fine.log_weight, peak * fine.mean, peak**2 * fine.variance)

    def wrong_gain(self, levels: np.ndarray) -> tuple[int, float] | None:
        """The line, if any, that surely has a wrong gain, and that gain.

        `levels` are (part of the shot, line): a gain is wrong in every part alike.
        """
        overall = levels.mean(axis=0)
        prediction = self.predict(overall)
        weights = special.softmax(prediction.log_weight, axis=0)
        expected = (weights * prediction.mean).sum(axis=0)
        sound = special.logsumexp(prediction.log_density(overall)[:, 0])
        # A wrong gain is anywhere from 0 to 2. Lines that see little plasma cannot show theirs.
        span = 2 * np.maximum(expected, 0.2 * overall.max())
        faulty = special.logsumexp(prediction.log_weight, axis=0) + np.log(_MISCALIBRATED / span)
        chances = special.softmax(np.append(faulty, sound))
        line = int(chances[:-1].argmax())
        if chances[line] < _SURE or expected[line] < 0.1 * overall.max():
            return None
        gain = overall[line] / expected[line]
        shares = [part[line] / self._expected(part, line) - 1 for part in levels]
        lasting = all(share / (gain - 1) > 0.5 for share in shares)
        large = abs(gain - 1) > max(_LEAST_ERROR, 3 * self.calibration[line])
        return (line, float(gain)) if lasting and large else None

    def _expected(self, levels: np.ndarray, line: int) -> float:
        prediction = self.predict(levels)
        return special.softmax(prediction.log_weight[:, line]) @ prediction.mean[:, line]

    def likelihood(self, levels: np.ndarray, line: int, trials: np.ndarray) -> np.ndarray:
        """The density of trial levels of one line. One time in a hundred the model is no guide."""
        log_weight, mean, variance = (part[:, line] for part in self.predict(levels))
        best = np.argsort(log_weight)[-64:, None]
        weights = np.log(special.softmax(log_weight[best]))
        density = np.exp(Prediction(weights, mean[best], variance[best]).log_density(trials))
        return density.sum(axis=0) + 0.005 / (np.abs(levels).max() or 1.0)

    def counts(self, levels: np.ndarray, fringes: np.ndarray) -> tuple[np.ndarray, float]:
        """The whole fringes to add to each line for the smoothest profile, and their probability.

        Lines whose fringe is 0 are known. A beam search fixes one line after another.
        """
        order = np.lexsort((-np.abs(self._points - self.centre).min(axis=1), fringes > 0))
        lines, levels, fringes = self[order], levels[order], fringes[order]
        rounds = lines._round(self.centre + _square(0.15, 9), _PROFILES[::2])
        flaws = [lines._flaws(np.full(len(order), 0.5), size, size / 3) for size in (0.02, 0.07)]
        roots = np.linalg.cholesky(np.concatenate([rounds + flaw for flaw in flaws]))
        roots = np.concatenate([roots * peak * fringes.max() for peak in (1, 2.5, 6, 15)])
        setting, score = np.arange(len(roots)), np.zeros(len(roots))
        white, counts = np.zeros((2, len(roots), 0))
        for line, (level, fringe) in enumerate(zip(levels, fringes, strict=True)):
            mean, sd = (roots[setting, line, :line] * white).sum(axis=1), roots[setting, line, line]
            nearest = np.maximum((mean - level) / fringe, 1).round() if fringe else 0 * mean
            trials = nearest[:, None] + ([-1, 0, 1, 2] if fringe else [0])
            z = (level + fringe * trials - mean[:, None]) / sd[:, None]
            scores = (score - np.log(sd))[:, None] - z**2 / 2
            kept = np.unravel_index(np.argsort(-scores, axis=None)[:_KEPT], scores.shape)
            setting, score = setting[kept[0]], scores[kept]
            white = np.column_stack([white[kept[0]], z[kept]])
            counts = np.column_stack([counts[kept[0]], trials[kept]])
        distinct, which = np.unique(counts, axis=0, return_inverse=True)
        chances = np.bincount(which, special.softmax(score))
        return distinct[chances.argmax()][np.argsort(order)], float(chances.max())


def _square(reach: float, count: int) -> np.ndarray:
    axis = np.linspace(-reach, reach, count)
    return (axis[:, None] + 1j * axis).ravel()


def _leave_one_out(covariances: np.ndarray, levels: np.ndarray) -> Prediction:
    """The log weights are those of the other lines' levels, up to a constant."""
    precision = np.linalg.inv(covariances)
    pull, variance = precision @ levels, 1 / np.einsum("sii->si", precision)
    joint = -(pull @ levels + np.linalg.slogdet(covariances)[1]) / 2
    own = -(pull**2 * variance + np.log(2 * np.pi * variance)) / 2
    return Prediction(joint[:, None] - own, levels - pull * variance, variance)
