"""Why a time is not taken to fit its data."""

from enum import IntEnum


class Doubt(IntEnum):
    """Run folders hold these numbers. Where several apply, the highest is kept."""

    NONE = 0
    DEPTH = 1
    RESIDUALS = 2
    MODE_NUMBER = 3
    GAINS = 4
    CHANNEL = 5

    @property
    def label(self) -> str:
        return self.name.lower().replace("_", " ") if self else ""
