"""The tables of a study file."""

import math
from typing import Any, Literal, Self

from pydantic import ConfigDict, Field, field_validator, model_validator

from retrodict.files.duration import Seconds
from retrodict.files.schema import Table, validated
from retrodict.runtime.program_settings import Resources, Word


class Open(Table):
    """A table whose further keys are checked by whatever receives them."""

    model_config = ConfigDict(extra="allow")


class Model(Open):
    """What holds for any kind of model. The further keys describe one kind."""

    returns: Literal["data", "log_likelihood"] = "data"
    failures: Literal["unknown", "impossible"] = "unknown"
    shared: tuple[str, ...] = ()


class PythonModel(Table):
    python: str
    version: Word | None = None
    resources: Resources | None = None


class Measurement(Table):
    data: Any = None
    noise: dict[str, Any] | None = None
    conditions: dict[str, Any] = Field(default={})
    prior: dict[str, Any] = Field(default={})


class Experiment(Measurement):
    data: Any


class Run(Open):
    """How to run. The further keys are the method's settings."""

    method: str | None = None
    ess: float = Field(default=500, gt=0, strict=True)
    seed: int = Field(default=0, ge=0, strict=True)
    batch: int | None = Field(default=None, ge=1, strict=True)
    max_time: Seconds = math.inf
    max_evaluations: float = Field(default=math.inf, gt=0, strict=True)
    workers: Any = None
    slurm: dict[str, Any] | None = None
    reuse: tuple[str, ...] = ()

    def overridden(self, options: dict[str, Any]) -> Self:
        """With the command line's options in place of the file's."""
        checked = validated(Run, options, "The command line")
        return self.model_copy(update={key: getattr(checked, key) for key in options})

    @field_validator("workers")
    @classmethod
    def _check_workers(cls, given: Any) -> Any:
        if isinstance(given, str) and given.isdecimal():
            given = int(given)
        if not (given >= 1 if type(given) is int else isinstance(given, str) and ":" in given):
            raise ValueError(
                f"got {given!r}. Give a count, or a Dask scheduler's address such as "
                '"tcp://node1:8786". SLURM has a table of its own, [run.slurm]'
            )
        return given

    @field_validator("reuse", mode="before")
    @classmethod
    def _listed(cls, given: Any) -> Any:
        return [given] if isinstance(given, str) else given

    @model_validator(mode="after")
    def _check_place(self) -> Self:
        if self.workers is not None and self.slurm is not None:
            raise ValueError("`workers` and [run.slurm] exclude each other. Keep one")
        return self


class StudyFile(Measurement):
    model: Model
    experiments: dict[str, Experiment] = Field(default={})
    run: Run = Run()

    @model_validator(mode="after")
    def _check_data(self) -> Self:
        given = sorted(self.model_fields_set & {"data", "noise", "conditions"})
        if self.experiments and given:
            raise ValueError(f"[{given[0]}] stands beside [experiments]. Move it into each of them")
        if given and self.data is None:
            raise ValueError(f"[{given[0]}] has no [data] to go with. Add that, or remove this")
        if self.model.returns == "log_likelihood" and (given or self.experiments):
            raise ValueError("a model that returns a log-likelihood takes no data. Remove them")
        return self
