"""How well channels that the fit never saw are predicted."""

import numpy as np
import pandas as pd
import xarray as xr

_NINETY = 1.6449  # The half-width of a normal's 90% interval, in standard deviations.
# A prediction's error lasts through a window or more, so it cannot be relied on to average down.
_AGREES = 2.0
_COLUMNS = ["channel", "times", "rms", "relative_rms", "sigmas", "coverage", "agrees"]


def check(traces: xr.Dataset, channels: tuple[str, ...]) -> pd.DataFrame:
    """Each channel's readings against a normal with the noise's and the fit's variance."""
    return pd.DataFrame([_row(name, traces.sel(channel=name)) for name in channels], None, _COLUMNS)


def _row(name: str, trace: xr.Dataset) -> tuple:
    raw, fit, noise, fit_sd = (trace[key].values for key in ("raw", "fit", "noise", "fit_sd"))
    error, sd = raw - fit, np.hypot(noise, fit_sd)
    known = np.isfinite(error) & (sd > 0)
    if not known.any():
        return name, 0, np.nan, np.nan, np.nan, np.nan, False
    score = (error / sd)[known]
    rms, sigmas = np.sqrt(np.mean(error[known] ** 2)), np.sqrt(np.mean(score**2))
    largest, coverage = np.abs(raw[known]).max(), np.mean(np.abs(score) < _NINETY)
    return name, int(known.sum()), rms, rms / largest, sigmas, coverage, bool(sigmas < _AGREES)
