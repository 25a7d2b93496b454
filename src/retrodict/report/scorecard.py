"""A scorecard's page: each question, with a figure and a table that answer it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from retrodict.plasma.scoring import answers, cases
from retrodict.plasma.scoring.judge import FOUND, LEVELS, OPEN
from retrodict.plasma.settings import SURE
from retrodict.report.chart import Axis, Chart, Mark, Panel, Row, grid, named_rows, segments
from retrodict.report.drawing import BLUE, GREY, INK, ORANGE, VERMILION
from retrodict.report.page import Section, render_page

if TYPE_CHECKING:
    from retrodict.plasma.scoring.card import Scorecard

_SETS = {cases.ALL: BLUE, cases.NO_PROBES: ORANGE}
_SHARES = "rate", "low", "high", "error", "bias", "coverage"
_MEASURES = {
    "error": "RMS error (% of the peak)",
    "bias": "bias (% of the density)",
    "covered_90": "inside the 90% interval (%)",
}
_GROUPS = (
    "Each dot is a shot, and each bar a median. In the table, false alarms are shots with any "
    "false event, and the amplitude ratio is the estimate over the truth."
)


def page(card: "Scorecard") -> str:
    settings = card.settings
    rows = {
        "sampling rate": f"{settings['rate']:g} Hz",
        "typical peak": f"{settings['peak']:.3g} {settings['unit']}",
        "probes' field for an amplitude of 1": f"{settings['probe_gain']:.3g} T",
        "samples in a shot": f"{cases.SHORT} or {cases.LONG}, {settings['interval']:g} s apart",
    }
    return render_page(
        title=f"Scorecard of {settings['machine']}",
        summary=card.summary(),
        converged=card.on_target and not card.failed,
        sections=_sections(card),
        settings={"Shots": rows, "Runs": {k: str(settings[k]) for k in ("seed", "ess", "quick")}},
    )


def _sections(card: "Scorecard") -> Iterator[Section]:
    for name, (heading, caption, chart) in _questions(card).items():
        yield Section(heading, caption, chart)
        yield Section("", f"{name}.csv", _readable(card.tables[name]))
    if len(card.tables["own"]):
        caption = "Only the features that were added are known: any others count as false alarms."
        yield Section("Your own plasmas", caption, _readable(card.tables["own"]))
    shots = card.shots
    trouble = shots[~shots["converged"] | (shots["false_events"] > 0)]
    columns = ["instruments", "shot", "variant", "mixed", "fits", "false_events", "failure"]
    yield Section(
        "Shots that did not converge, or gave false events",
        "To look into one, run: retrodict report runs/INSTRUMENTS/shots/SHOT",
        _readable(trouble[columns]),
    )


def _questions(card: "Scorecard") -> dict[str, tuple[str, str, Chart]]:
    own = card.shots[card.shots["instruments"] == cases.ALL]

    def groups(question: str) -> Chart:
        return Chart([_groups(own[own["question"] == question], "variant")])

    plain = own[own["question"].isin([cases.MODES, cases.QUIET])]
    return {
        "rates": (
            "How often are modes invented, or missed?",
            f"An event counts above a probability of {SURE}. False alarms are mode-free shots "
            "that report one, and extra modes are shots with modes that report another. A mode of "
            f"{answers.CLEAR} or more is found if its n and frequency are right, and its direction "
            "is right or said to be open. Lines are 95% intervals, and shading marks the targets.",
            _rates(card.tables["rates"]),
        ),
        "smallest": (
            "What is the smallest fluctuation that can be seen?",
            "Each dot is a mode, seen with all instruments, and lines are 90% intervals. A mode "
            "below the threshold for events is not reported, however well it is measured.",
            _ladder(card.features),
        ),
        "profiles": (
            "Do the intervals cover the truth?",
            f"Over the points where the density is above 5% of its peak. {_GROUPS}",
            Chart([_coverage(card.shots), _groups(plain, "variant")]),
        ),
        "fast-and-slow": (
            "Are fast and slow features seen together?",
            "Each line is a shot: a fast mode, with a slow mode or a wobble of the centre.",
            _speeds(card.features),
        ),
        "transients": ("Are sudden changes followed?", _GROUPS, groups(cases.TRANSIENTS)),
        "aliasing": (
            "How does aliasing show?",
            "No fit can tell a frequency from another that differs by the sampling rate: the line "
            "is the folded frequency. The table also holds modes above the prior's highest n.",
            _aliasing(card.tables["aliasing"], 1 / card.settings["interval"]),
        ),
        "3-d": (
            "How do 3-D effects bias the section?",
            "The same plasmas as a straight column; tilted by 10°; shrinking along the axis over "
            "0.75 wall radii; and with a mode that winds once in two wall radii. The truth is the "
            f"midplane's, so only tilted lines see a difference. {_GROUPS}",
            groups(cases.THREE_D),
        ),
        "faults": ("Do instrument faults become plasma?", _GROUPS, groups(cases.FAULTS)),
        "instruments": (
            "What does each instrument add?",
            f"The same readings, with instruments left out. {_GROUPS}",
            Chart([_groups(answers.compared(card.shots), "instruments")]),
        ),
    }


def _readable(table: pd.DataFrame) -> pd.DataFrame:
    """Shares as percentages, frequencies in kHz, and nothing where a value is missing."""
    columns = {}
    for name, values in table.drop(columns="centre_error", errors="ignore").items():
        heading = str(name).replace("_", " ")
        if name in _SHARES:
            heading, values = f"{heading} (%)", (100 * values).round(1) + 0.0  # Not −0.
        elif heading.endswith("frequency"):
            heading, values = f"{heading} (kHz)", values / 1e3
        elif values.dtype == float:
            values = values.round(3)
        columns[heading] = values.astype(object).where(values.notna(), None)
    return pd.DataFrame(columns)


def _rates(rates: pd.DataFrame) -> Chart:
    panels = []
    for measure, target in answers.TARGETS.items():
        rows = rates[rates["measure"] == measure]
        place = np.arange(len(rows))
        low, rate, high = 100 * rows[["low", "rate", "high"]].values.T
        marks = [
            Mark("spans", 100 * np.array(target), colour=BLUE, alpha=0.12),
            segments([low, high], [place, place]),
            Mark("dots", rate, place, INK, size=8),
        ]
        panels.append(Panel(marks, Axis("%"), named_rows(list(rows["instruments"])), measure))
    return Chart([Row(panels, 90)])


def _by_outcome(rows: pd.DataFrame, x: pd.Series, y: pd.Series) -> list[Mark]:
    kinds = {
        "found": (rows["outcome"] == FOUND, BLUE),
        "found, direction open": (rows["outcome"] == OPEN, ORANGE),
        "missed or wrong": (~answers.is_found(rows), VERMILION),
    }
    return [
        Mark("dots", x[mask].values, y[mask].values, colour, size=6, label=label)
        for label, (mask, colour) in kinds.items()
        if mask.any()
    ]


def _ladder(features: pd.DataFrame) -> Chart:
    modes = answers.ladder(features[features["instruments"] == cases.ALL])
    truth, top, bottom = Axis("true amplitude", 0.004, 0.4, log=True), [], []
    for n, rows in modes.groupby("mode"):
        amplitude = rows["amplitude"]
        low, middle, high = (
            amplitude * rows[name] for name in ("ratio_low", "ratio", "ratio_high")
        )
        marks = [
            Mark("line", [0.004, 0.4], [0.004, 0.4], GREY, size=1),
            segments([amplitude, amplitude], [low, high], GREY, size=1),
            *_by_outcome(rows, amplitude, middle),
        ]
        top.append(Panel(marks, truth, Axis("estimate", log=True), f"n = {n}"))
        speeds = _by_outcome(rows, amplitude, rows["frequency"].abs() / 1e3)
        bottom.append(Panel(speeds, truth, Axis("frequency (kHz)", log=True)))
    pairs = zip(grid(top, 4).rows, grid(bottom, 4, 130).rows, strict=True)
    return Chart([row for pair in pairs for row in pair])


def _coverage(shots: pd.DataFrame) -> Row:
    curves, spreads = [Mark("line", [0, 100], [0, 100], GREY, size=1)], []
    plain = shots[shots["question"].isin([cases.MODES, cases.QUIET])]
    for name, colour in _SETS.items():
        if len(rows := plain[plain["instruments"] == name]):
            covered = 100 * rows[[f"covered_{level}" for level in LEVELS]].fillna(0).mean()
            curves.append(Mark("line", LEVELS, covered.values, colour, size=2, label=name))
            x, y = 100 * rows[["spread", "error"]].values.T
            spreads.append(Mark("dots", x, y, colour, 0.6, 5))
    ends = 100 * np.array([plain["spread"].min(), plain["spread"].max()])
    stated, error = (
        Axis("posterior sd (% of the peak)", log=True),
        Axis(_MEASURES["error"], log=True),
    )
    return Row(
        [
            Panel(curves, Axis("interval (%)", 0, 100), Axis("points inside it (%)", 0, 100)),
            Panel([Mark("line", ends, ends, GREY, size=1), *spreads], stated, error),
        ]
    )


def _groups(shots: pd.DataFrame, by: str) -> Row:
    """The density's error, bias and coverage, with a line of dots for each group."""
    place, names = pd.factorize(shots[by])
    height = place + np.random.default_rng(0).uniform(-0.2, 0.2, len(place))
    states = {
        "converged": (shots["converged"], BLUE),
        "not converged": (~shots["converged"], VERMILION),
    }
    rows, lines, panels = named_rows(list(names)), np.arange(len(names)), list[Panel]()
    for column, label in _MEASURES.items():
        values = 100 * shots[column]
        median = values.groupby(place).median().values
        marks = [
            Mark("dots", values[mask].values, height[mask], colour, 0.6, 6, label=state)
            for state, (mask, colour) in states.items()
            if mask.any()
        ]
        marks.append(segments([median, median], [lines - 0.35, lines + 0.35], size=2))
        across = Axis(label, low=0 if column == "error" else None)
        panels.append(
            Panel(marks, across, replace(rows, names=None, bare=True) if panels else rows)
        )
    return Row(panels, 30 + 32 * len(names))


def _speeds(features: pd.DataFrame) -> Chart:
    rows = answers.sought(features[features["question"] == cases.SPEEDS])
    place = pd.Series(pd.factorize(rows["shot"])[0] + 1, rows.index)
    speed = rows["frequency"].abs() / 1e3
    ends, lines = speed.groupby(place).agg(["min", "max"]), place.unique()
    marks = [segments(ends.values.T, [lines, lines], GREY), *_by_outcome(rows, speed, place)]
    return Chart([Row([Panel(marks, Axis("true frequency (kHz)", log=True), Axis(bare=True))])])


def _aliasing(table: pd.DataFrame, rate: float) -> Chart:
    fast = table[table["variant"] == "too fast"]
    true, said = fast["frequency"].values / 1e3, fast["reported_frequency"].values / 1e3
    nyquist, unseen = rate / 2e3, np.isnan(said)
    marks = [
        segments(nyquist * np.array([[0, 1], [1, 3]]), nyquist * np.array([[0, -1], [1, 1]]), GREY),
        Mark("dots", true, said, BLUE, size=7, label="reported"),
        Mark("dots", true[unseen], 0 * true[unseen], VERMILION, size=7, label="not reported"),
    ]
    axes = Axis("true frequency (kHz)"), Axis("reported frequency (kHz)")
    return Chart([Row([Panel(marks, *axes)])])
