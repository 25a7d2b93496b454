"""How small kernels are compiled."""

import functools

import jax

jit_small = functools.partial(
    jax.jit,
    compiler_options={
        "xla_cpu_prefer_vector_width": 512,
        # Sharing microseconds of work among threads costs more than it saves.
        "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    },
)
