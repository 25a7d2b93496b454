"""Figures, and the self-contained HTML pages that hold them."""

from retrodict.lazy import exports

__all__, __getattr__, __dir__ = exports(
    __name__, {"document": "Report", "show": "build corner save_movie"}
)
