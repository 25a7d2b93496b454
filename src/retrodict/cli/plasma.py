"""The plasma debugger's commands."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from retrodict import plasma
from retrodict.cli.outcome import conclude, failures_explained

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    help="Reconstruct a plasma from what its instruments read.",
)

Seed = Annotated[int, typer.Option(metavar="N", help="Fixes the random numbers.")]


@app.command()
def simulate(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write in.")],
    seed: Seed = 0,
    times: Annotated[int, typer.Option(metavar="N", help="The number of samples.")] = 200,
    machine: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A machine file; by default, a C-2W-like machine."),
    ] = None,
) -> None:
    """Write a synthetic shot: machine.toml, shot.csv and truth.csv."""
    from retrodict.plasma import synthetic

    with failures_explained():
        text = synthetic.preset() if machine is None else _machine_text(machine)
        synthetic.simulate(out, machine=text, times=times, seed=seed)
    arguments = out / "shot.csv", "--machine", out / "machine.toml", "--out", out / "run"
    typer.echo(f"Wrote machine.toml, shot.csv and truth.csv in {out}. To reconstruct the shot:")
    typer.echo(f"retrodict plasma reconstruct {shlex.join(map(str, arguments))}")


@app.command()
def reconstruct(
    shot: Annotated[Path, typer.Argument(metavar="SHOT", help="The shot's CSV file.")],
    machine: Annotated[Path, typer.Option(metavar="FILE", help="The machine's TOML file.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The run folder.")],
    seed: Seed = 0,
    workers: Annotated[
        int | None, typer.Option(metavar="N", help="Threads; by default, one for each core.")
    ] = None,
    ess: Annotated[
        int, typer.Option(metavar="N", help="The effective sample size to reach at every time.")
    ] = 500,
) -> None:
    """Reconstruct a shot and write its report. Running again resumes."""
    from retrodict.cli.progress import progress_display

    notice = "Sampling. The first window is the slowest, because it includes compilation."
    with failures_explained("Interrupted. Run the same command to resume from the finished times."):
        with progress_display("times", notice) as progress:
            rec = plasma.reconstruct(
                shot,
                machine=machine,
                out=out,
                seed=seed,
                ess=ess,
                workers=workers,
                progress=progress,
            )
        conclude(rec, out / "report.html")


def _machine_text(path: Path) -> str:
    """The file's text, checked here so that a fault is reported under the file's own name."""
    from retrodict.files.text import open_text
    from retrodict.plasma.machine import MAX_BYTES, parse_machine

    with open_text(path, "machine file", MAX_BYTES) as file:
        text = file.read()
    parse_machine(text, source=str(path))
    return text
