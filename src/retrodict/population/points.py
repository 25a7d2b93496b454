"""Evaluated points, which methods select, join and replace as one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Self, TypeAlias

import numpy as np


@dataclass(frozen=True)
class Points:
    """Latent vectors `z` (n, dimension) and what is known at each.

    `score` (n,) is higher for better points, and −inf where the model `failed`. `values` and
    `variances` (n, outputs) are the model's flat outputs and the variances that it reported.
    """

    z: np.ndarray
    score: np.ndarray
    failed: np.ndarray | None = None
    values: np.ndarray | None = None
    variances: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.z)

    def __getitem__(self, index: np.ndarray | slice) -> Self:
        return self._combine([self], lambda arrays: arrays[0][index])

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return cls._combine(parts, np.concatenate)

    def replaced(self, where: np.ndarray, other: Self) -> Self:
        """These points, with those of `other` in the places marked by `where`."""
        return self._combine([other, self], lambda pair: np.where(where, pair[0].T, pair[1].T).T)

    @classmethod
    def _combine(cls, parts: Sequence[Self], fn: Callable[[list[np.ndarray]], np.ndarray]) -> Self:
        columns = [[getattr(part, field.name) for part in parts] for field in fields(cls)]
        return cls(*(None if arrays[0] is None else fn(arrays) for arrays in columns))  # type: ignore[arg-type]


Evaluate: TypeAlias = Callable[[np.ndarray], Points]
