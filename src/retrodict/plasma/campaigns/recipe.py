"""The three jobs that a shot is made of: reading it, sampling a block, and finishing it.

Workers do all three, on the files themselves, so that no draws pass through the driver. A block's
file appears whole or not at all, and so the blocks on disk are the journal of what is done.
"""

import errno
import pickle
import tempfile
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from retrodict.errors import InputError, check_count
from retrodict.plasma.inputs import read_inputs
from retrodict.report.runs import REPORT
from retrodict.runtime.folder import MANIFEST, RunFolder, fingerprint, read_manifest
from retrodict.runtime.lease import refuse_if_in_use
from retrodict.runtime.outage import Outage

if TYPE_CHECKING:
    from retrodict.plasma.cut import Cutter

MAX_ESS = 20_000
SUPERSEDED = "superseded"

_DISK_FAULTS = errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS
_FINISHING = threading.Lock()  # Finishing is mostly Python, so more at once only take memory.


def draws_for(ess: int | None, quick: bool) -> int:
    """The number of draws that was asked for, or the default."""
    return (100 if quick else 500) if ess is None else ess


@dataclass(frozen=True)
class Plan:
    """What is left to do on a shot.

    Attributes
    ----------
    lengths : the number of times in each block.
    blocks : the pickled work on each missing block, which the driver passes on unopened.
    superseded : where the results of an earlier version of the shot were moved to.
    """

    lengths: list[int]
    blocks: dict[int, bytes]
    superseded: Path | None = None


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The settings of a run, and its jobs. `lease` is the file by which the driver holds it."""

    seed: int
    ess: int
    quick: bool = False
    reports: bool = True
    summaries_only: bool = False
    lease: Path = Path()

    def __post_init__(self) -> None:
        check_count("seed", self.seed, 0)
        check_count("ess", self.ess, 20)
        if self.ess > MAX_ESS:
            raise InputError(f"ess: received {self.ess}. Give at most {MAX_ESS}.")

    @property
    def settings(self) -> dict[str, Any]:
        return {"seed": self.seed, "ess": self.ess, "quick": self.quick}

    def identity(self, cutter: "Cutter") -> str:
        """The fingerprint of all that a shot's blocks depend on, but their number of draws."""
        shot, machine = cutter.shot, cutter.machine.model_dump()
        fixed = cutter.averaged, self.seed, bool(self.quick)
        return fingerprint(machine, shot.time, shot.values, *fixed)

    def run_folder(self, path: Path, cutter: "Cutter") -> RunFolder:
        identity = self.identity(cutter)
        return RunFolder(path, kind="plasma", fingerprint=identity, settings=self.settings)

    def read(self, folder: Path, source: Path, machine: Any) -> Plan:
        """Read a campaign's shot into its folder. Results of other data are moved out first."""
        self._check_held()
        cutter, attic = read_inputs(source, machine), None
        with self._writing():
            folder.mkdir(parents=True, exist_ok=True)
            refuse_if_in_use(folder)
            if (folder / MANIFEST).exists() and (
                read_manifest(folder)["fingerprint"] != self.identity(cutter)
            ):
                attic = _supersede(folder)
            self.run_folder(folder, cutter).claim()
        return replace(self.plan(folder, cutter, summaries_serve=True), superseded=attic)

    def plan(self, folder: Path, cutter: "Cutter", *, summaries_serve: bool = False) -> Plan:
        """List the blocks that are missing or hold too few draws."""
        from retrodict.plasma import load, store
        from retrodict.plasma.block import Block

        with self._writing():
            store.write_index(folder, cutter, approximate=self.quick)
        lengths = [len(times) for times in cutter.blocks]
        if summaries_serve and store.summarised(folder):
            stored = [load(folder).index.sizes["draw"]] * len(lengths)
        else:
            stored = [store.stored_draws(folder, index) for index in range(len(lengths))]
        ess = max(self.ess, *stored)
        blocks = {
            index: pickle.dumps(Block.of(cutter, index, seed=self.seed, ess=ess, quick=self.quick))
            for index, draws in enumerate(stored)
            if draws < ess
        }
        if blocks:
            (folder / REPORT).unlink(missing_ok=True)
        return Plan(lengths, blocks)

    def sample(self, folder: Path, index: int, block: bytes) -> None:
        from retrodict.plasma import devices, store

        self._check_held()
        devices.prepare()
        pieces = pickle.loads(block).pieces()
        with self._writing():
            store.write_block(folder, index, pieces)

    def assemble(self, folder: Path) -> None:
        """Join a shot's blocks, and write its report."""
        from retrodict.plasma import devices, load, store

        devices.prepare()
        with _FINISHING, self._writing():
            store.join(folder)
            # A page that was made from the draws is better than any made after they were dropped.
            if self.reports and not (store.summarised(folder) and (folder / REPORT).exists()):
                from retrodict.report.plasma import leave_report

                leave_report(load(folder))
            if self.summaries_only:
                store.keep_summaries(folder)

    def finish(self, folder: Path) -> dict[str, Any]:
        """Assemble a campaign's shot, and give what the catalogue keeps of it."""
        from retrodict.plasma import load
        from retrodict.plasma.campaigns.findings import findings

        self.assemble(folder)
        return findings(load(folder))

    def publish(self, folder: Path, settings: Any) -> None:
        """Write a campaign's tables and, with reports, its index page."""
        from retrodict.plasma.campaigns.catalogue import publish

        with _FINISHING, self._writing():
            publish(folder, settings, page=self.reports)

    def _check_held(self) -> None:
        """A job that has outlived its driver must not write in what is now another run's folder."""
        if not self.lease.exists():
            raise Outage(
                f"{self.lease.parent}: a worker cannot see this run's folder. Workers read shots "
                "and write results themselves, so give them the same files at the same paths."
            )

    def _writing(self) -> AbstractContextManager[None]:
        self._check_held()
        return disk_faults_explained(self.lease.parent)


@contextmanager
def disk_faults_explained(folder: Path) -> Iterator[None]:
    """A full disk is no fault of a shot's. It would fail every other too, so it stops the run."""
    try:
        yield
    except OSError as error:
        if error.errno not in _DISK_FAULTS:
            raise
        raise Outage(
            f"{folder}: cannot be written to ({error.strerror}). Make room, and run again to "
            "resume from the finished blocks."
        ) from error


def _supersede(folder: Path) -> Path:
    """Move a shot's folder to the campaign's attic, and leave an empty one."""
    attic = folder.parents[1] / SUPERSEDED
    attic.mkdir(exist_ok=True)
    place = folder.replace(tempfile.mkdtemp(prefix=f"{folder.name}-", dir=attic))
    folder.mkdir()
    return place
