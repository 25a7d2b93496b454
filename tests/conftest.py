import gc
import os
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from retrodict import plasma

# A command under test would otherwise turn on the user's cache for whichever tests come after it.
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", "")

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=25,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")
# Examples would also be drawn from the literals in whichever of our modules have been imported, and
# so depend on the tests that ran before. No setting turns that off.
providers.is_local_module_file = lambda path: False


@pytest.fixture(scope="module", autouse=True)
def garbage():
    """What one file's tests leave behind must not warn during another's, which may forbid that."""
    yield
    gc.collect()
    gc.freeze()  # Or each collection would go through all that is imported.


@pytest.fixture(scope="session")
def wait_until():
    def wait(condition):
        deadline = time.monotonic() + 240
        while not condition():
            assert time.monotonic() < deadline, "it never happened"
            time.sleep(0.005)

    return wait


@pytest.fixture(scope="session")
def living():
    """The numbers of those among some processes that have not ended."""

    def find(pids):
        found = []
        for pid in pids:
            with suppress(psutil.NoSuchProcess):
                if psutil.Process(pid).status() not in (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD):
                    found.append(pid)
        return found

    return find


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the reference data in ../shared/data is absent")
    return folder


@pytest.fixture(scope="session")
def small_run(tmp_path_factory):
    """A folder with a short simulated shot, and its reconstruction in `run`."""
    folder = tmp_path_factory.mktemp("small")
    plasma.simulate(folder, times=30)
    plasma.reconstruct(
        folder / "shot.csv", machine=folder / "machine.toml", out=folder / "run", ess=100
    )
    return folder
