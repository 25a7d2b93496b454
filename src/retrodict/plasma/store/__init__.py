"""The files of a plasma run. Nothing here loads JAX.

`shot.nc` holds the inputs, `blocks/` each window's draws, and `summary.nc` what follows from all
of them: how draws continue over the seams, and every time's quantiles and diagnostics.
"""

from retrodict.plasma.store.blocks import Piece, block_path, stored_draws, write_block
from retrodict.plasma.store.index import write_index
from retrodict.plasma.store.joining import join, keep_summaries, summarised

__all__ = [
    "Piece",
    "block_path",
    "join",
    "keep_summaries",
    "stored_draws",
    "summarised",
    "write_block",
    "write_index",
]
