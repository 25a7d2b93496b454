"""Verdicts and tables as a notebook shows them."""

import html
from numbers import Integral, Real
from typing import Any, Protocol

_MOST_ROWS = 30


class _Outcome(Protocol):
    @property
    def converged(self) -> bool: ...

    def summary(self) -> str: ...


def cell_text(value: object) -> str:
    """A table's cell: four significant figures, and nothing for a missing number."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, Integral):
        return f"{value:,}"
    if isinstance(value, Real):
        number = float(value)
        text = f"{number:,.0f}" if 1e3 <= abs(number) < 1e6 else f"{number:.4g}"
        return "" if text == "nan" else text
    return "" if value is None else str(value)


def statements(summary: str) -> list[str]:
    """A summary's sentences, one to an item, without the table that follows them."""
    lines = summary.partition("\n\n")[0].replace("\n  ", " ").splitlines()
    return [line.removeprefix("- ") for line in lines]


def card(lines: list[str], table: Any = None, *, sound: bool = True) -> str:
    """HTML of a headline and remarks, above a DataFrame or preformatted text."""
    first, *rest = map(html.escape, lines)
    if isinstance(table, str):
        table = f"<pre>{html.escape(table)}</pre>"
    elif table is not None:
        table = table.to_html(max_rows=_MOST_ROWS, border=0, float_format=cell_text, na_rep="")
    colour = "#0072b2" if sound else "#d55e00"
    # The classes keep MathJax from reading a name that holds $ as mathematics.
    return (
        '<div class="tex2jax_ignore mathjax_ignore">'
        f'<div style="border-left: 5px solid {colour}; padding: 0.3em 0.8em; margin: 0.4em 0">'
        f"{'<br>'.join([f'<b>{first}</b>', *rest])}</div>{table or ''}</div>"
    )


def verdict_card(outcome: _Outcome, table: Any = None) -> str:
    """The `_repr_html_` of anything with a summary, whose own table `table` may replace."""
    summary = outcome.summary()
    shown = summary.partition("\n\n")[2] or None if table is None else table
    return card(statements(summary), shown, sound=outcome.converged)
