"""Problems with known answers, shared by the benchmarks and the tests."""

from pathlib import Path

SHARED = Path(__file__).parents[3] / "shared" / "data"
