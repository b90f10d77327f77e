"""Run a solver on the whole of a volume, or on a slab of it for each worker."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

import numpy as np

from imgpipe.compute import Array, device_of, to_device, to_host
from imgpipe.slabs.team import Team


@dataclass(frozen=True)
class Slab:
    """The same planes of several volumes. Planes lie along the third axis from the end."""

    arrays: Sequence[Array]  # with the halo, which ends where the volume does
    own: range  # the planes of those that this slab answers for
    start: int  # where the arrays begin in the volume
    depth: int  # of the volume
    team: Team = field(default_factory=Team)


Solver = Callable[[Slab], Array]  # it returns the slab's own planes


@dataclass(frozen=True)
class Problem:
    solver: Solver
    arrays: Sequence[np.ndarray]
    halo: int
    costs: np.ndarray  # of each plane

    def slabs(self, speeds: Sequence[float]) -> list[Slab]:
        """One for each worker, with work in proportion to its speed."""
        depth, done = len(self.costs), np.cumsum(np.append(0, self.costs))
        cuts, thinnest = [0], _thinnest(self.halo)
        for left, share in zip(range(len(speeds))[::-1], np.cumsum(speeds) / np.sum(speeds), strict=True):
            ideal = int(np.abs(done - share * done[-1]).argmin()) if left else depth
            cuts.append(min(max(ideal, cuts[-1] + thinnest), depth - left * thinnest))
        return list(map(self._slab, cuts, cuts[1:]))

    @property
    def most_slabs(self) -> int:
        return len(self.costs) // _thinnest(self.halo)

    def _slab(self, first: int, end: int) -> Slab:
        start = max(0, first - self.halo)
        arrays = [array[..., start : end + self.halo, :, :] for array in self.arrays]
        return Slab(arrays, range(first - start, end - start), start, len(self.costs))


def _thinnest(halo: int) -> int:
    """No halo reaches past the next slab."""
    return max(2, halo)


Splitter = Callable[[Problem], list[np.ndarray]]
_splitter: ContextVar[Splitter | None] = ContextVar("splitter", default=None)
_EMPTY_COST = 0.03  # of a voxel that is not solved for, against one that is


@contextmanager
def splitting_with(splitter: Splitter) -> Iterator[None]:
    token = _splitter.set(splitter)
    try:
        yield
    finally:
        _splitter.reset(token)


def on_slabs(solver: Solver, *arrays: Array, halo: int, work: Callable[[], Array] | None = None) -> Array:
    """What the solver makes of C-ordered volumes. `work` gives a mask of the voxels that take its time."""
    depth, splitter = arrays[0].shape[-3], _splitter.get()
    if splitter and depth >= 2 * _thinnest(halo):
        costs = to_host(work()[:, ::3].mean(axis=(1, 2))) + _EMPTY_COST if work else np.ones(depth)
        parts = splitter(Problem(solver, list(map(to_host, arrays)), halo, costs))
        return to_device(np.concatenate(parts, axis=-3), device_of(arrays[0]))
    return solver(Slab(arrays, range(depth), 0, depth))


def planes_first(volume: Array) -> Array:
    """A view in which a 2D image has a row in each plane, so that it can be cut too."""
    return volume.swapaxes(-3, -2) if volume.shape[-3] == 1 else volume


def sizes_planes_first[Size](sizes: Sequence[Size], volume: Array) -> tuple[Size, ...]:
    """One value for each of the volume's axes, rearranged for that view."""
    return (sizes[1], sizes[0], sizes[2]) if volume.shape[-3] == 1 else tuple(sizes)
