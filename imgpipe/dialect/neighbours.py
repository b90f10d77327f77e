"""A stencil's array, which is indexed by offsets from the voxel."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from imgpipe.dialect.numbers import Kind, Number, RefusalError, as_whole, chosen, constant, loaded
from imgpipe.dialect.program import Program

Edge = Literal["reflect", "nearest", "wrap", "zero"]
FAR = 1 << 20  # an offset that may be larger is taken to have no bound


@dataclass(frozen=True)
class Neighbours:
    """The voxel lies at `at0, at1, ...` in `length0, length1, ...`, which count axes in memory's order."""

    name: str
    dtype: np.dtype
    order: tuple[int, ...]  # the user's axes, from the slowest in memory
    edge: Edge
    reach: list[int]  # the largest offset so far, along each axis in memory
    overshoots: bool  # whether an offset can be longer than the array
    is_inner: bool  # whether no offset leaves the row

    def at(self, program: Program, indices: list[Any]) -> Number:
        if len(indices) != len(self.order):
            raise RefusalError(f"There are {len(indices)} offsets for an array of {len(self.order)} axes.")
        flat, inside = "0", []
        for axis, given in enumerate(self.order):
            offset, length = as_whole(indices[given], "An offset"), f"length{axis}"
            self.reach[axis] = min(FAR, max(self.reach[axis], -offset.low, offset.high))
            index = f"at{axis}" if offset.value == 0 else f"(at{axis} + {offset.code})"
            if offset.value != 0 and not (self.is_inner and axis == len(self.order) - 1):
                index = program.copy(Number(index, Kind.INT)).code
                inside.append(f"(u64({index}) < u64({length}))")
                index = program.copy(Number(self._brought_in(program, index, length), Kind.INT)).code
            flat = f"({flat} * {length} + {index})" if axis else index
        value = program.copy(loaded(f"{self.name}[{flat}]", self.dtype))
        if self.edge == "zero" and inside:
            return chosen(Number(" & ".join(inside), Kind.BOOL), value, constant(0, value.kind))
        return value

    def _brought_in(self, program: Program, index: str, length: str) -> str:
        if self.edge in ("nearest", "zero"):
            return f"min(max({index}, 0), {length} - 1)"
        if self.overshoots:
            period = f"2 * {length}" if self.edge == "reflect" else length
            index = program.copy(Number(f"int_remainder({index}, {period})", Kind.INT)).code
        if self.edge == "reflect":
            return f"min(max({index}, -1 - {index}), 2 * {length} - 1 - {index})"
        return f"{index} + {length} * (i64({index} < 0) - i64({index} >= {length}))"
