"""The posterior against the prior, and where the model failed."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from retrodict.errors import InputError
from retrodict.report import scatter
from retrodict.report.chart import QUANTILES, Axis, Chart, Mark, Panel, grid, intervals
from retrodict.report.drawing import ORANGE, VERMILION
from retrodict.report.inference import priors
from retrodict.report.scatter import CENTRAL, MOST_CORNER, Cloud
from retrodict.results import store
from retrodict.results.answers import labels
from retrodict.results.result import Result

MOST_MARGINALS, MOST_ARRAYS = 30, 12
_MOST_NAMED = 12


@dataclass(frozen=True)
class Posterior:
    """A result as tables with a column for each scalar."""

    result: Result
    folder: Path | None = None

    @cached_property
    def elements(self) -> dict[str, list[str]]:
        """The labels of each parameter's scalars."""
        variables = self.result.tree["posterior"].data_vars.variables
        return {str(name): labels(str(name), v.shape[2:]) for name, v in variables.items()}

    @cached_property
    def draws(self) -> pd.DataFrame:
        columns = [label for group in self.elements.values() for label in group]
        values = store.flat(self.result.tree.children["posterior"], self.elements)
        return pd.DataFrame(values, columns=columns, dtype=float)

    @cached_property
    def prior(self) -> pd.DataFrame:
        """Quantiles at `scatter.LEVELS`; NaN where the prior is not known."""
        values = priors.find(self.result.problem, self.folder)
        known = pd.DataFrame(values, columns=self.draws.columns[: values.shape[1]])
        return known.reindex(columns=self.draws.columns)

    @cached_property
    def prior_width(self) -> pd.Series:
        return self.prior.iloc[CENTRAL].diff().iloc[1]

    @cached_property
    def narrowing(self) -> pd.Series:
        """The width of the posterior's central 90%, as a share of the prior's."""
        table = self.result.diagnostics
        return (table["95%"] - table["5%"]) / self.prior_width.to_numpy()

    @cached_property
    def arrays(self) -> dict[str, list[str]]:
        """The parameters that are too long to show element by element."""
        return {name: group for name, group in self.elements.items() if len(group) > MOST_CORNER}

    def leading(self, count: int) -> list[str]:
        """The scalars that the data narrow most, then elements from all along the long arrays."""
        long = [label for group in self.arrays.values() for label in group]
        short = self.narrowing.drop(long).sort_values(kind="stable").index[:count]
        spread = np.linspace(0, len(long), count - len(short) + 2)[1:-1].astype(int)
        chosen = {*short, *(long[index] for index in spread if long)}
        return [label for label in self.draws if label in chosen]

    def named(self, names: Sequence[str]) -> list[str]:
        """The scalars that a user means by these parameters or elements."""
        names = [names] if isinstance(names, str) else names
        known = {label: [label] for label in self.draws} | self.elements
        for name in names:
            if name not in known:
                close = difflib.get_close_matches(str(name), known, 1) or list(known)[:1]
                raise InputError(
                    f"corner(parameters): the result has no {name!r}. Give names such as "
                    f"{close[0]!r}."
                )
        chosen = list(dict.fromkeys(label for name in names for label in known[name]))
        if not 1 <= len(chosen) <= _MOST_NAMED:
            raise InputError(
                f"corner(parameters): these make {len(chosen)} scalars. Give 1 to {_MOST_NAMED}, "
                "naming an array's elements as in 'x[2]'."
            )
        return chosen


def corner(posterior: Posterior, names: Sequence[str]) -> Chart:
    draws, stats = posterior.draws[list(names)], posterior.result.sample_stats
    diverged = draws[stats["diverging"].values.ravel() > 0] if "diverging" in stats else draws[:0]
    prior = {name: posterior.prior[name].to_numpy() for name in names}
    marked = Cloud(diverged, "diverged", VERMILION, 0.9)
    return scatter.corner([Cloud(draws, "posterior")], names, prior, marked)


def marginals(posterior: Posterior, names: Sequence[str]) -> Chart:
    cloud, panels = Cloud(posterior.draws, "posterior"), []
    for name in names:
        values, prior = posterior.draws[name].to_numpy(), posterior.prior[name].to_numpy()
        panels.append(scatter.marginal(scatter.axis_for(name, values), [(cloud, values)], prior))
    return grid(panels, 5, 90)


def arrays(posterior: Posterior) -> Chart:
    """Each long parameter's intervals along its elements, between the prior's 5% and 95%."""
    panels = []
    for name, group in list(posterior.arrays.items())[:MOST_ARRAYS]:
        x, spread = np.arange(len(group)), np.quantile(posterior.draws[group], QUANTILES, axis=0)
        marks = intervals(x, spread, label="posterior")
        prior = posterior.prior[group].to_numpy()[CENTRAL]
        # A prior that is far wider would flatten the posterior.
        near = np.abs(prior - spread[2]) < 2 * np.ptp(spread)
        if near.any():
            marks.append(Mark("line", x, prior, ORANGE, dashed=True, label="prior's 5% and 95%"))
        y = Axis(name).fitted([spread, prior[near]])
        panels.append(Panel(marks, Axis("element", 0, len(group) - 1), y))
    return grid(panels, 2, 200)


def failures(posterior: Posterior) -> Chart | None:
    """Failed runs among the draws, in the parameters whose failing values are most bunched."""
    failed = posterior.result.failures.select_dtypes("number")
    names = posterior.draws.columns.intersection(failed.columns, sort=False)
    if names.empty:
        return None
    bunching = failed[names].std() / posterior.prior_width[names]
    names = names[np.sort(np.argsort(bunching.to_numpy(), kind="stable")[:4])]
    clouds = Cloud(posterior.draws, "posterior"), Cloud(failed, "failed runs", VERMILION, 0.6)
    return scatter.corner(clouds, list(names))
