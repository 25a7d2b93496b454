"""The arguments of a `Program`, which are also the `[model]` table of a study file."""

import os
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from retrodict.files.duration import Seconds
from retrodict.files.schema import UNGROUPED, Table
from retrodict.files.source import Selection, Source, is_groups

_SHELL = {"|", "||", "&&", ";", "<", ">", ">>", "2>", "2>&1", "&>"}


def _word(given: Any) -> Any:
    return str(given) if isinstance(given, os.PathLike) or type(given) in (int, float) else given


def _placed(given: Any) -> Any:
    """Paths by their names in the scratch folder. One below the base keeps its subfolders."""
    if isinstance(given, str | os.PathLike):
        given = [given]
    if not isinstance(given, list | tuple):
        return given
    placed: dict[str, Path] = {}
    for entry in given:
        if not isinstance(entry, str | os.PathLike):
            raise ValueError(f"got {entry!r:.60}. Give the name of a file, in quotes")
        path = Path(entry)
        name = str(path) if _is_inside(path) else path.name
        if placed.setdefault(name, path) != path:
            raise ValueError(
                f"{placed[name]} and {path} would both be copied to {name!r}. Give a table from "
                "each copy's name to its original"
            )
    return placed


def _is_inside(path: Path) -> bool:
    return not path.is_absolute() and ".." not in path.parts


def _check_inside(name: str | Path) -> None:
    if not _is_inside(Path(name)):
        raise ValueError(
            f"{str(name)!r} lies outside a run's own folder, so runs would overwrite each other's. "
            "Give a relative name without '..'"
        )


Word = Annotated[str, BeforeValidator(_word)]
Variable = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
Placed = Annotated[dict[str, Path], BeforeValidator(_placed)]


class Output(Source):
    """Where a run leaves its numbers, and their variances. With no `file` it is standard output."""

    variance_column: Selection = None
    variance_key: Selection = None

    @property
    def variance(self) -> Source | None:
        if self.variance_column is not None:
            return Source(file=self.file, column=self.variance_column)
        return None if self.variance_key is None else Source(file=self.file, key=self.variance_key)

    @model_validator(mode="after")
    def _check_output(self) -> Self:
        if self.file is not None:
            _check_inside(self.file)
        for kind in ("column", "key"):
            value, variance = getattr(self, kind), getattr(self, f"variance_{kind}")
            if variance is not None and (value is None or _count(value) != _count(variance)):
                raise ValueError(f"give one variance_{kind} for each {kind}")
        return self


def _count(selection: Selection) -> int | None:
    return len(selection) if isinstance(selection, tuple) else None


class Resources(Table):
    """What one run needs. With several nodes, `cores` and `gpus` are for each node."""

    cores: int = Field(default=1, ge=1, strict=True)
    gpus: int = Field(default=0, ge=0, strict=True)
    nodes: int = Field(default=1, ge=1, strict=True)


class Settings(Table):
    """`Program` describes each of these."""

    command: tuple[Word, ...] = Field(min_length=1)
    templates: Placed = Field(default={})
    files: Placed = Field(default={})
    stdin: Path | None = None
    environment: dict[Variable, Word] = Field(default={})
    output: dict[str, Output] = Field(default={UNGROUPED: Output()})
    timeout: Seconds | None = None
    resources: Resources = Resources()
    sbatch: tuple[Word, ...] = ()
    version: Word | None = None
    unused: tuple[str, ...] = ()
    scratch: Path | None = None
    keep_failed: int = Field(default=20, ge=0, strict=True)

    @field_validator("command", mode="before")
    @classmethod
    def _refuse_a_line(cls, given: Any) -> Any:
        if isinstance(given, str | os.PathLike):
            raise ValueError(
                "got one string, but no shell is there to split it. Give a list of arguments, "
                'such as ["solver", "-in", "input.txt"]'
            )
        return given

    @field_validator("command")
    @classmethod
    def _refuse_shell_syntax(cls, command: tuple[str, ...]) -> tuple[str, ...]:
        for word in _SHELL.intersection(command):
            raise ValueError(
                f"{word!r} needs a shell, and the command runs without one. Use `stdin` and "
                'standard output, or ["sh", "-c", "..."]'
            )
        return command

    @field_validator("output", mode="before")
    @classmethod
    def _group(cls, given: Any) -> Any:
        return given if is_groups(given) else {UNGROUPED: given}

    @field_validator("output")
    @classmethod
    def _check_groups(cls, groups: dict[str, Output]) -> dict[str, Output]:
        for name, output in groups.items():
            if name != UNGROUPED and _count(output.column or output.key):
                raise ValueError(f"the group {name!r} has a list. Give it one column or key")
        return groups

    @field_validator("templates", "files")
    @classmethod
    def _check_names(cls, placed: dict[str, Path]) -> dict[str, Path]:
        for name in placed:
            _check_inside(name)
        return placed

    @model_validator(mode="after")
    def _check_sbatch(self) -> Self:
        if self.sbatch and self.resources.nodes == 1:
            raise ValueError(
                "`sbatch` is for runs that span nodes. Add resources = { nodes = 2 }, or remove it"
            )
        return self
