"""Iterative solvers on one volume, cut into slabs that trade only faces and sums. See docs/architecture.md.

The whole volume is the case of one slab, so a solver that is written with these needs no second version.
"""

from imgpipe.slabs.splitting import Slab, on_slabs
from imgpipe.slabs.team import Faces, Team

__all__ = ["Faces", "Slab", "Team", "on_slabs"]
