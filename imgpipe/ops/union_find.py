"""Sets that threads can join at once."""

from imgpipe.compute import helper
from imgpipe.compute.language import Ints, atomic_min, i32, i64


@helper
def root_of(node: i64, parent: Ints) -> i64:
    """It halves the path as it goes. A link of `unite` that this overwrites is one that it makes again."""
    top = node
    while parent[top] != top:
        above = parent[parent[top]]
        if above != parent[top]:
            parent[top] = above
        top = i64(above)
    return top


@helper
def unite(p: i64, q: i64, parent: Ints) -> None:
    """The root of a set is its lowest node."""
    first = root_of(p, parent)
    second = root_of(q, parent)
    while first != second:
        lower = min(first, second)
        higher = max(first, second)
        # If another thread has hooked `higher` meanwhile, carry on with what it was hooked to.
        hooked = i64(atomic_min(parent, higher, i32(lower)))
        first = lower
        second = lower if hooked == higher else hooked
