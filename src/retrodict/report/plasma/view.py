"""The parts of a reconstruction that figures show, and their common time axis."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from matplotlib.axes import Axes

from retrodict.plasma.reconstruction import Reconstruction
from retrodict.report.drawing import GREY, VERMILION, bin_starts

MOST_TIMES = 800
MOST_DRAWS = 400
_MEAN_DRAWS = 16


@dataclass(frozen=True)
class View:
    """A reconstruction cut down to a bounded number of times and draws."""

    rec: Reconstruction

    @cached_property
    def picks(self) -> np.ndarray:
        """The positions of the times in `overview`.

        One is taken at random from each stretch: a regular stride would alias an oscillation.
        """
        starts = bin_starts(self.rec.time.size, MOST_TIMES)
        return np.random.default_rng(0).integers(starts, [*starts[1:], self.rec.time.size])

    @cached_property
    def overview(self) -> Reconstruction:
        """Times from all over the shot."""
        return self.rec.isel(time=self.picks, draw=slice(MOST_DRAWS))

    @cached_property
    def sketch(self) -> Reconstruction:
        """The overview with only enough draws for a mean."""
        return self.overview.isel(draw=slice(_MEAN_DRAWS))

    @cached_property
    def amount(self) -> np.ndarray:
        """How much plasma there is at each time of the overview."""
        return self.sketch.inventory.mean("draw").values

    @cached_property
    def position(self) -> int:
        """The position of `instant`: a time with much plasma, converged if any is."""
        converged = self.rec.diagnostics["converged"].values[self.picks]
        eligible = converged | ~converged.any()
        full = self.picks[eligible & (self.amount >= 0.8 * self.amount[eligible].max())]
        return int(full[len(full) // 2])

    @cached_property
    def instant(self) -> Reconstruction:
        """The time for the figures that show only one."""
        return self.rec.isel(time=self.position, draw=slice(MOST_DRAWS))

    @cached_property
    def radius(self) -> np.ndarray:
        """Where radial shapes are drawn, in m."""
        return np.linspace(0, self.rec.machine.wall_radius, 65)

    @cached_property
    def profile(self) -> np.ndarray:
        """The instant's profile, (draw, radius)."""
        return self.instant.profile(self.radius).values[:, 0]

    @cached_property
    def time_unit(self) -> tuple[str, float]:
        """The name of the time axis's unit, and its size in s."""
        latest = np.abs(self.rec.time.values).max()
        return ("µs", 1e-6) if latest < 2e-3 else ("ms", 1e-3) if latest < 2 else ("s", 1.0)

    @cached_property
    def time(self) -> np.ndarray:
        """Every time, in `time_unit`."""
        return self.rec.time.values / self.time_unit[1]

    @cached_property
    def edges(self) -> np.ndarray:
        """The bounds of the stretch that each time stands for, in `time_unit`."""
        if len(self.time) == 1:
            return self.time + np.array([-0.5, 0.5])
        extended = np.pad(self.time, 1, mode="reflect", reflect_type="odd")
        return (extended[1:] + extended[:-1]) / 2

    @property
    def when(self) -> str:
        """The instant, in words."""
        return f"{self.time[self.position]:.7g} {self.time_unit[0]}"

    def bin_edges(self, most: int) -> np.ndarray:
        """The bounds in time of the runs that `bin_starts` gives."""
        return self.edges[[*bin_starts(len(self.time), most), -1]]

    def time_axis(self, axes: Axes, *, labelled: bool = True, shaded: bool = True) -> None:
        """Make x the time, and mark the unconverged and free-form stretches of the whole shot.

        Where shading would tint an image, `shaded=False` puts the marks in a strip above it.
        """
        table = self.rec.diagnostics
        marks = (table["free_form"].values, GREY), (~table["converged"].values, VERMILION)
        for mask, colour in marks:
            bounds = self.edges[np.flatnonzero(np.diff(mask, prepend=False, append=False))]
            axes.broken_barh(
                [(start, stop - start) for start, stop in bounds.reshape(-1, 2)],
                (0, 1) if shaded else (1.005, 0.02),
                transform=axes.get_xaxis_transform(),
                facecolor=(colour, 0.2 if shaded else 1),
                edgecolor=(colour, 0.7),
                linewidth=1,  # One time in thousands is narrower than a pixel.
                zorder=0,
                clip_on=shaded,
            )
        axes.set_xlim(self.edges[0], self.edges[-1])
        axes.tick_params(labelbottom=labelled)
        axes.set_xlabel(f"time ({self.time_unit[0]})" if labelled else "", fontsize=9)
