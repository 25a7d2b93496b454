"""The model's predictions at many posterior draws."""

import numpy as np

from retrodict.problem.arrays import Data
from retrodict.problem.groups import grouped
from retrodict.problem.problem import Problem

UNGROUPED = "y"


def named(data: Data) -> dict[str, np.ndarray]:
    """Data or a prediction under the variable names that a result file uses."""
    return {name or UNGROUPED: np.asarray(values) for name, values in grouped(data).items()}


def predictions(
    problem: Problem, latent: np.ndarray, rng: np.random.Generator
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Predictions at `latent` (..., dimension), first without noise and then with it."""
    predict = problem.predict
    if problem.differentiable:
        import jax

        predict = jax.jit(lambda z: problem.predict(z))
    clean, noisy = [], []
    for z in latent.reshape(-1, problem.dimension).astype(float):
        prediction = predict(z)
        # A model may fill and return the same buffer every time.
        clean.append({name: values.copy() for name, values in named(prediction).items()})
        noisy.append(named(problem.add_noise(prediction, z, rng)))

    def stack(rows: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
        return {
            name: np.reshape([row[name] for row in rows], latent.shape[:-1] + values.shape)
            for name, values in named(problem.data).items()
        }

    return stack(clean), stack(noisy)
