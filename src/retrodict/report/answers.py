"""The reports of answers that are not draws: probabilities, optima and derivatives.

They are made from an answer's plain fields, as result.json holds them.
"""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from retrodict.display import statements
from retrodict.errors import InputError
from retrodict.report import effort, scatter
from retrodict.report.chart import (
    Axis,
    Chart,
    Image,
    Mark,
    Panel,
    Row,
    counting_axis,
    grid,
    named_rows,
    path,
    segments,
)
from retrodict.report.document import Report
from retrodict.report.drawing import GREY, ORANGE, VERMILION, scaled_unit
from retrodict.report.page import Section
from retrodict.results import answers
from retrodict.results.sheets import read_table

Fields = dict[str, Any]
_MOST_MODES = 8


def stored_report(folder: Path, kind: str) -> Report:
    if not (folder / answers.ANSWER).exists():
        raise InputError(f"{folder}: the run has no result yet. Run it again to finish it.")
    fields = json.loads((folder / answers.ANSWER).read_text(encoding="utf-8"))
    if "samples" in fields:
        file = folder / fields["samples"]
        fields["samples"] = read_table(file) if file.exists() else pd.DataFrame()
    return _report(kind, fields, (folder / answers.SUMMARY).read_text(encoding="utf-8"), folder)


def answer_report(answer: Any, kind: str) -> Report:
    fields = answers.fields(answer) | {"samples": answers.rows(getattr(answer, "samples", {}))}
    return _report(kind, fields, answer.summary(), None)


def _report(kind: str, fields: Fields, summary: str, folder: Path | None) -> Report:
    name, sections = KINDS[kind]
    levels = pd.DataFrame(fields.get("levels", []) if kind == "failure_probability" else [])
    return Report(
        f"{folder.absolute().name}: {name}" if folder else name,
        "\n".join(statements(summary)),
        fields["converged"],
        [*sections(fields), effort.section(levels, fields["evaluations"], folder, "level")],
        effort.settings(folder, rounds=fields["rounds"]),
    )


def _rare(fields: Fields) -> Iterator[Section]:
    levels = pd.DataFrame(fields["levels"], columns=["margin", "probability"], dtype=float)
    marks = path(levels["margin"].to_numpy(), levels["probability"].to_numpy())
    if probability := fields["probability"]:
        reach = probability * np.exp(np.array([-2, 2]) * min(fields["cov"] or 0, 5))
        marks += [
            Mark("line", [0, 0], reach.clip(max=1), VERMILION, size=2),
            Mark("dots", [0], [probability], VERMILION, size=9, label="estimate ± 2 errors"),
        ]
    else:
        bound = [fields["upper_bound"]]
        marks.append(Mark("rule", y=bound, colour=VERMILION, dashed=True, label="upper bound"))
    panel = Panel(
        marks,
        Axis("margin").fitted([levels["margin"], 0]),
        Axis("probability of a lower margin", log=True),
    )
    yield Section(
        "Levels",
        "Subset Simulation lowers a threshold on the margin, level by level, until it reaches "
        f"zero. Its curve is rough, and the estimate comes from {fields['method']}.",
        Chart([Row([panel], 280)], 700),
    )
    if len(samples := fields["samples"]):
        names, caption = list(samples)[: scatter.MOST_CORNER], "Parameters that fail."
        if len(names) < samples.shape[1]:
            caption += f" These are the first {len(names)} of {samples.shape[1]:,}."
        cloud = scatter.Cloud(samples, "failing", VERMILION)
        yield Section("Where it fails", caption, scatter.corner([cloud], names))
        table = samples.agg(["mean", "std"]).T.set_axis(["mean", "sd"], axis=1)
        yield Section("At failure", "", table.reset_index(names="parameter"))


def _minimum(fields: Fields) -> Iterator[Section]:
    point = answers.scalars(fields["x"] if isinstance(fields["x"], dict) else {"x": fields["x"]})
    table = pd.DataFrame({"parameter": list(point), "value": map(_digits, point.values())})
    yield Section("Best point", "", table)
    levels = pd.DataFrame(fields.get("levels", []), dtype=float)
    if levels.empty or levels["least"].isna().all():
        return
    x, least = levels["evaluations"].to_numpy(), levels["least"].to_numpy()
    panels = []
    for label, floor, log in (("value", 0, False), ("above the least", np.nanmin(least), True)):
        marks = [
            Mark("dots", x, least - floor, GREY, 0.8, 4, label="best of a round"),
            Mark("line", x, np.fmin.accumulate(least) - floor, size=2, label="best so far"),
        ]
        # The first rounds' values can be vast.
        y = Axis(label, log=log).fitted([least - floor if log else np.nanquantile(least, [0, 0.9])])
        panels.append(Panel(marks, Axis("evaluations", low=0), y))
    caption = "Each restart begins high again, and separate searches must reach the same level."
    yield Section("Levels", caption, grid(panels, 2, 260))


def _peaks(fields: Fields) -> Iterator[Section]:
    modes = fields["modes"]
    values = {
        f"mode {k}": [*answers.scalars(mode["parameters"]).values()]
        for k, mode in enumerate(modes[:_MOST_MODES])
    }
    table = pd.DataFrame(values, list(answers.scalars(modes[0]["parameters"]))).map(_digits)
    caption = f"The highest {_MOST_MODES} of {len(modes)}." if len(modes) > _MOST_MODES else ""
    yield Section("Modes", caption, table.reset_index(names="parameter"))
    levels = pd.DataFrame(modes, columns=["log_density", "weight"], dtype=float)
    number, x = np.arange(len(modes)), counting_axis("mode", len(modes))
    x = x.fitted([[-0.5, len(modes) - 0.5]])
    bars = segments((number, number), (0, levels["weight"]), ORANGE, size=min(24, 300 / len(modes)))
    panels = [
        Panel([Mark("dots", number, levels["log_density"], size=9)], x, Axis("log density")),
        Panel([bars], x, Axis("share of the mass", 0, 1.05)),
    ]
    caption = "A lower peak can hold more mass, if it is wider. Shares are Laplace's approximation."
    yield Section("Levels", caption, grid(panels, 2))


def _derivatives(fields: Fields) -> Iterator[Section]:
    names, order = fields["names"], fields["order"]
    value, error = (np.array(fields[k], float).reshape(-1, len(names)) for k in ("value", "error"))
    count = len(value) // len(names) ** (order - 1)
    outputs = answers.labels("f", (count,) * (count > 1))
    rows = outputs if order == 1 else [f"∂{f}/∂{name}" for f in outputs for name in names]
    if value.size > 1:
        factor, unit = scaled_unit(value, "")
        reach = np.fmax.reduce(np.abs(value), axis=None, initial=0) / factor or 1
        image = Image(value[::-1] / factor, (-reach, reach), "signed", f"derivative {unit}")
        columns = Axis("with respect to", -0.5, len(names) - 0.5, names=named_rows(names, 8).names)
        panel = Panel((), columns, named_rows(rows, 20), image=image)
        chart = Chart([Row([panel], min(max(36 * len(rows), 120), 400))], 900)
        yield Section("Map", "Red is positive and blue negative. Grey was not found.", chart)
    table = {
        "of": np.repeat(rows, len(names)),
        "with respect to": names * len(rows),
        "value": map(_digits, value.ravel()),
        "error": error.ravel(),
    }
    yield Section("Derivatives", "The error is a bound.", pd.DataFrame(table))


def _digits(value: float | None) -> str:
    return "" if value is None else f"{value:.10g}"


KINDS: dict[str, tuple[str, Callable[[Fields], Iterator[Section]]]] = {
    "failure_probability": ("Failure probability", _rare),
    "minimize": ("Minimum", _minimum),
    "most_probable": ("Most probable parameters", _peaks),
    "jacobian": ("First derivatives", _derivatives),
    "hessian": ("Second derivatives", _derivatives),
}
