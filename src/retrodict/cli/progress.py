"""Progress on standard error: a bar in a terminal, and plain lines in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import typer
from rich import progress
from rich.console import Console

_LOG_LINES = 20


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
