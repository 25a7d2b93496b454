"""Everything that a program is given: its arguments, its templates and copies of its files."""

import functools
import hashlib
import os
import shutil
import stat
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from retrodict.errors import InputError
from retrodict.files.schema import suggestion
from retrodict.runtime.folder import MANIFEST
from retrodict.runtime.program_settings import Settings
from retrodict.runtime.program_templates import SEED, Template
from retrodict.runtime.status import STATUS

_SCRIPTS = {".awk", ".bash", ".jar", ".jl", ".js", ".lua", ".m", ".pl", ".py", ".r", ".rb", ".sh"}
_EXECUTABLE = (b"#!", b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")
_BYTES = {"encoding": "utf-8", "errors": "surrogateescape"}  # Any bytes come back as they were.


class Inputs:
    """The settings' paths, found from `base` and noted as they are now."""

    def __init__(self, settings: Settings, base: Path) -> None:
        self._base, self._stdin, self._unused = base, settings.stdin, set(settings.unused)
        self._folders: set[Path] = set()
        self._templates = self._listed(settings.templates)
        self._files = self._listed(settings.files)
        outputs = {output.file for output in settings.output.values() if output.file}
        for name in outputs | self._templates.keys():  # A stale output would pass for a run's own.
            self._files.pop(name, None)
        self._copies = self._files | self._templates
        if self._stdin is not None and self._stdin not in self._copies:
            raise InputError(f"stdin: {self._stdin} is not among the templates or files. Add it.")
        # Unlike Path.is_file, isfile allows for an argument too long to be a file's name.
        named = {
            position: base / word
            for position, word in enumerate(settings.command)
            if Path(word) not in outputs | self._copies.keys() and os.path.isfile(base / word)  # noqa: PTH113
        }
        self._programs = {k: path for k, path in named.items() if k == 0 or _is_program(path)}
        self.left_behind = [
            settings.command[k]
            for k in named.keys() - self._programs.keys()
            if not Path(settings.command[k]).is_absolute()
        ]
        originals = [*self._copies.values(), *self._programs.values()]
        self._digests = {path: _digest(path) for path in originals}
        self._texts = {
            name: Template(path.read_bytes().decode(**_BYTES), str(path))
            for name, path in self._templates.items()
        }
        self._command = [Template(word, "command") for word in settings.command]
        self._environment = {k: Template(v, "environment") for k, v in settings.environment.items()}
        self._fillable = [*self._command, *self._environment.values(), *self._texts.values()]
        self.names = set().union(*(template.names for template in self._fillable))

    def identity(self) -> list[Any]:
        """What decides a run's answer, with contents in place of paths."""
        self._check_unchanged(self._digests)
        programs = {position: [self._digests[path]] for position, path in self._programs.items()}
        return [
            [programs.get(position, word.text) for position, word in enumerate(self._command)],
            {str(name): self._digests[path] for name, path in self._files.items()},
            {str(name): self._digests[path] for name, path in self._templates.items()},
            {name: value.text for name, value in self._environment.items()},
            str(self._stdin),
        ]

    def check_names(self, names: Collection[str]) -> None:
        """Refuse a placeholder with no value, and a value with no placeholder."""
        if SEED in names:
            raise InputError(f"{SEED!r} is the name of each run's own seed. Rename the other.")
        for template in self._fillable:
            template.check([*names, SEED])
        if unused := [name for name in names if name not in self.names | self._unused]:
            raise InputError(
                f"The program never receives {unused[0]!r}, so it could have no effect. Write "
                f"{{{{ {unused[0]} }}}} in the command or in a file listed under `templates`, or "
                "list it under `unused` if that is meant."
            )

    def check_command(self) -> None:
        first = self._command[0]
        if Path(first.text) in self._copies or first.names:
            return
        if 0 in self._programs:
            if not os.access(self._programs[0], os.X_OK):
                raise InputError(
                    f"{self._programs[0]}: is not executable. Put its interpreter before it in "
                    "the command, or use chmod +x."
                )
        elif "/" in first.text or not shutil.which(first.text, path=self._search_path()):
            raise InputError(
                f"The command {first.text!r} is not an executable file in {self._base} or on the "
                "PATH. Build or install it, or give its path."
            )

    def write(self, values: Mapping[str, Any], folder: Path) -> tuple[list[str], dict[str, str]]:
        """Fill a run's folder. Returns its command, and what to add to its environment."""
        self._check_unchanged([*self._files.values(), *self._programs.values()])
        for name in self._folders:
            (folder / name).mkdir(parents=True, exist_ok=True)
        first = Path(self._command[0].text)
        for name, original in self._copies.items():
            if name in self._texts:
                (folder / name).write_bytes(self._texts[name].fill(values).encode(**_BYTES))
            else:
                shutil.copyfile(original, folder / name)
            if name == first or os.access(original, os.X_OK):
                (folder / name).chmod(stat.S_IRWXU)
        programs = self._programs | ({0: folder / first} if first in self._copies else {})
        command = []
        for position, word in enumerate(self._command):
            command += [str(programs[position])] if position in programs else word.arguments(values)
        return command, {name: value.fill(values) for name, value in self._environment.items()}

    def _search_path(self) -> str | None:
        return self._environment["PATH"].text if "PATH" in self._environment else None

    def _listed(self, placed: Mapping[str, Path]) -> dict[Path, Path]:
        """Each file's original by its name in a run's folder, with folders opened."""
        found = {}
        for name, given in placed.items():
            if not (original := self._base / given).exists():
                near = suggestion(original.name, [p.name for p in original.parent.glob("*")])
                raise InputError(f"{original}: does not exist. {near}Check the path.")
            if not original.is_dir():
                found[Path(name)] = original
            for parent, folders, files in os.walk(original, followlinks=True):
                folders[:] = [f for f in folders if not _is_by_product(Path(parent, f))]
                inside = name / Path(parent).relative_to(original)
                self._folders.add(inside)
                found |= {inside / file: Path(parent, file) for file in files}
        self._folders |= {name.parent for name in found}
        return found

    def _check_unchanged(self, paths: Iterable[Path]) -> None:
        for path in paths:
            if _digest(path) != self._digests[path]:
                raise InputError(
                    f"{path}: has changed since the program was set up, so its runs would not be "
                    "of one model. Restore it and resume, or start the study again."
                )


def _is_by_product(folder: Path) -> bool:
    is_run = (folder / MANIFEST).exists() and (folder / STATUS).exists()
    return is_run or folder.name in (".git", "__pycache__")


def _is_program(path: Path) -> bool:
    """Judged by name and contents, since on some file systems every file is executable."""
    if path.suffix.lower() in _SCRIPTS:
        return True
    with suppress(OSError), path.open("rb") as file:
        return file.read(4).startswith(_EXECUTABLE)
    return False


def _digest(path: Path) -> str:
    try:
        facts = path.stat()
        return _hash(path, facts.st_size, facts.st_mtime_ns)
    except OSError as error:
        raise InputError(
            f"{path}: cannot be read ({error.strerror}). Every worker needs it at this path."
        ) from None


@functools.cache
def _hash(path: Path, size: int, modified: int) -> str:
    """The size and the time of the last change only key the cache."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
