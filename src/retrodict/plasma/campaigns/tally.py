"""The sampling step that a reconstruction and a campaign share, and their count of progress."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Self

from retrodict.plasma.campaigns.recipe import Plan, Recipe
from retrodict.runtime.errands import Failure, Queue, Step
from retrodict.runtime.status import QueueStatus


@dataclass
class Tally:
    """The counts behind a status. As a context manager, it notes how the run ends.

    Attributes
    ----------
    queued, blocks : the blocks that this process has queued, and those of them that have ended.
    unread : a guess at the blocks of the shots that have yet to be read.
    """

    unit: str
    state: str = "running"
    stage: str = ""
    done: int = 0
    failures: int = 0
    total: int = 0
    queued: int = 0
    blocks: int = 0
    unread: float = 0.0
    _start: float = field(default_factory=time.monotonic)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self.state, self.stage = "stopped" if kind else "finished", ""

    def status(self, queue: Queue) -> QueueStatus:
        workers, left = queue.dispatcher, self.queued - self.blocks + self.unread
        seconds = None
        # The first round of blocks includes compilation, and would mislead.
        if self.state == "running" and left and self.blocks > 2 * workers.slots > 0:
            seconds = workers.meter.seconds / self.blocks * left / workers.slots
        counts = self.unit, self.done, self.failures, self.total, self.blocks
        elapsed = time.monotonic() - self._start
        return QueueStatus(
            self.state, self.stage, *counts, workers.slots, workers.busy, elapsed, seconds
        )


def sampling(recipe: Recipe, folder: Path, plan: Plan, each: Callable[[int, bool], object]) -> Step:
    """A job for each missing block. `each` hears of its number of times, and whether it failed."""
    lengths = [plan.lengths[index] for index in plan.blocks]
    jobs = [partial(recipe.sample, folder, *block) for block in plan.blocks.items()]
    return Step(jobs, lambda job, outcome: each(lengths[job], isinstance(outcome, Failure)))


def what_failed(plan: Plan, outcomes: list[Any]) -> Failure | None:
    """One failure for all the blocks of a sampling step that failed."""
    failed = [pair for pair in zip(plan.blocks, outcomes, strict=True) if pair[1] is not None]
    if not failed:
        return None
    index, first = failed[0]
    return Failure(
        f"{len(failed)} of {len(plan.lengths)} blocks could not be sampled. The others are kept, "
        f"and running again tries only these. Block {index}: {first.message}"
    )
