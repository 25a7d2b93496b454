"""What a model is made of, found without running it.

Code decides which model it is. Captured state (globals, closures, attributes) is hashed apart,
since it may be a constant that changes every answer or a counter that changes none.
"""

import dis
import functools
import hashlib
import io
import itertools
import site
import sys
import sysconfig
import threading
import uuid
from collections.abc import Iterator
from importlib.machinery import PathFinder
from pathlib import Path
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from retrodict.runtime.folder import fingerprint
from retrodict.runtime.model import Model, declared, is_stochastic, is_vectorized
from retrodict.runtime.syntax import bytecode_digest, nested, source_digest

_LIBRARIES = (
    *(sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")),
    *site.getsitepackages(),
    site.getusersitepackages(),
    f"{Path(__file__).parents[1]}/",
    "<frozen",
)
_INERT = (io.IOBase, type(threading.Lock()), type(threading.RLock()), itertools.count)
_GENERATED = ("__create_fn__", "__annotate__")  # By Python, for dataclasses and annotations.


class Identity(NamedTuple):
    """Hashes of a model's code and of the state that it has captured.

    `bytecode` is what `code` was in the folders of version 0.2, and holds for one Python only.
    """

    code: str
    state: str
    bytecode: str


def identify(model: Model) -> Identity:
    walk = _Walk()
    walk.visit(model)
    labels = declared(model, "version"), is_vectorized(model), is_stochastic(model)
    code, bytecode = (
        fingerprint(sorted(part), repr(labels)) for part in (walk.code, walk.bytecode)
    )
    return Identity(code, walk.state.hexdigest(), bytecode)


def is_users(file: str | None) -> bool:
    """Whether a source file is the user's own, and not part of an installed package."""
    return file is not None and not file.startswith(_LIBRARIES) and "site-packages" not in file


class _Walk:
    def __init__(self) -> None:
        self.code: set[str] = set()
        self.bytecode: set[str] = set()
        self.state = hashlib.sha256()
        self._seen: dict[int, tuple[int, object]] = {}  # Holding each object keeps its id unique.

    def visit(self, root: object) -> None:
        stack = [root]
        while stack:
            item = stack.pop()
            if item is None or isinstance(item, str | bytes | int | float | complex | np.generic):
                self.state.update(f"{item!r},".encode())
            elif type(item) is np.ndarray and not item.dtype.hasobject:
                self._note(item)
            elif id(item) in self._seen:
                self._note("again", self._seen[id(item)][0])
            else:
                if type(item) is not tuple:  # Whether equal tuples are one object is up to Python.
                    self._seen[id(item)] = len(self._seen), item
                parts = list(self._parts(item))
                self._note(type(item).__name__, len(parts))
                stack += reversed(parts)

    def _note(self, *parts: object) -> None:
        self.state.update(fingerprint(*parts).encode())

    def _parts(self, item: Any) -> Iterator[object]:
        if type(item) in (list, tuple):
            yield from item
        elif type(item) is dict:
            yield from itertools.chain.from_iterable(item.items())
        elif isinstance(item, set | frozenset):
            yield from sorted(item, key=repr)
        elif isinstance(item, ModuleType):
            yield _release(item.__name__)
        elif isinstance(item, type):
            yield from _class_parts(item)
        elif isinstance(item, functools.partial):
            yield from (item.func, item.args, item.keywords)
        elif isinstance(item, MethodType):
            yield from (item.__func__, item.__self__)
        elif isinstance(item, property):
            yield item.fget
        elif isinstance(item, FunctionType):
            yield from self._function_parts(item)
        elif callable(item) and callable(getattr(type(item), "fingerprint", None)):
            self.code.add(own := item.fingerprint())
            self.bytecode.add(own)
            yield own
        elif not isinstance(item, _INERT):
            yield from _object_parts(item)

    def _function_parts(self, fn: FunctionType) -> Iterator[object]:
        code = fn.__code__
        cells = dict(zip(code.co_freevars, map(_contents, fn.__closure__ or ()), strict=True))
        if not is_users(code.co_filename):
            # A library's decorator may hold the user's function.
            yield from (
                _release(fn.__module__),
                code.co_qualname,
                bytecode_digest(code),
                *cells.values(),
            )
            return
        self.bytecode.add(digest := bytecode_digest(code, fn.__doc__))
        if not any(map(code.co_qualname.__contains__, _GENERATED)):
            self.code.add(source_digest(fn) or digest)
        yield from (digest, fn.__defaults__, fn.__kwdefaults__, vars(fn))
        steps = [step for part in nested(code) for step in dis.get_instructions(part)]
        names = list(dict.fromkeys(step.argval for step in steps if step.opcode in dis.hasname))
        for name in _names_read(steps):
            value = cells[name] if name in cells else fn.__globals__.get(name)
            yield from _used(value, names, ())
        for step in steps:
            if step.opname == "IMPORT_NAME":
                yield _users_source(step.argval)


def _names_read(steps: list[dis.Instruction]) -> list[str]:
    """The outer names that code reads. A list that it only appends to cannot change its answer."""
    return sorted(
        {
            step.argval
            for step, following in itertools.pairwise(steps)
            if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_NAME")
            and not (
                following.opname in ("LOAD_ATTR", "LOAD_METHOD") and following.argval == "append"
            )
        }
    )


def _used(value: object, names: list[str], above: tuple[object, ...]) -> Iterator[object]:
    """The value, or those attributes of a user's module that the code names."""
    if not isinstance(value, ModuleType):
        yield value
    elif not is_users(getattr(value, "__file__", "")):
        yield _release(value.__name__)
    elif value not in above:
        for name in names:
            if name in vars(value):
                yield from _used(vars(value)[name], names, (*above, value))


def _release(module: str | None) -> str:
    """An installed module's name and version, which stand in for its code."""
    package = sys.modules.get(str(module).partition(".")[0])
    return f"{module} {getattr(package, '__dict__', {}).get('__version__')}"


def _users_source(module: str) -> bytes | None:
    """The text of a user's module that a function imports as it runs."""
    path = None
    for part in module.split("."):
        if (spec := PathFinder.find_spec(part, path)) is None:
            return None
        path = list(spec.submodule_search_locations or [])
    assert spec is not None
    return Path(spec.origin).read_bytes() if spec.origin and is_users(spec.origin) else None


def _contents(cell: Any) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # The enclosing function has not assigned it yet.
        return None


def _class_parts(kind: type) -> Iterator[object]:
    for base in kind.__mro__:
        module = sys.modules.get(base.__module__)
        built_in = base.__module__.partition(".")[0] in sys.stdlib_module_names
        if built_in or not is_users(getattr(module, "__file__", "")):
            yield _release(base.__module__), base.__qualname__
            continue
        for name, value in vars(base).items():
            is_data = not name.startswith(("__", "_abc_")) and not hasattr(value, "__objclass__")
            if is_data or isinstance(value, FunctionType):
                yield from (name, value.func if type(value) is functools.cached_property else value)


def _object_parts(item: Any) -> Iterator[object]:
    yield type(item)
    try:
        # Compilers and caches keep the function that they were given.
        if callable(item) or isinstance(item, classmethod):
            for name in ("__wrapped__", "py_func", "pyfunc"):
                if (inner := getattr(item, name, None)) is not None:
                    yield inner
                    return
        recipe = item.__name__ if isinstance(item, np.ufunc) else item.__reduce_ex__(4)
    except Exception:
        # Nothing shows whether this has changed, so the state must count as new.
        recipe = uuid.uuid4().hex
    if isinstance(recipe, str):
        yield recipe
    else:
        yield from (list(part) if isinstance(part, Iterator) else part for part in recipe[1:])
