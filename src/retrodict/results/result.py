"""Posterior draws with a verdict on their convergence, stored in ArviZ's layout."""

import json
import os
import textwrap
from collections.abc import Mapping, Sequence
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from retrodict.display import verdict_card
from retrodict.errors import InputError, check_count
from retrodict.problem.noise import Noise
from retrodict.problem.problem import Problem
from retrodict.results import answers, predictive, store, table
from retrodict.results.forecast import forecast
from retrodict.results.predictive import STORED_PREDICTIONS
from retrodict.results.store import RESULT_FILE, UNGROUPED
from retrodict.runtime.folder import FORMAT, atomic
from retrodict.runtime.job import Folder, Job


class Result:
    """Equally weighted posterior draws, and how they were obtained.

    Everything is held in `tree`. With the `problem` that was sampled, `predict` can run the model
    and draw fresh noise; without it, `predict` picks from the stored predictions.
    """

    def __init__(self, tree: xr.DataTree, problem: Problem | None = None) -> None:
        self.tree = tree
        self.problem = problem
        self.method = str(tree.attrs["method"])
        self.seed = int(tree.attrs["seed"])
        self.evaluations = int(tree.attrs["evaluations"])
        self.rounds = int(tree.attrs["rounds"])
        self.warnings: list[str] = json.loads(tree.attrs["warnings"])
        self.notes: list[str] = json.loads(tree.attrs.get("notes", "[]"))
        self.log_evidence: float | None = tree.attrs.get("log_evidence")
        self.log_evidence_error: float | None = tree.attrs.get("log_evidence_error")

    @classmethod
    def from_draws(
        cls,
        posterior: Mapping[str, np.ndarray],
        sample_stats: Mapping[str, np.ndarray],
        *,
        latent: np.ndarray,
        problem: Problem,
        method: str,
        evaluations: int,
        rounds: int,
        warnings: Sequence[str],
        seed: int,
        log_evidence: float | None = None,
        log_evidence_error: float | None = None,
        outputs: np.ndarray | None = None,
        variances: np.ndarray | None = None,
        ess: float | None = None,
        notes: Sequence[str] = (),
        tables: Mapping[str, pd.DataFrame] | None = None,
        failed: int = 0,
    ) -> Self:
        """Assemble a result from arrays (chain, draw, ...); `latent` holds z.

        Parameters
        ----------
        warnings, notes
            Sentences. A warning says why the run has not converged and what to do.
        outputs, variances
            The model's flat outputs (chain, draw, m) and the variances that it reported. Without
            them, a model with noise is run at about 200 draws.
        ess
            The effective size of draws that are not Markov chains.
        tables
            Stored with the draws, such as "stages" and "failures".
        failed
            The number of failed runs, of which that table may list only some.
        """
        latent = np.asarray(latent)
        coords = {"chain": np.arange(latent.shape[0]), "draw": np.arange(latent.shape[1])}
        # JAX sorts a dict's keys; put them back in the order of the prior.
        order = dict.fromkeys(problem.prior.names) | dict(posterior)
        fit, remarks = predictive.fit(
            problem, latent, outputs, variances, np.random.default_rng(seed)
        )
        groups = {
            "posterior": store.dataset({name: posterior[name] for name in order}, coords),
            "sample_stats": store.dataset(sample_stats, coords),
            "latent": store.dataset({"z": latent}, coords),
            **fit,
            **{name: store.from_frame(name, frame) for name, frame in (tables or {}).items()},
        }
        attrs = {
            "inference_library": "retrodict",
            "inference_library_version": version("retrodict"),
            "format": FORMAT,
            "method": method,
            "seed": str(seed),  # A seed may be wider than netCDF's integers.
            "evaluations": int(evaluations),
            "rounds": int(rounds),
            "failed": failed,
            "warnings": json.dumps(list(warnings)),
            "notes": json.dumps([*notes, *remarks]),
            "grouped": int(isinstance(problem.data, dict)),
            "approximate_likelihood": int(problem.discrepancy is not None),
            "experiments": json.dumps(
                {t.name: list(t.groups.items()) for t in problem.trials if t.name}
            ),
        }
        numbers = {
            "log_evidence": log_evidence,
            "log_evidence_error": log_evidence_error,
            "ess": ess,
        }
        attrs |= {key: float(value) for key, value in numbers.items() if value is not None}
        return cls(xr.DataTree.from_dict({"/": xr.Dataset(attrs=attrs), **groups}), problem)

    @property
    def posterior(self) -> xr.Dataset:
        return self.tree["posterior"].to_dataset()

    @property
    def sample_stats(self) -> xr.Dataset:
        return self.tree["sample_stats"].to_dataset()

    @property
    def latent(self) -> np.ndarray:
        """The standard normal vector behind each draw, as (chain, draw, dimension)."""
        return self.tree["latent"].to_dataset()["z"].to_numpy()

    @property
    def converged(self) -> bool:
        return not self.warnings

    @cached_property
    def diagnostics(self) -> pd.DataFrame:
        """Mean, sd, quantiles, the mean's Monte Carlo error, ESS and R-hat of every scalar."""
        return table.tabulate(self.posterior, self.tree.attrs.get("ess"))

    @property
    def ess(self) -> float:
        """The smallest effective sample size of any parameter."""
        return float(self.diagnostics["ess"].min())

    @property
    def stages(self) -> pd.DataFrame:
        """A row for each stage of a method that has them."""
        return self._table("stages")

    @property
    def failures(self) -> pd.DataFrame:
        """A row for each failed run of the model."""
        return self._table("failures")

    def summary(self) -> str:
        """The verdict in words, followed by the table of estimates."""
        lines = [*answers.verdict(self.warnings), self._effort()]
        if self.log_evidence is not None:
            error = "" if self.log_evidence_error is None else f" ± {self.log_evidence_error:.2g}"
            lines.append(f"Log evidence {self.log_evidence:.2f}{error}.")
        lines += [f"Note: {note}" for note in self.notes]
        wrapper = textwrap.TextWrapper(
            table.WIDTH, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
        )
        return "\n".join([*map(wrapper.fill, lines), "", table.render(self.diagnostics)])

    def predict(
        self,
        draws: int = STORED_PREDICTIONS,
        *,
        conditions: Mapping[str, Any] | None = None,
        experiment: str | None = None,
        noise: bool | Noise = True,
        seed: int = 0,
        workers: object = None,
        out: Folder | None = None,
    ) -> xr.DataArray | xr.Dataset:
        """Predicted data (draw, ...) at random posterior draws; a Dataset for groups of data.

        Parameters
        ----------
        conditions
            Run the model under these. Failed runs are left out, with a warning, and counted in
            the attribute "failures".
        experiment
            The experiment to predict, or whose noise, own parameters and other conditions to
            keep. Without it, new conditions make a new experiment, with own parameters from
            their prior.
        noise
            Whether to add the noise, or a `Noise` to add in its place.
        workers, out
            As in `sample`, for the runs of a black box.
        """
        check_count("predict(draws)", draws, 1)
        job = Job(caller="predict", seed=seed, workers=workers, out=out)
        if "observed_data" not in self.tree.children:
            raise InputError(
                "predict: the problem has only a log_likelihood, which predicts no data. "
                "Build it from model, data and noise."
            )
        experiments = json.loads(self.tree.attrs.get("experiments", "{}"))
        if experiment is not None and experiment not in experiments:
            raise InputError(
                f"predict(experiment): received {experiment!r}, but the problem has "
                f"{list(experiments) or 'no experiments'}. Give one of its names, or none."
            )
        rng, attrs = np.random.default_rng(seed), {}
        if conditions is None and isinstance(noise, Noise):
            raise InputError("predict(noise): a Noise serves new conditions. Give conditions too.")
        if conditions is not None or "model_output" not in self.tree.children:
            problem, z = (
                predictive.attached(self.problem, "this prediction runs it"),
                predictive.choose(self.latent, draws, rng),
            )
            values, attrs["failures"] = forecast(
                problem, z, conditions or {}, experiment, noise, job
            )
        else:
            values = predictive.measured(self.tree, self.problem, draws, bool(noise), rng)
            if experiment is not None:
                values = {group: values[whole] for group, whole in experiments[experiment]}
        arrays = store.named(values)
        found = store.dataset(arrays, {"draw": np.arange(len(next(iter(arrays.values()))))})
        grouped = isinstance(values, dict) and None not in values
        return (found if grouped else found[UNGROUPED]).assign_attrs(attrs)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a netCDF file atomically: `path` itself, or result.nc if `path` is a folder."""
        file = Path(path) / RESULT_FILE if Path(path).is_dir() else Path(path)
        file.parent.mkdir(parents=True, exist_ok=True)
        with atomic(file) as temporary:
            self.tree.to_netcdf(temporary, engine="h5netcdf")

    def __repr__(self) -> str:
        verdict = "converged" if self.converged else "not converged"
        return f"<Result of {self.method}, {verdict}: {', '.join(map(str, self.posterior))}>"

    def _repr_html_(self) -> str:
        return verdict_card(self, table.spelt(self.diagnostics))

    def _table(self, name: str) -> pd.DataFrame:
        group = self.tree.children.get(name)
        return pd.DataFrame() if group is None else store.to_frame(group)

    def _effort(self) -> str:
        chains, length = self.latent.shape[:2]
        if "rhat" in self.diagnostics:
            return (
                f"{self.method}: {chains:,} × {length:,} draws from {self.evaluations:,} "
                f"evaluations; smallest ESS {self.ess:.0f}, "
                f"largest R-hat {self.diagnostics['rhat'].max():.3f}."
            )
        count = self.tree.attrs.get("failed") or len(self.failures)
        failed = f", of which {count:,} failed" if count else ""
        return (
            f"{self.method}: {chains * length:,} draws with ESS {self.ess:.0f}, from "
            f"{self.evaluations:,} model runs in {self.rounds:,} round{'s' * (self.rounds != 1)}"
            f"{failed}."
        )


def load(path: str | os.PathLike[str]) -> Result:
    """Read a result into memory, from a run folder or from a file written by `Result.save`."""
    return Result(store.read_tree(path))
