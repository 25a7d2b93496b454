"""Posterior draws, their diagnostics and their files."""
