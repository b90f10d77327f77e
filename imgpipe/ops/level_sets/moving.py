"""Level sets at speeds that the caller gives."""

import math
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from imgpipe.compute import Array, Kernel, kernel, namespace
from imgpipe.compute.language import Numbers
from imgpipe.errors import DataError, UsageError
from imgpipe.ops.grid import Layout
from imgpipe.ops.level_sets.front import Front
from imgpipe.ops.level_sets.weno import one_sided, reach_of
from imgpipe.slabs import Slab, on_slabs
from imgpipe.slabs.splitting import planes_first, sizes_planes_first

_MOST_STEPS = 1_000_000


def move_front(
    field: Array,
    speed: float | Array,
    time: float,
    *,
    smoothing: float = 0,
    order: int = 5,
    spacing: Sequence[float] | None = None,
) -> Array:
    """A field after its zero level has moved along its normal. It is float32, unless it was float64.

    Args:
        field: Negative inside. A signed distance is best.
        speed: Outwards: one number, or one for each voxel.
        time: For how long.
        smoothing: Each part also moves inwards at this times the sum of its curvatures.
        order: Of the WENO derivatives: 3, 5, 7 or 9.
        spacing: The voxel's size along each axis.

    >>> move_front(np.arange(-9.0, 9), speed=0.5, time=3)[9:12].round(3).tolist()
    [-1.5, -0.5, 0.5]
    """
    layout, xp = Layout(field), namespace(field)
    volume, sizes = _volume(layout, field, "field"), layout.spacing(spacing)
    speeds = _volume(layout, speed if np.ndim(speed) else xp.full_like(field, speed, float), "speed")
    fastest, finest = float(abs(speeds).max()), min(sizes)
    if not (min(time, smoothing) >= 0 and time * (fastest + smoothing / finest) / finest <= _MOST_STEPS):
        raise UsageError(
            f"The time and the smoothing must be 0 or more, and cross under {_MOST_STEPS:,} voxels."
        )
    solver = partial(_moved, time / finest, fastest, smoothing / finest, order, _relative(sizes, volume))
    return layout.restore(
        _on_every_voxel(solver, order, volume / finest, speeds.astype(volume.dtype, copy=False)) * finest
    )


def reinitialise(
    field: Array, depth: float, *, order: int = 5, spacing: Sequence[float] | None = None
) -> Array:
    """A field with the same zero level that is a signed distance to it, out to about that depth."""
    layout = Layout(field)
    volume, sizes = _volume(layout, field, "field"), layout.spacing(spacing)
    if not 0 <= depth / (finest := min(sizes)) <= _MOST_STEPS:
        raise UsageError(f"The depth must be from 0 to {_MOST_STEPS:,} voxels.")
    solver = partial(_straightened, depth / finest, order, _relative(sizes, volume))
    return layout.restore(_on_every_voxel(solver, order, volume / finest) * finest)


def weno_derivatives(
    values: Array, axis: int = -1, order: int = 5, spacing: float = 1
) -> tuple[Array, Array]:
    """The backward and the forward derivative along an axis. Past its ends, the last values repeat."""
    xp, ring = namespace(values), reach_of(order)
    lines = xp.moveaxis(values, axis, -1).astype(_real_type(values))
    padded = xp.pad(lines, [(0, 0)] * (lines.ndim - 1) + [(ring, ring)], "edge")
    flat, both = padded.ravel(), xp.empty((2, *padded.shape), lines.dtype)
    _derivatives(order, lines.dtype.type)(flat.size - 2 * ring, ring, flat.size, flat, both)
    backward, forward = (xp.moveaxis(each[..., ring:-ring] / spacing, -1, axis) for each in both)
    return backward, forward


def _real_type(values: Array) -> type:
    return np.float64 if values.dtype == np.float64 else np.float32


def _volume(layout: Layout, values: Any, name: str) -> Array:
    volume = layout.volume(values, name, _real_type(values))
    if not math.isfinite(volume.sum()):
        raise DataError(f"The {name} holds NaN or infinite values.")
    return volume


def _relative(sizes: Sequence[float], volume: Array) -> list[float]:
    return [size / min(sizes) for size in sizes_planes_first(sizes, volume)]


def _on_every_voxel(solver: partial[Array], order: int, *volumes: Array) -> Array:
    arrays = list(map(planes_first, volumes))
    return on_slabs(solver, *arrays, halo=reach_of(order)).reshape(volumes[0].shape)


def _front_of(slab: Slab, spacing: Sequence[float], order: int) -> Front:
    field = slab.arrays[0]
    return Front(slab, field, namespace(field).ones(field.shape, bool), spacing, order)


def _moved(
    time: float, fastest: float, smoothing: float, order: int, spacing: list[float], slab: Slab
) -> Array:
    front = _front_of(slab, spacing, order)
    front.speeds = front.padded(slab.arrays[1])
    front.move(time, fastest, smoothing)
    return front.result()


def _straightened(depth: float, order: int, spacing: list[float], slab: Slab) -> Array:
    front = _front_of(slab, spacing, order)
    front.straighten(depth)
    return front.result()


@cache
def _derivatives(order: int, real: type) -> Kernel:
    upwind = one_sided(order, real)

    @kernel(grain=1 << 12)
    def derivatives(i: int, ring: int, size: int, values: Numbers, both: Numbers) -> None:
        both[i + ring] = upwind(values, i + ring, 1)
        both[size + i + ring] = -upwind(values, i + ring, -1)

    return derivatives
