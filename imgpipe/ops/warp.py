"""Sample an image on any other grid."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from imgpipe.compute import Array, Kernel, helper, kernel, namespace
from imgpipe.compute.language import Constants, Floats, Ints, Numbers, f32, i64, scratch
from imgpipe.compute.maths import is_finite
from imgpipe.ops.grid import Layout, as_float32, strides_of
from imgpipe.ops.resample import picked, resample

_ON_A_VOXEL = f32(1e-3)


def warp(image: Array, matrix: np.ndarray, shape: Sequence[int], nearest: bool, outside: float = 0) -> Array:
    """`matrix` takes an index of the result, with a 1 appended, to an index of the image.

    The result is linear and float32, or with `nearest` in the image's dtype. It is `outside` past the
    outer faces of the image's voxels.
    """
    layout, xp = Layout(image), namespace(image)
    volume = layout.volume(image if nearest else as_float32(image), "image")
    # The result takes the image's memory order, so that both are walked along their rows.
    order = layout.per_axis(range(image.ndim), -1)
    padded = np.zeros((image.ndim + 1, image.ndim + 2))
    padded[:-1, :-2], padded[:-1, -2] = matrix[:, :-1], matrix[:, -1]
    terms = padded[np.ix_(order, [*order, -2])]
    lengths, source = layout.per_axis(shape, 1), volume.view(f"u{volume.itemsize}") if nearest else volume
    steps = terms[:, :3].diagonal()
    if np.abs(terms[:, :3] - np.diag(steps)).max() * max(shape) < _ON_A_VOXEL:
        positions = [
            n + step * np.arange(count) for n, step, count in zip(terms[:, 3], steps, lengths, strict=True)
        ]
        out = _along_axes(source, positions, nearest, outside)
    else:
        out = xp.full(lengths, outside, source.dtype)
        geometry = volume.shape, strides_of(volume.shape), tuple(terms.ravel().tolist())
        _sampler(nearest)(lengths, lengths, *geometry, source, out)
    return layout.restore(out.view(volume.dtype))


def _along_axes(volume: Array, positions: Sequence[np.ndarray], nearest: bool, outside: float) -> Array:
    """For grids whose axes are parallel, which takes a tenth of the time."""
    if nearest:
        lengths = zip(positions, volume.shape, strict=True)
        # A position halfway between two voxels must go the same way whatever its rounding.
        out = picked(volume, [(at + 0.5 + _ON_A_VOXEL).clip(0, n - 1).astype(np.int64) for at, n in lengths])
    else:
        snapped = [np.where(abs(at - at.round()) < _ON_A_VOXEL, at.round(), at) for at in positions]
        out = resample(volume, snapped, spread_nan=True)
        out = out.copy() if out is volume else out
    for axis, (at, length) in enumerate(zip(positions, volume.shape, strict=True)):
        (past,) = (abs(at - (length - 1) / 2) > length / 2 + _ON_A_VOXEL).nonzero()
        if past.size:
            out[(slice(None),) * axis + (namespace(out).asarray(past),)] = outside
    return out


@helper
def _between(first: f32, second: f32, share: f32) -> f32:
    """A voxel with no real share must not pass on its NaN."""
    mixed = first + share * (second - first)
    spared = first if share < _ON_A_VOXEL else second if share > f32(1) - _ON_A_VOXEL else mixed
    return mixed if is_finite(mixed) else spared


@helper
def _in_plane(p: i64, steps: Ints, shares: Floats, source: Numbers) -> f32:
    near = _between(f32(source[p]), f32(source[p + steps[2]]), shares[2])
    far = _between(f32(source[p + steps[1]]), f32(source[p + steps[1] + steps[2]]), shares[2])
    return _between(near, far, shares[1])


@cache
def _sampler(nearest: bool) -> Kernel:
    rounding = f32(0.5) + _ON_A_VOXEL if nearest else f32(0)

    @kernel()
    def sample(
        z: int,
        y: int,
        x: int,
        shape: Constants,
        lengths: Constants,
        strides: Constants,
        terms: Constants,
        source: Numbers,
        out: Numbers,
    ) -> None:
        shares = scratch(f32, 3)
        steps = scratch(i64, 3)
        corner = i64(0)
        for axis in range(3):
            row = terms[4 * axis] * f32(z) + terms[4 * axis + 1] * f32(y) + terms[4 * axis + 3]
            at = row + terms[4 * axis + 2] * f32(x)
            last = f32(lengths[axis] - 1)
            if at < f32(-0.5) - _ON_A_VOXEL or at > last + f32(0.5) + _ON_A_VOXEL:
                return
            at = min(max(at, f32(0)), last)
            whole = i64(at + rounding)
            corner += whole * strides[axis]
            shares[axis] = at - f32(whole)
            steps[axis] = strides[axis] if at < last else 0
        p = (z * shape[1] + y) * shape[2] + x
        if nearest:
            out[p] = source[corner]
        else:
            near = _in_plane(corner, steps, shares, source)
            out[p] = _between(near, _in_plane(corner + steps[0], steps, shares, source), shares[0])

    return sample
