"""Sets that threads can join at once. Each one's root is its lowest node."""

from imgpipe.compute import helper
from imgpipe.compute.language import Ints, atomic_min, i32, i64


@helper
def root_of(p: int, parent: Ints) -> int:
    node = i64(p)
    while parent[node] != node:
        node = i64(parent[node])
    return int(node)


@helper
def unite(p: int, q: int, parent: Ints) -> None:
    first = root_of(p, parent)
    second = root_of(q, parent)
    while first != second:
        lower = min(first, second)
        higher = max(first, second)
        # If another thread has hooked `higher` meanwhile, carry on with what it was hooked to.
        hooked = int(atomic_min(parent, higher, i32(lower)))
        first = lower
        second = lower if hooked == higher else hooked
