"""How a command ends: its last words and its exit status."""

import os
import signal
import threading
import weakref
from _thread import interrupt_main
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn, Protocol

import typer

from retrodict.errors import InputError
from retrodict.runtime.outage import Outage

CONVERGED, FAILED, BAD_INPUT, NOT_CONVERGED = 0, 1, 2, 3


class Stop(KeyboardInterrupt):
    """Ctrl-C, or the SIGTERM that a queue sends at its time limit."""


_unwinding: weakref.WeakSet[Stop] = weakref.WeakSet()
_heard: list[int] = []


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
    heeded = [n for n in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(n) != signal.SIG_IGN]
    previous = {number: signal.signal(number, _stop) for number in heeded}
    _heard.clear()
    try:
        yield
    except (Exception, KeyboardInterrupt) as error:
        # An import, for one, may turn a Stop into an error of its own.
        if _heard or isinstance(error, KeyboardInterrupt):
            typer.echo(interrupted, err=True)
            # An ordinary exit would wait for worker threads, which may be in long compiled calls.
            os._exit(128 + (_heard[0] if _heard else signal.SIGINT))
        if not isinstance(error, InputError | OSError):
            raise
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(FAILED if isinstance(error, Outage | OSError) else BAD_INPUT) from None
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _stop(number: int, _: object) -> None:
    _heard.append(number)
    if number == signal.SIGINT or not _unwinding:  # A second SIGTERM would cut the cleaning short.
        raise _insistent(number)


def _insistent(number: int) -> Stop:
    """A Stop that comes again if it is dropped, as by an import or a model's bare `except:`."""
    _unwinding.add(stop := Stop())
    weakref.finalize(stop, threading.Timer(0.05, interrupt_main, [number]).start).atexit = False
    return stop
