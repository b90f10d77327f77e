"""`@imgpipe.kernel`: a function of one voxel or its neighbours, mapped over arrays or reduced."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple, get_args, overload

import numpy as np

from imgpipe.compute import Array, Kernel, group_size, namespace
from imgpipe.compute.devices import memory_order
from imgpipe.dialect.arrays import Items, laid_out
from imgpipe.dialect.compiled import Call, Compiled, Form, Names, run_checked
from imgpipe.dialect.functions import FUNCTIONS, NUMBER_TYPES
from imgpipe.dialect.lanes import LANE, MOST_UNROLLED, Lanes
from imgpipe.dialect.neighbours import FAR, Edge, Neighbours
from imgpipe.dialect.numbers import Kind, Number, constant, converted, loaded, stored
from imgpipe.dialect.operators import binary
from imgpipe.dialect.program import Program, Statement, as_kernel, renamed, statements, work
from imgpipe.errors import DataError, UsageError, suggest
from imgpipe.values import Image
from imgpipe.values.conform import on_grid_of

Reduction = Literal["sum", "min", "max"]
_CPU_LANES = 256
_CPU_LANE_BYTES = 2 << 10
# The voxels of one CPU thread's turn, of a warp's turn, and of a warp's turn in a reduction.
_CPU_SPAN, _GPU_SPAN, _GPU_REDUCING_SPAN = 1 << 15, 256, 2048


class _Built(NamedTuple):
    kernel: Kernel
    faults: list[str]
    dtypes: list[np.dtype]
    returns_tuple: bool
    reach: list[int]


class VoxelKernel(Compiled[_Built]):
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
        self.stencil, self.edge = self._named(stencil), edge
        self.reductions = (reduce,) if isinstance(reduce, str) else tuple(reduce)
        self.dtype = None if dtype is None else np.dtype(dtype)
        for word, choices in (edge, Edge), *((each, Reduction) for each in self.reductions):
            if word not in get_args(choices):
                raise UsageError(f"A kernel has no option '{word}'. {suggest(word, get_args(choices))}")
        if self.dtype is not None and (self.reductions or self.dtype.type not in NUMBER_TYPES):
            raise UsageError(
                "`dtype=` is bool, an integer type, float32 or float64, and not for a reduction."
            )

    def __call__(self, *given: Any, **named: Any) -> Any:
        definition = self.defined()
        arguments = self._bound(definition, given, named)
        images = {name: value for name, value in arguments.items() if isinstance(value, Image)}
        grid = next((image for name, image in images.items() if name not in self.shared), None)
        for name, image in images.items():
            arguments[name] = (image if name in self.shared or grid is None else on_grid_of(image, grid)).data
        results, returns_tuple = self._run(*self._sorted(definition, arguments, lambda array: ()))
        if grid and not self.reductions:
            results = [grid.with_data(each, _kind_of(each, grid)) for each in results]
        return tuple(results) if returns_tuple else results[0]

    def _run(self, call: Call, leaves: list[Any]) -> tuple[list[Any], bool]:
        mapped = call.mapped
        arrays, order = self._aligned([leaves[n] for n in mapped])
        for n, array in zip(mapped, arrays, strict=True):
            leaves[n] = array
        first = arrays[0]
        xp, group, lengths = (
            namespace(first),
            group_size(first),
            first.shape if self.stencil else (first.size,),
        )
        options = group, order if self.stencil else (0,)
        built = self._code_for(call, leaves, *options, False)
        if any(reach > length for reach, length in zip(built.reach, lengths, strict=True)):
            built = self._code_for(call, leaves, *options, True)
        # Rows are cut into pieces, and each group of threads takes a few pieces.
        span = _CPU_SPAN if group == 1 else _GPU_REDUCING_SPAN if self.reductions else _GPU_SPAN
        pieces_a_row, pieces_a_turn = -(-lengths[-1] // span), max(1, span // max(1, lengths[-1]))
        pieces = math.prod(lengths[:-1]) * pieces_a_row
        count = -(-pieces // pieces_a_turn) * group
        outputs = [xp.empty(count if self.reductions else first.shape, dtype) for dtype in built.dtypes]
        sizes = span, pieces, pieces_a_row, pieces_a_turn, *lengths
        run_checked(built.kernel, built.faults, count, first, *sizes, *leaves, *outputs)
        if not self.reductions:
            return [output.transpose(np.argsort(order).tolist()) for output in outputs], built.returns_tuple
        if not count and set(self.reductions) != {"sum"}:
            raise DataError(
                f"{self.__name__} was given an empty array, which has no least or greatest value."
            )
        with np.errstate(all="ignore"):
            totals = [getattr(each, how)() for each, how in zip(outputs, self._reduced(outputs), strict=True)]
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

    def _reduced(self, results: Sequence[Any]) -> tuple[str, ...]:
        if len(self.reductions) not in (1, len(results)):
            raise UsageError(
                f"{self.__name__} must return a number for each of its {len(self.reductions)} reductions."
            )
        return self.reductions * (len(results) // len(self.reductions))

    def _is_at_its_best(self, built: _Built) -> bool:
        return FAR not in built.reach

    def _build(self, program: Program, call: Call, *options: Any) -> _Built:
        group, order, overshoots = options
        last, reach = len(order) - 1, [0] * len(order)

        def body(is_inner: bool) -> tuple[list[Statement], Any]:
            def array(name: str, buffer: str, form: Form) -> Any:
                if name in self.stencil:
                    return Neighbours(buffer, form.type, order, self.edge, reach, overshoots, is_inner)
                return program.copy(loaded(f"{buffer}[row_start + at{last}]", form.type))

            with program.nested() as block:
                returned = call.rewrite(program, array)
                parts = returned if isinstance(returned, Items) else [returned]
                if not parts or not all(isinstance(part, Number) for part in parts):
                    raise UsageError(f"{self.__name__} must return a number, or a flat tuple of numbers.")
                dtypes[:] = [
                    self._keep(program, n, parts, f"row_start + at{last}") for n in range(len(parts))
                ]
            return block, returned

        dtypes: list[np.dtype] = []
        inner, returned = body(is_inner=True)
        own = _Rows(program, call, group, last)
        if reach[last]:
            rims = own.rims(body(is_inner=False)[0], reach[last])
            row = [*rims, *(own.along(inner, "inner_start", "inner_stop") if reach[last] < FAR else [])]
        else:
            row = own.along(inner, "start", "stop")
        before, after = self._totalling(program, dtypes, own.slots)
        sizes = (
            "span",
            "pieces",
            "pieces_a_row",
            "pieces_a_turn",
            *(f"length{axis}" for axis in range(last + 1)),
        )
        parameters = "item", "faults", *sizes, *call.parameters, *(f"r{n}" for n in range(len(dtypes)))
        kernel = as_kernel(self.__name__, parameters, [*before, *own.turn(row), *after])
        return _Built(kernel, program.faults, dtypes, isinstance(returned, Items), reach)

    def _keep(self, program: Program, n: int, parts: list[Number], index: str) -> np.dtype:
        """Store one of a voxel's results, or take it into its total."""
        number = parts[n]
        if not self.reductions:
            dtype = self.dtype or number.kind.dtype
            program.emit(f"r{n}[{index}] = {stored(number, dtype)}")
            return dtype
        kind = Kind.F64 if number.kind.is_float else max(number.kind, Kind.INT)
        _take_in(program, self._reduced(parts)[n], f"total{n}[slot]", converted(number, kind))
        return kind.dtype

    def _totalling(self, program: Program, dtypes: list[np.dtype], slots: int) -> tuple[list[Statement], ...]:
        before, after = [], []
        for n, how in enumerate(self._reduced(dtypes) if self.reductions else ()):
            kind = Kind.of(dtypes[n])
            limits = (
                (-math.inf, math.inf) if kind.is_float else (np.iinfo(dtypes[n]).min, np.iinfo(dtypes[n]).max)
            )
            neutral = constant({"sum": 0, "max": limits[0], "min": limits[1]}[how], kind).code
            fill = Statement(f"for each in range({slots})", statements(f"total{n}[each] = {neutral}"))
            before += statements(f"total{n} = scratch(np.{dtypes[n]}, {slots})", fill)
            with program.nested() as block:
                _take_in(program, how, f"total{n}[0]", Number(f"total{n}[each]", kind))
            after += statements(
                Statement(f"for each in range(1, {slots})", block), f"r{n}[item] = total{n}[0]"
            )
        return before, after


def _take_in(program: Program, how: str, total: str, number: Number) -> None:
    so_far = Number(total, number.kind)
    if how == "sum":
        program.emit(f"{total} = {binary(program, '+', so_far, number).code}")
    else:
        program.emit(
            f"{total} = {FUNCTIONS[np.minimum if how == 'min' else np.maximum](program, so_far, number).code}"
        )


def _kind_of(result: Array, grid: Image) -> Any:
    if result.dtype == bool:
        return "mask"
    return "labels" if grid.kind == "labels" and result.dtype.kind in "iu" else "intensity"


class _Rows:
    """The loops that take a group of threads through its pieces of rows."""

    def __init__(self, program: Program, call: Call, group: int, last: int) -> None:
        self._program, self._group, self._last = program, group, last
        self._tables = call.shared
        self._spread: dict[str, Kind] = {}
        self._copies = 1
        self.slots = _CPU_LANES if group == 1 else 1  # of each total

    def _placed(self, block: list[Statement], slot: str, own: tuple[Any, int] = (0, 1)) -> list[Statement]:
        places = laid_out(*self._tables) | laid_out(*self._program.own_arrays, at=own[0], step=own[1])
        return renamed(block, places | {"slot": slot})

    def along(self, block: list[Statement], start: str, stop: str) -> list[Statement]:
        at = f"at{self._last}"
        if self._group > 1:
            return [
                Statement(
                    f"for {at} in range({start} + member, {stop}, {self._group})", self._placed(block, "0")
                )
            ]
        count, block = f"min({_CPU_LANES}, {stop} - first)", renamed(block, {at: f"(first + {LANE})"})
        body = [Statement(f"for {LANE} in range({count})", self._placed(block, LANE))]
        if work(block) > MOST_UNROLLED and self._program.own_bytes <= _CPU_LANE_BYTES:
            lanes = Lanes(self._program, self._placed(block, LANE, (LANE, _CPU_LANES)), count)
            if lanes.vectorises:
                body, self._spread, self._copies = lanes.block, lanes.spread, _CPU_LANES
        return [Statement(f"for first in range({start}, {stop}, {_CPU_LANES})", body)]

    def rims(self, block: list[Statement], reach: int) -> list[Statement]:
        """The ends of the row, where a neighbour can lie beyond it."""
        at, length = f"at{self._last}", f"length{self._last}"
        skip = f"{at} = near if near < inner_start else near + inner_stop - inner_start"
        head = f"for near in range(start + member, stop - inner_stop + inner_start, {self._group})"
        return statements(
            f"inner_start = min(max(start, {reach}), stop)" if reach < FAR else "inner_start = stop",
            f"inner_stop = max(min(stop, {length} - {reach}), inner_start)",
            Statement(head, [Statement(skip), *self._placed(block, "0")]),
        )

    def turn(self, row: list[Statement]) -> list[Statement]:
        last, coordinates = self._last, []
        for axis in reversed(range(last)):
            coordinates += [
                f"above = quotient(row, length{axis})",
                f"at{axis} = row - above * length{axis}",
                "row = above",
            ]
        piece = statements(
            "row = quotient(piece, pieces_a_row)" if last else "row = 0",
            "start = (piece - row * pieces_a_row) * span",
            f"stop = min(start + span, length{last})",
            f"row_start = row * length{last}",
            *coordinates,
        )
        return statements(
            *self._program.declarations(self._copies, self._spread),
            f"member = item & {self._group - 1}",
            f"turn = quotient(item, {self._group})",
            Statement(
                "for piece in range(turn * pieces_a_turn, min((turn + 1) * pieces_a_turn, pieces))",
                [*piece, *row],
            ),
        )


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
