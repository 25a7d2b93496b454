"""The commands that reconstruct a folder of shots, and ask questions of the result."""

from pathlib import Path
from typing import Annotated

import typer

from retrodict import plasma
from retrodict.cli.outcome import FAILED, conclude, failures_explained
from retrodict.cli.plasma_options import Ess, Machine, Out, Quick, Seed, Workers, workers_from
from retrodict.errors import InputError

Settings = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A CSV table of each shot's settings, to join.")
]


def campaign(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="The folder of shots.")],
    out: Out,
    machine: Machine = None,
    settings: Settings = None,
    seed: Seed = 0,
    workers: Workers = None,
    ess: Ess = None,
    quick: Quick = False,
    summaries_only: Annotated[
        bool, typer.Option("--summaries-only", help="Drop each shot's draws once it is reported.")
    ] = False,
    reports: Annotated[bool, typer.Option(help="Write a page for each shot, and an index.")] = True,
    watch: Annotated[
        bool, typer.Option("--watch", help="Also take shots as they arrive, until interrupted.")
    ] = False,
) -> None:
    """Reconstruct and catalogue every shot in a folder. Running again resumes.

    A shot put in FOLDER/urgent goes ahead of the others, also while the campaign runs.
    """
    from retrodict.cli.progress import status_display

    resume = f"Interrupted. Run the same command to resume from the finished blocks in {out}."
    with failures_explained(resume):
        with status_display() as progress:
            found = plasma.campaign(
                folder,
                machine=machine,
                out=out,
                seed=seed,
                ess=ess,
                workers=workers_from(workers),
                quick=quick,
                summaries_only=summaries_only,
                reports=reports,
                settings=settings,
                watch=watch,
                progress=progress,
            )
        failed = (found.shots["state"] == "failed").any()
        conclude(found, out / "index.html" if reports else None, FAILED if failed else None)


def catalogue(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A campaign's run folder.")],
    mode: Annotated[
        int | None, typer.Option(metavar="N", help="List the shots that had this mode.")
    ] = None,
    above: Annotated[
        float, typer.Option(metavar="A", help="The amplitude that the mode must pass.")
    ] = 0.0,
    like: Annotated[
        str | None, typer.Option(metavar="SHOT", help="List the shots most like this one.")
    ] = None,
    settings: Settings = None,
) -> None:
    """Print a campaign's shots as CSV: all, those with a mode, or those like a given one."""
    from retrodict.runtime.folder import read_manifest

    with failures_explained():
        if (mode is None and above) or (mode is not None and like is not None):
            raise InputError("Give --mode, with or without --above; or --like; or neither.")
        read_manifest(folder)  # A wrong path need not wait for pandas.
        from retrodict.results.sheets import csv_text

        found = plasma.load_catalogue(folder)
        found = found if settings is None else found.joined(settings)
        if mode is not None:
            table = found.with_mode(mode, above)
        else:
            table = found.shots if like is None else found.like(like)
        typer.echo(found.summary(), err=True)
        typer.echo(csv_text(table), nl=False)
