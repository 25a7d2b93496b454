"""An unchanged Pi4U folder as a study, with Pi4U's output files."""

import io
import itertools
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import typer

import retrodict as rd
from retrodict.cli.methods import Plan, sampling
from retrodict.cli.pi4u_files import Settings, read_prior
from retrodict.cli.study_file import Run
from retrodict.errors import MAX_POINTS, InputError
from retrodict.runtime.folder import write_text

_SEED_FILE = "seed.txt"
_SCRIPT = 'printf "%s\\n" "$@" >params.txt && exec sh ./doall.sh'
_LAST_NUMBER = r"(\S+)\s*\Z"
_OUTPUTS = ("curgen_db_[0-9]*.txt", "final.txt", "fitness.txt", "log_evidence.txt")


def read_plan(path: Path, folder: Path, options: dict[str, Any]) -> Plan:
    if "discrepancy" in options:
        raise InputError(f"{path}: runs TMCMC, which takes no --discrepancy. Leave it out.")
    settings = Settings(path)
    method = _method(settings)  # Before the priors, some of which import SciPy.
    prior = read_prior(settings)
    if not (path.parent / "model" / "doall.sh").is_file():
        raise InputError(
            f"{path.parent / 'model' / 'doall.sh'}: does not exist. It is the script that reads "
            "params.txt and writes loglike.txt."
        )
    program = rd.Program(
        ["sh", "-c", _SCRIPT, "sh", *(f"{{{{ {name} }}}}" for name in prior)],
        files={".": "model"},
        output={"file": "loglike.txt", "pattern": _LAST_NUMBER},
        base=path.parent,
    )
    # Pi4U ends with the stage that reaches the posterior, and draws no more.
    run = Run(seed=settings.get("seed", "0").whole(0) or _clock(folder), ess=1).overridden(options)
    if settings.ignored:
        typer.echo(f"Ignored in {path}: {', '.join(settings.ignored)}.", err=True)
    plan = sampling(rd.Problem(prior, log_likelihood=program), method, run)
    write = partial(_write_outputs, plan.problem, path.parent)
    return replace(plan, afterwards=write, records={_SEED_FILE: f"{run.seed}\n"})


def _method(settings: Settings) -> Any:
    population, stages = settings.get("PopSize", "1024"), settings.get("MaxStages", "20")
    tolerance = settings.get("TolCOV", "1")
    method = partial(
        rd.TMCMC, population=population.whole(16, MAX_POINTS), max_stages=stages.whole(1)
    )
    return tolerance.make(lambda variation: method(variation=variation), *tolerance.numbers(1))


def _clock(folder: Path) -> int:
    """A seed from the clock, unless the run has begun with one."""
    file = folder / _SEED_FILE
    return int(file.read_text()) if file.is_file() else time.time_ns() // 1000 % 2**31


def _write_outputs(problem: Any, home: Path, result: Any, folder: Path) -> None:
    texts, exponent = {}, 0.0
    for index in range(len(result.stages)):
        with np.load(folder / "stages" / f"{index:03d}.npz") as stage:
            z, exponent = stage["latent"], stage["exponent"]
            log_prior = problem.prior.log_density(z)
            columns = [*problem.prior.batch(z).values(), stage["log_likelihood"], log_prior]
        np.savetxt(text := io.StringIO(), np.column_stack(columns), fmt="%.17g")
        texts[f"curgen_db_{index:03d}.txt"] = text.getvalue()
    if exponent == 1 and result.log_evidence is not None:
        texts["final.txt"] = text.getvalue()
        texts["fitness.txt"] = texts["log_evidence.txt"] = f"{result.log_evidence:.17g}\n"
    if not texts:
        return
    for place in (folder, home):
        _set_aside(place, texts)
        for name, content in texts.items():
            write_text(place / name, content)
    typer.echo(f"Wrote Pi4U's files there, and in {home.absolute()}.", err=True)


def _set_aside(place: Path, texts: dict[str, str]) -> None:
    """Move the outputs of another run to a new subfolder."""
    present = [file for pattern in _OUTPUTS for file in place.glob(pattern)]
    if all(file.read_text(errors="replace") == texts.get(file.name) for file in present):
        return
    names = (place / f"earlier-results-{count}" for count in itertools.count(1))
    (aside := next(name for name in names if not name.exists())).mkdir()
    for file in present:
        file.rename(aside / file.name)
    typer.echo(f"Moved the earlier results to {aside}.", err=True)
