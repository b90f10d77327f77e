"""An array that is made only a box at a time, from a file or from other such arrays."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from imgpipe.chunks.boxes import Box, Grid, Shape, block_edges, even_edges, run_edges
from imgpipe.chunks.making import pieces_of
from imgpipe.chunks.shelves import Store, empty
from imgpipe.compute import Array, Device, namespace, to_device
from imgpipe.compute.devices import memory_order

type Need = tuple[Lazy, Box]
_VOXELS_AT_ONCE = 1 << 26


class Lazy(np.lib.mixins.NDArrayOperatorsMixin):
    """It takes slices, ufuncs and `astype` as an array does. `numpy.asarray` loads it."""

    is_costly = False  # whether making it again takes longer than reading it back
    store: Store | None = None

    def __init__(self, shape: Sequence[int], dtype: Any, order: Sequence[int], *inputs: Lazy) -> None:
        self.shape, self.dtype = tuple(map(int, shape)), np.dtype(dtype)
        self.order = tuple(order)  # of the axes in memory, as it would be if it were made whole
        self.inputs = inputs
        self.facts: dict[str, Any] = {}  # what passes have found, for it never changes
        self.depth: int = 1 + max((each.depth for each in inputs), default=0)
        self.steps: Shape = (1,) * self.ndim  # how many voxels of the inputs each of its own spans

    def needs(self, box: Box) -> list[Need]:
        return []

    def make(self, box: Box, pieces: list[Array], device: Device) -> Array:
        raise NotImplementedError

    def reach(self, of_inputs: list[Shape]) -> Shape:
        """How far past a box the work for it goes, given how far it goes past the inputs' boxes."""
        return (0,) * self.ndim

    def keep_in(self, store: Store) -> None:
        """From now on it is read back, and what it was made from can go."""
        self.store, self.inputs, self.depth, self.is_costly = store, (), 0, False
        self.steps = (1,) * self.ndim

    def afresh(self) -> Lazy:
        """A copy that a run can store parts of, without this one holding on to them."""
        twin = copy.copy(self)
        twin.inputs, twin.facts = tuple(each.afresh() for each in self.inputs), {}
        return twin

    @property
    def source(self) -> Source | None:
        """The file or array that this is a plain part of."""
        return None

    @property
    def blocks(self) -> Shape | None:
        """The boxes that its source reads at a time."""
        return None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def strides(self) -> Shape:
        return tuple(self.ndim - self.order.index(axis) for axis in range(self.ndim))

    def __repr__(self) -> str:
        return f"<lazy array {self.shape} {self.dtype}>"

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Lazy]:
        return (self[n] for n in range(len(self)))

    def __bool__(self) -> bool:
        raise TypeError("A lazy array has no truth value.")

    def __getitem__(self, key: Any) -> Lazy:
        return View.of(self, key if isinstance(key, tuple) else (key,))

    def transpose(self, *axes: Any) -> Lazy:
        order = tuple(axes[0] if len(axes) == 1 and not np.isscalar(axes[0]) else axes)
        return self if order == tuple(range(self.ndim)) else View(self, tuple(map(range, self.shape)), order)

    def reshape(self, *shape: Any) -> Lazy:
        """Only axes of length one can come and go."""
        lengths = tuple(shape[0] if len(shape) == 1 and not np.isscalar(shape[0]) else shape)
        if [n for n in lengths if n != 1] != [n for n in self.shape if n != 1]:
            raise ValueError(f"A lazy array of shape {self.shape} cannot take the shape {lengths}.")
        long = (axis for axis, length in enumerate(self.shape) if length != 1)
        picks = tuple(range(length) if length != 1 else 0 for length in self.shape)
        axes = tuple(next(long) if length != 1 else None for length in lengths)
        return self if lengths == self.shape else View(self, picks, axes)

    def astype(self, dtype: Any, copy: bool = False) -> Lazy:
        return self if self.dtype == dtype else _Elementwise(partial(_cast, dtype), dtype, self)

    def __array_ufunc__(
        self, ufunc: Any, method: str, *operands: Any, out: Any = None, **options: Any
    ) -> Any:
        if method != "__call__" or options or (out and out[0] is not self):
            loaded = (np.asarray(each) if isinstance(each, Lazy) else each for each in operands)
            return getattr(ufunc, method)(*loaded, out=out, **options)
        fixed = [None if np.ndim(each) else each for each in operands]
        arrays = [as_lazy(each) for each in operands if np.ndim(each)]
        function = partial(_with_scalars, ufunc, fixed)
        result = _Elementwise(function, function(*(np.empty(0, a.dtype) for a in arrays)).dtype, *arrays)
        return result.astype(out[0].dtype) if out else result  # `a += b` only rebinds a

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        whole = empty(np, self.shape, dtype or self.dtype, self.order)
        if self.size:
            grid = self.own_grid(_VOXELS_AT_ONCE, even_edges(self.shape, _VOXELS_AT_ONCE))
            for box in map(grid.box, range(len(grid))):
                (whole[box],) = pieces_of([(self, box)], "cpu")
        return whole

    def to_dask(self, chunks: Any = "auto") -> Any:
        """As a Dask array of NumPy chunks."""
        import dask.array

        meta = np.empty((0,) * self.ndim, self.dtype)
        return dask.array.from_array(self, chunks, name=False, getitem=_loaded_part, meta=meta, fancy=False)

    def own_grid(self, voxels: int, usual: Shape) -> Grid:
        """The chunks that it is best made in."""
        source, blocks, voxels = self.source, self.blocks, voxels // math.prod(self.steps)
        if blocks and source is not None and source.serial:
            return Grid.of(self.shape, run_edges(self.shape, blocks, self.order, voxels))
        if blocks:
            return Grid.of(self.shape, block_edges(self.shape, blocks, voxels))
        return Grid.of(self.shape, [-(-edge // step) for edge, step in zip(usual, self.steps, strict=True)])


class Source(Lazy):
    """Voxels from outside. A run reads them once, in whole `blocks`.

    One that is `shared` can be read by workers. One that is `serial` is read in order, by one thread.
    """

    def __init__(
        self,
        read: Callable[[Box], Any],
        shape: Sequence[int],
        dtype: Any,
        blocks: Sequence[int] | None = None,
        order: Sequence[int] | None = None,
        shared: bool = False,
        serial: bool = False,
    ) -> None:
        super().__init__(shape, np.dtype(dtype).newbyteorder("="), order or range(len(shape)))
        self._read, self._blocks = read, tuple(blocks) if blocks else None
        self.shared, self.serial = shared, serial

    def make(self, box: Box, pieces: list[Array], device: Device) -> Array:
        piece = self._read(box)
        return to_device(namespace(piece).asarray(piece).astype(self.dtype, copy=False), device)

    def keep_in(self, store: Store) -> None:
        super().keep_in(store)
        del self._read, self._blocks  # which may not pickle

    @property
    def source(self) -> Source | None:
        return None if self.store else self

    @property
    def blocks(self) -> Shape | None:
        return None if self.store else self._blocks


class View(Lazy):
    """An index or a range along each axis of another, and which of those each of its own axes is."""

    def __init__(self, base: Lazy, picks: tuple[int | range, ...], axes: tuple[int | None, ...]) -> None:
        self._picks, self._axes = picks, axes
        ranges: list[Any] = [range(1) if axis is None else picks[axis] for axis in axes]
        speeds = [-1 if axis is None else base.order.index(axis) for axis in axes]
        super().__init__(list(map(len, ranges)), base.dtype, np.argsort(speeds, kind="stable").tolist(), base)
        self.steps = tuple(
            abs(r.step) * step for r, step in zip(ranges, self._from(base.steps, 1), strict=True)
        )

    @classmethod
    def of(cls, base: Lazy, key: tuple[Any, ...]) -> Lazy:
        rest = (slice(None),) * (base.ndim - sum(part is not None and part is not ... for part in key))
        gap = next((n for n, part in enumerate(key) if part is ...), len(key))
        picks: list[int | range] = []
        axes: list[int | None] = []
        for part in (*key[:gap], *rest, *key[gap + 1 :]):
            if part is None or isinstance(part, slice):
                axes.append(None if part is None else len(picks))
            if part is not None:
                picks.append(range(base.shape[len(picks)])[part])
        is_same = picks == list(map(range, base.shape)) and len(axes) == base.ndim
        return base if is_same else cls(base, tuple(picks), tuple(axes))

    def _from(self, of_base: Sequence[int], filler: int) -> Shape:
        return tuple(filler if axis is None else of_base[axis] for axis in self._axes)

    def needs(self, box: Box) -> list[Need]:
        covering = []
        for axis, pick in enumerate(self._picks):
            part = range(pick, pick + 1) if isinstance(pick, int) else pick[box[self._axes.index(axis)]]
            covering.append(slice(min(part[0], part[-1]), max(part[0], part[-1]) + 1))
        return [(self.inputs[0], tuple(covering))]

    def make(self, box: Box, pieces: list[Array], device: Device) -> Array:
        key = tuple(slice(None, None, 1 if isinstance(pick, int) else pick.step) for pick in self._picks)
        kept = [axis for axis in self._axes if axis is not None]
        dropped = [axis for axis in range(len(key)) if axis not in kept]
        turned = pieces[0][key].transpose([*dropped, *kept])
        return turned[(*[0] * len(dropped), *(None if a is None else slice(None) for a in self._axes), ...)]

    def reach(self, of_inputs: list[Shape]) -> Shape:
        return self._from(of_inputs[0], 0)

    @property
    def source(self) -> Source | None:
        return None if self.store else self.inputs[0].source

    @property
    def blocks(self) -> Shape | None:
        blocks = None if self.store else self.inputs[0].blocks
        return blocks and tuple(-(-b // s) for b, s in zip(self._from(blocks, 1), self.steps, strict=True))


class _Stack(Lazy):
    def __init__(self, *parts: Lazy) -> None:
        first, dtype = parts[0], np.result_type(*{part.dtype for part in parts})
        super().__init__((len(parts), *first.shape), dtype, range(first.ndim + 1), *parts)

    def __getitem__(self, key: Any) -> Lazy:
        if isinstance(key, int) and self.inputs:
            return self.inputs[key].astype(self.dtype)
        return super().__getitem__(key)

    def needs(self, box: Box) -> list[Need]:
        return [(part, box[1:]) for part in self.inputs[box[0]]]

    def make(self, box: Box, pieces: list[Array], device: Device) -> Array:
        return namespace(pieces[0]).stack([piece.astype(self.dtype, copy=False) for piece in pieces])

    def reach(self, of_inputs: list[Shape]) -> Shape:
        return (0, *map(max, zip(*of_inputs, strict=True)))


class _Elementwise(Lazy):
    def __init__(self, function: Callable[..., Array], dtype: Any, *inputs: Lazy) -> None:
        if len({each.shape for each in inputs}) > 1:
            raise ValueError("Lazy arrays must have the same shape to be combined.")
        super().__init__(inputs[0].shape, dtype, inputs[0].order, *inputs)
        self._function = function

    def needs(self, box: Box) -> list[Need]:
        return [(each, box) for each in self.inputs]

    def make(self, box: Box, pieces: list[Array], device: Device) -> Array:
        with np.errstate(all="ignore"):
            return self._function(*pieces)

    def reach(self, of_inputs: list[Shape]) -> Shape:
        return tuple(map(max, zip(*of_inputs, strict=True)))


def _loaded_part(array: Lazy, key: Any, *_: Any, **__: Any) -> np.ndarray:
    return np.asarray(array[key])


def _cast(dtype: Any, piece: Array) -> Array:
    return piece.astype(dtype)


def _with_scalars(ufunc: Any, fixed: list[Any], *pieces: Array) -> Array:
    rest = iter(pieces)
    return ufunc(*(next(rest) if each is None else each for each in fixed))


def stack(arrays: Sequence[Any]) -> Any:
    if any(isinstance(array, Lazy) for array in arrays):
        return _Stack(*map(as_lazy, arrays))
    return namespace(arrays[0]).stack(arrays)


def as_lazy(array: Any) -> Lazy:
    if isinstance(array, Lazy):
        return array
    if not hasattr(array, "chunks"):
        return Source(array.__getitem__, array.shape, array.dtype, order=memory_order(array))
    blocks = getattr(array, "chunksize", array.chunks)  # Dask's, or Zarr's and HDF5's
    return Source(array.__getitem__, array.shape, array.dtype, blocks if isinstance(blocks, tuple) else None)


def as_array(given: Any) -> Any:
    """A NumPy or CuPy array, or a lazy one for an array that comes in chunks, such as Dask's."""
    return (
        as_lazy(given)
        if isinstance(given, Lazy) or hasattr(given, "chunks")
        else namespace(given).asarray(given)
    )
