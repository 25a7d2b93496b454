"""Reading what a run of a program has written."""

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from retrodict.errors import InputError
from retrodict.files.schema import UNGROUPED
from retrodict.files.source import MAX_BYTES, Numbers
from retrodict.runtime.model import Estimate, ModelFailure
from retrodict.runtime.program_process import STDOUT
from retrodict.runtime.program_settings import Output

# Fortran leaves out the E of an exponent that has three digits.
_WIDE_EXPONENT = re.compile(r"(\.\d+)([+-]\d{3})\b")


def read_output(outputs: Mapping[str, Output], folder: Path) -> Numbers | Estimate:
    """The run's numbers. Raises ModelFailure if they are not there."""
    values: dict[str, np.ndarray] = {}
    variances: dict[str, np.ndarray] = {}
    for group, output in outputs.items():
        name = output.file or Path(STDOUT)
        text = _text(folder, name)
        try:
            values |= (value := _by_group(group, output.parse(text, name)))
            if output.variance is not None:
                reported = _by_group(group, output.variance.parse(text, name))
                variances |= zip(value, reported.values(), strict=True)
        except InputError as error:
            raise ModelFailure(f"wrote output that cannot be read. {error}") from None
    if all(np.isnan(value).all() for value in values.values()):
        raise ModelFailure("wrote only NaN.")
    if not variances:
        return values.get(UNGROUPED, values)
    variances = {group: variances.get(group, np.zeros(())) for group in values}
    return Estimate(values.get(UNGROUPED, values), variances.get(UNGROUPED, variances))


def _text(folder: Path, name: Path) -> str:
    if not (file := folder / name).is_file():
        present = ", ".join(sorted(entry.name for entry in folder.iterdir()))
        raise ModelFailure(f"wrote no {name}. Its folder held {present:.300}.")
    if file.stat().st_size > MAX_BYTES:
        raise ModelFailure(f"wrote over {MAX_BYTES / 1e6:.0f} MB to {name}.")
    # A program that has ended well has written its last line, with or without a line break.
    return _WIDE_EXPONENT.sub(r"\1e\2", file.read_text("utf-8-sig", "replace")) + "\n"


def _by_group(group: str, numbers: Numbers) -> dict[str, np.ndarray]:
    return numbers if isinstance(numbers, dict) else {group: numbers}
