"""A report before it is written: as a page, as Matplotlib figures, or in a notebook."""

import html
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from retrodict.errors import InputError
from retrodict.report.chart import Chart
from retrodict.report.page import Section, render_page
from retrodict.runtime.folder import write_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False)
class Report:
    """A verdict, with the figures and tables behind it. A notebook shows the whole page."""

    title: str
    summary: str
    converged: bool
    sections: Sequence[Section]
    settings: Mapping[str, Mapping[str, str]]

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write one HTML page that needs no other file and no network."""
        write_text(path, render_page(**vars(self)))

    @property
    def charts(self) -> dict[str, Chart]:
        return {name: chart for name, _, chart in self.sections if isinstance(chart, Chart)}

    def figure(self, heading: str) -> "Figure":
        """The page's figure under that heading, drawn by Matplotlib."""
        from retrodict.report.figures import draw

        if heading not in self.charts:
            raise InputError(f"figure: received {heading!r}. Give one of {list(self.charts)}.")
        return draw(self.charts[heading])

    def figures(self) -> "dict[str, Figure]":
        """All of them, by heading."""
        return {heading: self.figure(heading) for heading in self.charts}

    def __repr__(self) -> str:
        return f"<Report of {self.title}: {', '.join(self.charts)}>"

    def _repr_html_(self) -> str:
        page = html.escape(render_page(**vars(self)))
        style = "width: 100%; height: 48rem; border: 0"
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'
