"""Methods that follow gradients, on JAX. Importing them turns on 64-bit floats for the process."""

import jax

jax.config.update("jax_enable_x64", True)
