"""Move a mask's boundary to where the image puts it, to a fraction of a voxel."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from imgpipe.compute import Array, namespace
from imgpipe.errors import UsageError
from imgpipe.ops.distance import distance
from imgpipe.ops.grid import Layout, as_float32, bounding_box, overlap, widened
from imgpipe.ops.level_sets.forces import EDGE_REACH, Forces
from imgpipe.ops.level_sets.front import Front
from imgpipe.ops.level_sets.weno import reach_of
from imgpipe.slabs import Slab, on_slabs
from imgpipe.slabs.splitting import planes_first, sizes_planes_first

# Lengths here are in voxels along the finest axis.
MOST_REACH, MOST_SMOOTHING = 100, 10
_BEYOND = 2  # how far past the band the field is a distance
_STRAIGHTENED, _STRAIGHTENED_AT_LAST = 0.28, 1.1
_ROUND = 0.98  # its time, which like those fills whole steps in 3D
_SETTLING_ROUNDS = 2


class Surface(NamedTuple):
    mask: Array
    distance: Array  # float32, from the boundary: negative inside, and held within the reach


def level_set(
    image: Array,
    mask: Array,
    reach: float | None = None,
    *,
    region: float = 1,
    edge: float = 0.25,
    smoothing: float = 0.1,
    order: int = 5,
    spacing: Sequence[float] | None = None,
) -> Surface:
    """Refine a mask. Its inside can be brighter or darker, and each part is judged by its own surroundings.

    Args:
        image: One to three axes. NaN voxels pull neither way.
        mask: Where to start.
        reach: How far the boundary may move, in the unit of the spacing. By default, three voxels.
        region: The weight of the pull to halfway between the means inside and outside.
        edge: The weight of the pull to the steepest gradient.
        smoothing: The weight of curvature, in voxels. It can remove a ball whose radius is twice this.
        order: Of the WENO derivatives: 3, 5, 7 or 9.
        spacing: The voxel's size along each axis.
    """
    layout, xp = Layout(image), namespace(image)
    values, inside = layout.volume(as_float32(image), "image"), layout.mask(mask)
    finest = min(sizes := layout.spacing(spacing))
    width = 3 if reach is None else reach / finest
    if not 1 <= width <= MOST_REACH:
        raise UsageError(f"The reach is {width:.3g} voxels, but must be from 1 to {MOST_REACH}.")
    if not (min(region, edge) >= 0 and math.isfinite(region + edge) and 0 <= smoothing <= MOST_SMOOTHING):
        raise UsageError(f"The weights must be 0 or more, and the smoothing at most {MOST_SMOOTHING}.")
    sizes = tuple(size / finest for size in sizes)
    margins = [math.ceil((width + _BEYOND) / size) + max(reach_of(order), EDGE_REACH) for size in sizes]
    field = xp.where(inside, np.float32(-width * finest), np.float32(width * finest))
    if box := bounding_box(inside):
        box = widened(box, margins)
        arrays = [planes_first(xp.ascontiguousarray(each[box])) for each in (values, inside)]
        sizes = sizes_planes_first(sizes, field[box])
        halo = sizes_planes_first(margins, field[box])[0]
        solver = _Refinement(width, region, edge, smoothing, order, sizes)
        near = on_slabs(solver, *arrays, halo=halo, work=lambda: _boundary(arrays[1]))
        field[box] = near.reshape(field[box].shape).clip(-width, width) * np.float32(finest)
    return Surface(layout.restore(field < 0), layout.restore(field))


def _boundary(mask: Array) -> Array:
    found = namespace(mask).zeros_like(mask)
    for step in (1, 0, 0), (0, 1, 0), (0, 0, 1):
        before, after = overlap(step)
        found[after] |= mask[after] != mask[before]
    return found


@dataclass(frozen=True)
class _Refinement:
    reach: float
    region: float
    edge: float
    smoothing: float
    order: int
    spacing: Sequence[float]

    def __call__(self, slab: Slab) -> Array:
        values, mask = slab.arrays
        xp, limit = namespace(mask), np.float32(self.reach + _BEYOND)
        depth = xp.minimum(distance(mask, self.spacing) + distance(~mask, self.spacing) - 0.5, limit)
        front = Front(slab, xp.where(mask, -depth, depth), depth <= self.reach, self.spacing, self.order)
        forces = Forces(front, slab, values, self.spacing, self.reach + 1)
        for _ in range(math.ceil(2 * self.reach) + _SETTLING_ROUNDS):
            front.straighten(_STRAIGHTENED)
            forces.set_speeds(self.region, self.edge)
            front.move(_ROUND, fastest=1, smoothing=self.smoothing)
        front.straighten(_STRAIGHTENED_AT_LAST)
        return front.result()
