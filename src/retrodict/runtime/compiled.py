"""JAX's cache of compiled code."""

import os
import sys
import warnings

import platformdirs


def keep_compiled_code() -> None:
    """Keep it in the user's cache folder, unless they have chosen otherwise. Imports no JAX."""
    # Without a usable cache JAX compiles as usual, and would warn of it for every function.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
    defaults = {
        "jax_compilation_cache_dir": str(platformdirs.user_cache_path("retrodict") / "jax"),
        "jax_persistent_cache_min_compile_time_secs": 0,  # A run compiles many short functions.
    }
    jax = sys.modules.get("jax")
    if jax and jax.config.jax_compilation_cache_dir is not None:
        return
    for name, value in defaults.items():
        if name.upper() not in os.environ:
            os.environ[name.upper()] = str(value)  # For a JAX yet to be imported, and for workers.
            if jax:
                jax.config.update(name, value)
