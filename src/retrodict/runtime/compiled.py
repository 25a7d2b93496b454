"""JAX's cache of compiled code."""

import os
import sys
import warnings

import platformdirs


def keep_compiled_code() -> None:
    """Keep it in the user's cache folder, unless they have chosen otherwise. Imports no JAX."""
    # Without a usable cache JAX compiles as usual, and would warn of it for every function.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
    # A JAX yet to be imported reads these variables, and so do workers.
    default = platformdirs.user_cache_path("retrodict") / "jax"
    folder = os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(default))
    # JAX keeps only what took a second to compile, but a run compiles many shorter functions.
    least = os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    if (jax := sys.modules.get("jax")) and jax.config.jax_compilation_cache_dir is None:
        jax.config.update("jax_compilation_cache_dir", folder)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", float(least))
