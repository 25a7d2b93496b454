"""The `[prior]` table of a machine file."""

from pydantic import BaseModel, ConfigDict


class PriorSettings(BaseModel):
    """What is believed of the plasma before the measurements."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    modes: int = 4
