"""The error for input that the user can mend, and the checks on plain settings."""

import math
from numbers import Integral, Real

MAX_POINTS = 10_000_000  # In a batch or a population, and the numbers in one parameter.


class InputError(ValueError):
    """Bad input. The message gives the place, the cause and the remedy."""


def check_count(name: str, value: object, least: int, most: float = math.inf) -> None:
    """Refuse a setting that is not a whole number from `least` to `most`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name}: received {value!r}. Give a whole number, {least} or more.")
    if int(value) > most:
        raise InputError(f"{name}: received {value:,}. Give at most {most:,}.")


def check_positive(name: str, value: object) -> None:
    """Refuse a setting that is not a number above zero."""
    if isinstance(value, bool) or not (isinstance(value, Real) and float(value) > 0):
        raise InputError(f"{name}: received {value!r}. Give a positive number.")
