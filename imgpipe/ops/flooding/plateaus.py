"""The order in which the flood crosses ground of one level, by breadth-first search.

The upper half of a distance is 0 on a marker and 1 beside a lower level, and grows by 2 a step. The
lower half puts first the water that entered from furthest below. Both follow the order of arrival in
a priority queue.
"""

import numpy as np

from imgpipe.compute import Array, batch_size, helper, kernel, namespace, team_size, to_host
from imgpipe.compute.language import (
    Constants,
    Ints,
    atomic_add,
    atomic_min,
    barrier,
    bits_of,
    f32,
    i32,
    i64,
    scratch,
)
from imgpipe.ops.flooding.keys import wall_of
from imgpipe.ops.grid import Padded

_UNREACHED = np.iinfo(np.int64).max
_STRIDE = 2 << 32
_BUFFER = 64
# The search's state. The front is queue[HEAD:TAIL]; the next one grows from TAIL to END.
_HEAD, _TAIL, _END, _STEP, _NEXT_LATE = range(5)


def plateau_distances(
    grid: Padded, offsets: Constants, level: Array, labels: Array, queue: Array, seeds: Array, starts: Array
) -> Array:
    """The flat indices `seeds` are markers that start at the distances `starts`, which rise."""
    xp, batch = namespace(level), batch_size(level)
    distance = xp.zeros(grid.size, np.int64)
    _find_entries(grid.span, grid.origin, offsets, wall_of(level), level, labels, distance)
    if seeds.size:
        distance[seeds] = starts
        seeds, starts = seeds[starts >= _STRIDE], starts[starts >= _STRIDE]
    state, gate, team = xp.zeros(5, np.int32), xp.zeros(1, np.int32), team_size(level)
    ground = offsets, level, distance, queue, state
    _first_front(-(-grid.size // (16 * batch)), 16 * batch, grid.size, *ground)
    if seeds.size:
        distance[seeds] = 0  # so that nothing lowers them before their turn
    while True:
        _advance(team, team, 4 * team * batch, gate, seeds, starts, seeds.size, *ground)
        head, tail = to_host(state)[:2].tolist()
        if head == tail:
            return distance
        _spread(-(-(tail - head) // batch), batch, head, tail, *ground)


@kernel()
def _find_entries(
    i: int, origin: int, offsets: Constants, wall: i64, level: Ints, labels: Ints, distance: Ints
) -> None:
    p = i + origin
    lowest = level[p]
    for k in range(len(offsets)):
        lowest = min(lowest, level[p + offsets[k]])
    entry = _STRIDE - 1 - i64(bits_of(f32(level[p]) - f32(lowest)))
    found = entry if lowest < level[p] else i64(_UNREACHED)
    distance[p] = i64(0) if (labels[p] != 0) | (level[p] == wall) else found


@helper
def _flush(buffer: Ints, held: int, queue: Ints, state: Ints) -> int:
    if held > 0:
        end = atomic_add(state, _END, held)
        for k in range(held):
            queue[end + k] = buffer[k]
    return 0


@helper
def _push(p: int, buffer: Ints, held: int, queue: Ints, state: Ints) -> int:
    buffer[held] = p
    return _flush(buffer, _BUFFER, queue, state) if held == _BUFFER - 1 else held + 1


@kernel(grain=1)
def _first_front(
    lane: int,
    batch: int,
    size: int,
    offsets: Constants,
    level: Ints,
    distance: Ints,
    queue: Ints,
    state: Ints,
) -> None:
    buffer = scratch(i32, _BUFFER)
    held = 0
    for p in range(lane * batch, min((lane + 1) * batch, size)):
        if distance[p] == _UNREACHED:
            nearest = i64(_UNREACHED)
            for k in range(len(offsets)):
                q = p + offsets[k]
                nearest = min(nearest, distance[q] if level[q] == level[p] else nearest)
            if nearest < _STRIDE:
                distance[p] = nearest + _STRIDE
                held = _push(p, buffer, held, queue, state)
    _flush(buffer, held, queue, state)


@helper
def _expand(
    first: int,
    last: int,
    step: int,
    offsets: Constants,
    level: Ints,
    distance: Ints,
    queue: Ints,
    state: Ints,
) -> None:
    buffer = scratch(i32, _BUFFER)
    before = scratch(i64, len(offsets))
    held = 0
    for j in range(first, last, step):
        p = i64(queue[j])
        further = distance[p] + _STRIDE
        # In three loops, so that a GPU waits for all the neighbours at once.
        nearer = i64(0)
        for k in range(len(offsets)):
            q = p + offsets[k]
            nearer |= i64((distance[q] > further) & (level[q] == level[p])) << k
        for k in range(len(offsets)):
            before[k] = atomic_min(distance, p + offsets[k], further) if nearer >> k & 1 else 0
        for k in range(len(offsets)):
            if before[k] == _UNREACHED:
                held = _push(p + offsets[k], buffer, held, queue, state)
    _flush(buffer, held, queue, state)


@kernel(grain=1)
def _spread(
    lane: int,
    batch: int,
    head: int,
    tail: int,
    offsets: Constants,
    level: Ints,
    distance: Ints,
    queue: Ints,
    state: Ints,
) -> None:
    first = head + lane * batch
    _expand(first, min(first + batch, tail), 1, offsets, level, distance, queue, state)


@kernel()
def _advance(
    lane: int,
    lanes: int,
    narrow: int,
    gate: Ints,
    late: Ints,
    starts: Ints,
    late_count: int,
    offsets: Constants,
    level: Ints,
    distance: Ints,
    queue: Ints,
    state: Ints,
) -> None:
    """Move on to the next front, and carry on while fronts are too narrow to repay a launch each."""
    while True:
        if lane == 0:
            state[_STEP] += 1
            while state[_NEXT_LATE] < late_count and starts[state[_NEXT_LATE]] >> 33 <= state[_STEP]:
                distance[late[state[_NEXT_LATE]]] = starts[state[_NEXT_LATE]]
                queue[atomic_add(state, _END, 1)] = late[state[_NEXT_LATE]]
                state[_NEXT_LATE] += 1
            state[_HEAD] = state[_TAIL]
            state[_TAIL] = atomic_add(state, _END, 0)
        barrier(gate)
        head = i64(state[_HEAD])
        tail = i64(state[_TAIL])
        if tail - head > narrow or (tail == head and state[_NEXT_LATE] == late_count):
            return
        _expand(head + lane, tail, lanes, offsets, level, distance, queue, state)
        barrier(gate)
