"""Tables of settings, from TOML or from keywords, with faults told in the user's own words."""

import re
import tomllib
from collections.abc import Collection, Mapping
from difflib import get_close_matches
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from retrodict.errors import InputError

UNGROUPED = ""  # The name under which a lone entry joins a table of groups.


class UnknownKey(ValueError):
    def __init__(self, key: str, valid: Collection[str]) -> None:
        listing = f"The valid keys here are {', '.join(valid)}" if valid else "Remove it"
        super().__init__(f"unknown key. {suggestion(key, valid)}{listing}")
        self.key = key


class Table(BaseModel):
    """A table of a TOML file: immutable, hashable and closed to unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: Any) -> Any:
        if isinstance(given, Mapping) and cls.model_config["extra"] == "forbid":
            _refuse_unknown(given, cls.model_fields)
        return given

    @classmethod
    def hand_down(cls, given: Any, keys: Collection[str], heirs: Collection[str]) -> Any:
        """Move `keys` into the tables, or lists of them, under `heirs`, where they are defaults."""
        if not isinstance(given, Mapping):
            return given
        _refuse_unknown(given, [*cls.model_fields, *keys])
        defaults = {key: given[key] for key in keys if key in given}

        def inherit(heir: Any) -> Any:
            if isinstance(heir, list):
                return list(map(inherit, heir))
            return defaults | heir if isinstance(heir, dict) else heir

        own = {key: value for key, value in given.items() if key not in defaults}
        return own | {key: inherit(own[key]) for key in heirs if key in own}


def _refuse_unknown(given: Mapping[str, Any], valid: Collection[str]) -> None:
    for key in given:
        if key not in valid:
            raise UnknownKey(str(key), valid)


T = TypeVar("T", bound=Table)


def suggestion(word: str, choices: Collection[str]) -> str:
    """A question that names the choice nearest to a misspelt word, if any is near."""
    lowered = {choice.lower(): choice for choice in choices}
    near = get_close_matches(word.lower(), lowered, n=1)
    return f"Did you mean {lowered[near[0]]!r}? " if near else ""


def parse_toml(text: str, source: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        # Shown as Python writes it, a line gives away its curly quotes and invisible characters.
        at = re.search(r"at line (\d+)", str(error))
        line = f" in {text.split(chr(10))[int(at[1]) - 1]!a:.100}" if at else " there"
        raise InputError(f"{source}: not valid TOML: {error}. Correct the syntax{line}.") from None
    except (RecursionError, ValueError):
        raise InputError(
            f"{source}: holds brackets nested too deeply, or a number with too many digits."
        ) from None


def validated(schema: type[T], document: dict[str, Any], source: str, table: str = "") -> T:
    """Check a document, or its `table`. `source` names it in the message of an InputError."""
    try:
        return schema.model_validate(document[table] if table else document)
    except ValidationError as error:
        faults = [(fault, fault.get("ctx", {}).get("error")) for fault in error.errors()]
        # A misspelt key can cause other faults, so it comes first.
        fault, cause = min(faults, key=lambda pair: not isinstance(pair[1], UnknownKey))
        location = [table, *fault["loc"]] if table else [*fault["loc"]]
        if isinstance(cause, UnknownKey):
            location.append(cause.key)
        place = _place(location, document)
        raise InputError(f"{source}{place}: {_explain(fault).rstrip('.')}.") from None


def _place(location: list[int | str], document: dict[str, Any]) -> str:
    """A validation error's location in the file's own words, with entries by name."""
    words = []
    node: Any = document
    for step in location:
        if isinstance(step, int) and isinstance(node, list):
            node = node[step] if step < len(node) else None
            name = node.get("name") if isinstance(node, dict) else None
            words.append(repr(name) if name else f"entry {step + 1}")
        elif isinstance(step, str) and step != UNGROUPED and isinstance(node, dict):
            is_table = node is document and isinstance(node.get(step), dict)
            words.append(f"[{step}]" if is_table else step)
            node = node.get(step)
    return ", " + " ".join(words) if words else ""


def _explain(fault: Mapping[str, Any]) -> str:
    match fault["type"]:
        case "missing":
            return "this key is required. Add it"
        case "value_error":
            return str(fault["ctx"]["error"])
        case "model_type" | "dict_type":
            expected = "It should be a table of keys and values"
        case "tuple_type":
            expected = "It should be a list, in square brackets"
        case _:
            expected = fault["msg"].replace("Input", "It", 1)
    return f"got {fault['input']!r:.60}. {expected}"
