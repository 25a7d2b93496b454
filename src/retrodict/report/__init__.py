"""Figures, and the self-contained HTML pages that hold them."""
