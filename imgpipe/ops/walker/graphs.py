"""Weighted graphs as kernels read them: a lattice of voxels, or the rows of a coarser graph."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from imgpipe.compute import Array, Kernel, helper
from imgpipe.compute.language import Constants, Floats, Ints, Numbers, f64, i64
from imgpipe.slabs import Faces

# A fixed node holds zero, and a ghost is a copy of another slab's node. Any higher kind is free too.
FIXED, GHOST, FREE = 0, 1, 2
# A cell's key has 21 bits for each axis. Halving moves a bit of each into the next, which this clears.
CELL_BITS = 21
HALVED_CELLS = ~(1 << 2 * CELL_BITS - 1 | 1 << CELL_BITS - 1)


class Form(NamedTuple):
    """Helpers that take a node and a graph's `edges`."""

    first_edge: Kernel
    end_of_edges: Kernel
    target: Kernel
    weight: Kernel


@dataclass(frozen=True)
class Graph:
    form: Form
    edges: tuple[Any, Any, Array]
    kinds: Array
    cells: Array  # where each node lies, on a grid that halves at each level
    faces: Faces


@helper
def _first_step(node: int, offsets: Constants) -> i64:
    return i64(0)


@helper
def _end_of_steps(node: int, offsets: Constants) -> i64:
    return i64(len(offsets))


@helper
def _voxel_beside(node: int, edge: int, offsets: Constants) -> i64:
    return i64(node + offsets[edge])


@helper
def step_weight(node: int, edge: int, offsets: Constants, weights: Floats) -> f64:
    """Steps go back and forth along each axis in turn. The earlier of two voxels holds their weight."""
    earlier = node + offsets[edge] * (1 - (edge & 1))
    return f64(weights[earlier * (len(offsets) >> 1) + (edge >> 1)])


@helper
def _row_start(node: int, starts: Ints) -> i64:
    return i64(starts[node])


@helper
def _row_end(node: int, starts: Ints) -> i64:
    return i64(starts[node + 1])


@helper
def _listed_target(node: int, edge: int, targets: Ints) -> i64:
    return i64(targets[edge])


@helper
def _listed_weight(node: int, edge: int, targets: Ints, weights: Numbers) -> f64:
    return weights[edge]


LATTICE = Form(_first_step, _end_of_steps, _voxel_beside, step_weight)
# Node 0 stands for all that is fixed, and the ghosts come last. Weights are float64, since rounding
# in float32 would outweigh the edges of 1e-10 that hold some regions.
ROWS = Form(_row_start, _row_end, _listed_target, _listed_weight)
