"""The 27 nonlinear regressions of NIST's Statistical Reference Datasets."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy import arctan, cos, exp, pi, sin

from problems import SHARED


def _saturation(x, b1, b2):
    return b1 * (1 - exp(-b2 * x))


def _chwirut(x, b1, b2, b3):
    return exp(-b1 * x) / (b2 + b3 * x)


def _gauss(x, b1, b2, b3, b4, b5, b6, b7, b8):
    return b1 * exp(-b2 * x) + b3 * exp(-(((x - b4) / b5) ** 2)) + b6 * exp(-(((x - b7) / b8) ** 2))


def _lanczos(x, b1, b2, b3, b4, b5, b6):
    return b1 * exp(-b2 * x) + b3 * exp(-b4 * x) + b5 * exp(-b6 * x)


def _cubic_ratio(x, b1, b2, b3, b4, b5, b6, b7):
    return (b1 + x * (b2 + x * (b3 + x * b4))) / (1 + x * (b5 + x * (b6 + x * b7)))


def _enso(x, b1, b2, b3, b4, b5, b6, b7, b8, b9):
    cycles = [(12, b2, b3), (b4, b5, b6), (b7, b8, b9)]
    turn = 2 * pi * x
    return b1 + sum(c * cos(turn / period) + s * sin(turn / period) for period, c, s in cycles)


FORMULAS: dict[str, Callable[..., np.ndarray]] = {
    "Bennett5": lambda x, b1, b2, b3: b1 * (b2 + x) ** (-1 / b3),
    "BoxBOD": _saturation,
    "Chwirut1": _chwirut,
    "Chwirut2": _chwirut,
    "DanWood": lambda x, b1, b2: b1 * x**b2,
    "ENSO": _enso,
    "Eckerle4": lambda x, b1, b2, b3: b1 / b2 * exp(-0.5 * ((x - b3) / b2) ** 2),
    "Gauss1": _gauss,
    "Gauss2": _gauss,
    "Gauss3": _gauss,
    "Hahn1": _cubic_ratio,
    "Kirby2": lambda x, b1, b2, b3, b4, b5: (b1 + x * (b2 + x * b3)) / (1 + x * (b4 + x * b5)),
    "Lanczos1": _lanczos,
    "Lanczos2": _lanczos,
    "Lanczos3": _lanczos,
    "MGH09": lambda x, b1, b2, b3, b4: b1 * x * (x + b2) / (x * (x + b3) + b4),
    "MGH10": lambda x, b1, b2, b3: b1 * exp(b2 / (x + b3)),
    "MGH17": lambda x, b1, b2, b3, b4, b5: b1 + b2 * exp(-x * b4) + b3 * exp(-x * b5),
    "Misra1a": _saturation,
    "Misra1b": lambda x, b1, b2: b1 * (1 - (1 + b2 * x / 2) ** -2),
    "Misra1c": lambda x, b1, b2: b1 * (1 - (1 + 2 * b2 * x) ** -0.5),
    "Misra1d": lambda x, b1, b2: b1 * b2 * x / (1 + b2 * x),
    "Nelson": lambda x, b1, b2, b3: b1 - b2 * x[0] * exp(-b3 * x[1]),
    "Rat42": lambda x, b1, b2, b3: b1 / (1 + exp(b2 - b3 * x)),
    "Rat43": lambda x, b1, b2, b3, b4: b1 / (1 + exp(b2 - b3 * x)) ** (1 / b4),
    "Roszman1": lambda x, b1, b2, b3, b4: b1 - b2 * x - arctan(b3 / (x - b4)) / pi,
    "Thurber": _cubic_ratio,
}
NAMES = list(FORMULAS)
CALIBRATED = [
    "Misra1a",
    "Misra1b",
    "Rat42",
    "Rat43",
    "BoxBOD",
    "DanWood",
    "Chwirut1",
    "Roszman1",
    "Kirby2",
    "Thurber",
]


@dataclass(frozen=True)
class Regression:
    """One data set, with its certified least-squares fit."""

    name: str
    x: np.ndarray  # (n,); Nelson has two predictors, as (2, n)
    y: np.ndarray  # What the model predicts: for Nelson, the response's logarithm
    certified: np.ndarray
    sds: np.ndarray
    residual_sd: float
    residual_sum: float  # of squares
    starts: np.ndarray  # (2, parameters): NIST's far start, then its near one

    def model(self, b: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Predictions (..., n) from parameters (..., parameters)."""
        with np.errstate(all="ignore"):
            return FORMULAS[self.name](x, *np.moveaxis(np.asarray(b), -1, 0)[..., None])


def read(name: str) -> Regression:
    text = (SHARED / "nist" / f"{name}.dat").read_text()
    table = np.loadtxt(re.findall(r"(?m)^ *b\d+ *=(.*)$", text))
    y, *x = np.loadtxt(text.splitlines()[60:]).T
    return Regression(
        name=name,
        x=np.squeeze(x),
        y=np.log(y) if name == "Nelson" else y,
        certified=table[:, 2],
        sds=table[:, 3],
        residual_sd=float(re.findall(r"Residual Standard Deviation:(.*)", text)[0]),
        residual_sum=float(re.findall(r"Residual Sum of Squares:(.*)", text)[0]),
        starts=table[:, :2].T,
    )
