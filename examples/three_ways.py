"""A stencil and a reduction: as a kernel, as NumPy or CuPy expressions, and as a Numba loop."""

import numba
import numpy as np

import imgpipe
from imgpipe import Floats


@imgpipe.kernel(stencil="a")
def laplace_kernel(a: Floats) -> float:
    return a[-1, 0, 0] + a[1, 0, 0] + a[0, -1, 0] + a[0, 1, 0] + a[0, 0, -1] + a[0, 0, 1] - 6 * a[0, 0, 0]


def laplace_arrays(a: Floats) -> Floats:
    padded, inner = np.pad(a, 1, "symmetric"), slice(1, -1)
    total = padded[:-2, inner, inner] + padded[2:, inner, inner]
    total += padded[inner, :-2, inner] + padded[inner, 2:, inner]
    total += padded[inner, inner, :-2] + padded[inner, inner, 2:]
    return total - 6 * a


@numba.njit(parallel=True)
def laplace_numba(a: Floats) -> Floats:
    depth, height, width = a.shape
    out = np.empty_like(a)
    for z in numba.prange(depth):
        for y in range(height):
            for x in range(width):
                total = a[max(z - 1, 0), y, x] + a[min(z + 1, depth - 1), y, x]
                total += a[z, max(y - 1, 0), x] + a[z, min(y + 1, height - 1), x]
                total += a[z, y, max(x - 1, 0)] + a[z, y, min(x + 1, width - 1)]
                out[z, y, x] = total - np.float32(6) * a[z, y, x]
    return out


@imgpipe.kernel(reduce="sum")
def squared_error_kernel(a: float, b: float) -> float:
    return (a - b) ** 2


def squared_error_arrays(a: Floats, b: Floats) -> float:
    return float(((a - b) ** 2).sum(dtype=np.float64))


@numba.njit(parallel=True, fastmath=True)
def squared_error_numba(a: Floats, b: Floats) -> float:
    a, b, total = a.ravel(), b.ravel(), 0.0
    for i in numba.prange(a.size):
        total += (a[i] - b[i]) ** 2
    return total
