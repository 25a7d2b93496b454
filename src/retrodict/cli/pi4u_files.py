"""Pi4U's tmcmc.par and priors.par."""

import math
import re
from collections.abc import Callable, Iterator
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

import numpy as np

import retrodict as rd
from retrodict.errors import InputError
from retrodict.files.schema import suggestion
from retrodict.files.text import open_text

_MAX_BYTES = 1_000_000
_MAX_PARAMETERS = 1000
_ALIKE = 0.85  # Pi4U's own prop_type is a little less like prior_type.


def _scipy(name: str, *arguments: float, **keywords: float) -> Any:
    from scipy import stats  # Slow to import, and most folders do without.

    return getattr(stats, name)(*arguments, **keywords)


def _positive(value: float) -> float:
    if not value > 0:
        raise InputError(f"{value:g} must be above zero.")
    return value


# Each distribution's maker and its count of numbers.
_DISTRIBUTIONS: dict[str, tuple[Callable[..., Any], int]] = {
    "uniform": (rd.uniform, 2),
    "normal": (rd.normal, 2),
    "exp": (lambda mean: _scipy("expon", scale=_positive(mean)), 1),
    "gamma": (lambda shape, scale: _scipy("gamma", _positive(shape), scale=_positive(scale)), 2),
}
_SPELLINGS = {"uni": "uniform", "gaussian": "normal", "exponential": "exp"}


class Line:
    """A key and the words after it."""

    def __init__(self, place: str, text: str) -> None:
        self.place = place
        self.key, *self.words = re.split(r"[\s,;]+", text.strip(" \t\n,;"))

    def error(self, cause: object) -> InputError:
        return InputError(f"{self.place} ({self.key}): {str(cause).rstrip('.')}.")

    def numbers(self, count: int) -> list[float]:
        try:
            numbers = list(map(float, self.words))
        except ValueError:
            numbers = []
        if len(numbers) != count or not all(map(math.isfinite, numbers)):
            raise self.error(
                f"got {' '.join(self.words)!r}. Give {count} number{'s' * (count > 1)}"
            )
        return numbers

    def whole(self, least: int, most: float = math.inf) -> int:
        (number,) = self.numbers(1)
        if number < least or number % 1:
            raise self.error(f"got {number:g}. Give a whole number, {least} or more")
        if number > most:
            raise self.error(f"got {number:g}. Give at most {most:,}")
        return int(number)

    def make(self, maker: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return maker(*arguments)
        except InputError as error:
            raise self.error(error) from None


class Settings:
    """The lines of tmcmc.par. It notes which keys have been asked for."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._used: set[str] = set()
        self._lines: dict[str, list[Line]] = {}
        for line in _lines(path):
            self._lines.setdefault(line.key, []).append(line)

    def get(self, key: str, default: str | None = None) -> Line:
        self._used.add(key)
        if not (found := self._lines.get(key)):
            # Other keys are ignored, so a misspelt one would give way to the default unseen.
            for other in [other for other in self._lines if _is_slip(other, key)]:
                raise self._lines[other][0].error(f"unknown key. Did you mean {key!r}? Correct it")
            if default is None:
                raise InputError(f"{self.path}: {key} is missing. Add a line for it.")
            return Line(str(self.path), f"{key} {default}")
        for line in found:
            if line.words != found[0].words:
                raise line.error("it is given twice, with different values. Remove one")
        return found[0]

    def __contains__(self, key: str) -> bool:
        return any(other.lower() == key.lower() for other in self._lines)

    @property
    def ignored(self) -> list[str]:
        return [key for key in self._lines if key not in self._used]


def _is_slip(written: str, key: str) -> bool:
    """Whether they differ in letter case alone, or by about one letter of a longer word."""
    matcher = SequenceMatcher(None, written.lower(), key.lower())
    is_word = not key[-1].isdigit()
    return written.lower() == key.lower() or (is_word and matcher.ratio() >= _ALIKE)


def read_prior(settings: Settings) -> dict[str, Any]:
    """The priors of theta0, theta1 and so on, or of the vector theta if they are jointly normal."""
    if (path := settings.path.with_name("priors.par")).exists():
        priors = _listed(path, settings)
    else:
        size, line = settings.get("Nth").whole(1, _MAX_PARAMETERS), settings.get("prior_type", "0")
        match line.whole(0):
            case 0:
                priors = [_uniform(_bounds(settings, index)) for index in range(size)]
            case 1:
                mean, line = settings.get("prior_mu").numbers(size), settings.get("prior_sigma")
                covariance = np.reshape(line.numbers(size**2), (size, size))
                return {"theta": line.make(rd.multivariate_normal, mean, covariance)}
            case 3:
                priors = [_composite(settings, index) for index in range(size)]
            case _:
                raise line.error("give 0 (uniform), 1 (Gaussian) or 3 (composite)")
    return {f"theta{index}": prior for index, prior in enumerate(priors)}


def _lines(path: Path) -> Iterator[Line]:
    with open_text(path, "Pi4U file", _MAX_BYTES) as file:
        for count, line in enumerate(file, 1):
            if text := line.partition("#")[0].strip():
                yield Line(f"{path}, line {count}", text)


def _bounds(settings: Settings, index: int) -> Line:
    default = settings.get("Bdef", "-6 6")
    return settings.get(f"B{index}") if f"B{index}" in settings else default


def _uniform(line: Line) -> Any:
    return line.make(rd.uniform, *line.numbers(2))


def _composite(settings: Settings, index: int) -> Any:
    line = settings.get(f"C{index}")
    kind, first, second = line.numbers(3)
    if kind not in (0, 1, 2):
        raise line.error("start with 0 (uniform), 1 (normal) or 2 (normal within its bounds)")
    prior = line.make(rd.normal if kind else rd.uniform, first, second)
    if kind < 2:
        return prior
    _uniform(bounds := _bounds(settings, index))
    low, high = (np.array(bounds.numbers(2)) - first) / second
    return _scipy("truncnorm", low, high, first, second)


def _listed(path: Path, settings: Settings) -> list[Any]:
    first, *lines = [*_lines(path)] or [Line(str(path), "nothing")]
    if first.key != "N":
        raise first.error("the file must start with N and the number of parameters")
    size = settings.get("Nth", first.words[0] if first.words else "").whole(1, _MAX_PARAMETERS)
    if not size == first.whole(1) == len(lines):
        raise first.error(
            f"it is {first.words[0]}, Nth is {size}, and {len(lines)} priors follow. Make all equal"
        )
    priors = []
    for line in lines:
        if (name := _SPELLINGS.get(line.key.lower(), line.key.lower())) not in _DISTRIBUTIONS:
            guess, names = suggestion(name, _DISTRIBUTIONS), ", ".join(_DISTRIBUTIONS)
            raise line.error(f"unknown distribution. {guess}Give one of {names}")
        maker, count = _DISTRIBUTIONS[name]
        priors.append(line.make(maker, *line.numbers(count)))
    return priors
