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
    if not (folder / RESULT_FILE).exists():
        result.save(folder)
        return
    stored = load(folder)
    longer = stored.evaluations > result.evaluations
    if longer and stored.tree.attrs.get("found_fault"):
        result.warnings += [f"A longer run in {folder} found: {text}" for text in stored.warnings]
        result.tree.attrs["warnings"] = json.dumps(result.warnings)
    elif _stands(stored, result, longer, cut_short):
        kind = "converged" if stored.converged else "longer"
        say_kept(folder, f"{kind} result, with ESS {stored.ess:.0f}")
    elif stored.converged and not result.converged:
        stored.save(folder / SET_ASIDE)
        result.save(folder)
        warnings.warn(
            f"{folder}: this longer run has found a fault that an earlier one missed. That one's "
            f"result is now in {SET_ASIDE}; do not rely on it.",
            stacklevel=2,
        )
    else:
        result.save(folder)


def _stands(stored: Result, result: Result, longer: bool, cut_short: bool) -> bool:
    if result.converged:
        return stored.converged and longer and stored.ess >= result.ess
    return (cut_short or longer) if stored.converged else (cut_short and longer)
