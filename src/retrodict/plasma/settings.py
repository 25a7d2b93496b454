"""The `[prior]` table of a machine file."""

from typing import Annotated, Literal

from pydantic import Field

from retrodict.files.schema import Table

SURE = 0.9
"""An event counts as reported if its probability is above this."""
UNDERSTATED = 1.5
"""Stated noise is rarely exact, so checks allow a variance this many times as large."""

Positive = Annotated[float, Field(gt=0, strict=True)]


class PriorSettings(Table):
    """What is believed of the plasma before the measurements. Units are SI.

    A setting left as None follows the vessel or is learnt from the shot.
    """

    form: Literal["auto", "modes", "free"] = "auto"
    """A profile with modes, a free-form field, or the latter only where the former fails."""
    modes: int = Field(default=4, ge=1, le=8, strict=True)
    """The highest azimuthal mode number."""
    mode_amplitude: Positive = Field(default=0.03, le=0.5)
    """The median scale of mode 1; that of mode n is smaller by 1/n."""
    max_frequency: Positive | None = None
    """Modes turn at up to this frequency, either way. By default, half the sampling rate."""
    centre: tuple[float, float] = (0.0, 0.0)
    """Where the plasma's centre is expected."""
    centre_sd: Positive | None = None
    """How far it strays along each axis. By default an eighth of the wall radius, or less where
    the plasma would otherwise reach the wall."""
    straight: bool = Field(default=False, strict=True)
    """Whether the column is known to be alike all along the axis. By default, tilted lines are
    allowed to see it taper and lean."""
    radial_length: Positive | None = None
    """The correlation length of the profile's finer features. Learnt by default."""
    radial_terms: int = Field(default=16, ge=4, le=48, strict=True)
    """The number of cosines in the profile, which sets the finest feature it can hold."""
    window: int = Field(default=32, ge=8, le=256, strict=True)
    """The most samples in one window."""
    event_threshold: Positive = Field(default=0.02, le=1)
    """The amplitude that a mode or a wobble must pass to be an event."""
    max_rate: Positive = 1e6
    """Faster shots are averaged down to at most this sampling rate."""
