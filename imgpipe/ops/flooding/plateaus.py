"""The order in which the flood crosses ground of one level, by breadth-first search.

The upper half of a distance is 0 on a marker and 1 beside a lower level, and grows by 2 a step. The
lower half puts first the water that entered from furthest below. Both follow the order of arrival in
a priority queue.
"""

import numpy as np

from imgpipe.compute import Array, batch_size, helper, kernel, namespace, to_host
from imgpipe.compute.language import Constants, Ints, atomic_add, atomic_min, bits_of, f32, i32, i64, scratch
from imgpipe.ops.flooding.keys import wall_of
from imgpipe.ops.grid import Padded

_UNREACHED = np.iinfo(np.int64).max
_STRIDE = 2 << 32
_BUFFER = 64
_STEPS_BETWEEN_LOOKS = 8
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
        seeds = seeds[starts >= _STRIDE]
    state = xp.zeros(5, np.int32)
    ground = offsets, level, labels, distance, queue, state
    _first_front(-(-grid.size // (16 * batch)), 16 * batch, grid.size, *ground)
    while True:
        _advance(1, 4 * batch, seeds, seeds.size, *ground)
        head, tail = to_host(state)[:2]
        if head == tail:
            return distance
        # The state stays on the device for several steps, so leave room for the front to grow.
        lanes = -(-2 * int(tail - head) // batch) + 256
        _spread(lanes, lanes, batch, *ground)
        for _ in range(_STEPS_BETWEEN_LOOKS - 1):
            _advance(1, 4 * batch, seeds, seeds.size, *ground)
            _spread(lanes, lanes, batch, *ground)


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
    labels: Ints,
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
    offsets: Constants,
    level: Ints,
    labels: Ints,
    distance: Ints,
    queue: Ints,
    state: Ints,
) -> None:
    buffer = scratch(i32, _BUFFER)
    held = 0
    for j in range(first, last):
        p = i64(queue[j])
        further = distance[p] + _STRIDE
        for k in range(len(offsets)):
            q = p + offsets[k]
            nearer = distance[q] > further and level[q] == level[p] and labels[q] == 0
            if nearer and atomic_min(distance, q, further) == _UNREACHED:
                held = _push(q, buffer, held, queue, state)
    _flush(buffer, held, queue, state)


@kernel(grain=1)
def _spread(
    lane: int,
    lanes: int,
    batch: int,
    offsets: Constants,
    level: Ints,
    labels: Ints,
    distance: Ints,
    queue: Ints,
    state: Ints,
) -> None:
    first = i64(state[_HEAD]) + lane * batch
    tail = i64(state[_TAIL])
    while first < tail:
        _expand(first, min(first + batch, tail), offsets, level, labels, distance, queue, state)
        first += lanes * batch


@kernel()
def _advance(
    only: int,
    narrow: int,
    late: Ints,
    late_count: int,
    offsets: Constants,
    level: Ints,
    labels: Ints,
    distance: Ints,
    queue: Ints,
    state: Ints,
) -> None:
    """Move on to the next front, and carry on alone while fronts are too narrow to share out."""
    while True:
        state[_STEP] += 1
        while state[_NEXT_LATE] < late_count and distance[late[state[_NEXT_LATE]]] >> 33 <= state[_STEP]:
            queue[atomic_add(state, _END, 1)] = late[state[_NEXT_LATE]]
            state[_NEXT_LATE] += 1
        head = i64(state[_TAIL])
        tail = i64(atomic_add(state, _END, 0))  # a plain read may be served from a stale GPU cache
        state[_HEAD] = head
        state[_TAIL] = tail
        if tail - head > narrow or (tail == head and state[_NEXT_LATE] == late_count):
            return
        _expand(head, tail, offsets, level, labels, distance, queue, state)
