"""Passes over every chunk of lazy arrays, and which arrays are stored on the way."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from imgpipe.chunks.boxes import Grid, Shape, grown, line_edges, replaced, shape_of, strided, within
from imgpipe.chunks.driver import current_driver
from imgpipe.chunks.lazy import Lazy, as_lazy
from imgpipe.chunks.making import pieces_of, upstream
from imgpipe.chunks.mapping import Chunk, Halo, Mapped, are_lazy, halo_for, local, needs_of
from imgpipe.chunks.shelves import Store
from imgpipe.compute import Array, Device, to_host
from imgpipe.compute.devices import is_cuda_array
from imgpipe.errors import collect_warnings

_MOST_READ = 1 << 24  # voxels of a file at a time
_MOST_SWELL = 2  # a chunk with its halos, against one without


@dataclass(frozen=True)
class _Pass:
    function: Callable[[Chunk], Any]
    arrays: Sequence[Lazy]
    grid: Grid
    before: Shape
    after: Shape
    store: Store | None = None
    is_transfer: bool = False  # from or to a file of the user's, which takes the host and not the device

    def __call__(self, number: int, own: Any, device: Device) -> tuple[Any, list[str]]:
        core = self.grid.box(number)
        box = grown(core, self.before, self.after, self.grid.shape)
        with collect_warnings() as warnings:
            pieces = tuple(pieces_of(needs_of(self.arrays, box), device))
            chunk = Chunk(pieces, box, core, self.grid.shape, device, number, own)
            report = self.function(chunk)
            if self.store:
                piece, report = report
                self.store.write(number, piece[chunk.local(core)] if piece.shape == shape_of(box) else piece)
        return _on_host(report), warnings

    def every_chunk(self) -> dict[int, None]:
        return dict.fromkeys(range(len(self.grid)))


def _on_host(report: Any) -> Any:
    if isinstance(report, tuple):
        return getattr(report, "_make", tuple)(map(_on_host, report))
    return to_host(report) if is_cuda_array(report) else report


def grid_of(array: Any, rank: int = 3) -> Grid:
    """How passes cut the last axes of an array."""
    shape = array.shape[-rank:]
    return Grid.of(shape, current_driver().edges(shape) if isinstance(array, Lazy) else shape)


def new_store(grid: Grid, dtype: Any, order: Iterable[int] | None = None) -> Store:
    return Store(current_driver().new_shelf(), grid, np.dtype(dtype), tuple(order or range(len(grid.cuts))))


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
    return current_driver().run(task, task.every_chunk() if only is None else dict.fromkeys(only), merge)


def export(function: Callable[[Chunk], None], array: Any, edges: Sequence[int]) -> None:
    """Hand each box of that shape to a function that saves it."""
    if not isinstance(array, Lazy):
        return function(Chunk.whole([array], array.ndim))
    grid, none = Grid.of(array.shape, edges), (0,) * array.ndim
    task = _Pass(function, [settled(array)], grid, none, none, is_transfer=True)
    current_driver().run(task, task.every_chunk())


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
    items = task.every_chunk() if each is None else each
    return result, current_driver().run(replace(task, store=result.store), items)


def along_lines(
    function: Callable[[Array], Array], array: Any, axis: int, dtype: Any, collapses: bool = False
) -> Any:
    """For work on whole lines along an axis. If it `collapses` that, the axis stays with a length of one."""
    if not isinstance(array, Lazy):
        return function(array)
    usual, none = current_driver().edges(array.shape), (0,) * array.ndim
    grid = Grid.of(array.shape, line_edges(array.shape, usual, axis))
    # Lines are stored in parts, so that a later chunk need not go through all of each.
    cuts = (0, 1) if collapses else Grid.of(array.shape, usual).cuts[axis]
    store = new_store(Grid(replaced(grid.cuts, axis, cuts)), dtype, settled(array).order)
    task = _Pass(partial(_write_lines, function, store), [array], grid, none, none)
    current_driver().run(task, task.every_chunk())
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
    task = _Pass(thinned, [array], grid, halo, halo, store)
    return _stored(store), current_driver().run(task, task.every_chunk())


def _thinned(function: Callable[[Chunk], tuple[Array, Any]], steps: Shape, chunk: Chunk) -> tuple[Array, Any]:
    made, report = function(chunk)
    return made[chunk.local(chunk.core)][strided(steps)].copy(), report


def along_axis(function: Callable[[Array], Array], array: Any, axis: int, reach: int, dtype: Any) -> Any:
    """For work that reaches along one axis alone, however far."""
    halo = replaced((0,) * array.ndim, axis, reach)
    if isinstance(array, Lazy) and not fuses(array, [2 * margin for margin in halo]):
        return along_lines(function, array, axis, dtype)
    return local(function, array, dtype=dtype, halo=halo)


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


def _prepared(
    function: Callable[[Chunk], Any], arrays: Sequence[Any], halo: Halo, closed: bool, grid: Grid | None
) -> _Pass:
    lazy = [settled(as_lazy(array)) for array in arrays]
    grid = grid or grid_of(lazy[0], len(halo_for(lazy, halo)))
    before = (halo,) * len(grid.cuts) if isinstance(halo, int) else tuple(halo)
    return _Pass(function, lazy, grid, before, tuple(margin + closed for margin in before))


def _stored(store: Store) -> Lazy:
    array = Lazy(store.grid.shape, store.dtype, store.order)
    array.keep_in(store)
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
    driver, source, none = current_driver(), array.source, (0,) * array.ndim
    grid = array.own_grid(min(driver.voxels, _MOST_READ), driver.edges(array.shape))
    store = new_store(grid, array.dtype, array.order)
    task = _Pass(_as_it_is, [array], grid, none, none, store, is_transfer=source is not None)
    shared, serial = (True, False) if source is None else (source.shared, source.serial)
    driver.run(task, task.every_chunk(), shared=shared, serial=serial)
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
