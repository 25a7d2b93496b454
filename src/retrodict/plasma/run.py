"""Reconstruct a shot into a run folder."""

import os
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from retrodict.plasma.campaigns.crew import open_queue
from retrodict.plasma.campaigns.recipe import Plan, Recipe, draws_for
from retrodict.plasma.campaigns.records import SHOTS
from retrodict.plasma.campaigns.tally import Tally, sampling, what_failed
from retrodict.plasma.inputs import read_inputs
from retrodict.plasma.readers import ShotSource
from retrodict.plasma.readers.recording import MachineSource
from retrodict.runtime.errands import Errand, Queue, Steps
from retrodict.runtime.lease import refuse_if_in_use
from retrodict.runtime.pools import check_workers
from retrodict.runtime.status import Reporter

if TYPE_CHECKING:
    from retrodict.plasma.reconstruction import Reconstruction

Progress = Callable[[int, int], object]

_QUICK_SHARE = 0.25  # Of a sampled block's time, at most, for choosing threads or processes.


def reconstruct(
    shot: ShotSource,
    *,
    machine: MachineSource = None,
    out: str | os.PathLike[str],
    seed: int = 0,
    ess: int | None = None,
    workers: Any = None,
    progress: Progress | None = None,
    start: float | None = None,
    stop: float | None = None,
    hold_out: Sequence[str] = (),
    quick: bool = False,
) -> "Reconstruction":
    """Reconstruct a shot into the run folder `out`, and write its report there.

    Running again resumes. The result depends on the inputs and the seed, and not on `workers`.

    Parameters
    ----------
    shot, machine
        A file, a folder of files or a Dataset, and the machine's file. An IMAS file needs none.
    ess
        The effective sample size that every time must reach, and the number of draws stored:
        by default 500, or 100 for a quick look.
    workers
        A count, by default of this machine's cores; a Dask client or address; an `rd.Slurm`; or
        an executor. Workers on other machines must see `out` at the same path.
    progress
        Called with the numbers of finished times and of all times, as blocks are written.
    start, stop
        The stretch to reconstruct, in s.
    hold_out
        Channels to leave out of the fit, and to predict.
    quick
        Draw from Laplace's approximation, without sampling. The result is labelled approximate.
    """
    recipe = Recipe(seed=seed, ess=draws_for(ess, quick), quick=quick)
    check_workers("reconstruct", workers)
    cutter = read_inputs(shot, machine, start=start, stop=stop, hold_out=hold_out)
    folder = Path(out).resolve()
    if folder.parent.name == SHOTS and folder.exists():  # A running campaign holds its shots.
        refuse_if_in_use(folder.parents[1])
    with recipe.run_folder(Path(out), cutter) as held:
        recipe = replace(recipe, lease=held.lease.file.resolve())
        plan = recipe.plan(folder, cutter)
        blocks = len(plan.blocks) * (_QUICK_SHARE if quick else 1)
        with open_queue(workers, folder, blocks) as queue:
            _complete(queue, recipe, folder, plan, progress or (lambda *_: None))

    from retrodict.plasma.reconstruction import load

    return load(folder)


def _complete(queue: Queue, recipe: Recipe, folder: Path, plan: Plan, progress: Progress) -> None:
    """Sample the missing blocks, and assemble the shot."""
    tally = Tally("time", total=sum(plan.lengths), queued=len(plan.blocks))
    tally.done = tally.total - sum(plan.lengths[index] for index in plan.blocks)

    def count(times: int, failed: bool) -> None:
        tally.blocks += 1
        tally.failures += times * failed
        tally.done += times * (not failed)
        progress(tally.done, tally.total)

    def steps() -> Steps:
        if failure := what_failed(plan, (yield sampling(recipe, folder, plan, count))):
            raise RuntimeError(failure.message)

    with closing(Reporter(partial(tally.status, queue), folder, None)), tally:
        progress(tally.done, tally.total)
        if plan.blocks:
            queue.add(Errand(steps()))
        while queue:
            queue.turn()
        queue.close()
        tally.stage = "assembling"
        recipe.assemble(folder)
