"""The plasma debugger's commands."""

import re
import shlex
from pathlib import Path
from typing import Annotated

import typer

from retrodict import plasma
from retrodict.cli import campaign, scorecard
from retrodict.cli.outcome import conclude, failures_explained
from retrodict.cli.plasma_options import Ess, Machine, Out, Quick, Seed, Workers, workers_from
from retrodict.errors import InputError

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    help="Reconstruct a plasma from what its instruments read.",
)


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
    shot: Annotated[Path, typer.Argument(metavar="SHOT", help="The shot's file, or its folder.")],
    out: Out,
    machine: Machine = None,
    seed: Seed = 0,
    workers: Workers = None,
    ess: Ess = None,
    start: Annotated[
        str | None, typer.Option("--from", metavar="TIME", help="The first time: 0.002, or 2ms.")
    ] = None,
    stop: Annotated[str | None, typer.Option("--to", metavar="TIME", help="The last time.")] = None,
    hold_out: Annotated[
        list[str] | None,
        typer.Option(metavar="CHANNEL", help="A channel to predict, and not fit. May be repeated."),
    ] = None,
    quick: Quick = False,
) -> None:
    """Reconstruct a shot and write its report. Running again resumes."""
    from retrodict.cli.progress import progress_display

    work = "Fitting" if quick else "Sampling"
    notice = f"{work}. The first window is the slowest, because it includes compilation."
    with failures_explained("Interrupted. Run the same command to resume from the finished times."):
        with progress_display("times", notice) as progress:
            rec = plasma.reconstruct(
                shot,
                machine=machine,
                out=out,
                seed=seed,
                ess=ess,
                workers=workers_from(workers),
                progress=progress,
                start=seconds("--from", start),
                stop=seconds("--to", stop),
                hold_out=hold_out or (),
                quick=quick,
            )
        conclude(rec, out / "report.html")


app.command()(campaign.campaign)
app.command()(campaign.catalogue)
app.command()(scorecard.scorecard)


def seconds(option: str, text: str | None) -> float | None:
    from retrodict.plasma.units import SECONDS, conversion

    if text is None:
        return None
    number = re.sub(r"[^\d.]*$", "", text)
    try:
        return float(number) * conversion(text.removeprefix(number) or "s", SECONDS)
    except ValueError:
        raise InputError(
            f"{option}: received {text!r}. Give a time in seconds, or with ms, us or ns after it."
        ) from None


def _machine_text(path: Path) -> str:
    """The file's text, checked here so that a fault is reported under the file's own name."""
    from retrodict.files.text import open_text
    from retrodict.plasma.machine import MAX_BYTES, parse_machine

    with open_text(path, "machine file", MAX_BYTES) as file:
        text = file.read()
    parse_machine(text, source=str(path))
    return text
