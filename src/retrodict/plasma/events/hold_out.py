"""How well channels that the fit never saw are predicted."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from retrodict.plasma.settings import UNDERSTATED

_NINETY = 1.6449  # The half-width of a normal's 90% interval, in standard deviations.
_MOST_SIGMAS, _LEAST_COVERAGE = 1.5, 0.7  # Both allow an interval that is a third too narrow.
_UNLUCKY = 0.01


class _Row(NamedTuple):
    channel: str
    times: int = 0
    rms: float = np.nan
    relative_rms: float = np.nan
    sigmas: float = np.nan
    coverage: float = np.nan
    agrees: bool = False
    disagrees: bool = False


def check(traces: xr.Dataset, channels: tuple[str, ...]) -> pd.DataFrame:
    """Each channel's readings against a normal with the noise's and the fit's variance."""
    rows = [_row(name, traces.sel(channel=name)) for name in channels]
    return pd.DataFrame(rows, columns=_Row._fields)


def _row(name: str, trace: xr.Dataset) -> _Row:
    raw, fit, noise, fit_sd = (trace[key].values for key in ("raw", "fit", "noise", "fit_sd"))
    error, sd = raw - fit, np.hypot(noise, fit_sd)
    known = np.isfinite(error) & (sd > 0)
    if not (count := int(known.sum())):
        return _Row(name)
    raw, error, sd, fit_sd = raw[known], error[known], sd[known], fit_sd[known]
    rms, sigmas = np.sqrt(np.mean(error**2)), np.sqrt(np.mean((error / sd) ** 2))
    coverage = np.mean(np.abs(error) < _NINETY * sd)
    agrees = bool(sigmas < _MOST_SIGMAS and coverage >= _LEAST_COVERAGE)
    disagrees = not agrees and bool(sigmas > _unluckiest(np.mean((fit_sd / sd) ** 2), count))
    return _Row(name, count, rms, rms / np.abs(raw).max(), sigmas, coverage, agrees, disagrees)


def _unluckiest(lasting: float, count: int) -> float:
    """The `sigmas` that a sound channel hardly ever passes, if the fit has this share of variance.

    Noise averages down. The fit's error need not: every window leaves the same things unseen, so at
    worst it is one draw for the whole shot.
    """
    once, averaged = (special.chdtri(n, _UNLUCKY) / n for n in (1, count))
    return np.sqrt(lasting * once + (1 - lasting) * UNDERSTATED * averaged)
