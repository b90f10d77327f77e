"""Arrays and tuples in rewritten code. Where an array lies in memory is filled in last."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from imgpipe.dialect.numbers import (
    Kind,
    Number,
    RefusalError,
    as_number,
    as_whole,
    chosen,
    constant,
    loaded,
    stored,
    whole,
)
from imgpipe.dialect.operators import binary, compared
from imgpipe.dialect.program import Program, Statement, statements

MAX_OWN_BYTES = 16 << 10
MAX_TUPLE = 128


class Items(list[Any]):
    """A tuple of the user's. Numbers are themselves Python tuples."""

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *(self[0].shape if self and isinstance(self[0], Items) else ())

    def at(self, program: Program, indices: list[Any]) -> Any:
        index = _checked(program, indices[0], len(self))
        found = self[index.value] if index.is_constant else _picked(program, self, index)
        return element(program, found, indices[1:]) if indices[1:] else found


def _picked(program: Program, choices: list[Any], index: Number) -> Any:
    if all(isinstance(each, Items) and len(each) == len(choices[0]) for each in choices):
        return Items(_picked(program, list(column), index) for column in zip(*choices, strict=True))
    found = as_number(choices[0])
    for n, choice in enumerate(choices[1:], 1):
        found = program.named(chosen(compared(program, "==", index, constant(n)), as_number(choice), found))
    return found


@dataclass(frozen=True)
class View:
    """Element n of the array `name` is `name[name_at + n * name_step]`."""

    name: str
    dtype: np.dtype
    shape: tuple[int, ...]
    is_writable: bool = True
    offset: Number = constant(0)  # noqa: RUF009 - immutable

    def at(self, program: Program, indices: list[Any]) -> Number | View:
        part = self.part(program, indices)
        return part if part.shape else part.load(program)

    def part(self, program: Program, indices: list[Any]) -> View:
        if len(indices) > len(self.shape):
            raise RefusalError(f"There are {len(indices)} indices for an array of shape {self.shape}.")
        offset = self.offset
        for axis, index in enumerate(indices):
            step = _checked(program, index, self.shape[axis])
            if (stride := math.prod(self.shape[axis + 1 :])) != 1:
                step = binary(program, "*", step, constant(stride))
            offset = step if offset.value == 0 else binary(program, "+", offset, step)
        return replace(self, shape=self.shape[len(indices) :], offset=offset)

    def load(self, program: Program) -> Number:
        program.read.add(self.name)
        return program.copy(loaded(f"pinned({self._element(self.offset.code)})", self.dtype))

    def store(self, program: Program, value: Number | View) -> None:
        """A number fills it."""
        if not self.is_writable:
            raise RefusalError("A shared array cannot be changed, since all items run at once.")
        program.written.add(self.name)
        if not self.shape:
            program.emit(f"{self._element(self.offset.code)} = {stored(as_number(value), self.dtype)}")
            return
        counter, size = program.fresh(), math.prod(self.shape)
        if isinstance(value, View):
            if value.shape != self.shape:
                raise RefusalError(f"An array of shape {value.shape} does not fit one of shape {self.shape}.")
            program.read.add(value.name)
            value = loaded(value._element(f"{value.offset.code} + {counter}"), value.dtype)
        line = f"{self._element(f'{self.offset.code} + {counter}')} = {stored(as_number(value), self.dtype)}"
        program.emit(Statement(f"for {counter} in range({size})", statements(line), trips=size))

    def _element(self, offset: str) -> str:
        return f"{self.name}[{self.name}_at + ({offset}) * {self.name}_step]"


def laid_out(*names: str, at: Any = 0, step: Any = 1) -> dict[str, str]:
    """What to rename, to put these arrays in their place."""
    return {f"{name}_{part}": f"({to})" for name in names for part, to in (("at", at), ("step", step))}


def own_array(program: Program, shape: Any, dtype: np.dtype, fill: Number) -> View:
    lengths = [as_whole(each, "A length") for each in (shape if isinstance(shape, Items) else [shape])]
    if not all(length.is_constant and length.value >= 0 for length in lengths):
        raise RefusalError("An array's shape must follow from constants, whole arguments and other shapes.")
    view = View(f"own{len(program.own_arrays)}", dtype, tuple(length.value for length in lengths))
    program.own_arrays[view.name] = np.dtype("u1") if dtype.kind == "b" else dtype, math.prod(view.shape)
    if program.own_bytes > MAX_OWN_BYTES:
        raise RefusalError(
            f"Its own arrays can take {MAX_OWN_BYTES >> 10} KiB. Pass a larger one as an argument."
        )
    view.store(program, fill)
    return view


def element(program: Program, array: Any, indices: list[Any]) -> Any:
    if not hasattr(array, "at"):
        raise RefusalError(
            "This is one number, which has no index. To index an array in a kernel, name it in `stencil=` "
            "for a voxel's neighbours, or in `shared=` for the whole of it."
        )
    return array.at(program, indices)


def _checked(program: Program, given: Any, length: int) -> Number:
    """A negative index counts from the end, as in Python."""
    index, outside = as_whole(given, "An index"), f"An index was outside an axis of length {length:,}."
    if index.is_constant and index.within(-length, length - 1):
        return constant(index.value % length)
    if index.is_constant or not length:
        # Python would drop the code after a plain `if True`, with its names, which CuPy still looks for.
        program.fail_if("i64(0) == i64(0)", outside)
        if not length:
            raise RefusalError("This array is empty, so it has no element.")
        return constant(0)
    low, high, index = index.low, index.high, program.named(index)
    if low < 0 and given.kind is not Kind.UINT:
        index = program.copy(whole(f"({index.code} + {length} if {index.code} < 0 else {index.code})", 0, 0))
    if low < -length or high >= length:
        program.fail_if(f"u64({index.code}) >= u64({length})", outside)
    return whole(index.code, 0, length - 1)
