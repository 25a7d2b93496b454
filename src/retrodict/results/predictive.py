"""Predictions of the measured data at many posterior draws."""

import math

import numpy as np
import xarray as xr

from retrodict.problem.outputs import Outputs
from retrodict.problem.problem import Problem
from retrodict.results import store

STORED_PREDICTIONS = 200
_STORED_VALUES = 500_000  # Outputs that cost runs of a black box are kept up to this many numbers.


def kept_draws(chains: int, length: int, width: int | None) -> np.ndarray:
    """The draws of each chain at which to store predictions. `width` is that of given outputs."""
    wanted = max(STORED_PREDICTIONS, _STORED_VALUES // width if width else 0)
    count = min(length, math.ceil(wanted / chains))
    return np.arange(count) * length // count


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


def with_noise(
    problem: Problem, z: np.ndarray, outputs: Outputs, rng: np.random.Generator
) -> np.ndarray:
    """What measuring the data again might give, for each row of outputs."""
    observations = problem.observations
    parameters = problem.prior.batch(z, observations.names)
    extra = problem.unseen_variance(outputs.variances)
    return observations.draw(parameters, outputs.values, extra, rng, repeat=True)


def groups(
    problem: Problem, z: np.ndarray, outputs: Outputs, coords: dict, rng: np.random.Generator
) -> dict[str, xr.Dataset]:
    """The groups of a result file that hold outputs (chain × draw, m)."""
    arrays = {
        "posterior_predictive": with_noise(problem, z, outputs, rng),
        "model_output": outputs.values,
        "model_variance": outputs.variances,
    }
    shape = (len(coords["chain"]), len(coords["draw"]), -1)
    return {
        name: store.dataset(store.named(problem.unflatten(values.reshape(shape))), coords)
        for name, values in arrays.items()
        if values is not None
    }


def pick(total: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """`count` of `total` rows, repeating none until all have been used."""
    return np.resize(rng.permutation(total), count)
