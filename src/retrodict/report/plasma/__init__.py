"""The report of a plasma reconstruction. Each figure is a function of a `View`."""

import os

from retrodict.plasma.reconstruction import Reconstruction
from retrodict.report.plasma.sections import plasma_report
from retrodict.report.runs import REPORT, optional


def write_report(rec: Reconstruction, path: str | os.PathLike[str]) -> None:
    """Write one HTML page that needs no other file and no network."""
    plasma_report(rec).write(path)


def leave_report(rec: Reconstruction) -> None:
    """Write the page in the run's folder. A failure is only a warning."""
    with optional(rec.folder):
        write_report(rec, rec.folder / REPORT)
