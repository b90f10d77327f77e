"""Make boxes of lazy arrays, by working through all that they are made from."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from imgpipe.chunks.boxes import Box, hull, within
from imgpipe.compute import Array, Device
from imgpipe.compute.devices import memory_order

if TYPE_CHECKING:
    from imgpipe.chunks.lazy import Lazy, Need


def upstream(*arrays: Lazy) -> list[Lazy]:
    """These and all that they are made from, each after its inputs."""
    found: dict[int, Lazy] = {}

    def visit(array: Lazy) -> None:
        if id(array) not in found:
            for each in array.inputs:
                visit(each)
            found[id(array)] = array

    for array in arrays:
        visit(array)
    listed = list(found.values())
    found.clear()  # `visit` refers to itself, and would keep their stores until the next collection
    return listed


def pieces_of(wanted: Sequence[Need], device: Device) -> list[Array]:
    """Each without gaps in memory. What several of them need is made once, and freed after its last use."""
    arrays, users = upstream(*(array for array, _ in wanted)), Counter[int]()
    boxes: dict[int, Box] = {}
    needs: dict[int, list[Need]] = {}
    made: dict[int, Array] = {}

    def demand(listed: Sequence[Need]) -> None:
        for array, box in listed:
            boxes[id(array)] = hull(boxes.get(id(array), box), box)
            users[id(array)] += 1

    def take(array: Lazy, box: Box) -> Array:
        users[id(array)] -= 1
        whole = made[id(array)] if users[id(array)] else made.pop(id(array))
        piece = whole if box == boxes[id(array)] else whole[within(boxes[id(array)], box)]
        return _dense(piece)

    demand(wanted)
    for array in reversed(arrays):
        if id(array) in boxes:
            needs[id(array)] = [] if array.store else array.needs(boxes[id(array)])
            demand(needs[id(array)])
    for array in arrays:
        if (box := boxes.get(id(array))) is None:
            continue
        if array.store:
            made[id(array)] = array.store.read(box, device)
        else:
            made[id(array)] = array.make(box, [take(*need) for need in needs[id(array)]], device)
    return [take(*need) for need in wanted]


def _dense(piece: Array) -> Array:
    if piece.flags.c_contiguous or piece.transpose(memory_order(piece)).flags.c_contiguous:
        return piece
    return piece.copy("K")
