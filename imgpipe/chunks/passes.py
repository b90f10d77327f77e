"""The forms of algorithm that take a pass over every chunk of lazy arrays."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from imgpipe.chunks.boxes import Grid, Shape, line_edges, replaced, strided, within
from imgpipe.chunks.driver import current_driver
from imgpipe.chunks.keeping import fuses, new_store, settled
from imgpipe.chunks.lazy import Lazy, as_lazy
from imgpipe.chunks.mapping import Chunk, Halo, are_lazy, halo_for, local
from imgpipe.chunks.shelves import Store
from imgpipe.chunks.task import Pass
from imgpipe.compute import Array


def grid_of(array: Any, rank: int = 3) -> Grid:
    """How passes cut the last axes of an array."""
    shape = array.shape[-rank:]
    return Grid.of(shape, current_driver().edges(shape) if isinstance(array, Lazy) else shape)


def summarise[Report](
    function: Callable[[Chunk], Report],
    *arrays: Any,
    halo: Halo = 0,
    closed: bool = False,
    merge: Callable[[Report, Report], Report] | None = None,
    grid: Grid | None = None,
    only: Iterable[int] | None = None,
) -> list[Report]:
    """A small report from each chunk, for the op to combine: numbers, arrays, and tuples of those.

    Args:
        closed: Add to each chunk the first plane of the next along each axis, so that the two share it.
        merge: Combines two reports as they arrive, in any order. The list then holds one.
        grid: The chunks, where there is no array.
        only: The numbers of the chunks to visit.
    """
    if arrays and not are_lazy(arrays):
        return [function(Chunk.whole(arrays, len(halo_for(arrays, halo))))]
    task = _prepared(function, arrays, halo, closed, grid)
    return task.run(None if only is None else dict.fromkeys(only), merge=merge)


def export(function: Callable[[Chunk], None], array: Any, edges: Sequence[int]) -> None:
    """Hand each box of that shape to a function that saves it."""
    if not isinstance(array, Lazy):
        return function(Chunk.whole([array], array.ndim))
    grid = Grid.of(array.shape, edges)
    Pass(function, [settled(array)], grid, is_transfer=True).run()


def rewrite[Report](
    function: Callable[[Chunk], tuple[Array, Report]],
    *arrays: Any,
    dtype: Any,
    halo: Halo = 0,
    closed: bool = False,
    each: Mapping[int, Any] | None = None,
    over: Lazy | None = None,
) -> tuple[Any, list[Report]]:
    """A new array, which is made and stored at once, and a report from each chunk.

    The function returns its piece with or without the halo.

    Args:
        each: The chunks to visit, by number, with what each alone is given.
        over: An earlier result, whose chunks these replace.
    """
    if not are_lazy(arrays):
        made, report = function(Chunk.whole(arrays, len(halo_for(arrays, halo)), each and each[0]))
        return made, [report]
    task = _prepared(function, arrays, halo, closed, None)
    result = _stored(new_store(task.grid, dtype, task.arrays[0].order)) if over is None else over
    return result, replace(task, store=result.store).run(each)


def along_lines(
    function: Callable[[Array], Array], array: Any, axis: int, dtype: Any, collapses: bool = False
) -> Any:
    """For work on whole lines along an axis. If it `collapses` that, the axis stays with a length of one."""
    if not isinstance(array, Lazy):
        return function(array)
    usual = current_driver().edges(array.shape)
    grid = Grid.of(array.shape, line_edges(array.shape, usual, axis))
    # Lines are stored in parts, so that a later chunk need not go through all of each.
    cuts = (0, 1) if collapses else Grid.of(array.shape, usual).cuts[axis]
    store = new_store(Grid(replaced(grid.cuts, axis, cuts)), dtype, settled(array).order)
    Pass(partial(_write_lines, function, store), [array], grid).run()
    return _stored(store)


def _write_lines(function: Callable[[Array], Array], store: Store, chunk: Chunk) -> None:
    made = function(chunk.arrays[0])
    box = tuple(slice(start, start + length) for start, length in zip(chunk.start, made.shape, strict=True))
    for number, part in store.grid.touching(box):
        store.write(number, made[within(box, part)])


def thin_out[Report](
    function: Callable[[Chunk], tuple[Array, Report]], array: Any, steps: Shape, dtype: Any, halo: Shape
) -> tuple[Any, list[Report]]:
    """Like `rewrite`, but only every nth voxel of the new array is kept."""
    thinned = partial(_thinned, function, steps)
    if not isinstance(array, Lazy):
        made, report = thinned(Chunk.whole([array], array.ndim))
        return made, [report]
    edges = [-(-edge // step) for edge, step in zip(current_driver().edges(array.shape), steps, strict=True)]
    grid = Grid.of(array.shape, np.multiply(edges, steps).tolist())
    store = new_store(Grid.of(array[strided(steps)].shape, edges), dtype, settled(array).order)
    return _stored(store), Pass(thinned, [array], grid, halo, store=store).run()


def _thinned(function: Callable[[Chunk], tuple[Array, Any]], steps: Shape, chunk: Chunk) -> tuple[Array, Any]:
    made, report = function(chunk)
    return made[chunk.local(chunk.core)][strided(steps)].copy(), report


def along_axis(function: Callable[[Array], Array], array: Any, axis: int, reach: int, dtype: Any) -> Any:
    """For work that reaches along one axis alone, however far."""
    halo = replaced((0,) * array.ndim, axis, reach)
    if isinstance(array, Lazy) and not fuses(array, [2 * margin for margin in halo]):
        return along_lines(function, array, axis, dtype)
    return local(function, array, dtype=dtype, halo=halo)


def _prepared(
    function: Callable[[Chunk], Any], arrays: Sequence[Any], halo: Halo, closed: bool, grid: Grid | None
) -> Pass:
    lazy = [settled(as_lazy(array)) for array in arrays]
    grid = grid or grid_of(lazy[0], len(halo_for(lazy, halo)))
    margins = (halo,) * len(grid.cuts) if isinstance(halo, int) else tuple(halo)
    return Pass(function, lazy, grid, margins, closed)


def _stored(store: Store) -> Lazy:
    array = Lazy(store.grid.shape, store.dtype, store.order)
    array.keep_in(store)
    return array
