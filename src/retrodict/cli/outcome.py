"""How a command ends: its last words and its exit status."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn, Protocol

import typer

from retrodict.errors import InputError

CONVERGED, FAILED, BAD_INPUT, NOT_CONVERGED, INTERRUPTED = 0, 1, 2, 3, 130


class Outcome(Protocol):
    """A result or a reconstruction."""

    @property
    def converged(self) -> bool: ...

    def summary(self) -> str: ...


def conclude(outcome: Outcome, report: Path | None = None) -> NoReturn:
    """Print the summary and the report's place, and exit with the verdict."""
    typer.echo(outcome.summary())
    if report is not None:
        typer.echo(f"Report: {report}")
    raise typer.Exit(CONVERGED if outcome.converged else NOT_CONVERGED)


@contextmanager
def failures_explained(interrupted: str = "Interrupted.") -> Iterator[None]:
    """Turn the failures that a user can mend into one message. A bug keeps its traceback."""
    try:
        yield
    except (InputError, OSError) as error:
        typer.echo(f"Error: {' '.join(str(error).splitlines())}", err=True)
        raise typer.Exit(BAD_INPUT if isinstance(error, InputError) else FAILED) from None
    except KeyboardInterrupt:
        typer.echo(interrupted, err=True)
        # An ordinary exit would wait for worker threads, which may be in long compiled calls.
        os._exit(INTERRUPTED)
