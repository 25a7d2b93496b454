"""The command that tests the debugger on synthetic plasmas."""

from pathlib import Path
from typing import Annotated

import typer

from retrodict import plasma
from retrodict.cli.outcome import FAILED, failures_explained
from retrodict.cli.plasma_options import Ess, Out, Quick, Seed, Workers, workers_from


def scorecard(
    out: Out,
    machine: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A machine file; by default, a C-2W-like machine."),
    ] = None,
    shots: Annotated[
        int, typer.Option(metavar="N", help="The shots with modes. Six times as many are run.")
    ] = 100,
    rate: Annotated[float, typer.Option(metavar="HZ", help="The sampling rate.")] = 5e5,
    peak: Annotated[
        float | None,
        typer.Option(
            metavar="X", help="The typical peak density; by default, it suits the machine."
        ),
    ] = None,
    probe_gain: Annotated[
        float | None,
        typer.Option(metavar="T", help="The probes' field for a mode of amplitude 1."),
    ] = None,
    simulation: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE", help="A gridded plasma to judge too, as npz. May be repeated."
        ),
    ] = None,
    seed: Seed = 0,
    workers: Workers = None,
    ess: Ess = 500,
    quick: Quick = False,
) -> None:
    """Find what a machine can see, by reconstructing synthetic plasmas. Running again resumes.

    A missed target and a shot that does not converge are findings, so the exit status is 0.
    """
    from retrodict.cli.progress import status_display
    from retrodict.plasma.machine import read_machine

    resume = f"Interrupted. Run the same command to resume from the finished shots in {out}."
    with failures_explained(resume), status_display() as progress:
        if machine is not None:
            read_machine(machine)  # A mistake in it need not wait for the scorecard's imports.
        card = plasma.scorecard(
            machine,
            out=out,
            shots=shots,
            rate=rate,
            peak=peak,
            probe_gain=probe_gain,
            plasmas={str(path): plasma.Plasma.from_file(path) for path in simulation or ()},
            seed=seed,
            ess=ess,
            quick=quick,
            workers=workers_from(workers),
            progress=progress,
        )
    typer.echo(f"{card.summary()}\nReport: {out / 'report.html'}")
    if card.failed:
        raise typer.Exit(FAILED)
