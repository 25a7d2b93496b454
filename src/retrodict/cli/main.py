"""The top-level options and commands."""

import io
import sys
import warnings
from pathlib import Path
from typing import Annotated

import typer

from retrodict.cli import plasma
from retrodict.cli.outcome import conclude, failures_explained
from retrodict.cli.report import report
from retrodict.runtime.compiled import keep_compiled_code

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    epilog="Exit status: 0 converged, 2 bad input, 3 not converged, 1 anything else.",
)
app.add_typer(plasma.app, name="plasma")

RunFolder = Annotated[Path, typer.Argument(metavar="DIR", help="A run folder.")]


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"retrodict {version('retrodict')}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Bayesian inversion: measurements in, plausible causes out, with honest uncertainty."""
    keep_compiled_code()
    if isinstance(sys.stdout, io.TextIOWrapper):  # A log in a narrow encoding has no θ.
        sys.stdout.reconfigure(errors="backslashreplace")
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"


@app.command()
def run(
    study: Annotated[Path, typer.Argument(metavar="STUDY", help="A study.toml or a tmcmc.par.")],
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The run folder; by default in runs/, beside the study."),
    ] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Fixes the random numbers.")] = None,
    workers: Annotated[
        str | None, typer.Option(metavar="N", help="A count, or a Dask scheduler's address.")
    ] = None,
    ess: Annotated[
        float | None, typer.Option(metavar="N", help="The effective sample size to reach.")
    ] = None,
    max_time: Annotated[
        str | None, typer.Option(metavar="TIME", help='When to stop, such as "11 h".')
    ] = None,
    reuse: Annotated[
        list[Path] | None, typer.Option(metavar="DIR", help="A folder to borrow model runs from.")
    ] = None,
    discrepancy: Annotated[
        str | None, typer.Option(metavar="NAME", help="How abc-subsim compares with the data.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Run the model once, and estimate the cost.")
    ] = False,
) -> None:
    """Run a study. Options override its [run] table. Running again resumes."""
    folder = out or study.parent / "runs" / study.stem
    lenders = list(map(str, reuse)) if reuse else None
    given = {"seed": seed, "workers": workers, "ess": ess, "max_time": max_time, "reuse": lenders}
    given["discrepancy"] = discrepancy
    resume = f"Interrupted. Run the same command to resume from the finished runs in {folder}."
    with failures_explained("Interrupted." if dry_run else resume):
        from retrodict.cli import running

        plan = running.read_plan(study, folder, {k: v for k, v in given.items() if v is not None})
        if dry_run:
            from retrodict.cli.dry_run import rehearse

            typer.echo(rehearse(plan))
        else:
            conclude(running.execute(plan, folder))


@app.command()
def status(folder: RunFolder) -> None:
    """Show a run's progress, failures, use of workers and time left."""
    from retrodict.runtime.status import read_status

    with failures_explained():
        typer.echo(read_status(folder).describe())


app.command()(report)
