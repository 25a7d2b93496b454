"""Posterior draws with a verdict on their convergence, stored in ArviZ's layout."""

import json
import math
import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import xarray as xr

from retrodict.errors import InputError
from retrodict.problem.problem import Problem
from retrodict.results import table
from retrodict.results.predictive import UNGROUPED, named, predictions
from retrodict.runtime.folder import FORMAT, atomic, read_manifest

RESULT_FILE = "result.nc"
STORED_PREDICTIONS = 200


class Result:
    """Equally weighted posterior draws, and how they were obtained.

    Everything is held in `tree`. With the `problem` that was sampled, `predict` runs the model;
    without it, `predict` picks from the stored predictions.
    """

    def __init__(self, tree: xr.DataTree, problem: Problem | None = None) -> None:
        self.tree = tree
        self.problem = problem
        self.method = str(tree.attrs["method"])
        self.seed = int(tree.attrs["seed"])
        self.evaluations = int(tree.attrs["evaluations"])
        self.rounds = int(tree.attrs["rounds"])
        self.warnings: list[str] = json.loads(tree.attrs["warnings"])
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
    ) -> Self:
        """Assemble a result from arrays (chain, draw, ...); `latent` holds z.

        Each warning is a sentence that says why the run has not converged and what to do.
        """
        latent = np.asarray(latent)
        chains, length = latent.shape[:2]
        coords = {"chain": np.arange(chains), "draw": np.arange(length)}
        # JAX sorts a dict's keys; put them back in the order of the prior.
        order = dict.fromkeys(problem.parameters(np.zeros(problem.dimension)))
        groups = {
            "posterior": _dataset({n: posterior[n] for n in order | dict(posterior)}, coords),
            "sample_stats": _dataset(sample_stats, coords),
            "latent": _dataset({"z": latent}, coords),
        }
        attrs = {
            "inference_library": "retrodict",
            "inference_library_version": version("retrodict"),
            "format": FORMAT,
            "method": method,
            "seed": str(seed),  # A seed may be wider than netCDF's integers.
            "evaluations": int(evaluations),
            "rounds": int(rounds),
            "warnings": json.dumps(list(warnings)),
            "grouped": int(isinstance(problem.data, dict)),
        }
        evidence = {"log_evidence": log_evidence, "log_evidence_error": log_evidence_error}
        attrs |= {key: float(value) for key, value in evidence.items() if value is not None}
        if problem.has_residuals:
            count = min(length, math.ceil(STORED_PREDICTIONS / chains))
            kept = np.arange(count) * length // count
            clean, noisy = predictions(problem, latent[:, kept], np.random.default_rng(seed))
            groups["observed_data"] = _dataset(named(problem.data), {})
            groups["posterior_predictive"] = _dataset(noisy, coords | {"draw": kept})
            groups["model_output"] = _dataset(clean, coords | {"draw": kept})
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
        return table.tabulate(self.posterior)

    def summary(self) -> str:
        """The verdict in words, followed by the table of estimates."""
        chains, length = self.latent.shape[:2]
        lines = ["Converged." if self.converged else "Not converged: do not rely on these numbers."]
        lines += [f"- {warning}" for warning in self.warnings]
        lines.append(
            f"{self.method}: {chains:,} × {length:,} draws from {self.evaluations:,} evaluations; "
            f"smallest ESS {self.diagnostics['ess'].min():.0f}, "
            f"largest R-hat {self.diagnostics['rhat'].max():.3f}."
        )
        if self.log_evidence is not None:
            error = "" if self.log_evidence_error is None else f" ± {self.log_evidence_error:.2g}"
            lines.append(f"Log evidence {self.log_evidence:.2f}{error}.")
        return "\n".join([*lines, "", table.render(self.diagnostics)])

    def predict(
        self, draws: int = STORED_PREDICTIONS, *, noise: bool = True, seed: int = 0
    ) -> xr.DataArray | xr.Dataset:
        """Predicted data (draw, ...) at random posterior draws; a Dataset for groups of data."""
        if "model_output" not in self.tree.children:
            raise InputError(
                "predict: the problem has only a log_likelihood, which predicts no data. "
                "Build it from model, data and noise."
            )
        if not isinstance(draws, int | np.integer) or draws < 1:
            raise InputError(f"predict(draws): received {draws!r}. Give a whole number above zero.")
        rng = np.random.default_rng(seed)
        if self.problem is None:
            values = self._stored_predictions(draws, noise, rng)
        else:
            clean, noisy = predictions(self.problem, _pick(self.latent, draws, rng), rng)
            values = noisy if noise else clean
        dataset = _dataset(values, {"draw": np.arange(draws)})
        return dataset if self.tree.attrs["grouped"] else dataset[UNGROUPED]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a netCDF file atomically: `path` itself, or result.nc if `path` is a folder."""
        file = Path(path) / RESULT_FILE if Path(path).is_dir() else Path(path)
        file.parent.mkdir(parents=True, exist_ok=True)
        with atomic(file) as temporary:
            self.tree.to_netcdf(temporary, engine="h5netcdf")

    def __repr__(self) -> str:
        verdict = "converged" if self.converged else "not converged"
        return f"<Result of {self.method}, {verdict}: {', '.join(map(str, self.posterior))}>"

    def _stored_predictions(
        self, draws: int, noise: bool, rng: np.random.Generator
    ) -> dict[str, np.ndarray]:
        stored = self.tree["posterior_predictive" if noise else "model_output"].to_dataset()
        index = np.arange(stored.sizes["chain"] * stored.sizes["draw"])
        if draws > max(len(index), STORED_PREDICTIONS):
            raise InputError(
                f"predict(draws): received {draws}, but a loaded result has no model and stores "
                f"only {len(index)} predictions. Ask for fewer, or attach the model with "
                "rd.Result(result.tree, problem)."
            )
        chosen = _pick(index[None], draws, rng)
        return {
            str(name): values.to_numpy().reshape(-1, *values.shape[2:])[chosen]
            for name, values in stored.items()
        }


def load(path: str | os.PathLike[str]) -> Result:
    """Read a result into memory, from a run folder or from a file written by `Result.save`."""
    file = Path(path)
    if not file.exists():
        raise InputError(f"{path}: does not exist. Give a run folder or a result file.")
    if file.is_dir():
        file /= RESULT_FILE
        if not file.exists():
            if (kind := read_manifest(path)["kind"]) != "sample":
                remedy = (
                    "Use retrodict.plasma.load." if kind == "plasma" else "Give another folder."
                )
                raise InputError(f"{path}: holds a {kind!r} run, not one of rd.sample. {remedy}")
            raise InputError(f"{path}: the run has no result yet. Run it again to finish it.")
    try:
        with xr.open_datatree(file, engine="h5netcdf") as opened:
            tree = opened.load()
    except (OSError, ValueError) as error:
        raise InputError(
            f"{file}: cannot be read as netCDF ({error}). Give a file written by Result.save."
        ) from error
    if tree.attrs.get("inference_library") != "retrodict" or "posterior" not in tree.children:
        raise InputError(f"{file}: is not a Retrodict result. Give a file written by Result.save.")
    if tree.attrs["format"] > FORMAT:
        raise InputError(
            f"{file}: has format {tree.attrs['format']}, and this version of Retrodict reads up "
            f"to format {FORMAT}. Upgrade Retrodict."
        )
    return Result(tree)


def _dataset(arrays: Mapping[str, np.ndarray], coords: dict[str, np.ndarray]) -> xr.Dataset:
    """Label the leading axes by `coords`, and the rest name_dim_0, name_dim_1 and so on."""
    variables = {}
    for name, values in arrays.items():
        extra = [f"{name}_dim_{axis}" for axis in range(np.ndim(values) - len(coords))]
        variables[name] = ([*coords, *extra], np.asarray(values))
    dataset = xr.Dataset(variables, coords)
    return dataset.assign_coords(
        {dim: np.arange(size) for dim, size in dataset.sizes.items()} | coords
    )


def _pick(values: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """`count` of the (chain, draw, ...) values, repeating none until all have been used."""
    pooled = values.reshape(-1, *values.shape[2:])
    return pooled[np.resize(rng.permutation(len(pooled)), count)]
