"""The report of a plasma reconstruction."""

import html
from pathlib import Path

from retrodict.plasma.reconstruction import Reconstruction


def write_report(rec: Reconstruction, path: Path) -> None:
    path.write_text(f"<pre>{html.escape(rec.summary())}</pre>", encoding="utf-8")
