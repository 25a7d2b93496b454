"""Units as people write them."""

import re
import unicodedata
from collections.abc import Mapping

SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "ns": 1e-9}

_SPELLINGS = {
    "s": "sec secs second seconds",
    "ms": "msec millisecond milliseconds",
    "us": "usec microsecond microseconds",
    "ns": "nsec nanosecond nanoseconds",
    "m-2": "1/m2 /m2",
    "cm-2": "1/cm2 /cm2",
    "rad": "radian radians",
    "deg": "degree degrees °",
    "fringes": "fringe",
    "%": "percent",
    "": "1 -",
    "t": "tesla",
    "g": "gauss",
    "t/s": "ts-1 t.s-1",
}
_SYNONYMS = {other: unit for unit, others in _SPELLINGS.items() for other in others.split()}
# The power of ten in "1e19 m^-2", "10^19 m^-2" and "x10¹⁹/m²", once `spelling` has flattened it.
_POWER = re.compile(r"[x×]?(?:1(?:\.0*)?e([+-]?\d\d?)|10(-\d\d?|[1-9]\d))[x×·]?(\D.*)")


def spelling(unit: str) -> str:
    """One spelling for the likes of m^-2, M-2, m⁻², m**-2 and 1/m².

    Letter case can go, since no shot is in megaseconds or megateslas.
    """
    plain = unicodedata.normalize("NFKC", unit).casefold().replace("μ", "u").replace("−", "-")
    plain = re.sub(r"[\s^*{}]", "", plain)
    return _SYNONYMS.get(plain, plain)


def conversion(unit: str, choices: Mapping[str, float]) -> float:
    """The size of `unit` among `choices`; ValueError, with the remedy, if it is not there."""
    sizes = {spelling(choice): size for choice, size in choices.items()}
    if spelling(unit) in sizes:
        return sizes[spelling(unit)]
    scaled = _POWER.fullmatch(spelling(unit))
    # Without a sign of the power, "1019 m" could as well be a factor of 1019.
    if scaled and spelling(scaled[3]) in sizes and not re.search(r"10\d", unit, re.ASCII):
        return 10.0 ** int(scaled[1] or scaled[2]) * sizes[spelling(scaled[3])]
    valid = ", ".join(f"[{choice}]" for choice in choices if choice)
    if not unit:
        raise ValueError(f"the unit is missing. It may be one of {valid}")
    raise ValueError(f"unknown unit {unit!r:.40}. Use one of {valid}")


def is_among(unit: str, choices: Mapping[str, float]) -> bool:
    try:
        return bool(conversion(unit, choices))
    except ValueError:
        return False


def agreed(stated: str, given: str, choices: Mapping[str, float], key: str) -> str:
    """The unit of a signal whose file has `stated` one, and whose machine has `given` one."""
    known = stated and given and is_among(stated, choices) and is_among(given, choices)
    if known and abs(conversion(stated, choices) / conversion(given, choices) - 1) > 1e-9:
        raise ValueError(
            f"the shot says [{stated}] and the machine file says {key} = {given!r}. "
            "Remove the one that is wrong"
        )
    return given or stated


def kilohertz(frequency: float) -> str:
    """A frequency in Hz, in words: three digits, and no exponent up to a gigahertz."""
    return f"{float(f'{frequency / 1e3:.3g}'):g} kHz"
