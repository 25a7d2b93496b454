"""Reconstruct a shot into a run folder."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

from retrodict.errors import InputError, check_count
from retrodict.plasma.inputs import read_inputs
from retrodict.runtime.folder import RunFolder, atomic, fingerprint
from retrodict.runtime.pools import machine_cores

if TYPE_CHECKING:
    from retrodict.plasma.cut import Cutter
    from retrodict.plasma.reconstruction import Reconstruction

MAX_ESS = 20_000
Progress = Callable[[int, int], object]


def reconstruct(
    shot: str | os.PathLike[str],
    *,
    machine: str | os.PathLike[str],
    out: str | os.PathLike[str],
    seed: int = 0,
    ess: int = 500,
    workers: int | None = None,
    progress: Progress | None = None,
    start: float | None = None,
    stop: float | None = None,
    hold_out: Sequence[str] = (),
    quick: bool = False,
) -> "Reconstruction":
    """Reconstruct a shot file into the run folder `out`, and write its report there.

    Running again resumes. The result depends on the inputs and the seed, and not on `workers`.

    Parameters
    ----------
    ess
        The effective sample size that every time must reach, and the number of draws stored.
    workers
        Threads; by default one for each core.
    progress
        Called with the numbers of finished times and of all times, as blocks are written.
    """
    workers = machine_cores() if workers is None else workers
    for name, value, least in (("seed", seed, 0), ("ess", ess, 20), ("workers", workers, 1)):
        check_count(name, value, least)
    if ess > MAX_ESS:
        raise InputError(f"ess: received {ess}. Give at most {MAX_ESS}.")
    cutter = read_inputs(shot, machine, start=start, stop=stop, hold_out=hold_out)

    from retrodict.plasma.reconstruction import load, write_index

    data = cutter.shot
    identity = fingerprint(cutter.machine.model_dump(), data.time, data.values, seed, quick)
    with RunFolder(
        out, kind="plasma", fingerprint=identity, settings={"seed": seed, "ess": ess}
    ) as folder:
        write_index(folder.path, cutter)
        _fill(folder.path, cutter, seed, ess, quick, workers, progress or (lambda *_: None))

        from retrodict.report.plasma import write_report

        reconstruction = load(folder.path)
        with atomic(folder.path / "report.html") as temporary:
            write_report(reconstruction, temporary)
    return reconstruction


def _fill(
    folder: Path,
    cutter: "Cutter",
    seed: int,
    ess: int,
    quick: bool,
    workers: int,
    progress: Progress,
) -> None:
    """Sample the blocks that are missing or hold too few draws."""
    from threadpoolctl import threadpool_limits

    from retrodict.plasma import store

    ess = max(ess, store.stored_draws(folder, 0))
    blocks = dict(enumerate(cutter.blocks))
    waiting = [index for index in blocks if store.stored_draws(folder, index) < ess]
    total = len(cutter.shot.time)
    done = total - sum(len(blocks[index]) for index in waiting)
    progress(done, total)

    from retrodict.plasma.block import Block

    def work(index: int) -> list[store.Piece]:
        return Block.of(cutter, index, seed=seed, ess=ess, quick=quick).pieces()

    pool = ThreadPoolExecutor(workers)
    try:
        # The matrices are small, and BLAS threads would only fight the workers for cores.
        with threadpool_limits(1):
            for index, pieces in zip(waiting, pool.map(work, waiting), strict=True):
                store.write_block(folder, index, pieces)
                done += len(blocks[index])
                progress(done, total)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
