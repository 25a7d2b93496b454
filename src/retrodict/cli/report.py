"""The command that rewrites a run's report."""

from pathlib import Path
from typing import Annotated, NoReturn

import typer

from retrodict.cli.outcome import conclude, failures_explained
from retrodict.cli.plasma import seconds
from retrodict.errors import InputError


def report(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run folder.")],
    movie: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also save a plasma as a .gif or an .mp4.")
    ] = None,
    start: Annotated[
        str | None,
        typer.Option("--from", metavar="TIME", help="A plasma's first time, for stretch.html."),
    ] = None,
    stop: Annotated[str | None, typer.Option("--to", metavar="TIME", help="Its last time.")] = None,
) -> None:
    """Summarise a run, and rewrite its report.html. A plasma run need not be finished."""
    from retrodict.runtime.folder import read_manifest

    with failures_explained():
        kind = read_manifest(folder)["kind"]
        if kind == "plasma":
            _plasma(folder, movie, slice(seconds("--from", start), seconds("--to", stop)))
        if movie or start or stop:
            raise InputError(
                f"{folder}: holds a {kind!r} run, and --movie, --from and --to are for one plasma "
                "shot. Leave them out, or give a shot's run folder."
            )
        if kind == "campaign":
            from retrodict.plasma.campaigns.catalogue import INDEX, publish

            conclude(publish(folder), folder / INDEX)
        if kind == "scorecard":
            from retrodict.plasma import Scorecard

            card = Scorecard.read(folder)
            typer.echo(f"{card.summary()}\nReport: {card.publish()}")
            return
        _answer(folder)


def _answer(folder: Path) -> NoReturn:
    from retrodict.cli.results import stored
    from retrodict.report.runs import REPORT, folder_report

    outcome = stored(folder)
    try:
        folder_report(folder).write(folder / REPORT)
        typer.echo(f"Wrote {REPORT} in {folder}.", err=True)
    except OSError as error:  # A colleague's folder may be read, and not written.
        typer.echo(f"Warning: {folder / REPORT} was not rewritten: {error.strerror}.", err=True)
    conclude(outcome)


def _plasma(folder: Path, movie: Path | None, times: slice) -> NoReturn:
    from retrodict import plasma
    from retrodict.report import save_movie
    from retrodict.report.plasma import write_report
    from retrodict.report.runs import REPORT

    rec = plasma.load(folder).sel(time=times)
    page = folder / (REPORT if times == slice(None) else "stretch.html")
    if page.name == REPORT and page.exists() and not rec.has_draws:
        page = folder / "summaries.html"  # The other may hold all that is left of the draws.
    if movie:
        save_movie(rec, movie)
        typer.echo(f"Wrote {movie}.", err=True)
    write_report(rec, page)
    conclude(rec, page)
