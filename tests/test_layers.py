"""Imports point one way, and nothing heavy is loaded before it is needed."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[1] / "src" / "retrodict"
LEVELS = {"runtime": 0, "files": 0, "problem": 1, "results": 2, "gradient": 3, "population": 3}
LEVELS |= {"report": 2.5, "plasma": 4, "cli": 5}
# Every method writes a report, so only these parts of that package may know of the debugger.
LEVELS |= dict.fromkeys(["report.plasma", "report.campaign", "report.scorecard", "report.show"], 4)


def layer(module):
    parts = module.split(".")
    return name if (name := ".".join(parts[:2])) in LEVELS else parts[0]


def sources(package):
    for file in SOURCE.rglob("*.py"):
        if layer(".".join(file.relative_to(SOURCE).with_suffix("").parts)) == package:
            yield file.read_text(encoding="utf-8")


@pytest.mark.parametrize("package", LEVELS)
def test_a_package_imports_none_above_it(package):
    text = "".join(sources(package)).replace(" import ", ".")
    imported = set(map(layer, re.findall(r"(?:from|import) retrodict\.([\w.]+)", text)))
    assert imported or "." in package
    assert all(LEVELS.get(name, 0) <= LEVELS[package] for name in imported)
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


def test_lazy_names_are_offered_for_completion():
    from retrodict import plasma, report

    assert "reconstruct" in dir(plasma) and "corner" in dir(report)
