"""The code that takes a kernel over the rows of its arrays, and keeps or totals its results."""

import math
from typing import Any, NamedTuple

import numpy as np

from imgpipe.compute import Kernel
from imgpipe.dialect.arrays import Items, laid_out
from imgpipe.dialect.compiled import Call, Form
from imgpipe.dialect.functions import FUNCTIONS
from imgpipe.dialect.lanes import LANE, MOST_UNROLLED, Lanes
from imgpipe.dialect.neighbours import FAR, Edge, Neighbours
from imgpipe.dialect.numbers import Kind, Number, constant, converted, loaded, stored
from imgpipe.dialect.operators import binary
from imgpipe.dialect.program import Program, Statement, as_kernel, renamed, statements, work
from imgpipe.errors import UsageError

_CPU_LANES = 256
_CPU_LANE_BYTES = 1 << 10


class Options(NamedTuple):
    stencil: tuple[str, ...]
    edge: Edge
    reductions: tuple[str, ...]
    dtype: Any  # a type, or None
    group: int = 1
    order: tuple[int, ...] = (0,)  # the user's axes, from the slowest in memory
    overshoots: bool = False  # whether an offset can be longer than the array


class Built(NamedTuple):
    """The kernel takes `span, pieces, pieces_a_row, pieces_a_turn`, the lengths, the leaves and the results.

    Rows are cut into pieces of `span` voxels, and each group of threads takes a few pieces in its turn.
    """

    kernel: Kernel
    faults: list[str]
    dtypes: list[np.dtype]
    reductions: tuple[str, ...]  # one for each result, or none
    returns_tuple: bool
    reach: list[int]  # the largest offset along each axis in memory


def build(call: Call, options: Options) -> Built:
    return Program.settled(lambda program: _Rows(program, call, options))[1].built()


class _Rows:
    def __init__(self, program: Program, call: Call, options: Options) -> None:
        self._program, self._call, self._options = program, call, options
        self._name, self._last = call.definition.source.name, len(options.order) - 1
        self._at, self._reach = f"at{self._last}", [0] * len(options.order)
        self._inner = self._voxel(is_inner=True)
        self._rim = self._voxel(is_inner=False) if self._reach[-1] else []

    def _voxel(self, is_inner: bool) -> list[Statement]:
        program, options, here = self._program, self._options, f"row_start + {self._at}"

        def array(name: str, buffer: str, form: Form) -> Any:
            if name not in options.stencil:
                return program.copy(loaded(f"{buffer}[{here}]", form.type))
            return Neighbours(
                buffer, form.type, options.order, options.edge, self._reach, options.overshoots, is_inner
            )

        with program.nested() as block:
            returned = self._call.rewrite(program, array)
            parts = returned if isinstance(returned, Items) else [returned]
            if not parts or not all(isinstance(part, Number) for part in parts):
                raise UsageError(f"{self._name} must return a number, or a flat tuple of numbers.")
            if len(options.reductions) not in (0, 1, len(parts)):
                raise UsageError(f"{self._name} must return a number for each of its reductions.")
            self._returns_tuple, self._dtypes = isinstance(returned, Items), list[np.dtype]()
            self._reductions = (options.reductions * len(parts))[: len(parts)]
            for n, number in enumerate(parts):
                if self._reductions:
                    number = converted(
                        number, Kind.F64 if number.kind.is_float else max(number.kind, Kind.INT)
                    )
                    self._take_in(n, "slot", number)
                self._dtypes.append(np.dtype(options.dtype or number.kind.dtype))
                if not self._reductions:
                    program.emit(f"r{n}[{here}] = {stored(number, self._dtypes[n])}")
        return block

    def _take_in(self, n: int, slot: str, number: Number) -> None:
        program, total = self._program, Number(f"total{n}[{slot}]", number.kind)
        if (how := self._reductions[n]) == "sum":
            combined = binary(program, "+", total, number)
        else:
            combined = FUNCTIONS[np.minimum if how == "min" else np.maximum](program, total, number)
        program.emit(f"{total.code} = {combined.code}")

    def built(self) -> Built:
        program, reach, last, group = self._program, self._reach[-1], self._last, self._options.group
        inner, declarations = self._along(*(("inner_start", "inner_stop") if reach else ("start", "stop")))
        row = [*(self._rims(reach) if reach else []), *(inner if reach < FAR else [])]
        piece = statements(
            "row = quotient(piece, pieces_a_row)" if last else "row = 0",
            "start = (piece - row * pieces_a_row) * span",
            f"stop = min(start + span, length{last})",
            f"row_start = row * length{last}",
        )
        for axis in reversed(range(last)):
            piece += statements(
                f"above = quotient(row, length{axis})",
                f"at{axis} = row - above * length{axis}",
                "row = above",
            )
        head = "for piece in range(turn * pieces_a_turn, min((turn + 1) * pieces_a_turn, pieces))"
        turn = statements(
            f"member = item & {group - 1}", f"turn = quotient(item, {group})", Statement(head, piece + row)
        )
        before, after = self._totals(_CPU_LANES if group == 1 else 1)
        parameters = (
            *("item", "faults", "span", "pieces", "pieces_a_row", "pieces_a_turn"),
            *(f"length{axis}" for axis in range(last + 1)),
            *self._call.parameters,
            *(f"r{n}" for n in range(len(self._dtypes))),
        )
        kernel = as_kernel(self._name, parameters, [*declarations, *before, *turn, *after])
        return Built(kernel, program.faults, self._dtypes, self._reductions, self._returns_tuple, self._reach)

    def _placed(self, block: list[Statement], slot: str, at: Any = 0, step: int = 1) -> list[Statement]:
        places = laid_out(*self._call.shared) | laid_out(*self._program.own_arrays, at=at, step=step)
        return renamed(block, places | {"slot": slot})

    def _along(self, start: str, stop: str) -> tuple[list[Statement], list[Statement]]:
        """The loop over the voxels whose neighbours are all in the row, and its declarations."""
        program, group, declarations = self._program, self._options.group, self._program.declarations()
        if group > 1:
            head = f"for {self._at} in range({start} + member, {stop}, {group})"
            return [Statement(head, self._placed(self._inner, "0"))], declarations
        count, block = (
            f"min({_CPU_LANES}, {stop} - first)",
            renamed(self._inner, {self._at: f"(first + {LANE})"}),
        )
        body = [Statement(f"for {LANE} in range({count})", self._placed(block, LANE))]
        if work(block) > MOST_UNROLLED and program.own_bytes <= _CPU_LANE_BYTES:
            lanes = Lanes(program, self._placed(block, LANE, LANE, _CPU_LANES), count)
            if lanes.vectorises:
                body, declarations = lanes.block, program.declarations(_CPU_LANES, lanes.spread)
        return [Statement(f"for first in range({start}, {stop}, {_CPU_LANES})", body)], declarations

    def _rims(self, reach: int) -> list[Statement]:
        """The ends of the row, where a neighbour can lie beyond it."""
        head = f"for near in range(start + member, stop - inner_stop + inner_start, {self._options.group})"
        skip = Statement(f"{self._at} = near if near < inner_start else near + inner_stop - inner_start")
        return statements(
            f"inner_start = min(max(start, {reach}), stop)" if reach < FAR else "inner_start = stop",
            f"inner_stop = max(min(stop, length{self._last} - {reach}), inner_start)",
            Statement(head, [skip, *self._placed(self._rim, "0")]),
        )

    def _totals(self, slots: int) -> tuple[list[Statement], list[Statement]]:
        """Each lane of a CPU has its own, so that they vectorise without being reordered."""
        before, after = [], []
        for n, (how, dtype) in enumerate(zip(self._reductions, self._dtypes, strict=False)):
            kind = Kind.of(dtype)
            least, most = (
                (-math.inf, math.inf) if kind.is_float else (np.iinfo(dtype).min, np.iinfo(dtype).max)
            )
            fill = f"total{n}[each] = {constant({'sum': 0, 'max': least, 'min': most}[how], kind).code}"
            before += statements(
                f"total{n} = scratch(np.{dtype}, {slots})",
                Statement(f"for each in range({slots})", statements(fill)),
            )
            with self._program.nested() as block:
                self._take_in(n, "0", Number(f"total{n}[each]", kind))
            after += statements(
                Statement(f"for each in range(1, {slots})", block), f"r{n}[item] = total{n}[0]"
            )
        return before, after
