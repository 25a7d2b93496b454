"""A finished or running reconstruction, read lazily from its folder."""

import functools
import json
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from retrodict.display import verdict_card
from retrodict.errors import InputError
from retrodict.plasma.doubts import Doubt
from retrodict.plasma.machine import Machine
from retrodict.plasma.shot import FAULTS, JUMPS
from retrodict.plasma.store import summarised
from retrodict.plasma.store.joining import read_table
from retrodict.plasma.store.quantiles import PUBLIC
from retrodict.plasma.store.reading import Visit, gather
from retrodict.plasma.summary import summarise
from retrodict.runtime.folder import read_manifest

_DIAGNOSTICS = ["window", "misfit", "ess", "rhat", "mixed", "fits", "free_form"]
_TRACES = ["raw", "observed", "fit", "fit_sd", "noise", "left_out"]


@dataclass(frozen=True, eq=False, repr=False)
class Reconstruction:
    """Draws of a plasma over time, in SI units.

    Draws are read or computed when asked for, at every selected time and draw: on a long shot,
    use `quantiles`, or narrow it with `sel` or `isel` first.
    """

    folder: Path
    machine: Machine
    index: xr.Dataset
    """What is known of the selected times without reading their draws, and where those are."""
    whole: xr.Dataset
    """The same, before any selection."""

    def __repr__(self) -> str:
        sizes = self.index.sizes
        return f"<Reconstruction of {self.shot}: {sizes['time']} times, {sizes['draw']} draws>"

    def _repr_html_(self) -> str:
        return verdict_card(self, self.events)

    @property
    def shot(self) -> str:
        """The name of the shot's file."""
        return self.index.attrs["shot"]

    @property
    def field(self) -> tuple[str, str]:
        """The name and unit of what `density` gives."""
        return self.machine.field[0], self.index.attrs["unit"]

    @property
    def time(self) -> xr.DataArray:
        return self.index["time"]

    @property
    def approximate(self) -> bool:
        """Whether this is a quick look, whose draws come from Laplace's approximation."""
        return bool(self.index.attrs["approximate"])

    @property
    def has_draws(self) -> bool:
        """False if only the summaries were kept."""
        return not summarised(self.folder)

    def sel(self, *, time: Any, method: str | None = None) -> "Reconstruction":
        """A stretch, as `slice(start, stop)` in s, or some times. Single times keep their axis."""
        if not isinstance(time, slice):
            time = np.atleast_1d(time)
        return self._narrowed(self.index.sel(time=time, method=method))

    def isel(self, *, time: Any = slice(None), draw: Any = slice(None)) -> "Reconstruction":
        """Times and draws by position."""
        picks = {"time": time, "draw": draw}
        picks = {k: v if isinstance(v, slice) else np.atleast_1d(v) for k, v in picks.items()}
        return self._narrowed(self.index.isel(picks))

    def density(self, x: ArrayLike, y: ArrayLike) -> xr.DataArray:
        """The field at points (x, y), in m: (draw, time, point). It is zero beyond the wall."""
        x, y = _lengths("x", x), _lengths("y", y)
        if x.shape != y.shape:
            raise InputError(f"density: received {len(x)} x and {len(y)} y. Give one pair a point.")
        values = self._evaluate("density", x, y)
        return self._array(values, self.field[0], self.field[1], "point", x=x, y=y)

    def profile(self, r: ArrayLike) -> xr.DataArray:
        """n₀, the field's mean on circles of radius r about the centre: (draw, time, r)."""
        r = _lengths("r", r)
        values = self._evaluate("profile", r)
        return self._array(values, "profile", self.field[1], "r", r=r)

    def mode_profile(self, r: ArrayLike) -> xr.DataArray:
        """a(r) in n₀(r)·[1 + a·cos(nθ − φ)]: (draw, time, mode, r)."""
        r = _lengths("r", r)
        return self._array(self._evaluate("mode_profile", r), "mode_profile", "1", "mode", "r", r=r)

    @property
    def inventory(self) -> xr.DataArray:
        """The field's integral over the section, (draw, time): particles a metre, for a density."""
        unit = "m^-1" if self.field[1] == "m^-3" else f"{self.field[1]} m^2"
        return self._array(self._read("inventory")[..., 0].astype(float), "inventory", unit)

    @property
    def predicted(self) -> xr.DataArray:
        """Each channel's reading without noise: (draw, time, channel). Probes have one best fit."""
        lines = self._evaluate("predicted")
        probes = self.traces["fit"].values[:, lines.shape[2] :]
        values = np.concatenate([lines, np.broadcast_to(probes, (len(lines), *probes.shape))], 2)
        return self._array(values, "predicted", "SI", "channel")

    @property
    def centre(self) -> xr.DataArray:
        """(draw, time, axis), in m."""
        return self._array(self._read("centre"), "centre", "m", "axis")

    @property
    def mode_amplitude(self) -> xr.DataArray:
        """a(r) averaged over the section with weight n₀: (draw, time, mode)."""
        return self._modes("mode_amplitude", "1")

    @property
    def mode_phase(self) -> xr.DataArray:
        """φ in cos(nθ − φ), within ±π: (draw, time, mode)."""
        return self._modes("mode_phase", "rad")

    @property
    def mode_frequency(self) -> xr.DataArray:
        """dφ/dt over 2π, positive counter-clockwise: (draw, time, mode)."""
        return self._modes("mode_frequency", "Hz")

    @property
    def quantiles(self) -> xr.Dataset:
        """The 5%, 50% and 95% points of `centre`, `inventory`, `mode_amplitude` and
        `mode_frequency` over all draws, with `mode_probability` and `counter_clockwise`."""
        quantiles = self.index[PUBLIC]
        return quantiles.assign(inventory=quantiles["inventory"].astype(float)).drop_attrs(
            deep=False
        )

    @functools.cached_property
    def traces(self) -> xr.Dataset:
        """(time, channel): the `raw` readings, those `observed` after mending, the posterior's mean
        `fit` and `fit_sd`, the `noise`'s sd, and whether the channel was `left_out` as faulty."""
        return self.index[_TRACES].drop_attrs(deep=False)

    @functools.cached_property
    def diagnostics(self) -> xr.Dataset:
        """Over time: `converged` (the chains `mixed`, and the model `fits`), the worst `ess` and
        `rhat`, the `doubt` where it does not fit, the relative `misfit`, `free_form`, and `window`,
        numbered by its first sample."""
        table = self.index[_DIAGNOSTICS].drop_attrs(deep=False)
        doubt = np.array([doubt.label for doubt in Doubt])[self.index["doubt"].values]
        return table.assign(doubt=("time", doubt), converged=table["mixed"] & table["fits"])

    @property
    def converged(self) -> bool:
        """Whether the run is finished, and every selected time converged."""
        return not self.index.attrs["unfinished"] and bool(self.diagnostics["converged"].all())

    @functools.cached_property
    def events(self) -> pd.DataFrame:
        """The shot's events that reach into the selection: kind, mode, start, stop, probability,
        amplitude, frequency and ambiguity."""
        from retrodict.plasma.events import find_events

        events, time = find_events(self.whole, self.machine), np.sort(self.time.values)
        first, last = time.searchsorted(events["start"]), time.searchsorted(events["stop"], "right")
        return events[first < last].reset_index(drop=True)

    @property
    def fringe_jumps(self) -> pd.DataFrame:
        """The jumps repaired, up to the last time: chord, time, fringes and probability."""
        return pd.DataFrame(self.inputs["fringe_jumps"]).astype(JUMPS)

    @property
    def faults(self) -> pd.DataFrame:
        """The other faults that reach into the run's times: channel, kind, start, stop and size."""
        return pd.DataFrame(self.inputs["faults"]).astype(FAULTS)

    @property
    def held_out(self) -> tuple[str, ...]:
        """The channels that the fit did not see."""
        return tuple(self.inputs["held_out"])

    @property
    def hold_out_check(self) -> pd.DataFrame:
        """How well each of those is predicted: channel, times, rms, relative_rms, sigmas, coverage,
        agrees and disagrees. Times without plasma do not count, since any gain predicts them."""
        from retrodict.plasma.events.hold_out import check
        from retrodict.plasma.events.timeline import Timeline

        lit = Timeline(self.whole, self.machine).lit[self.whole["time"].searchsorted(self.time)]
        return check(self.traces.isel(time=lit), self.held_out)

    @functools.cached_property
    def inputs(self) -> dict[str, Any]:
        """What was noted while the shot was read."""
        return json.loads(self.index.attrs["inputs"])

    def summary(self) -> str:
        """The verdict and the findings, in words."""
        return self._summary

    @functools.cached_property
    def _summary(self) -> str:
        return summarise(self)

    def _narrowed(self, index: xr.Dataset) -> "Reconstruction":
        if not (index.sizes["time"] and index.sizes["draw"]):
            raise InputError(
                f"The selection is empty. There are {self.index.sizes['draw']} draws, at times "
                f"from {self.time.values.min():g} to {self.time.values.max():g} s."
            )
        return replace(self, index=index)

    def _gather(self, read: Callable[[Visit], np.ndarray]) -> np.ndarray:
        if not self.has_draws:
            raise InputError(
                f"{self.folder}: keeps only summaries, so it has no draws. Use `quantiles`, "
                "`events` or `traces`, or reconstruct the shot again without summaries_only."
            )
        return gather(self.folder, self.index, read).swapaxes(0, 1)

    def _read(self, name: str) -> np.ndarray:
        return self._gather(lambda visit: visit.drawn(name))

    def _evaluate(self, name: str, *points: np.ndarray) -> np.ndarray:
        from retrodict.plasma import evaluation  # It loads JAX, which stored arrays do not need.

        return self._gather(functools.partial(getattr(evaluation, name), self.machine, *points))

    def _modes(self, name: str, unit: str) -> xr.DataArray:
        return self._array(self._read(name), name, unit, "mode")

    def _array(
        self, values: np.ndarray, name: str, unit: str, *dims: str, **along: ArrayLike
    ) -> xr.DataArray:
        """Label (draw, time, *dims); `along` holds coordinates of the last axis."""
        dims = ("draw", "time", *dims)
        coords: dict[str, Any] = {dim: self.index[dim] for dim in dims if dim in self.index.coords}
        coords |= {key: (dims[-1], value) for key, value in along.items()}
        return xr.DataArray(values, coords, dims, name, {"units": unit})


def load(path: str | os.PathLike[str]) -> Reconstruction:
    """Open a run folder. An unfinished run gives the times that are written."""
    folder = Path(path).absolute()
    if (kind := read_manifest(path)["kind"]) != "plasma":
        raise InputError(f"{path}: holds a {kind!r} run, not a plasma. Use retrodict.load.")
    try:
        table = read_table(folder)
    except OSError as error:
        raise InputError(
            f"{path}: a file is missing or damaged ({error}). Copy the whole folder again, or "
            "reconstruct the shot into a new one."
        ) from error
    return Reconstruction(folder, Machine.model_validate_json(table.attrs["machine"]), table, table)


def _lengths(name: str, values: ArrayLike) -> np.ndarray:
    lengths = np.atleast_1d(np.asarray(values, float))
    if lengths.ndim > 1 or not np.isfinite(lengths).all():
        raise InputError(f"{name}: give a 1-D array of finite lengths in metres; flatten a grid.")
    return lengths
