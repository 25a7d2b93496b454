"""The table of estimates and diagnostics, one row for each scalar of the posterior."""

import numpy as np
import pandas as pd
import xarray as xr

from retrodict.results import answers
from retrodict.results.diagnostics import ess_and_rhat, tail_ess

WIDTH = 99

_MAX_ROWS = 30
_ROWS_PER_PARAMETER = 3
_FORMATS = {"mcse": "{:.2g}", "ess": "{:.0f}", "tail_ess": "{:.0f}", "rhat": "{:.3f}"}


def tabulate(posterior: xr.Dataset, ess: float | None) -> pd.DataFrame:
    """`ess` is the effective size of draws that are not Markov chains, and None for chains."""
    return pd.concat(_rows(str(name), draws.to_numpy(), ess) for name, draws in posterior.items())


def render(table: pd.DataFrame) -> str:
    """The table as text. A long one keeps each parameter's first rows, and the worst rows."""
    shown, worst = table, []
    if "rhat" in table:
        worst = [np.argmin(table["ess"]), np.argmin(table["tail_ess"]), np.argmax(table["rhat"])]
    if len(table) > _MAX_ROWS:
        parameter = table.index.str.replace(r"\[[\d, ]+\]$", "", regex=True)
        position = table.groupby(parameter).cumcount().to_numpy()
        first = np.argsort(position, kind="stable")[: _MAX_ROWS - len(worst)]
        shown = table.iloc[sorted({*first[position[first] < _ROWS_PER_PARAMETER], *worst})]
    text = _text(shown, None)
    if len(text.partition("\n")[0]) > WIDTH:
        # The median is missed least. If that is not enough, columns continue below.
        text = _text(shown.drop(columns="50%"), WIDTH - 3)
    if hidden := len(table) - len(shown):
        text += f"\n... and {hidden} more rows in result.diagnostics"
        text += "; none has a worse ess or rhat." if worst else "."
    return text


def spelt(table: pd.DataFrame) -> pd.DataFrame:
    """With the mean and quantiles as text, in digits enough to tell them apart."""
    with np.errstate(all="ignore"):
        needed = np.log10(np.abs(table["mean"]) / table["sd"]) + 3
    digits = np.nan_to_num(needed, posinf=0).clip(4, 15).astype(int)
    return table.assign(
        **{
            name: [f"{value:.{count}g}" for value, count in zip(table[name], digits, strict=True)]
            for name in table.columns.intersection(["mean", "5%", "50%", "95%"])
        }
    )


def _text(table: pd.DataFrame, width: int | None) -> str:
    formatters = {column: form.format for column, form in _FORMATS.items()}
    return spelt(table).to_string(
        float_format="{:.4g}".format, formatters=formatters, line_width=width
    )


def _rows(name: str, draws: np.ndarray, known_ess: float | None) -> pd.DataFrame:
    labels = answers.labels(name, draws.shape[2:])
    draws = draws.reshape(*draws.shape[:2], -1).astype(float)
    if known_ess is None:
        ess, rhat = ess_and_rhat(draws)
        sizes = {"ess": ess, "tail_ess": tail_ess(draws), "rhat": rhat}
    else:
        sizes = {"ess": np.full(len(labels), known_ess)}
    with np.errstate(divide="ignore", invalid="ignore"):
        sd = draws.std(axis=(0, 1), ddof=1)
        low, median, high = np.quantile(draws, [0.05, 0.5, 0.95], axis=(0, 1))
        columns = {"mean": draws.mean(axis=(0, 1)), "sd": sd, "5%": low, "50%": median, "95%": high}
        return pd.DataFrame(columns | {"mcse": sd / np.sqrt(sizes["ess"])} | sizes, index=labels)
