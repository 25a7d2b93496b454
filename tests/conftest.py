from pathlib import Path

import pytest
from hypothesis import settings

from retrodict import plasma

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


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
