"""The predictions against the data."""

import numpy as np

from retrodict.report.chart import Axis, Chart, Mark, Panel, Row, counting_axis, intervals
from retrodict.report.drawing import GREY, INK, SKY, VERMILION, bin_starts
from retrodict.results import store
from retrodict.results.result import Result

MOST_GROUPS, MOST_DATA = 12, 2000


def prediction(result: Result) -> Chart | None:
    """A row for each group of data, or for those that fit worst."""
    groups = result.tree.children
    if "posterior_predictive" not in groups:
        return None
    fits = []
    for name, data in groups["observed_data"].data_vars.items():
        noisy = store.flat(groups["posterior_predictive"], [str(name)])
        with np.errstate(all="ignore"):
            misses = (data.values.ravel() - noisy.mean(axis=0)) / noisy.std(axis=0)
        # A run that was cut short has no predictions.
        if np.isfinite(noisy).any():
            fits.append((str(name), data.values.ravel(), noisy, misses))
    worst = np.argsort([-np.mean(np.nan_to_num(fit[3]).clip(-1e9, 1e9) ** 2) for fit in fits])
    rows = [_row(result, *fits[index]) for index in np.sort(worst[:MOST_GROUPS])]
    return Chart(rows) if rows else None


def _row(result: Result, name: str, data: np.ndarray, noisy: np.ndarray, misses: np.ndarray) -> Row:
    largest = np.argsort(-np.nan_to_num(np.abs(misses)))[:20]
    x = np.union1d(bin_starts(len(data), MOST_DATA), largest)
    output = store.flat(result.tree.children["model_output"], [name])[:, x]
    wide, narrow = (np.quantile(v, [0.05, 0.5, 0.95], axis=0) for v in (noisy[:, x], output))
    size = 6 if len(x) < 100 else 3
    marks = [
        Mark("band", x, wide[::2], SKY, 0.3, label="90% of new measurements"),
        *intervals(x, narrow, label="model, with its 90% interval"),
        Mark("dots", x, data[x], INK, size=size, label="data"),
    ]
    far = np.abs(misses[x]) > 3
    residuals = [
        Mark("rule", y=[-2, 2], colour=GREY, size=1, dashed=True),
        Mark("rule", y=[0], colour=GREY, size=1),
        *(
            Mark("dots", x[shown], misses[x][shown], colour, size=size)
            for shown, colour in ((~far, INK), (far, VERMILION))
        ),
    ]
    position = counting_axis("position in the data", len(data))
    label = name if result.tree.attrs["grouped"] else "value"
    panels = Panel(marks, position, Axis(label)), Panel(residuals, position, Axis("residual (sd)"))
    return Row(panels, 220 if len(x) > 8 else 130, (3, 2))
