"""Which result a run folder holds, when a run ends in one that has a result already."""

import json
import warnings
from pathlib import Path

from retrodict.results.answers import say_kept
from retrodict.results.result import RESULT_FILE, Result, load
from retrodict.runtime.folder import read_manifest

SET_ASIDE = "earlier-result.nc"


def keep(result: Result, folder: Path, *, cut_short: bool) -> None:
    """Store `result`, unless the folder holds a better one. `cut_short` says that a limit ended it.

    A longer run that ends by itself and fails its checks does replace a converged result, since
    it puts that in doubt too. For the same reason, a shorter run inherits its warnings.
    """
    # The manifest follows the latest call, which need not be the one that made the stored result.
    result.tree.attrs["settings"] = json.dumps(read_manifest(folder)["settings"])
    result.tree.attrs["found_fault"] = int(not (result.converged or cut_short))
    stored = load(folder) if (folder / RESULT_FILE).exists() else None
    if stored and stored.tree.attrs.get("found_fault") and stored.evaluations > result.evaluations:
        result.warnings += [f"A longer run in {folder} found: {text}" for text in stored.warnings]
        result.tree.attrs["warnings"] = json.dumps(result.warnings)
        return
    if stored is not None and _stands(stored, result, cut_short):
        kind = "converged" if stored.converged else "longer"
        say_kept(folder, f"{kind} result, with ESS {stored.ess:.0f}")
        return
    doubted = stored if stored is not None and stored.converged and not result.converged else None
    if doubted:
        doubted.save(folder / SET_ASIDE)
    result.save(folder)
    if doubted:
        warnings.warn(
            f"{folder}: this longer run has found a fault that an earlier one missed. That one's "
            f"result is now in {SET_ASIDE}; do not rely on it.",
            stacklevel=2,
        )


def _stands(stored: Result, result: Result, cut_short: bool) -> bool:
    longer = stored.evaluations > result.evaluations
    if result.converged:
        return stored.converged and longer and stored.ess >= result.ess
    return (cut_short or longer) if stored.converged else (cut_short and longer)
