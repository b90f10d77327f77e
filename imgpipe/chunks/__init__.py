"""Arrays too large for memory, and the forms of algorithm that run on them. See docs/architecture.md.

A plain array is the case of one chunk, so an op that is written with these needs no second version.
"""

from imgpipe.chunks.boxes import Box, Grid
from imgpipe.chunks.keeping import fuses, kept, new_store, settled
from imgpipe.chunks.lazy import Lazy, Source, as_array, as_lazy, stack
from imgpipe.chunks.mapping import Chunk, apply, local
from imgpipe.chunks.passes import along_axis, along_lines, export, grid_of, rewrite, summarise, thin_out

__all__ = [
    "Box",
    "Chunk",
    "Grid",
    "Lazy",
    "Source",
    "along_axis",
    "along_lines",
    "apply",
    "as_array",
    "as_lazy",
    "export",
    "fuses",
    "grid_of",
    "kept",
    "local",
    "new_store",
    "rewrite",
    "settled",
    "stack",
    "summarise",
    "thin_out",
]
