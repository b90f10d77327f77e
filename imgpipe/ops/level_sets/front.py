"""A field whose zero level moves along its normal, by Godunov's upwinding and third-order Runge-Kutta."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from imgpipe.compute import Array, Kernel, batch_size, helper, kernel, namespace
from imgpipe.compute.language import Constants, Flags, Ints, Numbers, scratch, side_by_side
from imgpipe.ops.grid import strides_of
from imgpipe.ops.level_sets.weno import one_sided, reach_of
from imgpipe.slabs import Faces, Slab

_COURANT = 0.5
_LONGEST_RUN = 16  # voxels that a CPU takes together, to fill its vectors


class Front:
    """A slab's field, which is negative inside. Only its band changes. The image's edges repeat outwards.

    Attributes:
        field: Flat, and inside a ring, as is whatever `padded` makes.
        speeds: Outwards, for each voxel.
        strides: Of the axes that the volume has. `scales` are their voxels to a unit of length.
    """

    def __init__(self, slab: Slab, field: Array, band: Array, spacing: Sequence[float], order: int) -> None:
        xp, ring = namespace(field), reach_of(order)
        self._real: Any = field.dtype.type
        self._order, self._run = order, min(_LONGEST_RUN, batch_size(field))
        axes = [axis for axis in range(3) if field.shape[axis] > 1 or axis == 2]
        self.margins = [ring * (axis in axes) for axis in range(3)]
        self.margins[axes[0]] += -(-self._run // strides_of(field.shape)[axes[0]])  # runs overshoot the band
        self.shape = tuple(n + 2 * margin for n, margin in zip(field.shape, self.margins, strict=True))
        self.strides = tuple(strides_of(self.shape)[axis] for axis in axes)
        self.scales = tuple(self._real(1 / spacing[axis]) for axis in axes)
        self.field, self.band = self.padded(field), self.padded(band)
        self.speeds, self._spare = xp.zeros_like(self.field), (self.field.copy(), self.field.copy())
        self._find_ring()
        self.own = range(slab.own.start + self.margins[0], slab.own.stop + self.margins[0])
        planes = self.band.reshape(self.shape)
        self._faces = Faces.of(slab.team, planes, self.own, ring)
        planes[: self.own.start] = planes[self.own.stop :] = False
        runs = self.band[: self.band.size // self._run * self._run].reshape(-1, self._run)
        self._runs = xp.flatnonzero(runs.any(axis=1)) * self._run

    def padded(self, volume: Array) -> Array:
        return namespace(volume).pad(volume, [(margin, margin) for margin in self.margins], "edge").ravel()

    def result(self) -> Array:
        return self._inside(self.field, slice(self.own.start, self.own.stop))

    def complete(self, values: Array) -> None:
        """From the band's values, those around it: in the next slabs, and in the ring."""
        self._faces.refresh(values)
        _repeat(self._ring.size, self._ring, self._repeated, values)

    def move(self, time: float, fastest: float, smoothing: float = 0) -> None:
        """At its speeds, none above the `fastest`, less `smoothing` times the sum of its curvatures."""
        squares = sum(float(scale) ** 2 for scale in self.scales)
        rate = fastest * math.sqrt(squares) / _COURANT + 2 * smoothing * squares
        self._take_steps(time, math.ceil(time * rate), slope=0, smoothing=smoothing)

    def straighten(self, depth: float) -> None:
        """Make the field a distance, that far from its zero level, which stays (Peng et al. 1999)."""
        signs = _signs(self._real, self._run)
        signs(self._runs.size, self._runs, self.strides, self.scales, self.field, self.speeds)
        self._take_steps(depth, math.ceil(depth * math.hypot(*self.scales) / _COURANT), slope=1, smoothing=0)

    def _take_steps(self, time: float, steps: int, slope: float, smoothing: float) -> None:
        euler = _euler_step(self._real, self._run, self._order, smoothing > 0)
        fixed = self._runs.size, self._runs, self.band, self.strides, self.scales, self.speeds
        for _ in range(steps):
            start, (first, second) = self.field, self._spare
            for share, source, out in (1, start, first), (1 / 4, first, second), (2 / 3, second, first):
                euler(
                    *fixed,
                    tuple(map(self._real, (time / steps, share, slope, smoothing))),
                    start,
                    source,
                    out,
                )
                self.complete(out)
            self.field, self._spare = first, (start, second)

    def _inside(self, padded: Array, planes: slice | None = None) -> Array:
        box = [slice(margin, n - margin) for margin, n in zip(self.margins, self.shape, strict=True)]
        return padded.reshape(self.shape)[planes or box[0], box[1], box[2]]

    def _find_ring(self) -> None:
        """Take the ring's voxels out of the band, and note which voxel each of them repeats."""
        xp, outside = namespace(self.band), self.band.copy()
        self._inside(outside)[...] = False
        self._ring = xp.flatnonzero(outside)
        self.band ^= outside
        self._repeated = xp.zeros_like(self._ring)
        for margin, length, stride in zip(self.margins, self.shape, strides_of(self.shape), strict=True):
            self._repeated += (self._ring // stride % length).clip(margin, length - margin - 1) * stride


@kernel()
def _repeat(i: int, ring: Ints, repeated: Ints, field: Numbers) -> None:
    field[ring[i]] = field[repeated[i]]


@helper
def rise(values: Numbers, p: int, stride: int) -> Any:
    """Over two voxels."""
    return values[p + stride] - values[p - stride]


@cache
def _signs(real: type, run: int) -> Kernel:
    @kernel(grain=(1 << 14) // run)
    def signs(
        i: int, runs: Ints, strides: Constants, scales: Constants, field: Numbers, out: Numbers
    ) -> None:
        """Softened over a voxel, however steep the field is."""
        for lane in range(run):
            p = runs[i] + lane
            squares = field[p] * field[p] + real(1e-30)
            for axis in range(len(strides)):
                slope = real(0.5) * rise(field, p, strides[axis]) * scales[axis]
                squares += slope * slope
            out[p] = field[p] / np.sqrt(squares)

    return signs


@cache
def _bending(real: type) -> Kernel:
    @helper
    def bending(field: Numbers, p: int, strides: Constants, scales: Constants) -> Any:
        """The sum of the curvatures times the slope: the Laplacian, less its part along the normal."""
        squares = real(1e-12)
        across = real(0)
        along = real(0)
        for axis in range(len(strides)):
            step = strides[axis]
            slope = rise(field, p, step) * scales[axis]
            second = (field[p + step] - field[p] - (field[p] - field[p - step])) * scales[axis] * scales[axis]
            squares += slope * slope
            across += second
            along += slope * slope * second
            for other in range(len(strides)):
                if other < axis:
                    twist = rise(field, p + step, strides[other]) - rise(field, p - step, strides[other])
                    others = rise(field, p, strides[other]) * scales[other] * scales[other]
                    along += real(0.5) * slope * scales[axis] * others * twist
        return across - along / squares

    return bending


@cache
def _euler_step(real: type, run: int, order: int, smooths: bool) -> Kernel:
    upwind, bending = one_sided(order, real), _bending(real)

    @kernel(grain=(1 << 11) // run)
    def euler_step(
        i: int,
        runs: Ints,
        band: Flags,
        strides: Constants,
        scales: Constants,
        speeds: Numbers,
        settings: Constants,
        start: Numbers,
        field: Numbers,
        out: Numbers,
    ) -> None:
        """The settings are the time, the step's share against the start, the slope at rest, and smoothing."""
        first = runs[i]
        squares = scratch(real, run)
        for lane in range(run):
            squares[lane] = 0
        for axis in range(len(strides)):
            for lane in range(run):
                p = first + lane
                sign = real(1) if speeds[p] > 0 else real(-1)
                steepest = max(
                    sign * upwind(field, p, strides[axis]), sign * upwind(field, p, -strides[axis])
                )
                slope = max(steepest, real(0)) * scales[axis]
                squares[lane] += slope * slope
                side_by_side()
        for lane in range(run):
            p = first + lane
            rate = speeds[p] * (settings[2] - np.sqrt(squares[lane]))
            if smooths:
                rate += settings[3] * bending(field, p, strides, scales)
            change = settings[1] * (field[p] - start[p] + settings[0] * rate)
            out[p] = start[p] + (change if band[p] else real(0))
            side_by_side()

    return euler_step
