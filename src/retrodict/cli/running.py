"""From the file that `retrodict run` is given to a finished run folder."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import typer

import retrodict as rd
from retrodict.cli import methods
from retrodict.cli.methods import Plan
from retrodict.cli.progress import status_display
from retrodict.cli.study import read_study
from retrodict.runtime.folder import write_text
from retrodict.runtime.status import Status


def read_plan(path: Path, folder: Path, options: dict[str, Any]) -> Plan:
    """`options` come from the command line, and override the file."""
    if path.suffix.lower() == ".par":
        from retrodict.cli import pi4u

        return pi4u.read_plan(path, folder, options)
    study = read_study(path)
    lenders = tuple(str(path.parent / lender) for lender in study.file.run.reuse)
    run = study.file.run.model_copy(update={"reuse": lenders}).overridden(options)
    plan = methods.plan(study, run)
    if run.slurm is None or "workers" in options:
        return plan
    slurm = (study.place / "[run.slurm]").call(rd.Slurm, **run.slurm)
    return replace(plan, run=run.model_copy(update={"workers": slurm}))


def execute(plan: Plan, folder: Path) -> Any:
    """Run or resume the plan, and leave its result in files that need no Python."""
    from retrodict.cli import results  # Slow to import, and a dry run does without.

    run, records = plan.run, dict(plan.records)
    keywords = {
        key: getattr(run, key) for key in ("seed", "workers", "max_time", "max_evaluations")
    }
    keywords |= {} if run.batch is None else {"batch": run.batch}
    with status_display() as show:

        def progress(status: Status) -> None:
            while records:  # The first status shows that the folder is ours to write in.
                name, text = records.popitem()
                write_text(folder / name, text)
            show(status)

        result = plan.call(**keywords, reuse=list(run.reuse) or None, out=folder, progress=progress)
    names = results.export(result, folder)
    typer.echo(f"Wrote {', '.join(names)} in {folder}.", err=True)
    if plan.afterwards:
        plan.afterwards(result, folder)
    return result
