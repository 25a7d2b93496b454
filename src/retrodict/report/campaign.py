"""A campaign's index page, and its plots across shots."""

import os
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

import numpy as np
import pandas as pd

from retrodict.errors import InputError
from retrodict.files.schema import suggestion
from retrodict.plasma.campaigns.records import DONE, FAILED, SHOTS
from retrodict.report.chart import Axis, Chart, Mark, Panel, grid
from retrodict.report.drawing import SERIES
from retrodict.report.page import Link, Section, render_page
from retrodict.report.runs import REPORT
from retrodict.runtime.folder import read_manifest

if TYPE_CHECKING:
    from retrodict.plasma.campaigns.catalogue import Catalogue

_MOST_SETTINGS, _MOST_NAMES = 12, 8
_FAINT = "Pale dots are shots that did not converge at every time, or are approximate."


def write_index_page(catalogue: "Catalogue", path: str | os.PathLike[str]) -> None:
    """Write the page, whose links to the shots' reports hold if it is in the campaign's folder."""
    settings = read_manifest(catalogue.folder)["settings"]
    page = render_page(
        title=f"Campaign {catalogue.folder.name}",
        summary=catalogue.summary(),
        converged=catalogue.converged,
        sections=_sections(catalogue),
        settings={"Run": {name: str(value) for name, value in settings.items()}},
    )
    Path(path).write_text(page, encoding="utf-8")


def across_shots(catalogue: "Catalogue", x: str = "shot", y: str | None = None) -> Chart:
    """Column y of the table of shots against column x; by default, the main findings against x."""
    shots = catalogue.shots
    for name in (x, y):
        if name is not None and name not in shots:
            hint = suggestion(name, list(shots)) or "See `catalogue.shots`."
            raise InputError(f"plot: there is no column {name!r}. {hint}")
    if y is not None:
        return grid([_panel(shots, x, y, {"": shots[y]})], columns=1, height=320)
    amplitude = _of_modes(catalogue, "amplitude")
    speed = {n: f.abs() / 1e3 for n, f in _of_modes(catalogue, "frequency").items()}
    series = {
        "Mode amplitude": amplitude,
        "|Mode frequency| (kHz)": speed,
        "Peak inventory (SI)": {"": shots["peak_inventory"]},
        "Peak displacement (m)": {"": shots["peak_displacement"]},
    }
    return grid([_panel(shots, x, *each) for each in series.items()], columns=2, height=200)


def _sections(catalogue: "Catalogue") -> list[Section]:
    shots, sections = catalogue.shots, []
    if (shots["state"] == DONE).any():
        caption = f"Each shot's strongest event of each mode, and its peaks. {_FAINT}"
        sections.append(Section("Across shots", caption, across_shots(catalogue)))
        own = shots.columns[shots.columns.get_loc("error") + 1 :]
        if varied := [name for name in own if _is_telling(shots[name])][:_MOST_SETTINGS]:
            amplitude = _of_modes(catalogue, "amplitude")
            panels = [_panel(shots, name, "Mode amplitude", amplitude) for name in varied]
            caption = f"The modes against the settings that vary. {_FAINT}"
            sections.append(Section("Against settings", caption, grid(panels, columns=3)))
    linked = shots.assign(shot=[_link(catalogue.folder, name) for name in shots["shot"]])
    if len(failed := linked.loc[shots["state"] == FAILED, ["shot", "error"]]):
        sections.append(Section("Failed", "Running the campaign again tries these again.", failed))
    shown = linked.drop(columns=["error", "approximate"]).dropna(axis="columns", how="all")
    caption = "In SI units. shots.csv holds this table, and events.csv every event."
    return [*sections, Section("Shots", caption, shown.astype(object).where(shown.notna(), None))]


def _of_modes(catalogue: "Catalogue", name: str) -> dict[str, pd.Series]:
    return {f"n = {n}": catalogue.shots[f"n{n}_{name}"] for n in catalogue.modes}


def _is_telling(column: pd.Series) -> bool:
    """Whether a setting varies, and is not free text."""
    kinds = column.nunique()
    return kinds > 1 and (pd.api.types.is_numeric_dtype(column) or kinds <= _MOST_NAMES)


def _panel(shots: pd.DataFrame, x: str, label: str, series: dict[str, pd.Series]) -> Panel:
    along, x_axis = _placed(shots[x], x)
    marks, y_axis = [], Axis(label)
    for number, (name, column) in enumerate(series.items()):
        values, y_axis = _placed(column, label)
        colour = SERIES[number % len(SERIES)]
        for alpha, rows in ((1.0, shots["converged"]), (0.35, ~shots["converged"])):
            if (chosen := rows.to_numpy() & np.isfinite(along + values)).any():
                marks.append(
                    Mark("dots", along[chosen], values[chosen], colour, alpha, 5, label=name)
                )
    return Panel(marks, x_axis, y_axis)


def _placed(column: pd.Series, label: str) -> tuple[np.ndarray, Axis]:
    """Where a column's values lie on an axis. Text takes one place for each different value."""
    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy(float, na_value=np.nan), Axis(label)
    places, names = pd.factorize(column)
    stride = max(1, -(-len(names) // _MOST_NAMES))
    ticks = {float(at): str(name) for at, name in list(enumerate(names))[::stride]}
    return np.where(places < 0, np.nan, places), Axis(label, -0.5, len(names) - 0.5, names=ticks)


def _link(folder: Path, shot: str) -> Link | str:
    page = Path(SHOTS, shot, REPORT)
    return Link(shot, quote(os.fsencode(page.as_posix()))) if (folder / page).exists() else shot
