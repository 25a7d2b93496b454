"""The error for input that the user can mend, and the checks on plain settings."""

from numbers import Integral, Real


class InputError(ValueError):
    """Bad input. The message gives the place, the cause and the remedy."""


def check_count(name: str, value: object, least: int) -> None:
    """Refuse a setting that is not a whole number from `least` up."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name}: received {value!r}. Give a whole number, {least} or more.")


def check_positive(name: str, value: object) -> None:
    """Refuse a setting that is not a number above zero."""
    if isinstance(value, bool) or not (isinstance(value, Real) and float(value) > 0):
        raise InputError(f"{name}: received {value!r}. Give a positive number.")
