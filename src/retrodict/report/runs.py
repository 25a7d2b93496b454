"""The report that a run leaves in its folder, for every kind of run but a plasma's.

Every method imports this module, so it loads the figures only once there is a report to write.
"""

import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from retrodict.runtime.job import Folder

if TYPE_CHECKING:
    from retrodict.problem.problem import Problem
    from retrodict.report.document import Report

REPORT = "report.html"


@contextmanager
def optional(folder: Path) -> Iterator[None]:
    """Around the writing of a run's report, which is worth far less than the run."""
    try:
        yield
    except Exception as error:
        warnings.warn(
            f"{folder}: the run is stored, but its report could not be written ({error!r}). "
            "Try again with `retrodict report`.",
            RuntimeWarning,
            stacklevel=3,
        )


@contextmanager
def reported(out: Folder | None, problem: "Problem | None" = None) -> Iterator[None]:
    """Around a run: if it has a folder and ends with an answer, write its report there."""
    start = time.monotonic()
    yield
    if out is not None:
        leave_report(Path(out), time.monotonic() - start, problem)


def leave_report(folder: Path, seconds: float, problem: "Problem | None") -> None:
    """Store what only the running process knows, so that the page can be rewritten without it."""
    with optional(folder):
        from retrodict.report import effort
        from retrodict.report.inference import priors

        effort.record(folder, seconds)
        if problem is not None:
            priors.store(folder, problem)
        folder_report(folder).write(folder / REPORT)


def folder_report(folder: Path) -> "Report":
    from retrodict.report import answers
    from retrodict.report.inference.sections import inference_report
    from retrodict.results.result import load
    from retrodict.runtime.folder import read_manifest

    if (kind := read_manifest(folder)["kind"]) in answers.KINDS:
        return answers.stored_report(folder, kind)
    return inference_report(load(folder), folder)
