"""Imports point one way, and nothing heavy is loaded before it is needed."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[1] / "src" / "retrodict"
LEVELS = {"runtime": 0, "files": 0, "problem": 1, "results": 2, "gradient": 3, "population": 3}
LEVELS |= {"plasma": 4, "report": 4, "cli": 5}


@pytest.mark.parametrize("package", LEVELS)
def test_a_package_imports_none_above_it(package):
    text = "".join(file.read_text(encoding="utf-8") for file in (SOURCE / package).rglob("*.py"))
    imported = set(re.findall(r"(?:from|import) retrodict(?:\.| import )(\w+)", text))
    assert imported
    assert max(LEVELS.get(name, 0) for name in imported) <= LEVELS[package]
    assert not {"gradient", "population"} <= imported | {package} or package == "cli"


def test_a_cheap_black_box_needs_neither_jax_nor_a_cluster():
    script = """
import sys
import retrodict as rd
assert not {"jax", "dask"} & set(sys.modules)
rd.sample(rd.Problem({"a": rd.normal(0, 1)}, log_likelihood=lambda p: -p["a"] ** 2), workers=1)
assert not {"jax", "distributed"} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
