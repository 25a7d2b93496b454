"""Placeholders such as `{{ name }}` in a program's input. Nothing in them is evaluated.

A template engine would claim `{#`, `{%` and line endings, which simulators' own syntax uses.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from retrodict.errors import InputError
from retrodict.files.schema import suggestion

SEED = "seed"

_BRACES = re.compile(r"\{\{([^{}\n]*)\}\}")
_PLACEHOLDER = re.compile(
    r"\s*(?P<name>.*?)(?:\[(?P<index> *\d+(?: *, *\d+)* *)\])?"
    r"\s*(?:\|\s*(?P<join>commas|lines)\s*)?"
)
_JOINS = {"commas": ", ", "lines": "\n"}


@dataclass(frozen=True)
class Template:
    """A file's text or a command's argument. `place` names it in messages."""

    text: str
    place: str

    @property
    def names(self) -> set[str]:
        """What stands between double braces, whether or not it names a value."""
        return {parts["name"] for _, parts in self._placeholders()}

    def check(self, known: Collection[str]) -> None:
        """Refuse what was meant as a placeholder but would not be filled."""
        for braces, parts in self._placeholders():
            if (name := parts["name"]) in known:
                continue
            if name.isidentifier():
                cause = f"has no value. {suggestion(name, known)}The names are {', '.join(known)}"
            elif set(re.findall(r"\w+", name)) & set(known):
                cause = "is not evaluated. Give one name, and leave any arithmetic to the program"
            else:
                continue
            line = self.text.count("\n", 0, braces.start()) + 1
            place = f"{self.place}, line {line}" if "\n" in self.text else self.place
            raise InputError(
                f"{place}: {braces[0]} {cause}. If these braces are the program's own, put a space "
                "between them."
            )

    def fill(self, values: Mapping[str, Any]) -> str:
        def replacement(braces: re.Match[str]) -> str:
            parts = _parts(braces)
            if parts["name"] not in values:
                return braces[0]
            rows = _rows(self._value(parts, values))
            if join := _JOINS.get(parts["join"]):
                return join.join(word for row in rows for word in row)
            return "\n".join(map(" ".join, rows))

        return _BRACES.sub(replacement, self.text)

    def arguments(self, values: Mapping[str, Any]) -> list[str]:
        """The filled text, or an argument for each number if it is one array's placeholder."""
        if braces := _BRACES.fullmatch(self.text):
            parts = _parts(braces)
            if parts["name"] in values and not parts["join"]:
                return [word for row in _rows(self._value(parts, values)) for word in row]
        return [self.fill(values)]

    def _placeholders(self) -> Iterator[tuple[re.Match[str], re.Match[str]]]:
        return ((braces, _parts(braces)) for braces in _BRACES.finditer(self.text))

    def _value(self, parts: re.Match[str], values: Mapping[str, Any]) -> np.ndarray:
        value = np.asarray(values[parts["name"]])
        try:
            return value[tuple(map(int, re.findall(r"\d+", parts["index"] or "")))]
        except IndexError:
            raise InputError(
                f"{self.place}: {parts[0].strip()} is beyond a value of shape {value.shape}. "
                "Elements count from 0."
            ) from None


def _parts(braces: re.Match[str]) -> re.Match[str]:
    parts = _PLACEHOLDER.fullmatch(braces[1])
    assert parts is not None
    return parts


def _rows(value: np.ndarray) -> list[list[str]]:
    table = np.atleast_2d(value)
    return [list(map(_written, row)) for row in table.reshape(-1, table.shape[-1]).tolist()]


def _written(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:.17g}" if isinstance(value, float) else str(value)
