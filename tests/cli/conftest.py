import sys

import pytest
from typer.testing import CliRunner

from retrodict.cli import app


@pytest.fixture(autouse=True)
def sandbox(tmp_path, monkeypatch):
    """Work in an empty folder, and leave no trace in this process."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr("sys.path", list(sys.path))
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", "")
    monkeypatch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


@pytest.fixture
def invoke():
    return lambda *words: CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
