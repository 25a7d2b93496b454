"""Predictions of the measured data at many posterior draws."""

import math

import numpy as np
import xarray as xr

from retrodict.errors import InputError
from retrodict.problem.arrays import Array, Data
from retrodict.problem.outputs import Outputs
from retrodict.problem.problem import Problem
from retrodict.results import residuals, store

STORED_PREDICTIONS = 200
_STORED_VALUES = 500_000  # Outputs that cost runs of a black box are kept up to this many numbers.


def fit(
    problem: Problem, latent: np.ndarray, values: Array, variances: Array, rng: np.random.Generator
) -> tuple[dict[str, xr.Dataset], list[str]]:
    """A result's groups of data and predictions, and the notes on its residuals.

    `values` and `variances` are the model's outputs (chain, draw, m), or None.
    """
    if problem.data is None:
        return {}, []
    groups = {"observed_data": store.dataset(store.named(problem.data), {})}
    (chains, length), width = latent.shape[:2], problem.observed.size
    if not problem.has_residuals and np.shape(values) != (chains, length, width):
        return groups, []
    wanted = max(STORED_PREDICTIONS, 0 if values is None else _STORED_VALUES // width)
    count = min(length, math.ceil(wanted / chains))
    coords = {"chain": np.arange(chains), "draw": (kept := np.arange(count) * length // count)}
    z = np.concatenate(latent[:, kept]).astype(float)
    if values is None:
        outputs = compute(problem, z, rng)
    else:
        reported = None if variances is None else np.concatenate(variances[:, kept])
        outputs = Outputs(np.concatenate(values[:, kept]), reported, {})
    for name, flat in [
        ("posterior_predictive", _with_noise(problem, z, outputs, rng)),
        ("model_output", outputs.values),
        ("model_variance", outputs.variances),
    ]:
        if flat is not None:
            shaped = problem.unflatten(flat.reshape(chains, count, width))
            groups[name] = store.dataset(store.named(shaped), coords)
    return groups, residuals.notes(problem, z, outputs)


def measured(
    tree: xr.DataTree, problem: Problem | None, draws: int, noise: bool, rng: np.random.Generator
) -> Data:
    """Predictions (draw, ...) from a result's tree. A black box is not run again."""
    stored, latent = tree.children["model_output"], tree["latent/z"].to_numpy()
    count = stored.sizes["chain"] * stored.sizes["draw"]
    if draws > max(count, STORED_PREDICTIONS):
        attached(problem, f"stores only {count} predictions, not {draws}")
    rows = _pick(count, draws, rng)
    if problem is None:
        group = tree.children["posterior_predictive"] if noise else stored
        values = {str(name): np.concatenate(v.values)[rows] for name, v in group.data_vars.items()}
        return values if tree.attrs["grouped"] else values[store.UNGROUPED]
    if problem.differentiable:
        z = choose(latent, draws, rng)
        outputs = compute(problem, z, rng)
    else:
        z = np.concatenate(latent[:, stored["draw"].to_numpy()])[rows]
        names, reported = store.named(problem.data), tree.children.get("model_variance")
        variances = None if reported is None else store.flat(reported, names)[rows]
        outputs = Outputs(store.flat(stored, names)[rows], variances, {})
    return problem.unflatten(_with_noise(problem, z, outputs, rng) if noise else outputs.values)


def attached(problem: Problem | None, reason: str) -> Problem:
    if problem is None:
        raise InputError(
            f"predict: a loaded result has no model, and {reason}. Attach the problem with "
            "rd.Result(result.tree, problem)."
        )
    return problem


def choose(latent: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Random draws (count, dimension) from (chain, draw, dimension)."""
    pooled = np.concatenate(latent).astype(float)
    return pooled[_pick(len(pooled), count, rng)]


def _pick(total: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """`count` of `total` rows, repeating none until all have been used."""
    return np.resize(rng.permutation(total), count)


def compute(problem: Problem, z: np.ndarray, rng: np.random.Generator) -> Outputs:
    """The model's outputs at z (n, dimension), run in this process."""
    if problem.differentiable:
        import jax

        compiled = jax.jit(lambda point: problem.outputs(point))
        values, variances = zip(*map(compiled, z), strict=True)
    else:
        values, variances = zip(*(problem.outputs(point, rng) for point in z), strict=True)
    reported = None if variances[0] is None else np.array(variances, dtype=float)
    return Outputs(np.array(values, dtype=float), reported, {})


def _with_noise(
    problem: Problem, z: np.ndarray, outputs: Outputs, rng: np.random.Generator
) -> np.ndarray:
    """What measuring the data again might give, for each row of outputs."""
    observations = problem.observations
    parameters = problem.prior.batch(z, observations.names)
    extra = problem.unseen_variance(outputs.variances)
    return observations.draw(parameters, outputs.values, extra, rng, repeat=True)
