"""`@imgpipe.kernel`: a function of one voxel or its neighbours, mapped over arrays or reduced."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal, get_args, overload

import numpy as np

from imgpipe.chunks.shelves import inverse
from imgpipe.compute import Array, group_size, namespace
from imgpipe.compute.devices import memory_order
from imgpipe.dialect.compiled import Call, Compiled, Names, run_checked, specialised
from imgpipe.dialect.functions import NUMBER_TYPES
from imgpipe.dialect.neighbours import FAR, Edge
from imgpipe.dialect.rows import Built, Options, build
from imgpipe.errors import DataError, UsageError, suggest
from imgpipe.values import Image, Kind
from imgpipe.values.conform import on_grid_of

Reduction = Literal["sum", "min", "max"]
# The voxels of one CPU thread's turn, of a warp's turn, and of a warp's turn in a reduction.
_CPU_SPAN, _GPU_SPAN, _GPU_REDUCING_SPAN = 1 << 16, 256, 2048


class VoxelKernel(Compiled):
    def __init__(
        self,
        function: Callable[..., Any],
        stencil: Names = (),
        reduce: Reduction | Sequence[Reduction] = (),
        shared: Names = (),
        edge: Edge = "reflect",
        dtype: Any = None,
    ) -> None:
        super().__init__(function, shared)
        if stencil is True:
            raise UsageError(f"In `stencil=`, name the arguments whose neighbours {self.__name__} reads.")
        reductions = (reduce,) if isinstance(reduce, str) else tuple(reduce)
        for word, choices in (edge, Edge), *((each, Reduction) for each in reductions):
            if word not in get_args(choices):
                raise UsageError(f"A kernel has no option '{word}'. {suggest(word, get_args(choices))}")
        dtype = None if dtype is None else np.dtype(dtype).type
        if dtype and (reductions or dtype not in NUMBER_TYPES):
            raise UsageError(
                "`dtype=` is bool, an integer type, float32 or float64, and not for a reduction."
            )
        self.options = Options(self._named(stencil), edge, reductions, dtype)

    def __call__(self, *given: Any, **named: Any) -> Any:
        definition = self.defined()
        arguments = self._bound(definition, given, named)
        images = {name: value for name, value in arguments.items() if isinstance(value, Image)}
        grid = next((image for name, image in images.items() if name not in self.shared), None)
        for name, image in images.items():
            arguments[name] = (image if name in self.shared or grid is None else on_grid_of(image, grid)).data
        results, returns_tuple = self._run(*self._sorted(definition, arguments, lambda array: ()))
        if grid and not self.options.reductions:
            results = [grid.with_data(each, _kind_of(each, grid)) for each in results]
        return tuple(results) if returns_tuple else results[0]

    def _run(self, call: Call, leaves: list[Any]) -> tuple[list[Any], bool]:
        arrays, order = self._aligned([leaves[n] for n in call.mapped])
        for n, array in zip(call.mapped, arrays, strict=True):
            leaves[n] = array
        first, group, is_stencil = arrays[0], group_size(arrays[0]), bool(self.options.stencil)
        lengths = first.shape if is_stencil else (first.size,)
        options = self.options._replace(group=group, order=order if is_stencil else (0,))
        built = specialised(build, call, leaves, options, _has_bounded_reach)
        if any(reach > length or reach == FAR for reach, length in zip(built.reach, lengths, strict=True)):
            built = specialised(build, call, leaves, options._replace(overshoots=True), _has_bounded_reach)
        span = _CPU_SPAN if group == 1 else _GPU_REDUCING_SPAN if built.reductions else _GPU_SPAN
        pieces_a_row, pieces_a_turn = -(-lengths[-1] // span), max(1, span // max(1, lengths[-1]))
        pieces = math.prod(lengths[:-1]) * pieces_a_row
        count = -(-pieces // pieces_a_turn) * group
        outputs = [
            namespace(first).empty(count if built.reductions else first.shape, d) for d in built.dtypes
        ]
        sizes = span, pieces, pieces_a_row, pieces_a_turn, *lengths
        run_checked(built.kernel, built.faults, count, first, *sizes, *leaves, *outputs)
        if not built.reductions:
            return [output.transpose(inverse(order)) for output in outputs], built.returns_tuple
        if not count and set(built.reductions) != {"sum"}:
            raise DataError(
                f"{self.__name__} was given an empty array, which has no least or greatest value."
            )
        with np.errstate(all="ignore"):
            totals = [getattr(each, how)() for each, how in zip(outputs, built.reductions, strict=True)]
        return [total.item() for total in totals], built.returns_tuple

    def _aligned(self, arrays: list[Array]) -> tuple[list[Array], tuple[int, ...]]:
        """Of one shape, and contiguous with their axes in the first one's order in memory."""
        xp, shapes = namespace(arrays[0]), [array.shape for array in arrays]
        try:
            shape = shapes[0] if len(set(shapes)) == 1 else np.broadcast_shapes(*shapes)
        except ValueError:
            raise DataError(
                f"{self.__name__} was given arrays of the shapes {' and '.join(map(str, shapes))}. "
                "Name an array that serves every voxel in `shared=`."
            ) from None
        lead = next((array for array in arrays if array.shape == shape), None)
        order = tuple(range(len(shape)) if lead is None or lead.flags.c_contiguous else memory_order(lead))
        spread = (array if array.shape == shape else xp.broadcast_to(array, shape) for array in arrays)
        return [xp.ascontiguousarray(array.transpose(order)) for array in spread], order


def _has_bounded_reach(built: Built) -> bool:
    return FAR not in built.reach


def _kind_of(result: Array, grid: Image) -> Kind:
    if result.dtype == bool:
        return "mask"
    return "labels" if grid.kind == "labels" and result.dtype.kind in "iu" else "intensity"


@overload
def kernel(function: Callable[..., Any], /) -> VoxelKernel: ...
@overload
def kernel(
    *,
    stencil: Names = (),
    reduce: Reduction | Sequence[Reduction] = (),
    shared: Names = (),
    edge: Edge = "reflect",
    dtype: Any = None,
) -> Callable[[Callable[..., Any]], VoxelKernel]: ...
def kernel(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Compile a function of one voxel, to run on whole arrays or Images, on either device.

    Args:
        stencil: The arguments that are indexed by offsets from the voxel, as in `image[-1, 0]`.
        reduce: "sum", "min" or "max", or one for each number that it returns. Without it, arrays come back.
        shared: The arguments that are one array for all voxels, such as a lookup table.
        edge: What a stencil sees beyond the array: "reflect", "nearest", "wrap" or "zero".
        dtype: Of the arrays that come back.

    >>> @kernel(stencil="line")
    ... def slope(line):
    ...     return (line[1] - line[-1]) / 2
    >>> slope(np.float32([0, 1, 4, 9])).tolist()
    [0.5, 2.0, 4.0, 2.5]
    """
    return partial(VoxelKernel, **options) if function is None else VoxelKernel(function, **options)
