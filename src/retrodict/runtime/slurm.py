"""Workers in SLURM jobs."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from retrodict.errors import InputError, check_count
from retrodict.runtime.pools import Needs, Pool

_MEMORY = r"\d+(\.\d+)? *[MGT](i?B)?"
_WALLTIME = r"(\d+-)?\d+(:\d+){0,2}"


@dataclass(frozen=True, kw_only=True)
class Slurm:
    """A value for `workers`: jobs that are submitted when a run is first needed, and kept up.

    Parameters
    ----------
    jobs, cores, memory, gpus
        How many jobs to keep in the queue, and the size of each, with memory as in "16 GB".
    walltime, queue, account
        Each job's time limit, as in "02:00:00", its partition, and the account to charge.
    directives
        Further options for sbatch, such as "--qos=long".
    setup
        Shell lines that each job runs first, such as "module load openmpi".
    host, interface
        This machine's name or network interface, as the nodes reach it. By default, its host name.
    """

    jobs: int = 1
    cores: int = 1
    memory: str = "4 GB"
    gpus: int = 0
    walltime: str = "01:00:00"
    queue: str | None = None
    account: str | None = None
    directives: Sequence[str] = ()
    setup: Sequence[str] = ()
    host: str | None = None
    interface: str | None = None

    def __post_init__(self) -> None:
        for name, least in {"jobs": 1, "cores": 1, "gpus": 0}.items():
            check_count(f"Slurm({name})", getattr(self, name), least)
        if not (isinstance(self.memory, str) and re.fullmatch(_MEMORY, self.memory, re.I)):
            raise InputError(f'Slurm(memory): received {self.memory!r}. Give one such as "16 GB".')
        if not (isinstance(self.walltime, str) and re.fullmatch(_WALLTIME, self.walltime)):
            raise InputError(
                f'Slurm(walltime): received {self.walltime!r}. Give one such as "02:00:00".'
            )
        for name in ("directives", "setup"):
            if isinstance(getattr(self, name), str):
                raise InputError(f"Slurm({name}): received one string. Give a list of them.")

    def open_pool(self, needs: Needs, folder: Path | None) -> Pool:
        from retrodict.runtime.slurm_pool import SlurmPool

        return SlurmPool(self, needs, folder)
