"""Where a run's time and evaluations went, and the settings that it had."""

import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from retrodict.report.chart import Axis, Chart, Panel, Row, named_rows, segments
from retrodict.report.drawing import BLUE, ORANGE
from retrodict.report.page import Section
from retrodict.runtime.folder import atomic, read_manifest
from retrodict.runtime.status import STATUS, duration, read_status

TIMING = "timing.json"
_MOST_BARS = 12


def record(folder: Path, seconds: float) -> None:
    """Add a call's seconds to those of the calls before it."""
    spent = {"sampler": seconds}
    if (folder / STATUS).exists():
        status = read_status(folder)
        model = min(status.busy * status.elapsed, seconds)
        spent = {"in the model": model, "outside it": seconds - model}
    before = _seconds(folder)
    with atomic(folder / TIMING) as temporary:
        total = {name: before.get(name, 0) + value for name, value in spent.items()}
        temporary.write_text(json.dumps(total), encoding="utf-8")


def section(stages: pd.DataFrame, evaluations: int, folder: Path | None, step: str) -> Section:
    """`stages` may count the "evaluations" so far, and name each "stage"; else each is a `step`."""
    counts = _by_stage(stages, evaluations, step)
    panels = [_bars(counts, "Evaluations", "evaluations", BLUE)] if len(counts) > 1 else []
    caption, seconds = f"{evaluations:,} evaluations", _seconds(folder) if folder else {}
    if seconds:
        total = sum(seconds.values())
        spent = f"{total:.2g} s" if total < 10 else duration(total)
        caption += f", and {spent} in the calls that reached an answer"
    if len(seconds) > 1:
        panels.append(_bars(seconds, "Time", "time (s)", ORANGE))
        caption += (
            ". Time in the model is the mean over the workers. The rest went on the method's own "
            "work, on starting workers, and on waiting for each round's slowest run"
        )
    height = 24 * max(len(counts), 3)
    chart = Chart([Row([*panels, None][:2], height)]) if panels else None
    return Section("Where the time went", f"{caption}.", chart)


def settings(folder: Path | None, **known: object) -> dict[str, dict[str, str]]:
    """The table at the foot of the page."""
    stored = read_manifest(folder)["settings"] if folder else {}
    return {"Run": {name: str(v) for name, v in (stored | known).items() if v is not None}}


def _seconds(folder: Path) -> dict[str, float]:
    file = folder / TIMING
    return json.loads(file.read_text(encoding="utf-8")) if file.exists() else {}


def _by_stage(stages: pd.DataFrame, evaluations: int, step: str) -> dict[str, float]:
    if "evaluations" not in stages:
        return {}
    width = -(-len(stages) // _MOST_BARS)
    firsts = np.arange(len(stages)) // width * width
    lasts = np.minimum(firsts + width, len(stages)) - 1
    numbered = [f"{step} {a}" + f"–{b}" * int(b > a) for a, b in zip(firsts, lasts, strict=True)]
    counts = pd.Series(np.diff(stages["evaluations"], prepend=0), stages.get("stage", numbered))
    rest = evaluations - counts.sum()
    return counts.groupby(level=0, sort=False).sum().to_dict() | (
        {"the rest": rest} if rest else {}
    )


def _bars(values: Mapping[str, float], title: str, label: str, colour: str) -> Panel:
    rows = np.arange(len(values))
    bars = segments((0, list(values.values())), (rows, rows), colour, size=15)
    return Panel([bars], Axis(label, low=0), named_rows(list(values)), title)
