"""The quantities whose chains must converge."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from retrodict.plasma.field import Field

_BATCH = 80
_SPIRAL = np.sqrt(np.linspace(0.002, 0.85, 24)) * np.exp(2.4j * np.arange(24))


def watched(field: Field, coefficients: jax.Array, circle: np.ndarray) -> jax.Array:
    """The density at points in a circle (x, y, radius), the centre and the modes' amplitudes.

    Coefficients are (coefficient, ...), and the result (..., quantity).
    """
    x = (circle[0] + circle[2] * _SPIRAL.real).astype(np.float32)
    y = (circle[1] + circle[2] * _SPIRAL.imag).astype(np.float32)
    rest = jnp.concatenate([field.centre(coefficients), field.mode_means(coefficients)[0]])
    density = field.density(coefficients[..., None], x, y)
    return jnp.concatenate([density, jnp.moveaxis(rest, 0, -1)], axis=-1)


def in_batches(
    fn: Callable[[np.ndarray], jax.Array], rows: np.ndarray, size: int = _BATCH
) -> np.ndarray:
    """Apply `fn` to the rows of (..., width) in batches of one shape, so that it compiles once."""
    flat = rows.reshape(-1, rows.shape[-1])
    padded = np.pad(flat, ((0, -len(flat) % size), (0, 0)), mode="edge")
    values = np.concatenate([fn(batch) for batch in padded.reshape(-1, size, flat.shape[1])])
    return values[: len(flat)].reshape(*rows.shape[:-1], *values.shape[1:])
