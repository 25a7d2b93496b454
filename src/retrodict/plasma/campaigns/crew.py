"""Who does the work: threads of this process, or processes that are set up for sampling."""

import os
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from numbers import Integral
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from retrodict.plasma import devices
from retrodict.runtime.errands import Queue
from retrodict.runtime.pools import Needs, machine_cores, visible_gpus

# Threads share one compilation and start at once, but take turns at the Python between compiled
# calls. Up to this many sampled blocks, that costs less than starting processes.
FEW_BLOCKS = 64
_FEW_ON_A_GPU = 8  # Once it has taken over the compiled calls, that Python is most of the work.


@contextmanager
def open_queue(workers: Any, folder: Path, blocks: float) -> Iterator[Queue]:
    """A queue on `workers`, for work that is worth about so many sampled blocks."""
    with ExitStack() as stack:
        if workers is None or isinstance(workers, Integral):
            few = blocks <= (_FEW_ON_A_GPU if visible_gpus() else FEW_BLOCKS)
            workers = int(workers or (machine_cores() if few else _most_processes()))
            if few or workers == 1:
                workers = ThreadPoolExecutor(max(workers, _get_ready()), "retrodict-worker")
                # A block in a compiled call cannot be stopped; it is left to end unheard.
                stack.callback(workers.shutdown, wait=False, cancel_futures=True)
        # The matrices are small, and BLAS threads would only fight the workers for cores.
        stack.enter_context(threadpool_limits(1))
        yield stack.enter_context(Queue(workers, Needs(start=f"{__name__}:start_worker"), folder))


def start_worker(number: int) -> int:
    """Set up a new worker process, before it has imported JAX. Returns its number of threads."""
    if gpus := visible_gpus():
        os.environ["CUDA_VISIBLE_DEVICES"] = gpus[number % len(gpus)]
    os.environ["PJRT_NPROC"] = "1"  # XLA's pool of threads follows this, and none of its flags.
    return _get_ready()


def _most_processes() -> int:
    """One for each core, as far as they fit in the GPUs' memory."""
    if not visible_gpus():
        return machine_cores()
    # Asking takes GPU memory for as long as the process lives, so another process asks.
    question = f"import {devices.__name__} as d; print(d.most_processes() or {machine_cores()})"
    answer = subprocess.check_output([sys.executable, "-P", "-c", question])
    return min(machine_cores(), int(answer.split()[-1]))


def _get_ready() -> int:
    import scipy.linalg  # noqa: F401  Its BLAS can be limited only once it is loaded.

    devices.prepare()
    return devices.blocks_at_once()
