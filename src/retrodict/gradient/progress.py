"""A gradient run's status, for its caller."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from retrodict.gradient.density import Density
from retrodict.runtime.status import Reporter, Status, duration


class GradientStatus(Status):
    """Its `evaluations` are of the density and its gradient."""

    def describe(self) -> str:
        work = f"{self.evaluations:,} evaluations, {duration(self.elapsed)} elapsed"
        return f"{self.state.capitalize()} ({self.stage}): {work}"


@contextmanager
def watched(density: Density, progress: Callable[[Status], object] | None) -> Iterator[None]:
    """Tell `progress` of the density's work every second, and at the end."""
    start, state, stage = time.monotonic(), "running", "starting"

    def status() -> Status:
        counts = density.evaluations, 0, density.rounds
        return GradientStatus(state, stage, *counts, 1, 1.0, time.monotonic() - start, None)

    def begin(label: str) -> None:
        nonlocal stage
        stage = label.rstrip("-0123456789")
        reporter.check()

    with closing(Reporter(status, None, progress)) as reporter:
        density.announce, ending = begin, "stopped"
        try:
            yield
            ending = "stopped" if density.spent else "finished"
        finally:
            state = ending
