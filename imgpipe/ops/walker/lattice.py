"""The walker's equations on the voxels themselves, with no matrix.

Voxels are red or black, as on a chessboard. A red one follows from its black neighbours, so conjugate
gradient solves for the black ones alone.
"""

import math
from functools import cache

import numpy as np

from imgpipe.compute import Array, Kernel, helper, kernel, namespace
from imgpipe.compute.language import Constants, Flags, Floats, Ints, Numbers, f32, f64, i64, u8
from imgpipe.compute.maths import exp2
from imgpipe.ops import conjugate_gradient
from imgpipe.ops.grid import Padded, padded_index
from imgpipe.ops.walker.coarsening import coarsen, members_of
from imgpipe.ops.walker.graphs import CELL_BITS, FIXED, FREE, GHOST, LATTICE, Graph, step_weight
from imgpipe.ops.walker.multigrid import Level, sum_members
from imgpipe.slabs import Faces, Slab

_BLACK, _RED = FREE, FREE + 1
_LEAST_WEIGHT = 1e-10


class Lattice:
    """The slab holds channels, and classes: 0 where free, -1 outside, and a seed's from 1."""

    def __init__(self, slab: Slab, sharpness: list[float], spacing: tuple[float, ...]) -> None:
        """An edge weighs exp(-Σ sharpness × gradient²), summed over the channels."""
        channels, self._classes = slab.arrays
        xp, shape = namespace(channels), self._classes.shape
        self._padded = padded = Padded(shape)
        self._own, self._team = slab.own, slab.team
        axes = [axis for axis in (2, 0, 1) if padded.margins[axis]]
        offsets = tuple(sign * padded.strides[axis] for axis in axes for sign in (-1, 1))
        weights = xp.zeros(len(axes) * padded.size, np.float32)
        factors = [math.log2(math.e) * each / spacing[axis] ** 2 for axis in axes for each in sharpness]
        self._place = shape, padded.margins, padded.origin
        factors_here = xp.asarray(factors, np.float32)
        _weigher(len(axes), len(channels))(
            shape, *self._place, factors_here, channels, self._classes, weights
        )
        kinds, cells = xp.zeros(padded.size, np.uint8), xp.zeros(padded.size, np.int64)
        _colour(shape, *self._place, (slab.own.start, slab.own.stop, slab.start), self._classes, kinds, cells)
        self._black, self._red = (xp.flatnonzero(kinds == kind).astype(np.int32) for kind in (_BLACK, _RED))
        in_ring = range(slab.own.start + 1, slab.own.stop + 1)
        self._faces = Faces.of(slab.team, kinds.reshape(padded.shape), in_ring, depth=1)
        self._edges = offsets, weights
        graph = Graph(LATTICE, (offsets, offsets, weights), kinds, cells, self._faces)
        merged = coarsen(graph, xp.flatnonzero(kinds >= FREE).astype(np.int32))
        # Relaxing a black voxel leaves it no residual to hand down.
        self._merged = merged._replace(members=members_of(self._red, merged.owners, merged.size))
        free = slab.team.total(self._black.size + self._red.size)
        self._below = Level(self._merged.graph, self._merged.size, free)
        self._field = xp.zeros(padded.size, np.float64)
        self._shares = xp.empty(self._black.size, np.float64)
        _find_shares(self._black.size, self._black, *self._edges, self._shares)

    def probability(self, seeded: int, tolerance: float) -> Array:
        """That a walk from each of the slab's own voxels first meets a seed of that class."""
        field, black = self._field, self._black
        residual = namespace(field).empty(black.size, np.float64)
        _mark(self._classes.shape, *self._place, seeded, self._classes, field)
        self._follow_black()
        _flow(black.size, f64(-1), black, *self._edges, field, residual)
        field.fill(0)
        solution = conjugate_gradient.solve(self._improve, residual, tolerance, self._team)
        _mark(self._classes.shape, *self._place, seeded, self._classes, field)
        field[black] = solution
        self._follow_black()
        return self._padded.inside(field)[self._own.start : self._own.stop]

    def _follow_black(self) -> None:
        self._faces.refresh(self._field)
        _average(self._red.size, self._red, *self._edges, self._field)
        self._faces.refresh(self._field)

    def _improve(self, residual: Array, estimate: Array, product: Array) -> None:
        """Symmetric Gauss-Seidel around a correction from the coarser levels."""
        field, black, merged, below = self._field, self._black, self._merged, self._below
        _begin(black.size, black, self._shares, residual, field)
        self._faces.refresh(field)
        _find_residuals(self._red.size, self._red, *self._edges, field)
        sum_members(merged.size, *merged.members, field, below.load)
        for step in below.steps:
            step()
        _finish(
            black.size,
            black,
            *self._edges,
            self._shares,
            merged.owners,
            below.result,
            residual,
            estimate,
            field,
        )
        self._follow_black()
        _flow(black.size, f64(1), black, *self._edges, field, product)


@cache
def _weigher(axes: int, count: int) -> Kernel:
    """Of the edges along the first so many of x, z and y. A constant count of channels lets it vectorise."""

    @kernel(grain=1 << 15)
    def weigh(
        z: int,
        y: int,
        x: int,
        shape: Constants,
        margins: Constants,
        origin: int,
        factors: Floats,
        channels: Floats,
        classes: Ints,
        weights: Floats,
    ) -> None:
        p = (z * shape[1] + y) * shape[2] + x
        for axis in range(axes):
            along = x if axis == 0 else z if axis == 1 else y
            stride = 1 if axis == 0 else shape[1] * shape[2] if axis == 1 else shape[2]
            weight = f32(0)
            if along + 1 < shape[2 if axis == 0 else axis - 1]:
                exponent = f32(0)
                for channel in range(count):
                    at = p + channel * shape[0] * shape[1] * shape[2]
                    step = channels[at + stride] - channels[at]
                    exponent += factors[axis * count + channel] * step * step
                weight = (
                    exp2(-exponent) + f32(_LEAST_WEIGHT)
                    if min(classes[p], classes[p + stride]) >= 0
                    else f32(0)
                )
            weights[(origin + padded_index(z, y, x, shape, margins)) * axes + axis] = weight

    return weigh


@kernel(grain=1 << 16)
def _colour(
    z: int,
    y: int,
    x: int,
    shape: Constants,
    margins: Constants,
    origin: int,
    planes: Constants,
    classes: Ints,
    kinds: Flags,
    cells: Ints,
) -> None:
    """`planes` are the first and the end of the slab's own, and where it starts in the volume."""
    p = origin + padded_index(z, y, x, shape, margins)
    free = _BLACK + ((z + planes[2] + y + x) & 1) if (z >= planes[0]) & (z < planes[1]) else GHOST
    kinds[p] = u8(free if classes[(z * shape[1] + y) * shape[2] + x] == 0 else FIXED)
    cells[p] = ((z + planes[2]) << 2 * CELL_BITS) + (y << CELL_BITS) + x


@kernel(grain=1 << 16)
def _mark(
    z: int,
    y: int,
    x: int,
    shape: Constants,
    margins: Constants,
    origin: int,
    seeded: int,
    classes: Ints,
    field: Numbers,
) -> None:
    is_seed = classes[(z * shape[1] + y) * shape[2] + x] == seeded
    field[origin + padded_index(z, y, x, shape, margins)] = f64(is_seed)


@helper
def _degree(p: int, offsets: Constants, weights: Floats) -> f64:
    total = f64(0)
    for edge in range(len(offsets)):
        total += step_weight(p, edge, offsets, weights)
    return total


@helper
def _pull(p: int, offsets: Constants, weights: Floats, field: Numbers) -> f64:
    total = f64(0)
    for edge in range(len(offsets)):
        total += step_weight(p, edge, offsets, weights) * field[p + offsets[edge]]
    return total


@kernel()
def _find_shares(i: int, voxels: Ints, offsets: Constants, weights: Floats, shares: Numbers) -> None:
    shares[i] = 1.0 / _degree(i64(voxels[i]), offsets, weights)


@kernel()
def _average(i: int, voxels: Ints, offsets: Constants, weights: Floats, field: Numbers) -> None:
    p = i64(voxels[i])
    field[p] = _pull(p, offsets, weights, field) / _degree(p, offsets, weights)


@kernel()
def _flow(
    i: int, sign: f64, voxels: Ints, offsets: Constants, weights: Floats, field: Numbers, out: Numbers
) -> None:
    p = i64(voxels[i])
    total = f64(0)
    for edge in range(len(offsets)):
        total += step_weight(p, edge, offsets, weights) * (field[p] - field[p + offsets[edge]])
    out[i] = sign * total


@kernel(grain=1 << 15)
def _begin(i: int, voxels: Ints, shares: Numbers, residual: Numbers, field: Numbers) -> None:
    field[voxels[i]] = shares[i] * residual[i]


@kernel()
def _find_residuals(i: int, voxels: Ints, offsets: Constants, weights: Floats, field: Numbers) -> None:
    field[voxels[i]] = _pull(i64(voxels[i]), offsets, weights, field)


@kernel()
def _finish(
    i: int,
    voxels: Ints,
    offsets: Constants,
    weights: Floats,
    shares: Numbers,
    owners: Ints,
    correction: Numbers,
    residual: Numbers,
    estimate: Numbers,
    field: Numbers,
) -> None:
    p = i64(voxels[i])
    total = residual[i]
    for edge in range(len(offsets)):
        total += step_weight(p, edge, offsets, weights) * correction[owners[p + offsets[edge]]]
    estimate[i] = shares[i] * total
    field[p] = shares[i] * total
