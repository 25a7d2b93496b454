"""The `[[override]]` tables of a machine file: other settings for a range of shots."""

import re
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from pydantic import ConfigDict, Field, field_validator

from retrodict.errors import InputError
from retrodict.files.schema import Table, suggestion
from retrodict.files.table import name_key

MAX_OVERRIDES = 200
# In "shot12_v2", "c2w_12" and "run12", the first of these that fits just once finds 12.
_NUMBERS = (r"shot\D?(\d+)", r"(?<![a-z\d])(\d+)(?![a-z\d])", r"(\d+)")

Document = dict[str, Any]


class Override(Table):
    """The first and last of its `shots`, new keys for `channels` by name, and any other keys."""

    model_config = ConfigDict(extra="allow")

    shots: tuple[int, int]
    channels: dict[str, Document] = Field(default_factory=dict)

    @field_validator("shots", mode="before")
    @classmethod
    def _check_shots(cls, given: Any) -> Any:
        pair = given if isinstance(given, list) else [given, given]
        if list(map(type, pair)) != [int, int] or pair[0] > pair[1]:
            raise ValueError(f"got {given!r:.60}. Give a shot's number, or [first, last]")
        return pair

    def applied(self, document: Document, source: str) -> Document:
        """A machine file's tables with these changes."""
        document = merged(deepcopy(document), deepcopy(self.model_extra or {}))
        listed = {name_key(channel["name"]): channel for channel in _channels(document)}
        for name, changes in self.channels.items():
            if name_key(name) not in listed:
                guess = suggestion(name, listed) or "Name one that the file lists."
                raise InputError(f"{source}: there is no channel {name!r}. {guess}".strip())
            listed[name_key(name)].update(changes)
        return document


class Overrides(Table):
    override: tuple[Override, ...]

    @field_validator("override", mode="before")
    @classmethod
    def _check_count(cls, given: Any) -> Any:
        if not isinstance(given, list) or len(given) > MAX_OVERRIDES:
            raise ValueError(f"head each one [[override]], and give at most {MAX_OVERRIDES}")
        return given


def merged(document: Mapping[str, Any], changes: Mapping[str, Any]) -> Document:
    """`document` with `changes`. Its tables change key by key; their values, `noise` too, whole."""
    result = dict(document)
    for key, value in changes.items():
        both = isinstance(value, dict) and isinstance(result.get(key), dict)
        result[key] = result[key] | value if both else value
    return result


def _channels(document: Document) -> list[Document]:
    tables = [table for table in document.values() if isinstance(table, dict)]
    lists = [value for table in tables for value in table.values() if isinstance(value, list)]
    entries = [entry for entries in lists for entry in entries if isinstance(entry, dict)]
    return [entry for entry in entries if isinstance(entry.get("name"), str)]


def shot_number(name: str, source: str) -> int:
    """The number in a shot's name. `source` is the machine file that needs it."""
    for pattern in _NUMBERS:
        if len(numbers := re.findall(pattern, name, re.IGNORECASE | re.ASCII)) == 1:
            return int(numbers[0])
    raise InputError(
        f"{source}: [[override]] needs the shot's number, and its name {name!r} does not hold "
        "just one. Name it as in shot1234, or give a Dataset the attribute `shot`."
    )
