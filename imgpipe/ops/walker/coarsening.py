"""From a graph to a smaller one, by merging nodes along strong edges only."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from imgpipe.compute import Array, Kernel, kernel, namespace, to_host
from imgpipe.compute.language import (
    Flags,
    Floats,
    Ints,
    Numbers,
    atomic_add,
    f32,
    i32,
    i64,
    scratch,
)
from imgpipe.ops.union_find import root_of, unite
from imgpipe.ops.walker.graphs import FIXED, FREE, GHOST, HALVED_CELLS, ROWS, Form, Graph
from imgpipe.slabs import Faces

_STRONG = 0.4  # of the heaviest edge at either end
_HELD = 0.4  # a node with this share of its weight on fixed ones needs no coarser level
_MOST_TARGETS = 48  # past these, a row may name a target more than once


class Coarsening(NamedTuple):
    graph: Graph
    size: int  # its free nodes, which are numbered from 1
    owners: Array  # for each finer node, or 0
    members: tuple[Array, Array]  # where each node's begin, and all of them


def coarsen(fine: Graph, free: Array) -> Coarsening:
    xp, size = namespace(fine.kinds), fine.kinds.size
    weigh, merge, join_edges = _kernels(fine.form)
    heaviest, parents = xp.empty(size, np.float32), xp.empty(size, np.int32)
    weigh(size, *fine.edges, fine.kinds, heaviest, parents)
    merge(size, *fine.edges, fine.cells, heaviest, parents)
    owners, count = _numbered(heaviest, parents)
    members = members_of(free, owners, count)
    faces, nodes = _with_ghosts(fine.faces, owners, count)
    kinds, cells = xp.full(nodes, GHOST, np.uint8), xp.zeros(nodes, np.int64)
    kinds[0], kinds[1 : count + 1] = FIXED, FREE
    _locate(count, *members, fine.cells, cells)
    starts, none = xp.zeros(nodes + 1, np.int64), (xp.empty(1, np.int32), xp.empty(1, np.float64))
    join_edges(count, False, *fine.edges, owners, *members, starts, *none)
    starts = xp.cumsum(starts)
    rows = starts, xp.empty(total := int(starts[-1]), np.int32), xp.empty(total, np.float64)
    join_edges(count, True, *fine.edges, owners, *members, *rows)
    return Coarsening(Graph(ROWS, rows, kinds, cells, faces), count, owners, members)


def _numbered(heaviest: Array, parents: Array) -> tuple[Array, int]:
    xp, size = namespace(parents), parents.size
    roots, numbers = xp.empty_like(parents), xp.empty_like(parents)
    _mark_roots(size, heaviest, parents, roots, numbers)
    count = int(xp.cumsum(numbers, dtype=np.int32, out=numbers)[-1])
    _take_numbers(size, heaviest, numbers, roots)
    return roots, count


def members_of(nodes: Array, owners: Array, count: int) -> tuple[Array, Array]:
    """Where each owner's members begin, and all of them. They are sorted, so that sums repeat bit for bit."""
    xp = namespace(owners)
    starts, places, members = xp.zeros(count + 2, np.int32), xp.empty_like(nodes), xp.empty_like(nodes)
    _count_members(nodes.size, nodes, owners, starts, places)
    xp.cumsum(starts, dtype=np.int32, out=starts)
    _place_members(nodes.size, nodes, owners, starts, places, members)
    _sort_members(count, starts, members)
    return starts, members


def _with_ghosts(fine: Faces, owners: Array, count: int) -> tuple[Faces, int]:
    """Give the ghosts their owners. Both sides of a face list those in the order of their numbers."""
    xp, nodes = namespace(owners), count + 1
    sent, received = [], []
    for own, ghosts, theirs in zip(fine.sent, fine.received, fine.traded(owners), strict=True):
        numbers, places = np.unique(np.append(theirs, 0), return_inverse=True)
        owners[ghosts] = xp.asarray(np.where(theirs, nodes - 1 + places[:-1], 0).astype(np.int32))
        sent.append(xp.asarray(np.unique(np.append(to_host(owners[own]), 0))[1:]))
        received.append(xp.arange(nodes, nodes := nodes + len(numbers) - 1))
    return Faces(fine.team, sent, received), nodes


@cache
def _kernels(form: Form) -> tuple[Kernel, Kernel, Kernel]:
    first_edge, end_of_edges, target, weight = form

    @kernel()
    def weigh(
        p: int, starts: Any, targets: Any, weights: Numbers, kinds: Flags, heaviest: Floats, parents: Ints
    ) -> None:
        """Each node's heaviest edge, or 0 if it has no part in the next level."""
        total = f32(0)
        held = f32(0)
        most = f32(0)
        if kinds[p] >= FREE:
            for edge in range(first_edge(p, starts), end_of_edges(p, starts)):
                own = f32(weight(p, edge, targets, weights))
                fixed = own * f32(kinds[target(p, edge, targets)] == FIXED)
                total += own
                held += fixed
                most = max(most, own - fixed)
        heaviest[p] = most * f32(held < f32(_HELD) * total)
        parents[p] = p

    @kernel()
    def merge(
        p: int, starts: Any, targets: Any, weights: Numbers, cells: Ints, heaviest: Floats, parents: Ints
    ) -> None:
        """Along strong edges within a cell. A node that has none follows its heaviest."""
        if heaviest[p] > 0:
            is_alone = True
            partner = i64(p)
            for edge in range(first_edge(p, starts), end_of_edges(p, starts)):
                q = target(p, edge, targets)
                own = f32(weight(p, edge, targets, weights))
                other = heaviest[q]
                partner = q if (own == heaviest[p]) & (other > 0) else partner
                is_near = ((cells[p] ^ cells[q]) >> 1) & HALVED_CELLS == 0
                if is_near & (other > 0) & (own >= f32(_STRONG) * max(heaviest[p], other)):
                    is_alone = False
                    if q < p:
                        unite(i64(p), i64(q), parents)
            if is_alone:
                unite(i64(p), i64(partner), parents)

    @kernel(grain=1 << 11)
    def join_edges(
        i: int,
        writes: bool,
        starts: Any,
        targets: Any,
        weights: Numbers,
        owners: Ints,
        member_starts: Ints,
        members: Ints,
        row_starts: Ints,
        row_targets: Ints,
        row_weights: Numbers,
    ) -> None:
        """The first call only finds the length of each row."""
        node = i + 1
        seen = scratch(i32, _MOST_TARGETS)
        length = 0
        for member in range(member_starts[node], member_starts[node + 1]):
            p = i64(members[member])
            for edge in range(first_edge(p, starts), end_of_edges(p, starts)):
                other = owners[target(p, edge, targets)]
                if other != node:
                    place = 0
                    while place < min(length, _MOST_TARGETS) and seen[place] != other:
                        place += 1
                    if place == min(length, _MOST_TARGETS):
                        if place < _MOST_TARGETS:
                            seen[place] = other
                        place = length
                        length += 1
                        if writes:
                            row_targets[row_starts[node] + place] = other
                            row_weights[row_starts[node] + place] = 0
                    if writes:
                        row_weights[row_starts[node] + place] += weight(p, edge, targets, weights)
        if not writes:
            row_starts[node + 1] = length

    return weigh, merge, join_edges


@kernel()
def _mark_roots(p: int, heaviest: Floats, parents: Ints, roots: Ints, marks: Ints) -> None:
    root = root_of(i64(p), parents)
    roots[p] = root
    marks[p] = (root == p) & (heaviest[p] > 0)


@kernel(grain=1 << 16)
def _take_numbers(p: int, heaviest: Floats, numbers: Ints, roots: Ints) -> None:
    roots[p] = numbers[roots[p]] * (heaviest[p] > 0)


@kernel()
def _count_members(i: int, nodes: Ints, owners: Ints, counts: Ints, places: Ints) -> None:
    if owners[nodes[i]] > 0:
        places[i] = atomic_add(counts, owners[nodes[i]] + 1, i32(1))


@kernel()
def _place_members(i: int, nodes: Ints, owners: Ints, starts: Ints, places: Ints, members: Ints) -> None:
    if owners[nodes[i]] > 0:
        members[starts[owners[nodes[i]]] + places[i]] = nodes[i]


@kernel(grain=1 << 12)
def _sort_members(i: int, starts: Ints, members: Ints) -> None:
    first = i64(starts[i + 1])
    for end in range(first + 1, i64(starts[i + 2])):
        moved = members[end]
        at = end
        while at > first and members[at - 1] > moved:
            members[at] = members[at - 1]
            at -= 1
        members[at] = moved


@kernel()
def _locate(i: int, starts: Ints, members: Ints, fine_cells: Ints, cells: Ints) -> None:
    cells[i + 1] = (fine_cells[members[starts[i + 1]]] >> 1) & HALVED_CELLS
