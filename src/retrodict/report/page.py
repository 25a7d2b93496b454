"""One self-contained HTML page: a verdict, captioned figures and a table of settings."""

import base64
import io
from collections.abc import Iterable, Mapping
from importlib.metadata import version
from typing import NamedTuple

import jinja2
from matplotlib.figure import Figure

_DPI = 120


class Section(NamedTuple):
    heading: str
    caption: str
    figure: Figure


def render_page(
    *,
    title: str,
    summary: str,
    converged: bool,
    sections: Iterable[Section],
    settings: Mapping[str, Mapping[str, str]],
) -> str:
    """The page's text. `settings` holds a table of names and values under each heading."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("retrodict.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters["png"] = _png
    return environment.get_template("page.html").render(
        title=title,
        statements=summary.splitlines(),
        converged=converged,
        sections=sections,
        settings=settings,
        version=version("retrodict"),
    )


def _png(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=_DPI, metadata={"Software": None})
    return base64.b64encode(image.getvalue()).decode()
