"""Where a process samples. Sweeps go to a GPU if JAX sees one; all else stays on the processor."""

import functools
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from retrodict.runtime.compiled import keep_compiled_code

if TYPE_CHECKING:
    from retrodict.gradient.batching import Batcher

BATCH = 32
"""Windows in one call on a GPU."""
_PROCESS_BYTES = 1.5e9  # Of a GPU's memory: a process's CUDA context and its batches.


@functools.cache
def prepare() -> None:
    """Set this process up for sampling, before JAX starts its devices."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Processes share the GPU.
    keep_compiled_code()


def blocks_at_once() -> int:
    """How many blocks this process should run side by side, each on its own thread."""
    return 3 * BATCH // 2 if _batcher() else 1


def most_processes() -> int | None:
    """How many sampling processes fit in the GPUs' memory; None without a GPU."""
    import jax

    if not _batcher():
        return None
    return sum(
        max(1, int(gpu.memory_stats()["bytes_limit"] / _PROCESS_BYTES)) for gpu in jax.devices()
    )


@contextmanager
def sampling() -> Iterator[Callable[..., tuple]]:
    """The setting for one block's work. Gives the function that advances its chains."""
    import jax

    from retrodict.gradient.sweep import advance

    if not (batcher := _batcher()):
        yield advance
        return
    with batcher.member(), jax.default_device(jax.devices("cpu")[0]):
        yield batcher.advance


@functools.cache
def _batcher() -> "Batcher | None":
    import jax

    from retrodict.gradient.batching import Batcher

    prepare()
    return None if jax.default_backend() == "cpu" else Batcher(BATCH, jax.devices()[0])
