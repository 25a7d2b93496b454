"""Tables of diameters against force. Run this file to print the synthetic one."""

from pathlib import Path

import equilibrium
import numpy as np
import pandas as pd
from membrane import Membrane

import retrodict as rd

DIAMETERS = "axial", "transverse"
COLUMNS = ["force_pN", *(name + end for name in DIAMETERS for end in ("_um", "_lo_um", "_hi_um"))]
SYNTHETIC = Path(__file__).with_name("synthetic.csv")
TRUTH = Membrane(x0=0.47, p=3.0)


def read(path: Path) -> pd.DataFrame:
    """The columns `force`, `axial`, `axial_sd`, `transverse` and `transverse_sd`, by rising force.

    Half of an error bar's length is taken as one standard deviation.
    """
    try:
        raw = pd.read_csv(path, comment="#", usecols=COLUMNS, dtype=float, skipinitialspace=True)
    except (OSError, ValueError) as error:
        raise rd.InputError(f"{path}: {error}. Give a table laid out as {SYNTHETIC}.") from error
    table = pd.DataFrame({"force": raw["force_pN"]})
    _require(table["force"].between(0, 1000), path, "force_pN must lie between 0 and 1000")
    for name in DIAMETERS:
        value, low, high = (raw[name + end] for end in ("_um", "_lo_um", "_hi_um"))
        fine = value.isna() | (value.between(low, high) & (low < high))
        _require(fine, path, f"{name}_lo_um and {name}_hi_um must be the ends of {name}_um's bar")
        table[name], table[f"{name}_sd"] = value, (high - low) / 2
    if table.empty:
        raise rd.InputError(f"{path}: holds no measurements. Add a row for each force.")
    return table.sort_values("force", ignore_index=True)


def _require(fine: pd.Series, path: Path, rule: str) -> None:
    if not fine.all():
        raise rd.InputError(f"{path}, data row {fine.argmin() + 1}: {rule}. Correct the row.")


def synthesise() -> str:
    forces, rng = np.linspace(0, 180, 13), np.random.default_rng(0)
    columns = [forces]
    for exact in equilibrium.stretch(TRUTH, forces).values():
        value = exact * (1 + 0.04 * rng.standard_normal(len(forces)))
        columns += [value, value - 0.04 * exact, value + 0.04 * exact]
    table = pd.DataFrame(np.transpose(columns), columns=COLUMNS).round(3)
    label = f"# SYNTHETIC: simulated at x0 = {TRUTH.x0} and p = {TRUTH.p} nm, with 4% noise.\n"
    return label + table.to_csv(index=False)


if __name__ == "__main__":
    print(synthesise(), end="")
