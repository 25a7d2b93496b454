"""From the values in a study file to the library's objects: arrays, functions and priors."""

import importlib.util
import inspect
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

import retrodict as rd
from retrodict.errors import InputError
from retrodict.files.schema import UnknownKey, suggestion, validated
from retrodict.files.source import MAX_BYTES, Numbers, Source
from retrodict.files.text import open_text

Files: TypeAlias = Mapping[str | None, Path]

PRIORS = (
    *("uniform", "loguniform", "normal", "lognormal", "halfnormal"),
    *("multivariate_normal", "gaussian_process", "transformed"),
)


@dataclass(frozen=True)
class Place:
    """A place in a study file, from which its values are read.

    `files` holds the data file of each group, or under None of all, for columns that name none.
    """

    study: Path
    words: str = ""
    files: Files = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.study}, {self.words}" if self.words else str(self.study)

    def __truediv__(self, key: str) -> "Place":
        files: Files = {None: self.files[key]} if key in self.files else self.files
        return replace(self, words=f"{self.words} {key}".strip(), files=files)

    def error(self, cause: object) -> InputError:
        return InputError(f"{self}: {str(cause).rstrip('.')}.")

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Put this place before the library's complaints."""
        try:
            yield
        except InputError as error:
            raise self.error(error) from None

    def call(self, fn: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        """Call `fn`, after checking the keys against its signature."""
        self.check(fn, *arguments, **keywords)
        with self.blamed():
            return fn(*arguments, **keywords)

    def check(self, fn: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> None:
        signature = inspect.signature(fn)
        names = [name for name, p in signature.parameters.items() if p.kind != p.VAR_KEYWORD]
        if len(names) == len(signature.parameters):
            for key in [key for key in keywords if key not in names]:
                raise (self / key).error(UnknownKey(key, names))
        try:
            signature.bind(*arguments, **keywords)
        except TypeError as error:
            raise self.error(f"{error}. It takes {', '.join(names)}") from None

    def source(self, given: Any) -> Source:
        """The source, with the path of its file."""
        source = validated(Source, given, str(self))
        if source.file is not None:
            return source.model_copy(update={"file": self.study.parent / source.file})
        if len(files := set(self.files.values())) != 1:
            raise self.error('it does not say which file to read. Add file = "..."')
        return source.model_copy(update={"file": files.pop()})

    def values(self, table: Mapping[str, Any]) -> dict[str, Any]:
        """The table, with the numbers of each source in it."""
        return {key: _shaped(key, (self / key).value(given)) for key, given in table.items()}

    def value(self, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return read(self.source(given)) if is_source(given) else self.values(given)

    def function(self, reference: object) -> Any:
        """What the likes of "model.py:simulate" names."""
        file, _, name = str(reference).rpartition(":")
        if not (file.endswith(".py") and name.isidentifier()):
            raise self.error(f'got {reference!r}. Give a file and a name: "model.py:simulate"')
        if not (path := self.study.parent / file).is_file():
            raise self.error(f"{path} does not exist. Check the path")
        names = {key: value for key, value in vars(_module(path)).items() if callable(value)}
        if name not in names:
            raise self.error(f"{path} has no function {name!r}. {suggestion(name, names)}Name one")
        return names[name]

    def priors(self, table: Mapping[str, Any]) -> dict[str, Any]:
        return {name: _prior(self / name, given) for name, given in table.items()}


def is_source(given: Mapping[str, Any]) -> bool:
    return bool(given.keys() & Source.model_fields.keys())


def read(source: Source) -> Numbers:
    assert source.file is not None
    with open_text(source.file, "data file", MAX_BYTES) as file:
        return source.parse(file.read(), source.file)


def _shaped(key: str, value: Any) -> Any:
    """A file gives numbers in one run, or by column; some arguments are matrices."""
    if key == "points" and isinstance(value, dict):
        with suppress(ValueError):  # Whatever takes the points will say what is wrong with them.
            return np.column_stack(list(value.values()))
    if key in ("cov", "covariance") and isinstance(value, dict):
        return {group: _shaped(key, part) for group, part in value.items()}
    if key in ("cov", "covariance") and isinstance(value, np.ndarray):
        side = round(value.size**0.5)
        return value.reshape(side, side) if side**2 == value.size else value
    return value


def _module(path: Path) -> Any:
    """Import a user's file, under a name that cannot hide another module."""
    path, name = path.resolve(), f"retrodict_study_{path.stem}"
    if getattr(sys.modules.get(name), "__file__", None) == str(path):
        return sys.modules[name]
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    sys.path.append(str(path.parent))
    try:
        # A cached compilation would hide an edit of the same length made in the same second.
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except Exception as error:
        del sys.modules[name]
        frames = error.__traceback__ and error.__traceback__.tb_next
        account = "".join(traceback.format_exception(type(error), error, frames)).rstrip()
        raise InputError(f"{path}: cannot be imported.\n{account}") from None
    return module


def _prior(place: Place, given: Any) -> Any:
    kinds = [key for key in given if key != "shape"] if isinstance(given, dict) else []
    if len(kinds) != 1:
        raise place.error(
            f"got {given!r:.60}. Give one distribution, as in {{ uniform = [0, 1] }}. A value "
            "that is fixed belongs among the conditions"
        )
    (kind,), shape = kinds, {key: given[key] for key in given.keys() & {"shape"}}
    given, place = given[kind], place / kind
    keywords = place.values(given) if isinstance(given, dict) else {}
    arguments = [] if isinstance(given, dict) else given if isinstance(given, list) else [given]
    if kind not in PRIORS:
        return _scipy(place, kind, arguments, keywords, shape.get("shape"))
    if "fn" in keywords:
        keywords["fn"] = place.function(keywords["fn"])
    return place.call(getattr(rd, kind), *arguments, **keywords | shape)


def _scipy(place: Place, kind: str, arguments: list[Any], keywords: Any, shape: Any) -> Any:
    from scipy import stats

    known = {k: v for k, v in vars(stats).items() if isinstance(v, stats.rv_continuous)}
    if kind not in known:
        guess = suggestion(kind, PRIORS) or suggestion(kind, known)
        raise place.error(
            f"unknown distribution. {guess}Give one of {', '.join(PRIORS)}, or the name of a "
            "continuous one in scipy.stats"
        )
    shapes = (known[kind].shapes or "").replace(",", " ").split()
    # In a list, SciPy would read gamma's [2, 3] as a shift by 3.
    keywords = dict(zip(shapes, arguments, strict=False)) | keywords
    if len(arguments) > len(shapes) or not {*shapes} <= keywords.keys() <= {
        *shapes,
        "loc",
        "scale",
    }:
        example = ", ".join(f"{name} = ..." for name in [*shapes, "loc", "scale"])
        raise place.error(f"give its arguments by SciPy's names, as in {{ {example} }}")
    origin = place.call(rd.normal, 0, 1, shape=shape).shape
    try:
        numbers = {key: np.asarray(value, dtype=float) for key, value in keywords.items()}
        return known[kind](**numbers | {"loc": numbers.get("loc", 0) + np.zeros(origin)})
    except (TypeError, ValueError) as error:
        raise place.error(f"{error}. Give numbers, or lists of one length") from None
