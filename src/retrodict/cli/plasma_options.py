"""The options that the plasma commands share."""

from pathlib import Path
from typing import Annotated

import typer

Seed = Annotated[int, typer.Option(metavar="N", help="Fixes the random numbers.")]
Out = Annotated[Path, typer.Option(metavar="DIR", help="The run folder.")]
Machine = Annotated[
    Path | None, typer.Option(metavar="FILE", help="The machine's TOML file. IMAS files need none.")
]
Workers = Annotated[
    str | None,
    typer.Option(
        metavar="N", help="A count, or a Dask scheduler's address; by default, all cores."
    ),
]
Ess = Annotated[
    int | None,
    typer.Option(metavar="N", help="The effective sample size: 500, or 100 draws with --quick."),
]
Quick = Annotated[
    bool, typer.Option("--quick", help="An approximate first look, without sampling.")
]


def workers_from(text: str | None) -> int | str | None:
    return int(text) if text and text.removeprefix("-").isdecimal() else text
