"""An approximate solve on a coarse graph, planned once as a list of kernel calls."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from imgpipe.compute import Array, helper, kernel, namespace, to_host
from imgpipe.compute.language import Ints, Numbers, f64
from imgpipe.ops.walker.coarsening import coarsen
from imgpipe.ops.walker.graphs import FIXED, FREE, ROWS, Graph
from imgpipe.slabs import Faces, Team

_MOST_INVERTED = 200  # nodes
_MOST_SHARED = 80_000  # nodes that every slab solves for, which is quicker than trading their faces
_DAMPING = 0.85
# Merged nodes make a graph too stiff, so each visit's correction is stretched. Two stay stable below 2.
_STRETCH = 1.7
_TAPER = 0.8  # the most work that a level gets, against the one above
_CALL_COST = 200  # of a visit, in nodes


class Level:
    """After its `steps`, `result` answers `load`, which they overwrite. It has the ghosts' values too."""

    def __init__(self, graph: Graph, count: int, allowance: float) -> None:
        """The steps may visit so many nodes, in all slabs together, less the taper."""
        xp, team = namespace(graph.kinds), graph.faces.team
        self._graph, self._count = graph, count
        total, ghosts = team.total(np.array([count, graph.kinds.size - 1 - count])).tolist()
        self.load, self.result = (xp.zeros(graph.kinds.size, np.float64) for _ in range(2))
        self.steps: list[Callable[[], Any]]
        # Nodes in different slabs never merge, so a level that is largely faces would shrink no more.
        if team.size > 1 and total <= max(_MOST_SHARED, _MOST_INVERTED, 3 * ghosts):
            self._plan_shared(total, allowance)
        elif total <= _MOST_INVERTED:
            self._plan_exact()
        else:
            visits = 2 if 2 * (total + _CALL_COST) <= _TAPER * allowance else 1
            self._plan_cycles(visits, _TAPER * allowance / visits)

    def _plan_exact(self) -> None:
        starts, targets, weights = map(to_host, self._graph.edges)
        links = np.zeros((self._count + 1,) * 2)
        np.add.at(links, (np.repeat(range(len(links)), np.diff(starts)), targets), weights)
        laplacian = np.diag(links.sum(1) * (1 + 1e-15)) - links
        self._inverse = namespace(self.load).asarray(np.linalg.inv(laplacian[1:, 1:]))
        self.steps = [_multiply.prepared(self._count, self._count, self._inverse, self.load, self.result)]

    def _plan_cycles(self, visits: int, allowance: float) -> None:
        xp, count, edges = namespace(self.load), self._count, self._graph.edges
        self._merged = merged = coarsen(self._graph, xp.arange(1, count + 1, dtype=np.int32))
        self._below = below = Level(merged.graph, merged.size, allowance)
        self._kept = gains, guess, left = xp.zeros((3, self.load.size), np.float64)
        _find_gains(count, *edges, gains)
        refresh, stretch = self._graph.faces.refresh, _STRETCH if visits > 1 else 1.0
        self.steps = []
        for visit in range(visits):
            self.steps += [
                _begin.prepared(count, visit, *edges, gains, self.result, self.load, guess),
                partial(refresh, guess),
                _find_residuals.prepared(count, *edges, self.load, guess, left),
                sum_members.prepared(merged.size, *merged.members, left, below.load),
                *below.steps,
                _correct.prepared(guess.size, merged.owners, below.result, guess),
                _finish.prepared(count, visit, f64(stretch), *edges, gains, self.load, guess, self.result),
                partial(refresh, self.result),
            ]

    def _plan_shared(self, total: int, allowance: float) -> None:
        xp, team, own = namespace(self.load), self._graph.faces.team, slice(1, self._count + 1)
        joined, places = _joined(self._graph, self._count)
        whole = Level(joined, total, allowance)

        def gather() -> None:
            whole.load[1:] = xp.asarray(np.concatenate(team.gather(to_host(self.load[own]).copy())))

        self.steps = [gather, *whole.steps, partial(whole.result.take, places, out=self.result)]


def _joined(graph: Graph, count: int) -> tuple[Graph, Array]:
    """The graph of all slabs, and where each of this one's nodes is in it."""
    xp, team, own = namespace(graph.kinds), graph.faces.team, slice(1, count + 1)
    places = xp.arange(graph.kinds.size, dtype=np.int32)
    places[own] += sum(team.gather(count)[: team.rank])
    graph.faces.refresh(places)
    starts, targets, weights = graph.edges
    parts = xp.diff(starts)[own], places[targets], weights, graph.cells[own]
    gathered = zip(*team.gather(list(map(to_host, parts))), strict=True)
    lengths, targets, weights, cells = map(np.concatenate, gathered)
    edges = xp.asarray(np.cumsum(np.append((0, 0), lengths))), xp.asarray(targets), xp.asarray(weights)
    kinds = xp.full(len(cells) + 1, FREE, np.uint8)
    kinds[0] = FIXED
    return Graph(ROWS, edges, kinds, xp.asarray(np.append(0, cells)), Faces(Team())), places


@helper
def _outflow(node: int, starts: Ints, targets: Ints, weights: Numbers, values: Numbers) -> f64:
    total = f64(0)
    for edge in range(starts[node], starts[node + 1]):
        total += weights[edge] * (values[node] - values[targets[edge]])
    return total


@kernel(grain=1 << 12)
def _find_gains(i: int, starts: Ints, targets: Ints, weights: Numbers, gains: Numbers) -> None:
    total = f64(0)
    for edge in range(starts[i + 1], starts[i + 2]):
        total += weights[edge]
    gains[i + 1] = _DAMPING / total


@kernel(grain=1 << 12)
def _begin(
    i: int,
    visit: int,
    starts: Ints,
    targets: Ints,
    weights: Numbers,
    gains: Numbers,
    result: Numbers,
    load: Numbers,
    guess: Numbers,
) -> None:
    node = i + 1
    if visit:
        load[node] -= _outflow(node, starts, targets, weights, result)
    guess[node] = gains[node] * load[node]


@kernel(grain=1 << 12)
def _find_residuals(
    i: int, starts: Ints, targets: Ints, weights: Numbers, load: Numbers, guess: Numbers, left: Numbers
) -> None:
    left[i + 1] = load[i + 1] - _outflow(i + 1, starts, targets, weights, guess)


@kernel(grain=1 << 12)
def sum_members(i: int, starts: Ints, members: Ints, values: Numbers, sums: Numbers) -> None:
    total = f64(0)
    for member in range(starts[i + 1], starts[i + 2]):
        total += values[members[member]]
    sums[i + 1] = total


@kernel(grain=1 << 15)
def _correct(node: int, owners: Ints, correction: Numbers, guess: Numbers) -> None:
    guess[node] += correction[owners[node]]


@kernel(grain=1 << 12)
def _finish(
    i: int,
    visit: int,
    stretch: f64,
    starts: Ints,
    targets: Ints,
    weights: Numbers,
    gains: Numbers,
    load: Numbers,
    guess: Numbers,
    result: Numbers,
) -> None:
    node = i + 1
    smoothed = guess[node] + gains[node] * (load[node] - _outflow(node, starts, targets, weights, guess))
    result[node] = stretch * smoothed + (result[node] if visit else f64(0))


@kernel()
def _multiply(row: int, size: int, matrix: Numbers, load: Numbers, result: Numbers) -> None:
    total = f64(0)
    for column in range(size):
        total += matrix[row * size + column] * load[column + 1]
    result[row + 1] = total
