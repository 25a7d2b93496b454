"""The top-level options and commands."""

import os
import warnings
from pathlib import Path
from typing import Annotated

import platformdirs
import typer

from retrodict.cli import plasma
from retrodict.cli.outcome import conclude, failures_explained

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    epilog="Exit status: 0 converged, 2 bad input, 3 not converged, 1 anything else.",
)
app.add_typer(plasma.app, name="plasma")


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
    _keep_compiled_code()


@app.command()
def report(folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run folder.")]) -> None:
    """Summarise a run. For a plasma run, finished or not, also rewrite report.html."""
    from retrodict.runtime.folder import atomic, read_manifest

    with failures_explained():
        if read_manifest(folder)["kind"] == "plasma":
            from retrodict.plasma.reconstruction import load as load_plasma
            from retrodict.report.plasma import write_report

            rec, page = load_plasma(folder), folder / "report.html"
            with atomic(page) as temporary:
                write_report(rec, temporary)
            conclude(rec, page)
        else:
            from retrodict.results.result import load

            conclude(load(folder))


def _keep_compiled_code() -> None:
    """Turn on JAX's cache on disk. JAX reads these variables when it is imported."""
    cache = platformdirs.user_cache_path("retrodict") / "jax"
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache))
    # JAX keeps only what took a second to compile, but a run compiles many shorter functions.
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    # Without a usable cache JAX compiles as usual, and would warn of it for every function.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
