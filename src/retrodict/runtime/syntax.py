"""Hashes of a function's code: of its bytecode, and of its source, which outlives a Python."""

import ast
import functools
import linecache
import warnings
from collections import defaultdict
from collections.abc import Iterator
from types import CodeType, FunctionType

from retrodict.runtime.folder import fingerprint

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

_IDLE_FIELDS = ("annotation", "returns", "kind")


def bytecode_digest(code: CodeType, doc: str | None = None) -> str:
    """A hash that leaves out the file, the line numbers and the docstring."""

    def constant(value: object) -> object:
        if isinstance(value, CodeType):
            return bytecode_digest(value)
        if isinstance(value, frozenset):
            return sorted(map(repr, value))
        return repr(None if value is doc else value)

    arguments = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    constants = [constant(value) for value in code.co_consts]
    return fingerprint(code.co_code, code.co_exceptiontable, code.co_names, arguments, constants)


def source_digest(fn: FunctionType) -> str | None:
    """A hash of the function's syntax tree, or None if no source compiles to the code that runs.

    A file that was edited after it was imported must not lend its new text to the old code.
    """
    code = fn.__code__
    linecache.checkcache(code.co_filename)
    text = "".join(linecache.getlines(code.co_filename, fn.__globals__))
    return _digests(text).get((code.co_qualname, bytecode_digest(code)))


def nested(code: CodeType) -> Iterator[CodeType]:
    """The code, and all that is defined within it."""
    yield code
    for value in code.co_consts:
        if isinstance(value, CodeType):
            yield from nested(value)


@functools.lru_cache(maxsize=256)
def _digests(text: str) -> dict[tuple[str, str], str]:
    """The source digest of each function in a text, by its name and bytecode digest."""
    try:
        with warnings.catch_warnings(action="ignore"):  # They were given when it was imported.
            tree = ast.parse(text)
            # A notebook compiles each statement alone, which can give other bytecode.
            units = [tree, *(ast.Module([statement], []) for statement in tree.body)]
            modules = [compile(unit, "", "exec", dont_inherit=True) for unit in units]
    except (SyntaxError, ValueError):
        return {}
    definitions = defaultdict(list)
    for node in ast.walk(tree):
        if isinstance(node, Definition):
            first = [*getattr(node, "decorator_list", []), node][0]
            definitions[getattr(node, "name", "<lambda>"), first.lineno].append(node)
    return {
        (code.co_qualname, bytecode_digest(code)): _digest(nodes[0])
        for module in modules
        for code in nested(module)
        if len(nodes := definitions[code.co_name, code.co_firstlineno]) == 1
    }


def _digest(node: Definition) -> str:
    """Defaults and decorators are left out, since their values are seen."""
    arguments = [part.arg for part in ast.walk(node.args) if isinstance(part, ast.arg)]
    return fingerprint(arguments, _plain(node.body))


def _plain(node: object) -> object:
    """A tree without docstrings, annotations, or the empty fields that newer Pythons add."""
    if isinstance(node, list):
        return [_plain(part) for part in node if not _is_idle(part)]
    if isinstance(node, ast.AST):
        fields = {
            name: _plain(value)
            for name, value in ast.iter_fields(node)
            if value not in (None, []) and name not in _IDLE_FIELDS
        }
        return type(node).__name__, fields
    return repr(node)


def _is_idle(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
