"""Where a batch's items lie while a bulk function runs, on each device."""

import math
from typing import Any, NamedTuple

from imgpipe.dialect.arrays import View, laid_out
from imgpipe.dialect.lanes import LANE, Lanes
from imgpipe.dialect.program import Program, Statement, renamed, statements, work

CPU_LANE_BYTES = 32 << 10  # so that a group's items stay in the second cache
_CPU_LANES = 16
_WORK_TO_REPAY_A_COPY = 8  # statements for each element
_SHARED_MEMORY = 48 << 10
_FEWEST_GPU_LANES = 8


class Placement(NamedTuple):
    lanes: int  # the items of one group
    body: list[Statement]
    interleaved: list[str]  # the arrays that the kernel takes with the batch's axis last


class _Room(NamedTuple):
    """In near memory, in elements."""

    size: int
    by_item: int
    by_element: int


def on_threads(program: Program, body: list[Statement], items: list[View]) -> Placement:
    """Groups of items are copied side by side, if their code vectorises and is long enough to repay that."""
    item_bytes = sum(_size(item) * item.dtype.itemsize for item in items) + program.own_bytes
    if item_bytes <= CPU_LANE_BYTES and work(body) >= _WORK_TO_REPAY_A_COPY * sum(map(_size, items)):
        places = laid_out(*program.own_arrays, *(item.name for item in items), at=LANE, step=_CPU_LANES)
        places |= {item.name: f"{item.name}_near" for item in items}
        lanes = Lanes(program, renamed(body, places), _CPU_LANES)
        if lanes.vectorises:
            rooms = {item: _Room(_size(item) * _CPU_LANES, 1, _CPU_LANES) for item in items}
            start = statements(
                f"first = item * {_CPU_LANES}", *program.declarations(_CPU_LANES, lanes.spread)
            )
            return Placement(_CPU_LANES, [*start, *_staged(program, rooms, _CPU_LANES, 1, lanes.block)], [])
    places = laid_out(*program.own_arrays)
    for item in items:
        places |= laid_out(item.name, at=f"item * {_size(item)}")
    return Placement(1, [*program.declarations(), *renamed(body, places)], [])


def on_warps(program: Program, body: list[Statement], items: list[View], group: int) -> Placement:
    """Items go to shared memory where they fit, and those that change go first. The rest are interleaved."""
    read = sorted((item for item in items if item.name in program.read and item.shape), key=_bytes)
    near = [item for item in read if item.name in program.written]
    lanes = min(group, _SHARED_MEMORY // (sum(map(_bytes, near)) or 1))
    if lanes < _FEWEST_GPU_LANES:
        lanes, near = group, []
    for item in read:
        near += [item] * (item not in near and lanes * sum(map(_bytes, [*near, item])) <= _SHARED_MEMORY)
    interleaved = [item.name for item in items if item not in near]
    places = laid_out(*program.own_arrays) | laid_out(*interleaved, at=f"first + {LANE}", step="count")
    for item in near:
        places |= laid_out(item.name, at=f"{LANE} * {_span(item)}") | {item.name: f"{item.name}_near"}
    start = statements(f"{LANE} = item & {group - 1}", f"first = quotient(item, {group}) * {lanes}")
    own = [Statement(f"if {LANE} < min({lanes}, count - first)", renamed(body, places))]
    if near:
        meet = Statement("group_barrier(faults)")
        rooms = {item: _Room(_span(item) * lanes, _span(item), 1) for item in near}
        own = _staged(program, rooms, lanes, group, [meet, *own, meet])
    return Placement(lanes, [*start, *program.declarations(), *own], interleaved)


def _size(item: View) -> int:
    return math.prod(item.shape)


def _span(item: View) -> int:
    """An odd number of words apart, neighbouring items lie in different banks of shared memory."""
    packed = max(1, 4 // item.dtype.itemsize)
    return (-(-_size(item) // packed) | 1) * packed


def _bytes(item: View) -> int:
    return _span(item) * item.dtype.itemsize + 8  # with room to align it


def _staged(
    program: Program, rooms: dict[View, _Room], lanes: int, workers: int, body: list[Statement]
) -> list[Statement]:
    """Copy a group's items in and back. Spare lanes get the last item again, so they meet no new fault."""
    worker, hint = (0, ["stay_rolled()"]) if workers == 1 else (LANE, [])

    def copy(members: Any, size: int, line: str) -> Statement:
        elements = Statement(f"for element in range({worker}, {size}, {workers})", statements(line, *hint))
        return Statement(f"for member in range({members})", statements(elements, *hint))

    before, after = [], []
    for item, room in rooms.items():
        name, size, dtype = item.name, _size(item), "uint8" if item.dtype.kind == "b" else item.dtype
        near = f"{name}_near[member * {room.by_item} + element * {room.by_element}]"
        far = f"{name}[min(first + member, count - 1) * {size} + element]"
        before += statements(f"{name}_near = group_scratch(np.{dtype}, {max(room.size, 1)})")
        before += [copy(lanes, size, f"{near} = {far}")] * (not name.startswith("r"))
        after += [copy(f"min({lanes}, count - first)", size, f"{far} = {near}")] * (name in program.written)
    return [*before, *body, *after]
