"""Reconstruct a folder of shots."""

import math
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from retrodict.errors import InputError
from retrodict.plasma.campaigns import records
from retrodict.plasma.campaigns.crew import open_queue
from retrodict.plasma.campaigns.inbox import Arrival, Inbox, size_of
from retrodict.plasma.campaigns.machine_file import MachineFile
from retrodict.plasma.campaigns.recipe import Recipe, disk_faults_explained, draws_for
from retrodict.plasma.campaigns.schedule import Schedule
from retrodict.plasma.readers import SUFFIXES
from retrodict.runtime.folder import RunFolder, fingerprint
from retrodict.runtime.pools import check_workers
from retrodict.runtime.status import QueueStatus

if TYPE_CHECKING:
    import pandas as pd

    from retrodict.plasma.campaigns.catalogue import Catalogue

# To guess the work in a shot before it is read: its file's bytes to a block, and the blocks that
# take as long as reading and finishing it.
_BLOCK_BYTES, _SHOT_BLOCKS = 10_000, 6


def campaign(
    folder: str | os.PathLike[str],
    *,
    machine: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str],
    seed: int = 0,
    ess: int | None = None,
    workers: Any = None,
    quick: bool = False,
    summaries_only: bool = False,
    reports: bool = True,
    settings: "str | os.PathLike[str] | pd.DataFrame | None" = None,
    watch: bool = False,
    progress: Callable[[QueueStatus], object] | None = None,
) -> "Catalogue":
    """Reconstruct every shot in `folder` into `out/shots/<name>`, and catalogue them.

    Each shot gets what `reconstruct` gives with the same seed. One that fails is warned of and
    listed, and the rest go on. Shots put in `folder/urgent` go first. Running again resumes.

    Parameters
    ----------
    summaries_only
        Drop each shot's draws once it is reported, and keep quantiles, diagnostics and events.
    reports
        Write each shot's report, and the campaign's `index.html`.
    settings
        A table with a row for each shot, to be joined to the catalogue.
    watch
        Also take shots as they arrive, until interrupted.
    progress
        Called with a status every second, sometimes from another thread, and as each shot ends.
    """
    ess = draws_for(ess, quick)
    recipe = Recipe(seed=seed, ess=ess, quick=quick, reports=reports, summaries_only=summaries_only)
    check_workers("campaign", workers)
    setup = MachineFile(None if machine is None else Path(machine))
    if settings is not None:
        from retrodict.plasma.campaigns.shot_settings import read_settings  # Loads pandas.

        read_settings(settings)
    ignored = [Path(out), *Path(out).resolve().parents]
    if isinstance(settings, str | os.PathLike):
        ignored.append(settings := Path(settings).resolve())
    inbox = Inbox(Path(folder), ignored, version=setup.overrides)
    setup.check(inbox.everything())
    serve(inbox, Path(out), recipe, setup, settings, workers, watch=watch, progress=progress)

    from retrodict.plasma.campaigns.catalogue import load_catalogue

    return load_catalogue(out)


def serve(
    inbox: Inbox,
    out: Path,
    recipe: Recipe,
    machine: MachineFile,
    settings: Any,
    workers: Any,
    *,
    watch: bool = False,
    progress: Callable[[QueueStatus], object] | None = None,
) -> None:
    """Hold the campaign's folder, and do what the recipe says for each shot that needs it."""
    shots = inbox.everything()
    if not (shots or watch):
        raise InputError(
            f"{inbox.folder}: holds no shots. Give a folder of files that end in "
            f"{', '.join(sorted(SUFFIXES))}, or of sub-folders with one shot each."
        )
    identity = fingerprint(machine.fixed, recipe.seed, bool(recipe.quick))
    held = RunFolder(out, kind="campaign", fingerprint=identity, settings=recipe.settings)
    with held, disk_faults_explained(out):
        out, recipe = out.resolve(), replace(recipe, lease=held.lease.file.resolve())
        _forget_withdrawn(out, shots)
        schedule = Schedule(inbox, out, recipe, machine.copied_to(out), settings)
        left = (shot for shot in shots if not schedule.is_done(shot))
        blocks = sum(_SHOT_BLOCKS + size_of(shot) / _BLOCK_BYTES for shot in left)
        try:
            with open_queue(workers, out, math.inf if watch else blocks) as queue:
                # A watched folder may be in mid-write, so its shots must first be seen to settle.
                schedule.run(queue, [] if watch else shots, watch=watch, progress=progress)
        finally:
            if not any(out.glob(f"{records.SHOTS}/*")):  # The machine file may need mending.
                held.disown()
        recipe.publish(out, settings)


def _forget_withdrawn(out: Path, shots: list[Arrival]) -> None:
    """Drop unfinished shots whose files have gone. Finished ones stay in the catalogue."""
    for name in set(records.recorded(out)) - {shot.name for shot in shots}:
        if records.read_record(out, name).state != records.DONE:
            records.record_path(out, name).unlink()
