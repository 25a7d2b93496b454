"""The plasma debugger: a plasma's density over time, from what its instruments read."""

from retrodict.lazy import exports

__all__, __getattr__, __dir__ = exports(
    __name__,
    {
        "faults.traces": "repair_fringes",
        "campaigns.catalogue": "Catalogue load_catalogue",
        "campaigns.run": "campaign",
        "problem": "window_problem",
        "reconstruction": "Reconstruction load",
        "run": "reconstruct",
        "scoring.card": "Scorecard",
        "scoring.run": "scorecard",
        "synthetic": "Fault Mode Plasma preset random_plasma simulate synthetic_shot",
    },
)
