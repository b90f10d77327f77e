"""Which lazy arrays are stored, and which are made again by each pass that needs them."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from imgpipe.chunks.boxes import Grid, Shape
from imgpipe.chunks.driver import current_driver
from imgpipe.chunks.lazy import Lazy
from imgpipe.chunks.making import upstream
from imgpipe.chunks.mapping import Chunk, Mapped
from imgpipe.chunks.shelves import Store
from imgpipe.chunks.task import Pass
from imgpipe.compute import Array

_MOST_READ = 1 << 24  # voxels of a file at a time
_MOST_SWELL = 2  # a chunk with its halos, against one without


def new_store(grid: Grid, dtype: Any, order: Iterable[int] | None = None) -> Store:
    return Store(current_driver().new_shelf(), grid, np.dtype(dtype), tuple(order or range(len(grid.cuts))))


def fuses(array: Any, halo: Sequence[int]) -> bool:
    """Whether an array is lazy, and this halo adds less to its chunks than storing it would."""
    if not isinstance(array, Lazy):
        return False
    shape = array.shape[-len(halo) :]
    edges = current_driver().edges(shape)
    wider = (min(edge + 2 * margin, length) for edge, margin, length in zip(edges, halo, shape, strict=True))
    return math.prod(wider) <= _MOST_SWELL * math.prod(edges)


def settled(array: Any) -> Any:
    """The same array, with whatever is slow to read or make now stored."""
    if isinstance(array, Lazy):
        _read_sources(array)
        if _is_costly(array):
            _keep(_narrowest(array))
    return array


def kept(array: Any) -> Any:
    """The same array, now stored."""
    if isinstance(array, Lazy) and not array.store:
        _read_sources(array)
        if not array.store:
            _keep(array)
    return array


def _as_it_is(chunk: Chunk) -> tuple[Array, None]:
    return chunk.arrays[0], None


def _is_costly(array: Lazy) -> bool:
    return any(each.is_costly for each in upstream(array))


def _narrowest(array: Lazy) -> Lazy:
    """Below the views and casts that are no smaller, so that all of its users gain from storing it."""
    while len(array.inputs) == 1 and not array.is_costly and array.nbytes >= array.inputs[0].nbytes:
        array = array.inputs[0]
    return array


def _read_sources(array: Lazy) -> None:
    for each in [array, *(part for user in upstream(array) if user.source is None for part in user.inputs)]:
        if each.source is not None:
            _keep(_narrowest(each))


def _keep(array: Lazy) -> None:
    _limit_halos(array, {})
    driver, source = current_driver(), array.source
    grid = array.own_grid(min(driver.voxels, _MOST_READ), driver.edges(array.shape))
    store = new_store(grid, array.dtype, array.order)
    task = Pass(_as_it_is, [array], grid, store=store, is_transfer=source is not None)
    shared, serial = (True, False) if source is None else (source.shared, source.serial)
    task.run(shared=shared, serial=serial)
    array.keep_in(store)


def _limit_halos(array: Lazy, known: dict[int, Shape]) -> Shape:
    """Local work is fused until the halos have added up to too much. Returns how far the rest reaches."""
    if not array.inputs:
        return (0,) * array.ndim
    if id(array) not in known:
        reaches = [_limit_halos(each, known) for each in array.inputs]
        if isinstance(array, Mapped) and any(array.halo) and not fuses(array, array.reach(reaches)):
            for each in array.inputs:
                settled(each)
            known.clear()
            reaches = [(0,) * each.ndim for each in array.inputs]
        known[id(array)] = array.reach(reaches)
    return known[id(array)]
