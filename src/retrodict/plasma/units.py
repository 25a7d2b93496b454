"""Units as they are written in column headings."""

import re
import unicodedata
from collections.abc import Mapping

SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "ns": 1e-9}

_SYNONYMS = {
    "sec": "s",
    "seconds": "s",
    "1/m2": "m-2",
    "1/cm2": "cm-2",
    "radians": "rad",
    "degrees": "deg",
    "fringe": "fringes",
    "percent": "%",
    "1": "",
    "-": "",
    "tesla": "t",
    "gauss": "g",
}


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
    valid = ", ".join(f"[{choice}]" for choice in choices if choice)
    if not unit:
        raise ValueError(f"the unit is missing. After the name, write one of {valid}")
    raise ValueError(f"unknown unit {unit!r}. Use one of {valid}")
