"""Progress on standard error: a bar in a terminal, and plain lines in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import typer
from rich import progress
from rich.console import Console
from rich.live import Live
from rich.text import Text

from retrodict.runtime.status import QueueStatus, Status

_LOG_LINES = 20
_SHORTEST_GAP, _LONGEST_GAP = 10.0, 600.0  # s


@contextmanager
def progress_display(unit: str, notice: str) -> Iterator[Callable[[int, int], None]]:
    """A callback for the finished and total counts.

    Nothing shows until its first call, so a refusal of the input stands alone. `notice` comes
    first, if there is work to do.
    """
    console = Console(stderr=True)
    with ExitStack() as stack:
        show = None

        def update(done: int, total: int) -> None:
            nonlocal show
            if show is None:
                if done:
                    typer.echo(f"Resuming: {done} of {total} {unit} are already done.", err=True)
                if done < total:
                    typer.echo(notice, err=True)
                display = _bar if console.is_interactive else _lines
                show = stack.enter_context(display(console, unit, done, total))
            show(done)

        yield update


@contextmanager
def status_display() -> Iterator[Callable[[Status | QueueStatus], None]]:
    """A callback for a run's status. A log gets each new stage, and ever fewer lines between."""
    console = Console(stderr=True)
    if console.is_interactive:
        with Live(console=console, auto_refresh=False, transient=True) as live:
            yield lambda status: live.update(Text(status.describe()), refresh=True)
        return
    stage, shown, ended = "", 0.0, False

    def log(status: Status | QueueStatus) -> None:
        nonlocal stage, shown, ended
        gap = min(max(shown / 4, _SHORTEST_GAP), _LONGEST_GAP) if status.stage == stage else 1.0
        has_work = status.evaluations if isinstance(status, Status) else status.total
        is_last = status.state != "running" and has_work > 0
        if not ended and (is_last or status.elapsed - shown >= gap):
            stage, shown, ended = status.stage, status.elapsed, is_last
            console.out(status.describe(), highlight=False)

    yield log


@contextmanager
def _bar(console: Console, unit: str, done: int, total: int) -> Iterator[Callable[[int], None]]:
    columns = (
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        unit,
        progress.TimeElapsedColumn(),
        "elapsed,",
        progress.TimeRemainingColumn(),
        "left",
    )
    with progress.Progress(
        *columns, console=console, refresh_per_second=2, speed_estimate_period=600
    ) as bar:
        task = bar.add_task("", completed=done, total=total)
        yield lambda done: bar.update(task, completed=done)


@contextmanager
def _lines(console: Console, unit: str, done: int, total: int) -> Iterator[Callable[[int], None]]:
    start, shown = time.monotonic(), done

    def show(done: int) -> None:
        nonlocal shown
        if _LOG_LINES * done // total > _LOG_LINES * shown // total:
            shown, seconds = done, time.monotonic() - start
            console.out(f"{done} of {total} {unit} after {seconds:.0f} s", highlight=False)

    yield show
