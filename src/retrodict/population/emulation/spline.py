"""A polyharmonic spline with a quadratic tail, and its errors by cross-validation."""

import numpy as np
from scipy import linalg

_FULL_QUADRATIC = 24  # With more axes than this, the tail has no cross terms.


class Spline:
    """Fitted to the rows `y` (n, outputs) at `x` (n, axes), which should be of order one.

    SciPy's interpolator does not give its factorisation, from which rows can be left out cheaply.

    Parameters
    ----------
    power
        3 or 5, the power of the distance in the kernel.
    nugget
        Above zero, the spline smooths.
    ridge
        Holds back the quadratic terms, so that few rows suffice.
    """

    def __init__(
        self, x: np.ndarray, y: np.ndarray, power: int, nugget: float, ridge: float
    ) -> None:
        self._centres, self._power = x, power
        features = self.features(x)
        count, size = features.shape
        system = np.zeros((size, size))
        system[:count], system[:, :count] = features, features.T
        diagonal = np.full(size, -ridge)
        diagonal[count : count + 1 + x.shape[1]] = -1e-14
        # Rounding must not swallow the nugget, or repeated rows would make the system singular.
        diagonal[:count] = nugget + 1e-14 * abs(features).max(axis=1)
        system[np.diag_indices(size)] += diagonal
        self._factors, self._y = linalg.lu_factor(system, check_finite=False), y
        self.coefficients = self._solve(np.vstack([y, np.zeros((size - count, y.shape[1]))]))

    def features(self, x: np.ndarray) -> np.ndarray:
        """What multiplies the coefficients to give the values at `x`."""
        squares = x @ (-2 * self._centres.T)
        squares += np.square(x).sum(axis=1)[:, None]
        squares += np.square(self._centres).sum(axis=1)
        kernel = np.sqrt(np.abs(squares, out=squares))
        kernel *= squares if self._power == 3 else -np.square(squares)
        if x.shape[1] > _FULL_QUADRATIC:
            return np.hstack([kernel, np.ones((len(x), 1)), x, x**2])
        first, second = np.triu_indices(x.shape[1])
        return np.hstack([kernel, np.ones((len(x), 1)), x, x[:, first] * x[:, second]])

    def held_out_errors(self, rows: np.ndarray) -> np.ndarray:
        """The error at each of `rows` of a fit to all the other rows (Rippa, 1999).

        That formula is blind to rounding, which shows in the error of the fit itself.
        """
        errors = self.coefficients[rows] / self._inverse(rows)[rows].diagonal()[:, None]
        fitted = self.features(self._centres[rows]) @ self.coefficients
        return np.maximum(abs(errors), abs(fitted - self._y[rows]))

    def without(self, rows: np.ndarray) -> np.ndarray:
        """The coefficients of a fit that lacks `rows`."""
        columns = self._inverse(rows)
        change = linalg.pinvh(np.nan_to_num(columns[rows]), rtol=1e-15) @ self.coefficients[rows]
        return self.coefficients - columns @ change

    def _inverse(self, columns: np.ndarray) -> np.ndarray:
        return self._solve(np.equal.outer(np.arange(len(self.coefficients)), columns) * 1.0)

    def _solve(self, right: np.ndarray) -> np.ndarray:
        return linalg.lu_solve(self._factors, right, check_finite=False)


def quadratic_terms(axes: int) -> int:
    return 1 + 2 * axes if axes > _FULL_QUADRATIC else (axes + 1) * (axes + 2) // 2
