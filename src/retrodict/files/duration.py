"""Lengths of time as people write them."""

import math
import re
from numbers import Real
from typing import Annotated

from pydantic import PlainValidator

_UNITS = {"s sec second": 1, "m min minute": 60, "h hr hour": 3600, "d day": 86400}
_SECONDS = {name: size for names, size in _UNITS.items() for name in names.split()}
_SECONDS |= {f"{name}s": size for name, size in _SECONDS.items() if len(name) > 1} | {"": 1}
_PART = r"(\d+(?:\.\d+)?)(?![\d.])\s*([a-z]+|$)\s*"
_CLOCK = re.compile(r"(?:(\d+)-)?(\d+):(\d\d):(\d\d)")


def seconds(given: object) -> float:
    """A number of seconds, "1 h 30 min" or "01:30:00". ValueError gives the remedy."""
    total = math.nan
    if isinstance(given, Real) and not isinstance(given, bool):
        total = float(given)
    elif isinstance(given, str):
        text = given.strip().lower()
        if clock := _CLOCK.fullmatch(text):
            parts = zip(clock.groups("0"), "dhms", strict=True)
            total = sum(int(count) * _SECONDS[unit] for count, unit in parts)
        elif re.fullmatch(f"(?:{_PART})+", text):
            pairs = re.findall(_PART, text)
            if len(pairs) == 1 or pairs[-1][1]:  # "1 h 30" leaves the last unit open.
                total = sum(float(count) * _SECONDS.get(unit, math.nan) for count, unit in pairs)
    if not 0 < total < math.inf:
        raise ValueError(
            f'got {given!r}. Give a time above zero: seconds, or the likes of "20 min", '
            '"1 h 30 min" and "11:00:00"'
        )
    return float(total)


Seconds = Annotated[float, PlainValidator(seconds)]
