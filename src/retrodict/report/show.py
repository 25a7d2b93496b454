"""The report of anything that Retrodict returns or stores."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from retrodict.errors import InputError
from retrodict.report.answers import answer_report
from retrodict.report.document import Report
from retrodict.report.inference import posterior
from retrodict.report.inference.sections import inference_report
from retrodict.report.runs import folder_report
from retrodict.report.scatter import MOST_CORNER
from retrodict.results.result import Result, load
from retrodict.runtime.folder import read_manifest

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# By name, since importing every class would load JAX and every method.
_ANSWERS = {
    "FailureProbability": "failure_probability",
    "Minimum": "minimize",
    "MostProbable": "most_probable",
}


def build(source: Any) -> Report:
    """The report of a result, an answer, a reconstruction, or a run folder that holds one."""
    kind = type(source).__name__
    if isinstance(source, str | os.PathLike):
        if read_manifest(source)["kind"] != "plasma":
            return folder_report(Path(source))
        from retrodict import plasma

        return build(plasma.load(source))
    if isinstance(source, Result):
        return inference_report(source)
    if kind in _ANSWERS:
        return answer_report(source, _ANSWERS[kind])
    if kind == "Derivative":
        return answer_report(source, ("jacobian", "hessian")[source.order - 1])
    if kind == "Reconstruction":
        from retrodict.report.plasma.sections import plasma_report

        return plasma_report(source)
    raise InputError(
        f"report.build: received a {kind}. Give a result, a reconstruction or a run folder."
    )


def save_movie(source: Any, path: str | os.PathLike[str], *, fps: float = 15) -> None:
    """Save the cross-section of a reconstruction, or of its run folder, as a .gif or an .mp4.

    It has the frames of the page's slider, so select a stretch of a long shot to see every time.
    """
    from retrodict.plasma.reconstruction import Reconstruction, load
    from retrodict.report import movies
    from retrodict.report.plasma.player import player
    from retrodict.report.plasma.view import View

    rec = load(source) if isinstance(source, str | os.PathLike) else source
    if not isinstance(rec, Reconstruction):
        raise InputError(
            f"save_movie: received a {type(rec).__name__}. Give a plasma reconstruction."
        )
    movies.save(lambda: player(View(rec)), path, fps)


def corner(
    source: Result | str | os.PathLike[str], parameters: Sequence[str] | None = None
) -> "Figure":
    """The corner plot of a result or a run folder, for up to 12 names such as "rate" or "x[2]"."""
    from retrodict.report.figures import draw

    if isinstance(source, Result):
        table = posterior.Posterior(source)
    else:
        table = posterior.Posterior(load(source), Path(source))
    names = table.leading(MOST_CORNER) if parameters is None else table.named(parameters)
    return draw(posterior.corner(table, names))
