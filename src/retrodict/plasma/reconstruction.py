"""A finished or running reconstruction, read lazily from its folder."""

import functools
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from retrodict.errors import InputError
from retrodict.plasma import store
from retrodict.plasma.blobs import Blobs
from retrodict.plasma.cut import Cutter
from retrodict.plasma.field import Field
from retrodict.plasma.lines import line_integrals, readings
from retrodict.plasma.machine import Machine
from retrodict.plasma.summary import summarise
from retrodict.plasma.watch import in_batches
from retrodict.plasma.window import modal_field
from retrodict.runtime.folder import atomic, read_manifest

_INDEX = "shot.nc"
_DIAGNOSTICS = ["window", "misfit", "ess", "rhat", "mixed", "fits", "free_form"]


@dataclass(frozen=True, eq=False, repr=False)
class Reconstruction:
    """Draws of a plasma over time, in SI units.

    Arrays are read or computed when asked for, at every selected time and draw: on a long shot,
    narrow it with `sel` or `isel` first.
    """

    folder: Path
    machine: Machine
    index: xr.Dataset
    """The selected times, with each one's block and row, and the selected draws."""

    def __repr__(self) -> str:
        sizes = self.index.sizes
        return f"<Reconstruction of {self.shot}: {sizes['time']} times, {sizes['draw']} draws>"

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
        values = self._evaluate(_density, *self._scaled(x, y)) * self._level
        return self._array(values, self.field[0], self.field[1], "point", x=x, y=y)

    def profile(self, r: ArrayLike) -> xr.DataArray:
        """n₀, the field's mean on circles of radius r about the centre: (draw, time, r)."""
        r = _lengths("r", r)
        values = self._evaluate(_profile, *self._scaled(r)) * self._level
        return self._array(values, "profile", self.field[1], "r", r=r)

    def mode_profile(self, r: ArrayLike) -> xr.DataArray:
        """a(r) in n₀(r)·[1 + a·cos(nθ − φ)]: (draw, time, mode, r)."""
        r = _lengths("r", r)
        return self._array(
            self._evaluate(_mode_profile, *self._scaled(r)), "mode_profile", "1", "mode", "r", r=r
        )

    @property
    def inventory(self) -> xr.DataArray:
        """The field's integral over the section, (draw, time): particles a metre, for a density."""
        values = self._evaluate(_inventory) * self._level[:, 0] * self.machine.wall_radius**2
        return self._array(
            values, "inventory", "m^-1" if self.field[1] == "m^-3" else f"{self.field[1]} m^2"
        )

    @property
    def predicted(self) -> xr.DataArray:
        """Each channel's reading without noise: (draw, time, channel). Probes have one best fit."""
        integrals = self._evaluate(line_integrals, self.machine)
        lines = readings(self.machine, self._level[:, 0], integrals)
        probes = self.traces["fit"].values[:, lines.shape[2] :]
        values = np.concatenate([lines, np.broadcast_to(probes, (len(lines), *probes.shape))], 2)
        return self._array(values, "predicted", "SI", "channel")

    @property
    def centre(self) -> xr.DataArray:
        """(draw, time, axis), in m."""
        values = self._read("centre")["centre"] * self.machine.wall_radius
        return self._array(values, "centre", "m", "axis", axis=["x", "y"])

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

    @functools.cached_property
    def traces(self) -> xr.Dataset:
        """(time, channel): `observed`, the posterior mean `fit`, the `noise`'s sd, and whether the
        channel was `left_out` as faulty."""
        values = self._read("observed", "fit", "noise", "left_out")
        variables = {name: (("time", "channel"), array) for name, array in values.items()}
        return xr.Dataset(variables, {"time": self.time, "channel": list(self.machine.channels)})

    @functools.cached_property
    def diagnostics(self) -> xr.Dataset:
        """Over time: `converged` (the chains `mixed`, and the model `fits`), the worst `ess` and
        `rhat`, the relative `misfit`, `free_form`, and `window`, numbered by its first sample."""
        variables = {name: ("time", values) for name, values in self._read(*_DIAGNOSTICS).items()}
        table = xr.Dataset(variables, {"time": self.time})
        return table.assign(converged=table["mixed"] & table["fits"])

    @property
    def converged(self) -> bool:
        """Whether the run is finished, and every selected time converged."""
        return not self.index.attrs["unfinished"] and bool(self.diagnostics["converged"].all())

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

    def _blocks(self, *names: str) -> Iterator[dict[str, np.ndarray]]:
        """The named arrays for each run of selected times that share a block."""
        block, row, draws = (self.index[name].values for name in ("block", "row", "draw"))
        for run in np.split(np.arange(len(block)), np.flatnonzero(np.diff(block)) + 1):
            first, last = row[run].min(), row[run].max()
            stored = store.read_block(self.folder, block[run[0]], names, slice(first, last + 1))
            rows = row[run] - first
            yield {
                name: values[np.ix_(draws, rows)] if name in store.DRAWN else values[rows]
                for name, values in stored.items()
            }

    def _read(self, *names: str) -> dict[str, np.ndarray]:
        blocks = list(self._blocks(*names))
        return {
            n: np.concatenate([b[n] for b in blocks], axis=int(n in store.DRAWN)) for n in names
        }

    def _evaluate(self, fn: Callable, *points: object) -> np.ndarray:
        """fn(field, *points, rows of coefficients) at each draw and time."""
        fields = modal_field(self.machine), Blobs(self.machine.prior.modes)
        parts = []
        for block in self._blocks("coefficients", "free_form"):
            free = block["free_form"]
            for run in np.split(np.arange(len(free)), np.flatnonzero(np.diff(free)) + 1):
                field = fields[int(free[run[0]])]
                rows = block["coefficients"][:, run, : field.size]
                parts.append(in_batches(functools.partial(fn, field, *points), rows))
        return np.concatenate(parts, axis=1)

    @functools.cached_property
    def _level(self) -> np.ndarray:
        return self._read("level")["level"][:, None]

    def _scaled(self, *lengths: np.ndarray) -> list[np.ndarray]:
        return [(values / self.machine.wall_radius).astype(np.float32) for values in lengths]

    def _modes(self, name: str, unit: str) -> xr.DataArray:
        return self._array(self._read(name)[name], name, unit, "mode")

    def _array(
        self, values: np.ndarray, name: str, unit: str, *dims: str, **along: ArrayLike
    ) -> xr.DataArray:
        """Label (draw, time, *dims); `along` holds coordinates of the last axis."""
        known = {
            "mode": np.arange(self.machine.prior.modes) + 1,
            "channel": list(self.machine.channels),
        }
        coords: dict[str, Any] = {"draw": self.index["draw"], "time": self.time}
        coords |= {dim: known[dim] for dim in dims if dim in known}
        coords |= {key: (dims[-1], value) for key, value in along.items()}
        return xr.DataArray(values, coords, ("draw", "time", *dims), name, {"units": unit})


def load(path: str | os.PathLike[str]) -> Reconstruction:
    """Open a run folder. An unfinished run gives the times that are written."""
    folder = Path(path).absolute()
    if (kind := read_manifest(path)["kind"]) != "plasma":
        raise InputError(f"{path}: holds a {kind!r} run, not a plasma. Use retrodict.load.")
    written = [int(file.stem) for file in sorted(folder.glob("blocks/[0-9]*.nc"))]
    if not written:
        raise InputError(f"{path}: no window is finished yet. Run the reconstruction again.")
    index = xr.load_dataset(folder / _INDEX, engine="h5netcdf")
    finished = index["block"].isin(written)
    # Blocks are redone in order when more draws are asked for, so the last has the fewest.
    draws = np.arange(store.stored_draws(folder, written[-1]))
    index = index.isel(time=finished).assign_coords(draw=draws)
    index.attrs["unfinished"] = int((~finished).sum())
    return Reconstruction(folder, Machine.model_validate_json(index.attrs["machine"]), index)


def write_index(folder: Path, cutter: Cutter) -> None:
    """Store the machine and the time base, with the block and row of each time."""
    shot, blocks = cutter.shot, cutter.blocks
    places = np.array(
        [(block, row) for block, times in enumerate(blocks) for row in range(len(times))]
    )
    attributes = {
        "machine": cutter.machine.model_dump_json(),
        "shot": shot.name,
        "unit": f"{shot.emission_unit}/m" if shot.emission_unit else cutter.machine.field[1],
        "dead": ", ".join(shot.dead),
        "averaged": cutter.averaged,
        "interval": np.median(np.diff(shot.time)),
    }
    time = xr.Variable("time", shot.time, {"units": "s"})
    index = xr.Dataset(
        {"block": ("time", places[:, 0]), "row": ("time", places[:, 1])}, {"time": time}, attributes
    )
    with atomic(folder / _INDEX) as temporary:
        index.to_netcdf(temporary, engine="h5netcdf")


def _lengths(name: str, values: ArrayLike) -> np.ndarray:
    lengths = np.atleast_1d(np.asarray(values, float))
    if lengths.ndim > 1 or not np.isfinite(lengths).all():
        raise InputError(f"{name}: give a 1-D array of finite lengths in metres; flatten a grid.")
    return lengths


_compiled = functools.partial(jax.jit, static_argnums=0)


@_compiled
def _density(field: Field, x: jax.Array, y: jax.Array, rows: jax.Array) -> jax.Array:
    return field.inside(rows.T[..., None], x, y)


@_compiled
def _profile(field: Field, radius: jax.Array, rows: jax.Array) -> jax.Array:
    return field.rings(rows.T, radius)[0]


@_compiled
def _mode_profile(field: Field, radius: jax.Array, rows: jax.Array) -> jax.Array:
    return jnp.abs(field.rings(rows.T, radius)[1]).swapaxes(0, 1)


@_compiled
def _inventory(field: Field, rows: jax.Array) -> jax.Array:
    return field.inventory(rows.T)
