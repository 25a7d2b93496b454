"""A campaign's shots and events, as tables to ask questions of."""

import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from retrodict.display import verdict_card
from retrodict.errors import InputError, check_count
from retrodict.files.schema import suggestion
from retrodict.plasma.campaigns.findings import MODAL
from retrodict.plasma.campaigns.likeness import differences
from retrodict.plasma.campaigns.records import DONE, FAILED, SHOTS, Record, read_record, recorded
from retrodict.plasma.campaigns.shot_settings import Settings, read_settings, rows_for
from retrodict.plasma.events import COLUMNS
from retrodict.plasma.settings import SURE
from retrodict.results.sheets import write_tables
from retrodict.runtime.folder import atomic, read_manifest

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from retrodict.plasma.reconstruction import Reconstruction

INDEX, SETTINGS = "index.html", "settings.json"
_ROW = {"converged": bool, "trusted_share": float, "times": "Int64", "start": float, "stop": float}
_ROW |= {"peak_inventory": float, "peak_displacement": float}
_ROW |= {"fringe_jumps": "Int64", "faults": "Int64"}
_LISTED = 5


@dataclass(frozen=True, eq=False, repr=False)
class Catalogue:
    """A campaign as it stood when it was loaded, in SI units. `settings` is the user's table."""

    folder: Path
    records: dict[str, Record]
    approximate: bool
    settings: pd.DataFrame | None = None

    def __repr__(self) -> str:
        return f"<Catalogue of {self.folder.name}: {len(self.records)} shots>"

    def _repr_html_(self) -> str:
        return verdict_card(self, self.shots)

    @cached_property
    def shots(self) -> pd.DataFrame:
        """A row for each shot: its verdict, its strongest event of each mode, its settings."""
        rows = [
            {"shot": name, "state": r.state, "converged": False, "error": r.error}
            | r.findings.get("row", {})
            for name, r in self.records.items()
        ]
        table = pd.DataFrame(rows, columns=["shot", "state", *_ROW, "error"]).astype(_ROW)
        table.insert(3, "approximate", self.approximate)
        for n in self.modes:
            strongest = self._strongest(n, 0.0, SURE).set_index("shot").reindex(table["shot"])
            for name in ("amplitude", "frequency", "ambiguity"):
                table.insert(table.shape[1] - 1, f"n{n}_{name}", strongest[name].to_numpy())
        return self._with_settings(table)

    @cached_property
    def events(self) -> pd.DataFrame:
        """Every finished shot's `rec.events`, each with its shot's name, verdict and settings."""
        return self._with_settings(self._events)

    @property
    def modes(self) -> range:
        """The mode numbers that were looked for."""
        return range(1, 1 + max((r.findings["modes"] for r in self._done), default=0))

    @property
    def converged(self) -> bool:
        """Whether every shot is done, and converged."""
        return bool(self.shots["converged"].all())

    def with_mode(self, n: int, above: float = 0.0, probability: float = SURE) -> pd.DataFrame:
        """The shots in which mode n passed an amplitude: each one's strongest such event."""
        check_count("with_mode(n)", n, 1)
        if self.modes and n not in self.modes:
            raise InputError(
                f"with_mode(n): modes above n = {self.modes[-1]} were not looked for. Raise "
                "`modes` in the machine's [prior], and run a new campaign."
            )
        return self._with_settings(self._strongest(n, above, probability))

    def like(self, shot: str | int, count: int = 10) -> pd.DataFrame:
        """The shots nearest to this one, with the `distance` and its parts. Under 1 is alike."""
        check_count("like(count)", count, 1)
        given = self._finished(shot)
        rows = [
            {"shot": r.shot} | differences(given.findings["outline"], r.findings["outline"])
            for r in self._done
            if r is not given
        ]
        table = pd.DataFrame(rows, columns=None if rows else ["shot", "distance"])
        nearest = table.dropna(subset="distance").sort_values("distance", kind="stable")
        return self._with_settings(nearest.head(count))

    def plot(self, x: str = "shot", y: str | None = None) -> "Figure":
        """One column of `shots` against another; by default, the main findings across shots."""
        from retrodict.report.campaign import across_shots
        from retrodict.report.figures import draw

        return draw(across_shots(self, x, y))

    def joined(self, settings: Settings) -> "Catalogue":
        """The catalogue with another table of settings: a CSV file or a DataFrame."""
        return Catalogue(self.folder, self.records, self.approximate, read_settings(settings))

    def open(self, shot: str | int) -> "Reconstruction":
        """A finished shot's reconstruction."""
        from retrodict.plasma import load

        return load(self.folder / SHOTS / self._finished(shot).shot)

    def summary(self) -> str:
        """The state of the shots and the modes found, in words."""
        shots = self.shots
        done, failed = (shots[shots["state"] == state] for state in (DONE, FAILED))
        verdict = f"{done['converged'].sum():,} converged at every time"
        if self.approximate:
            verdict = "all APPROXIMATE: a quick look, without sampling"
        lines = [f"{len(done):,} of {len(shots):,} shots are done, {verdict}."]
        if waiting := len(shots) - len(done) - len(failed):
            lines.append(f"Unfinished: {waiting:,} waiting. Run the campaign again to go on.")
        if len(failed):
            lines.append(f"Failed: {_some(failed['shot'])}. The `error` column says why.")
        if not self.approximate and not done["converged"].all():
            lines.append(f"NOT converged at some times: {_some(done['shot'][~done['converged']])}.")
        lines += filter(None, map(self._mode_summary, self.modes))
        if self.settings is not None and not self.settings.columns.empty:
            bare = rows_for(list(shots["shot"]), self.settings).isna().all(axis=1)
            lines += [f"No settings were found for {_some(shots['shot'][bare])}."] * bool(
                bare.any()
            )
        return "\n".join(lines)

    def _mode_summary(self, n: int) -> str | None:
        if (found := self._strongest(n, 0.0, SURE)).empty:
            return None
        top = found.loc[found["amplitude"].idxmax()]
        kind = "A wobble (n = 1)" if n == 1 else f"Mode n = {n}"
        return (
            f"{kind} is in {len(found):,}, and strongest in {top['shot']}: {top['amplitude']:.2g}."
        )

    @property
    def _done(self) -> list[Record]:
        return [record for record in self.records.values() if record.state == DONE]

    @cached_property
    def _events(self) -> pd.DataFrame:
        rows = [
            event | {"shot": r.shot, "converged": r.findings["row"]["converged"]}
            for r in self._done
            for event in r.findings["events"]
        ]
        table = pd.DataFrame(rows, columns=["shot", *COLUMNS, "converged"])
        return table.astype(COLUMNS | {"converged": bool}).assign(approximate=self.approximate)

    def _strongest(self, n: int, above: float, probability: float) -> pd.DataFrame:
        events = self._events[self._events["kind"].isin(MODAL)]
        chosen = (events["mode"] == n) & (events["probability"] >= probability)
        events = events[chosen & (events["amplitude"] > above)]
        return events.loc[events.groupby("shot", sort=False)["amplitude"].idxmax()]

    def _with_settings(self, table: pd.DataFrame) -> pd.DataFrame:
        table = table.reset_index(drop=True)
        if self.settings is None:
            return table
        rows = rows_for(list(self.records), self.settings).set_axis(list(self.records))
        renamed = rows.rename(columns={name: f"{name}_setting" for name in table})
        return table.join(renamed, on="shot")

    def _finished(self, shot: str | int) -> Record:
        if (record := self.records.get(str(shot))) is None:
            hint = suggestion(str(shot), list(self.records)) or "See the `shot` column."
            raise InputError(f"{self.folder}: has no shot {shot!r}. {hint}")
        if record.state != DONE:
            raise InputError(
                f"{self.folder}: shot {shot!r} is not done. {record.error or 'Run it again.'}"
            )
        return record


def load_catalogue(path: str | os.PathLike[str]) -> Catalogue:
    """Open a campaign's folder, finished or not."""
    folder, manifest = Path(path).absolute(), read_manifest(path)
    if manifest["kind"] != "campaign":
        raise InputError(
            f"{path}: holds a {manifest['kind']!r} run, not a campaign. Give a campaign's `out`."
        )
    records = {name: read_record(folder, name) for name in sorted(recorded(folder), key=_natural)}
    settings = None
    if (folder / SETTINGS).exists():
        settings = pd.read_json(folder / SETTINGS, orient="table", precise_float=True)
    return Catalogue(folder, records, manifest["settings"]["quick"], settings)


def publish(folder: Path, settings: Settings | None = None, *, page: bool = True) -> Catalogue:
    """Write a campaign's tables and its page. New `settings` replace those kept in the folder."""
    if settings is not None:
        with atomic(folder / SETTINGS) as temporary:
            read_settings(settings).to_json(temporary, orient="table", double_precision=15)
    catalogue = load_catalogue(folder)
    write_tables(folder, {"shots.csv": catalogue.shots, "events.csv": catalogue.events})
    if page:
        from retrodict.report.campaign import write_index_page

        with atomic(folder / INDEX) as temporary:
            write_index_page(catalogue, temporary)
    return catalogue


def _natural(name: str) -> list[Any]:
    """A key that puts shot 9 before shot 10."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split("([0-9]+)", name))]


def _some(names: pd.Series) -> str:
    more = f" and {len(names) - _LISTED:,} more" if len(names) > _LISTED else ""
    return ", ".join(names[:_LISTED]) + more
