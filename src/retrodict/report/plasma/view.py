"""The times and draws of a reconstruction that figures show, and their common time axis."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from retrodict.plasma.events.timeline import Timeline
from retrodict.plasma.reconstruction import Reconstruction
from retrodict.report.chart import Axis, Image, Mark, Panel
from retrodict.report.drawing import GREY, VERMILION, bin_starts

MOST_TIMES = 16_000
"""Of figures over time."""
MOST_FRAMES, IN_FULL = 300, 100
"""Of the movie, and how many of a longer shot's are consecutive."""
MOST_DRAWS = 96
COLUMNS = 850
"""Of maps over time."""


def in_ms(seconds: ArrayLike) -> np.ndarray:
    """Figures give times as the summary does."""
    return 1e3 * np.asarray(seconds, float)


@dataclass(frozen=True)
class View:
    """A reconstruction cut down to a bounded number of times and draws."""

    rec: Reconstruction

    @cached_property
    def doubtful(self) -> np.ndarray:
        """The times not to rely on. A quick look has no chains, so only its fit can fail."""
        return ~self.rec.diagnostics["fits" if self.rec.approximate else "converged"].values

    @cached_property
    def lit(self) -> np.ndarray:
        """The times with a plasma. At the others, shapes and modes only repeat the prior."""
        return Timeline(self.rec.index, self.rec.machine).lit

    @cached_property
    def trusted(self) -> np.ndarray:
        """The times that set the scales: sound ones with a plasma, if there are any."""
        choices = self.lit & ~self.doubtful, self.lit, np.ones_like(self.lit)
        return next(mask for mask in choices if mask.any())

    def extent(self, axis: Axis, quantiles: np.ndarray, *others: float) -> Axis:
        """Fitted to the trusted intervals, and to the medians wherever there is plasma."""
        trusted, lit = self.trusted[self.picks], self.lit[self.picks]
        return axis.fitted([quantiles[:, trusted], quantiles[1, lit], others])

    @cached_property
    def picks(self) -> np.ndarray:
        """The positions of the times in `history`: each stretch's worst, so that none hides."""
        misfit = np.nan_to_num(self.rec.diagnostics["misfit"].values)
        starts = bin_starts(len(misfit), MOST_TIMES)
        stretch = np.searchsorted(starts, np.arange(len(misfit)), "right")
        return np.lexsort([-misfit, ~self.doubtful, stretch])[starts]

    @cached_property
    def history(self) -> Reconstruction:
        return self.rec.isel(time=self.picks)

    @cached_property
    def quantiles(self) -> xr.Dataset:
        return self.history.quantiles

    @cached_property
    def position(self) -> int:
        """The time that the page opens on: a trusted one with much plasma and strong modes."""
        quantiles = self.rec.quantiles.sel(quantile=0.05)
        amount = np.where(self.trusted, quantiles["inventory"].values, -np.inf)
        activity = np.nan_to_num(quantiles["mode_amplitude"].values.sum(axis=1))
        return int(np.where(amount >= 0.5 * amount.max(), activity, -1).argmax())

    @cached_property
    def survey(self) -> np.ndarray:
        """Positions all over the shot. They are random, since a stride would alias a rotation."""
        count = self.rec.time.size
        starts = bin_starts(count, MOST_FRAMES - IN_FULL * (count > MOST_FRAMES))
        return np.random.default_rng(0).integers(starts, [*starts[1:], count])

    @cached_property
    def frames(self) -> np.ndarray:
        """The movie's positions: the survey, and every time about the opening one."""
        near = self.position + np.arange(IN_FULL) - IN_FULL // 2
        return np.union1d(self.survey, near.clip(0, self.rec.time.size - 1))

    @cached_property
    def movie(self) -> Reconstruction:
        """The frames, with draws from all through the stored ones."""
        count = self.rec.index.sizes["draw"]
        draws = np.random.default_rng(0).permutation(count)[:MOST_DRAWS]
        return self.rec.isel(time=self.frames, draw=draws)

    @cached_property
    def radius(self) -> np.ndarray:
        """Where radial shapes are drawn, in m."""
        return np.linspace(0, self.rec.machine.wall_radius, 49)

    @cached_property
    def profile(self) -> np.ndarray:
        """The movie's profiles, (draw, frame, radius)."""
        return self.movie.profile(self.radius).values

    @cached_property
    def time(self) -> np.ndarray:
        """The history's times, in ms."""
        return in_ms(self.history.time)

    @cached_property
    def edges(self) -> np.ndarray:
        """The bounds of the stretch that each of the shot's times stands for, in ms."""
        time = in_ms(self.rec.time)
        if len(time) == 1:
            return time + np.array([-5e-4, 5e-4])
        extended = np.pad(time, 1, mode="reflect", reflect_type="odd")
        return (extended[1:] + extended[:-1]) / 2

    @cached_property
    def columns(self) -> np.ndarray:
        """The shot's position at the start of each of a map's evenly spaced columns."""
        starts = np.linspace(self.edges[0], self.edges[-1], COLUMNS, endpoint=False)
        return np.searchsorted(self.edges, starts, "right") - 1

    def panel(
        self,
        marks: Sequence[Mark],
        y: Axis,
        title: str = "",
        *,
        bare: bool = False,
        image: Image | None = None,
    ) -> Panel:
        """A panel over time. Unless it has an image, doubtful and free-form times are shaded."""
        x = Axis("time (ms)", self.edges[0], self.edges[-1], time=True)
        return Panel(
            [*(() if image else self._shading), *marks], replace(x, bare=bare), y, title, image
        )

    @cached_property
    def _shading(self) -> list[Mark]:
        failed = "does not fit" if self.rec.approximate else "not converged"
        free = self.rec.diagnostics["free_form"].values
        marks = []
        for mask, colour, label in ((free, GREY, "free-form"), (self.doubtful, VERMILION, failed)):
            bounds = self.edges[np.flatnonzero(np.diff(mask, prepend=False, append=False))]
            marks += [Mark("spans", bounds, (), colour, 0.13, label=label)] * bool(mask.any())
        return marks
