"""The report of a plasma reconstruction. Each figure is a function of a `View`."""

from retrodict.report.plasma.convergence import diagnostics
from retrodict.report.plasma.document import write_report
from retrodict.report.plasma.rotation import modes
from retrodict.report.plasma.shape import centre, cross_section, profile
from retrodict.report.plasma.signals import traces
from retrodict.report.plasma.view import View

__all__ = [
    "View",
    "centre",
    "cross_section",
    "diagnostics",
    "modes",
    "profile",
    "traces",
    "write_report",
]
