"""Run folders of earlier versions still open. tests/fixtures/write.py made them."""

import json
import runpy
import shutil
from functools import partial
from pathlib import Path

import pytest
from typer.testing import CliRunner

from retrodict.cli import app

FIXTURES = Path(__file__).parent / "fixtures"
WRITER = runpy.run_path(str(FIXTURES / "write.py"))
ARCHIVES = sorted(FIXTURES.glob("*/*.zip"))


def each(archives):
    names = [f"{archive.parent.name}-{archive.stem}" for archive in archives]
    return pytest.mark.parametrize("archive", archives, ids=names)


@pytest.fixture
def folder(archive, tmp_path):
    shutil.unpack_archive(archive, tmp_path / "run")
    return tmp_path / "run"


def expected(archive):
    stored = json.loads((archive.parent / "expected.json").read_text())[archive.stem]
    close = partial(pytest.approx, rel=1e-5)  # Fields are summed in single precision.
    return {name: close(v) if isinstance(v, float) else v for name, v in stored.items()}


def test_every_kind_is_kept():
    assert {archive.stem for archive in ARCHIVES} >= WRITER["KINDS"].keys()


@each(ARCHIVES)
def test_a_stored_folder_gives_its_numbers_and_a_report(archive, folder, monkeypatch):
    monkeypatch.setattr("retrodict.cli.main.keep_compiled_code", lambda: None)
    assert WRITER["numbers"](folder) == expected(archive)
    result = CliRunner().invoke(app, ["report", str(folder)], catch_exceptions=False)
    assert result.exit_code in (0, 3), result.output
    (page,) = folder.glob("*.html")
    assert "</html>" in page.read_text(encoding="utf-8")


@each([archive for archive in ARCHIVES if archive.stem in ("emulated", "jacobian")])
def test_stored_model_runs_still_belong_to_their_model(archive, folder):
    """A refusal here means that a change of fingerprint would cost users their runs."""
    assert WRITER["KINDS"][archive.stem](folder).converged
