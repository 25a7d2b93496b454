"""How the sampler got there: its chains, stages and diagnostics."""

import numpy as np
import pandas as pd

from retrodict.report import scatter
from retrodict.report.chart import (
    Axis,
    Chart,
    Mark,
    Panel,
    Row,
    counting_axis,
    grid,
    named_rows,
    path,
)
from retrodict.report.drawing import BLUE, GREY, ORANGE, SERIES, bin_starts
from retrodict.report.inference.posterior import Posterior
from retrodict.results.diagnostics import rhat_limit
from retrodict.results.result import Result

MOST_TRACES, MOST_CHAINS, MOST_ROWS = 6, 12, 20
_TRACE_LENGTH = 400
_STAGE_LABELS = {
    "exponent": "likelihood's exponent",
    "tolerance": "tolerance",
    "log_mass": "log evidence so far",
    "correlation": "chains' correlation",
    "regions": "regions",
    "efficiency": "efficiency",
    "step_size": "step size",
    "acceptance": "acceptance rate",
    "kappa": "condition number κ",
}


def traces(posterior: Posterior) -> Chart:
    """The chains of the scalars that mix worst."""
    chains, length = posterior.result.latent.shape[:2]
    x, panels = bin_starts(length, _TRACE_LENGTH), []
    for name in _worst(posterior.result, MOST_TRACES).index:
        values = posterior.draws[name].to_numpy().reshape(chains, length)
        # Those with the highest and lowest means are kept, so that no stray chain is hidden.
        ranks = np.linspace(0, chains - 1, min(chains, MOST_CHAINS)).round().astype(int)
        marks = [
            Mark("line", x, values[chain, x], SERIES[k % len(SERIES)], 0.7, 0.9)
            for k, chain in enumerate(np.argsort(values.mean(axis=1))[ranks])
        ]
        y = Axis(name, log=scatter.axis_for(name, values.ravel()).log)
        panels.append(Panel(marks, Axis("draw", 0, length - 1), y))
    return grid(panels, 2, 120)


def convergence(result: Result) -> Chart:
    table, chains = _worst(result, MOST_ROWS), len(result.latent)
    rows, names = np.arange(len(table)), named_rows(list(table.index))
    limit = rhat_limit(chains, max(result.ess, 1), len(result.diagnostics))
    sizes = [
        Mark("dots", table["ess"], rows, BLUE, size=8, label="bulk"),
        Mark("dots", table["tail_ess"], rows, ORANGE, size=6, label="tails"),
    ]
    ratios = [
        Mark("line", [limit] * 2, [-1, len(rows)], GREY, dashed=True, label="limit by chance"),
        Mark("dots", table["rhat"].clip(upper=10), rows, BLUE, size=8),
    ]
    panels = (
        Panel(sizes, Axis("effective sample size", low=0), names),
        Panel(ratios, Axis("R-hat").fitted([[1, limit], ratios[1].x]), names),
    )
    return Chart([Row(panels, 20 * len(table) + 20)])


def weights(result: Result) -> Chart:
    """A variational fit's log weights, which are all alike where the fit is exact."""
    values = result.sample_stats["log_weight"].values.ravel()
    axis = Axis("log of posterior / fit").fitted([values])
    cloud = scatter.Cloud(pd.DataFrame(), "draws")
    return grid([scatter.marginal(axis, [(cloud, values)], np.zeros(0))], 2)


def stages(table: pd.DataFrame, step: str) -> Chart | None:
    panels = []
    for column, label in _STAGE_LABELS.items():
        values = table[column].to_numpy(float) if column in table else np.zeros(0)
        positive = values[np.isfinite(values) & (values > 0)]
        if np.isfinite(values).any():
            log = bool(len(positive) > 1 and positive.max() > 30 * positive.min())
            x = counting_axis(step, len(values))
            panels.append(Panel(path(np.arange(len(values)), values), x, Axis(label, log=log)))
    return grid(panels, 3) if panels else None


def _worst(result: Result, count: int) -> pd.DataFrame:
    """Rows of the diagnostics, in their order, that are worst in ESS, tail ESS or R-hat."""
    table = result.diagnostics
    ranks = pd.concat([table["ess"], table["tail_ess"], -table["rhat"]], axis=1).rank().min(axis=1)
    return table.iloc[np.sort(np.argsort(ranks.to_numpy(), kind="stable")[:count])]
