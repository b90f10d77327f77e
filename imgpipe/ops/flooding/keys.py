"""Turn an image of any dtype into integer keys that sort as its values do, inside a ring of walls."""

from functools import cache

import numpy as np

from imgpipe.compute import Array, Kernel, kernel, namespace
from imgpipe.compute.language import Constants, Flags, Ints, i32, i64
from imgpipe.errors import DataError
from imgpipe.ops.grid import Padded, inner_index, is_inner, padded_index

_MAX_VOXELS = 1 << 30  # indices, and twice the longest path, must fit int32


def wall_of(keys: Array) -> np.integer:
    """The key of voxels that water never enters: the ring, those outside the mask, and NaN."""
    return keys.dtype.type(np.iinfo(keys.dtype).max)


@cache
def _encoder(infinity_bits: int, wall: int) -> Kernel:
    @kernel()
    def encode(
        z: int,
        y: int,
        x: int,
        inner: Constants,
        margins: Constants,
        flip: int,
        image: Ints,
        markers: Ints,
        mask: Flags,
        keys: Ints,
        labels: Ints,
    ) -> None:
        key = i64(wall)
        label = i32(0)
        if is_inner(z, y, x, inner, margins):
            source = inner_index(z, y, x, inner, margins)
            value = i64(image[source])
            usable = mask[source] != 0
            if infinity_bits:  # floats are sign and magnitude
                magnitude = value & wall
                usable = usable & (magnitude <= infinity_bits)
                value = -magnitude if value < 0 else magnitude
            marker = markers[source]
            key = min(value ^ flip, i64(wall - 1)) if usable else key
            label = marker if usable else label
        p = padded_index(z, y, x, inner, margins)
        keys[p] = key
        labels[p] = label

    return encode


def encode(grid: Padded, image: Array, markers: Array, mask: Array, invert: bool) -> tuple[Array, Array]:
    """Flat, padded keys and marker labels. Markers on walls are dropped."""
    if grid.size > _MAX_VOXELS:
        raise DataError(f"Flooding takes up to {_MAX_VOXELS:,} voxels, and the image has {image.size:,}.")
    xp = namespace(image)
    flip = -1 if invert else 0  # inverting the bits reverses the order and cannot overflow
    infinity_bits = 0
    if image.dtype.kind == "f":
        image = image.astype(np.float32 if image.itemsize <= 4 else np.float64, copy=False)
        key_type = np.dtype(f"i{image.itemsize}")
        infinity_bits = int(np.array(np.inf, image.dtype).view(key_type))
        image = image.view(key_type)
    else:
        key_type = np.dtype(np.int32 if image.itemsize <= 2 else np.int64)
        if image.dtype == np.uint64:
            flip ^= np.iinfo(np.int64).min
    keys, labels = xp.empty(grid.size, key_type), xp.empty(grid.size, np.int32)
    _encoder(infinity_bits, int(wall_of(keys)))(
        grid.shape, grid.inner, grid.margins, flip, image, markers, mask, keys, labels
    )
    return keys, labels
