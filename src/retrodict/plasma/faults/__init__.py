"""Instrument faults: found in the readings before any plasma is fitted to them."""

from retrodict.plasma.faults.shots import mend

__all__ = ["mend"]
