"""How a command ends: its last words and its exit status."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn, Protocol

import typer

from retrodict.errors import InputError
from retrodict.runtime.outage import Outage

CONVERGED, FAILED, BAD_INPUT, NOT_CONVERGED = 0, 1, 2, 3


class Terminated(KeyboardInterrupt):
    """SIGTERM, which a queue sends at its time limit, unwinds a run as Ctrl-C does."""


class Outcome(Protocol):
    """A result or a reconstruction."""

    @property
    def converged(self) -> bool: ...

    def summary(self) -> str: ...


def conclude(outcome: Outcome, report: Path | None = None, status: int | None = None) -> NoReturn:
    """Print the summary and the report's place, and exit with `status` or else the verdict."""
    typer.echo(outcome.summary())
    if report is not None:
        typer.echo(f"Report: {report}")
    raise typer.Exit(status or (CONVERGED if outcome.converged else NOT_CONVERGED))


@contextmanager
def failures_explained(interrupted: str = "Interrupted.") -> Iterator[None]:
    """Turn the failures that a user can mend into one message. A bug keeps its traceback."""
    previous = signal.signal(signal.SIGTERM, _terminate)
    try:
        yield
    except (InputError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(FAILED if isinstance(error, Outage | OSError) else BAD_INPUT) from None
    except KeyboardInterrupt as interrupt:
        typer.echo(interrupted, err=True)
        # An ordinary exit would wait for worker threads, which may be in long compiled calls.
        os._exit(128 + (signal.SIGTERM if isinstance(interrupt, Terminated) else signal.SIGINT))
    finally:
        signal.signal(signal.SIGTERM, previous)


def _terminate(*_: object) -> NoReturn:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # A second one would cut the cleaning short.
    raise Terminated
