"""An external program as a model."""

import copy
import errno
import os
import re
import shutil
import signal
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np

from retrodict.errors import InputError
from retrodict.files.schema import validated
from retrodict.runtime.folder import fingerprint
from retrodict.runtime.job import Folder
from retrodict.runtime.model import ModelFailure
from retrodict.runtime.outage import Outage
from retrodict.runtime.program_inputs import Inputs
from retrodict.runtime.program_output import read_output
from retrodict.runtime.program_process import STDERR, STDOUT, Launch, tail
from retrodict.runtime.program_scratch import Scratch
from retrodict.runtime.program_settings import Settings
from retrodict.runtime.program_templates import SEED
from retrodict.runtime.shipping import environment as thread_limits

Paths: TypeAlias = Folder | Sequence[Folder] | Mapping[str, Folder]

_LARGEST_SEED = 900_000_000  # The most that Marsaglia's generator takes, as in LAMMPS.
_LAUNCHER = re.compile(r"\b(mpirun|mpiexec|srun|aprun|jsrun)\b")
_FULL_BYTES = 1_000_000


class Program:
    """A command that is run once for each point, in a folder of its own and without a shell.

    `{{ name }}` in the command, the environment and the templates becomes the value of that
    parameter or condition. `{{ seed }}` becomes the run's seed, and makes the model stochastic.

    Parameters
    ----------
    command
        The program and its arguments. Those that name an executable or a script are found from
        `base`.
    templates, files
        Files or folders to copy, with and without filling in. A dict gives each copy's name.
    output
        A file's name, or a dict of `file` (standard output if absent) and one of `column`, `key`
        and `pattern`, with `variance_column` or `variance_key`; or such a dict for each group.
    timeout
        Seconds, or a text such as "20 min". A run that takes longer has failed.
    resources
        The `cores`, `gpus` and `nodes` of one run. A run on several nodes is a SLURM job, and
        `sbatch` holds further options for it.
    version
        A label to change when something that the files do not show has changed.
    stdin
        One of the templates or files, to be the program's standard input.
    environment
        Variables to add to the program's environment.
    unused
        Parameters or conditions that are meant to have no placeholder.
    scratch
        Where to make the runs' folders; by default in the run folder.
    keep_failed
        How many failed runs keep their folders.
    base
        The folder from which relative paths are found; by default the current one.
    """

    checked_first = True

    def __init__(
        self,
        command: Sequence[Folder | float],
        *,
        templates: Paths | None = None,
        files: Paths | None = None,
        output: Folder | Mapping[str, Any] | None = None,
        timeout: float | str | None = None,
        resources: Mapping[str, int] | None = None,
        version: str | int | None = None,
        stdin: Folder | None = None,
        environment: Mapping[str, str | float] | None = None,
        sbatch: Sequence[str] | None = None,
        unused: Sequence[str] | None = None,
        scratch: Folder | None = None,
        keep_failed: int | None = None,
        base: Folder = ".",
    ) -> None:
        given = {k: v for k, v in locals().items() if k in Settings.model_fields and v is not None}
        self._settings = settings = validated(Settings, given, "Program")
        home = Path(base).absolute()
        self._inputs = Inputs(settings, home)
        place = None if settings.scratch is None else home / settings.scratch
        self._scratch = Scratch(place, settings.keep_failed)
        self.stochastic = SEED in self._inputs.names
        self.resources = settings.resources.model_dump()
        self.timeout = settings.timeout  # Not in the fingerprint, yet stored failures depend on it.

    def __repr__(self) -> str:
        return f"Program({list(self._settings.command)})"

    def fingerprint(self) -> str:
        """A hash of what decides a run's answer. Paths, limits and resources do not count."""
        output = self._settings.model_dump(mode="json", exclude_defaults=True).get("output")
        return fingerprint(self._inputs.identity(), output, self._settings.version)

    def prepare(self, names: list[str], folder: Path | None) -> Self:
        """Check the program against the names that it will be given, and settle in `folder`."""
        self._inputs.check_names(names)
        self._inputs.check_command()
        if self._settings.resources.nodes > 1 and not shutil.which("sbatch"):
            raise InputError(
                "A run on several nodes is a SLURM job, but sbatch is not on the PATH. Start the "
                "study on the cluster, or ask for one node."
            )
        prepared = copy.copy(self)
        if folder is not None:
            own = folder.absolute() / "scratch"
            shutil.rmtree(own, ignore_errors=True)
            place = self._scratch.place or own
            prepared._scratch = replace(self._scratch, place=place, failed=own.with_name("failed"))
            prepared._scratch.make_room()
        elif self._settings.resources.nodes > 1:  # Other nodes cannot see our temporary folder.
            prepared._scratch = replace(self._scratch, place=self._scratch.place or Path.cwd())
        return prepared

    def __call__(self, p: Mapping[str, Any], rng: np.random.Generator | None = None) -> Any:
        """Make one run. Raises ModelFailure, with the end of its logs, if it fails."""
        self._inputs.check_names(p)
        if self.stochastic:
            seed = np.random.default_rng(rng).integers(1, _LARGEST_SEED, endpoint=True)
            p = {**p, SEED: seed}
        try:
            with self._scratch.folder() as folder:
                try:
                    self._run(p, folder)
                    return read_output(self._settings.output, folder)
                except ModelFailure as failure:
                    raise ModelFailure(self._account(str(failure), folder)) from None
        except OSError as error:
            cause = f"The program could not be run: {error}."
            if error.errno in (errno.ENOEXEC, errno.ENOENT):
                raise InputError(
                    f"{cause} Check that it is built for the workers' machines, or that a script "
                    "starts with a #! line and has Unix line endings."
                ) from error
            raise Outage(f"{cause} Mend that and resume.") from error

    def _run(self, values: Mapping[str, Any], folder: Path) -> None:
        settings = self._settings
        command, variables = self._inputs.write(values, folder)
        # Under a launcher, the cores go to ranks of one thread each.
        launched = settings.resources.nodes > 1 or any(map(_LAUNCHER.search, settings.command))
        variables = thread_limits(1 if launched else settings.resources.cores) | variables
        launch = Launch(command, variables, folder, settings.stdin, settings.timeout)
        if settings.resources.nodes > 1:
            status = launch.queued(settings.resources, settings.sbatch)
        else:
            status = launch.here()
        if status is None:
            raise ModelFailure(f"was stopped at its time-out of {settings.timeout:g} s.")
        if status < 0:
            raise ModelFailure(f"was ended by signal {-status} ({signal.strsignal(-status)}).")
        if status:
            raise ModelFailure(f"ended with exit status {status}.")

    def _account(self, cause: str, folder: Path) -> str:
        """The whole story of a failed run, unless a full disk may be to blame."""
        if shutil.disk_usage(folder).free < _FULL_BYTES:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder))
        lines = [f"The program {cause}"]
        for log in (STDERR, STDOUT):
            if end := tail(folder / log):
                lines += [f"The end of {log}:", *(f"  {line}" for line in end.splitlines())]
        for name in self._inputs.left_behind:
            lines.append(f"If it reads {name}, add that to `files`: a run has only those.")
        if kept := self._scratch.save(folder):
            return "\n".join([*lines, f"Its files are in {kept}"])
        return "\n".join(
            [*lines, f"Its files are gone, since keep_failed is {self._scratch.keep}."]
        )
