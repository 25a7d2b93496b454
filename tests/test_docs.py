"""The manual's Python examples run as written."""

import re
from pathlib import Path

import pytest

from retrodict import plasma

ROOT = Path(__file__).parents[1]
EXAMPLES = {
    page.name: examples
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (examples := re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.S))
}


@pytest.mark.parametrize("page", EXAMPLES)
def test_a_pages_examples_run_and_converge(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plasma.simulate(".", times=4)
    names = {}
    exec("\n".join(EXAMPLES[page]), names)
    assert all(names[name].converged for name in ("result", "rec") if name in names)
