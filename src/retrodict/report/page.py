"""One self-contained HTML page: a verdict, captioned figures and tables, and the settings."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from typing import NamedTuple

import jinja2
import pandas as pd

from retrodict.display import cell_text
from retrodict.report.chart import Chart
from retrodict.report.packing import pack

MOST_ROWS = 2000
_NUMERAL = re.compile(r"[-+]?[\d.,]+(e[-+]\d+)?%?")


@dataclass(frozen=True)
class Link:
    """A table's cell that leads to another file, by a relative address that is already quoted."""

    text: str
    address: str


class Section(NamedTuple):
    """A table shows its columns, without its index, for up to `MOST_ROWS` rows. A section without
    a heading continues the one before."""

    heading: str
    caption: str
    figure: Chart | pd.DataFrame | None


def render_page(
    *,
    title: str,
    summary: str,
    converged: bool,
    sections: Iterable[Section],
    settings: Mapping[str, Mapping[str, str]],
) -> str:
    """The page's text. `settings` holds a table of names and values under each heading."""
    sections = list(sections)
    charts = [section.figure for section in sections if isinstance(section.figure, Chart)]
    page = _template().render(
        title=title,
        statements=summary.splitlines(),
        converged=converged,
        sections=sections,
        charts=pack(charts) if charts else None,
        settings=settings,
        most_rows=MOST_ROWS,
        version=version("retrodict"),
    )
    # A file's name or a program's log may hold lone surrogates, which UTF-8 lacks.
    return page.encode(errors="replace").decode()


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("retrodict.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        extensions=["jinja2.ext.do"],
    )
    environment.filters["cell"] = cell_text
    for name, kind in (("chart", Chart), ("table", pd.DataFrame), ("link", Link)):
        environment.tests[name] = lambda value, kind=kind: isinstance(value, kind)
    environment.tests["numerals"] = lambda cells: all(
        _NUMERAL.fullmatch(text) for text in map(cell_text, cells) if text
    )
    return environment.get_template("page.html")
