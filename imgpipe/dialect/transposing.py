"""Interleave a batch on a GPU, or undo that. CuPy's own copy would not coalesce its reads."""

import math
from functools import cache

import numpy as np

from imgpipe.compute import Array, Kernel, group_size, kernel, namespace
from imgpipe.compute.language import Ints, group_barrier, group_scratch, quotient

_SIDE = 32
_TILE = _SIDE * (_SIDE + 1)  # with a spare column, so that a column lies in different banks


def contiguous(array: Array) -> Array:
    if array.flags.c_contiguous:
        return array
    for split in (1, array.ndim - 1) if group_size(array) > 1 and array.size else ():
        source = array.transpose(*range(split, array.ndim), *range(split))
        if source.flags.c_contiguous:
            return transposed(source.reshape(-1, math.prod(array.shape[:split]))).reshape(array.shape)
    return namespace(array).ascontiguousarray(array)


def transposed(matrix: Array) -> Array:
    xp, (rows, columns), group = namespace(matrix), matrix.shape, group_size(matrix)
    out, across = xp.empty((columns, rows), matrix.dtype), -(-columns // _SIDE)
    words = [each.view(f"u{matrix.itemsize}") for each in (matrix, out)]
    _transposer(matrix.itemsize, group)(-(-rows // _SIDE) * across * group, rows, columns, across, *words)
    return out


@cache
def _transposer(itemsize: int, group: int) -> Kernel:
    word = np.dtype(f"u{itemsize}").type

    @kernel(grain=64)
    def transpose(item: int, rows: int, columns: int, across: int, matrix: Ints, out: Ints) -> None:
        tile = group_scratch(word, _TILE)
        number = quotient(item, group)
        top = quotient(number, across) * _SIDE
        left = number * _SIDE - top * across
        for x in range(item & (group - 1), min(_SIDE, columns - left), group):
            for y in range(_SIDE):
                tile[y * (_SIDE + 1) + x] = matrix[min(top + y, rows - 1) * columns + left + x]
        group_barrier(out)
        for y in range(item & (group - 1), min(_SIDE, rows - top), group):
            for x in range(min(_SIDE, columns - left)):
                out[(left + x) * rows + top + y] = tile[y * (_SIDE + 1) + x]

    return transpose
