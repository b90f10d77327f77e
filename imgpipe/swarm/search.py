"""`imgpipe.swarm.minimize`."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from imgpipe.compute import Device, device_of, to_device
from imgpipe.compute.devices import choose_device
from imgpipe.dialect import VoxelKernel
from imgpipe.errors import DataError
from imgpipe.swarm.objective import compiled
from imgpipe.swarm.state import Swarms, checked_bounds, whole

_LAUNCH_SECONDS = 0.1  # Ctrl-C is heard between launches
_COORDINATES_A_VOXEL = 10  # take as long to move and evaluate as a pipeline spends on one
_PARTICLES_FOR_A_GPU = 1000


@dataclass(frozen=True)
class Minimum:
    """The best point found, and its value.

    Attributes:
        evaluations: How many each swarm used.
        xs: Each swarm's best point.
        funs: Their values.
    """

    x: np.ndarray
    fun: float
    evaluations: int
    device: Device
    xs: np.ndarray = field(repr=False)
    funs: np.ndarray = field(repr=False)


def minimize(
    f: Callable[..., Any],
    bounds: Any,
    method: str = "apso",
    particles: int = 20,
    evaluations: int = 200_000,
    seed: int = 0,
    *,
    start: Any = None,
    swarms: int = 1,
    data: Any = None,
    device: str = "auto",
) -> Minimum:
    """Search a box for a function's least value. Points where it is NaN rank last.

    >>> found = minimize(lambda x: ((x - 1) ** 2).sum(axis=1), [(-5, 5)] * 3, evaluations=6000)
    >>> found.x.round(4)
    array([1., 1., 1.])

    Args:
        f: Takes an array of shape (particles, dimensions), and gives a value for each row. Or a function
            of one point under `@imgpipe.kernel`, with which the whole run is compiled.
        bounds: A (low, high) pair for each dimension.
        method: "pso", "apso" or "alc".
        particles: In each swarm.
        evaluations: The most that each swarm may use.
        seed: The same one gives the same answer.
        start: A point, or several, for the first particles to start on.
        swarms: How many independent swarms to run. An array function gets all their rows at once.
        data: An array that `f` gets as its second argument. A kernel gets it in float64.
        device: "auto", "cpu" or "cuda". Under "auto", an array function gets CuPy arrays if `bounds` is one.
    """
    particles, swarms = whole("particles", particles, 2), whole("swarms", swarms, 1)
    count = whole("evaluations", evaluations, particles) // particles
    if device == "auto" and device_of(bounds) == "cuda":
        device = "cuda"
    suits_a_gpu = isinstance(f, VoxelKernel) and swarms * particles >= _PARTICLES_FOR_A_GPU
    work = swarms * particles * count * len(checked_bounds(bounds)) // _COORDINATES_A_VOXEL
    chosen = choose_device(device, work * suits_a_gpu)
    state = Swarms(bounds, method, particles, count, seed, start, swarms, chosen)
    if isinstance(f, VoxelKernel):
        _run_compiled(state, f, data, count, chosen)
    else:
        extra = () if data is None else (to_device(data, chosen),)
        for _ in range(count):
            state.tell(f(state.ask(), *extra))
    xs, funs = state.best()
    if (funs == np.inf).all():
        raise DataError("The objective was NaN or infinite at every point that was tried.")
    return Minimum(xs[funs.argmin()], float(funs.min()), count * particles, chosen, xs, funs)


def _run_compiled(state: Swarms, f: VoxelKernel, data: Any, count: int, device: Device) -> None:
    objective, values = compiled(f, state.shape[1], data)
    flat = to_device(values, device)
    state.run(objective.kernel, flat, 0)  # so that compiling is not timed
    stint = 1
    while count:
        began = time.perf_counter()
        state.run(objective.kernel, flat, now := min(stint, count))
        if fault := int(flat[0]):  # which also waits for a GPU
            raise DataError(objective.faults[fault - 1])
        count -= now
        stint = max(1, min(16 * now, int(now * _LAUNCH_SECONDS / (time.perf_counter() - began))))
