"""What all figures share: colours, units, and thinning."""

import numpy as np

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE, ORANGE, VERMILION = "#0072b2", "#e69f00", "#d55e00"
GREEN, PURPLE, SKY = "#009e73", "#cc79a7", "#56b4e9"
SERIES = BLUE, ORANGE, GREEN, PURPLE, SKY, VERMILION
INK, GREY = "#222222", "#999999"

_RAISED = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def scaled_unit(values: np.ndarray, unit: str) -> tuple[float, str]:
    """A power of ten to divide the values by, and the unit that results, as in 10¹⁹ m⁻³."""
    largest = np.abs(values[np.isfinite(values)]).max(initial=0)
    power = int(np.floor(np.log10(largest))) if largest else 0
    unit = unit.replace("^-2", "⁻²").replace("^-3", "⁻³")
    if abs(power) < 3:
        return 1.0, unit
    return 10.0**power, f"10{str(power).translate(_RAISED)} {unit}"


def bin_starts(count: int, most: int) -> np.ndarray:
    """The first index of each of at most `most` nearly equal runs, for `ufunc.reduceat`."""
    return np.linspace(0, count, min(count, most), endpoint=False).astype(int)
