"""What every kind of run is told: its seed, folder, workers and limits."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from retrodict.errors import MAX_POINTS, check_count, check_positive

Folder: TypeAlias = str | os.PathLike[str]


@dataclass(frozen=True, kw_only=True)
class Job:
    """The arguments that the public functions share, checked once.

    Parameters
    ----------
    caller
        The public function's name, for messages.
    batch
        The points proposed in each round, or None for the method's default.
    reuse
        Run folders whose model runs may be borrowed.
    progress
        Called with each new status.
    """

    caller: str
    seed: int = 0
    out: Folder | None = None
    workers: Any = None
    batch: int | None = None
    reuse: Folder | list[Folder] | None = None
    max_evaluations: float = math.inf
    max_time: float = math.inf
    progress: Callable[[Any], None] | None = None

    def __post_init__(self) -> None:
        check_count(f"{self.caller}(seed)", self.seed, 0)
        if self.batch is not None:
            check_count(f"{self.caller}(batch)", self.batch, 1, MAX_POINTS)
        check_positive(f"{self.caller}(max_evaluations)", self.max_evaluations)
        check_positive(f"{self.caller}(max_time)", self.max_time)
