"""The table of estimates and diagnostics, one row for each scalar of the posterior."""

import numpy as np
import pandas as pd
import xarray as xr

from retrodict.results.diagnostics import ess_and_rhat

_MAX_ROWS = 30
_ROWS_PER_PARAMETER = 3


def tabulate(posterior: xr.Dataset) -> pd.DataFrame:
    return pd.concat(_rows(str(name), draws.to_numpy()) for name, draws in posterior.items())


def render(table: pd.DataFrame) -> str:
    """The table as text. A long one keeps each parameter's first rows, and the worst rows."""
    shown = table
    if len(table) > _MAX_ROWS:
        parameter = table.index.str.replace(r"\[[\d, ]+\]$", "", regex=True)
        position = table.groupby(parameter).cumcount().to_numpy()
        first = np.argsort(position, kind="stable")[: _MAX_ROWS - 2]
        worst = [np.argmin(table["ess"]), np.argmax(table["rhat"])]
        shown = table.iloc[np.union1d(first[position[first] < _ROWS_PER_PARAMETER], worst)]
    text = shown.to_string(
        float_format="{:.4g}".format,
        formatters={"mcse": "{:.2g}".format, "ess": "{:.0f}".format, "rhat": "{:.3f}".format},
    )
    if hidden := len(table) - len(shown):
        text += f"\n... and {hidden} more rows in result.diagnostics; none has a worse ess or rhat."
    return text


def _rows(name: str, draws: np.ndarray) -> pd.DataFrame:
    labels = [f"{name}{list(index)}" if index else name for index in np.ndindex(draws.shape[2:])]
    draws = draws.reshape(*draws.shape[:2], -1).astype(float)
    ess, rhat = ess_and_rhat(draws)
    with np.errstate(divide="ignore", invalid="ignore"):
        sd = draws.std(axis=(0, 1), ddof=1)
        low, median, high = np.quantile(draws, [0.05, 0.5, 0.95], axis=(0, 1))
        columns = {"mean": draws.mean(axis=(0, 1)), "sd": sd, "5%": low, "50%": median, "95%": high}
        return pd.DataFrame(
            columns | {"mcse": sd / np.sqrt(ess), "ess": ess, "rhat": rhat}, index=labels
        )
