"""The plasma debugger: a plasma's density over time, from what its instruments read."""

from retrodict.lazy import exports

__all__, __getattr__ = exports(
    __name__,
    {
        "problem": "window_problem",
        "reconstruction": "Reconstruction load",
        "run": "reconstruct",
        "synthetic": "Fault Mode Plasma preset random_plasma simulate synthetic_shot",
    },
)
