"""Forests of parent pointers, in which a negative entry marks a root and carries its payload."""

from imgpipe.compute import Array, kernel
from imgpipe.compute.language import Ints, i32

_BLIND_HOPS = 4  # taken without a branch, which the CPU would mispredict
_LONG_PATH = 8


@kernel()
def _copy_root(i: int, parent: Ints) -> None:
    # Threads race, but each entry only ever holds an ancestor, and its own thread writes it last.
    first = parent[i]
    if (first & parent[max(i - 1, 0)]) < 0:  # roots in a row are walls, so this branch is seldom mispredicted
        return
    ancestor = first
    for _ in range(_BLIND_HOPS):
        above = parent[max(ancestor, i32(0))]
        ancestor = above if ancestor >= 0 else ancestor
    parent[i] = ancestor
    length = 0
    while ancestor >= 0:
        ancestor = parent[ancestor]
        parent[i] = ancestor
        length += 1
    if length > _LONG_PATH:  # shorten it for the others, or a long ramp would take quadratic time
        while first >= 0:
            following = parent[first]
            parent[first] = ancestor
            first = following


def copy_roots(parent: Array) -> None:
    """Give every node its root's payload, in place."""
    _copy_root(parent.size, parent)
