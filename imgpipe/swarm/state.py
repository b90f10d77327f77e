"""Independent swarms on one device, which can be asked for points and told their values."""

import math
import operator
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from imgpipe.compute import Array, Device, Kernel, group_size, namespace, team_size, to_device, to_host
from imgpipe.compute.language import barrier, group_barrier
from imgpipe.errors import UsageError, suggest
from imgpipe.swarm import rules
from imgpipe.swarm.generation import CONTESTS, evaluation, generations
from imgpipe.swarm.particles import NEIGHBOURS, scatter

METHODS = {"pso": rules.PSO, "apso": rules.APSO, "alc": rules.ALC}
MAX_COORDINATES = 1 << 30  # of all particles together
_MOST_GENERATIONS = (1 << 31) - 1
_LINE = 8  # numbers in a cache line, on which each row of coordinates starts
_PARTICLES_FOR_A_TEAM = 256


class Swarms:
    """Alternate `ask` and `tell`. The arguments are those of `minimize`, and `generations` is the budget."""

    def __init__(
        self,
        bounds: Any,
        method: str = "apso",
        particles: int = 20,
        generations: int = 10_000,
        seed: int = 0,
        start: Any = None,
        swarms: int = 1,
        device: Device = "cpu",
    ) -> None:
        check_method(method)
        box = checked_bounds(bounds)
        particles, swarms = whole("particles", particles, 2), whole("swarms", swarms, 1)
        self.shape = shape = swarms, len(box), particles
        if math.prod(shape) > MAX_COORDINATES or generations > _MOST_GENERATIONS:
            raise UsageError(
                f"The limits are {MAX_COORDINATES:,} coordinates and {_MOST_GENERATIONS:,} generations."
            )
        self._method, self._generations = METHODS[method], generations
        self._seed = np.uint64(whole("seed", seed, 0) % (1 << 64))
        widths = box[:, 1] - box[:, 0]
        self._box = to_device(np.append(box, 1 / np.where(widths > 1e-300, widths, np.inf)), device)
        xp = namespace(self._box)
        as_team = swarms == 1 and particles >= _PARTICLES_FOR_A_TEAM
        team = min(team_size(self._box, slow=True), 1 << (particles - 1).bit_length())
        self._lanes = team if as_team else group_size(self._box)
        self._meet = barrier if self._lanes > group_size(self._box) else group_barrier

        self._stride = -(-particles // _LINE) * _LINE
        size = swarms * len(box) * self._stride
        self._x, kept = _aligned_zeros(xp, size + NEIGHBOURS), size if method == "alc" else 1
        self._marks, self._values = xp.zeros((swarms, rules.MARKS, len(box))), xp.zeros(swarms * particles)
        self._books = xp.tile(xp.asarray(rules.opening_books(self._method)), (swarms, 1))
        self._arrays = (
            self._x,
            *(_aligned_zeros(xp, length) for length in (size, size, kept, kept)),
            self._marks,
            self._values,
            *(xp.zeros_like(self._values) for _ in range(2)),
            self._books,
            xp.zeros(swarms * (CONTESTS * self._lanes + 1), np.int32),
            xp.zeros(1, np.int32),
        )
        self._points = self._x[:size].reshape(swarms, len(box), -1)[..., :particles].transpose(0, 2, 1)
        scatter(shape, self._stride, len(box), self._seed, self._box, self._x)
        if start is not None:
            points = _checked_start(start, box, particles)
            self._points[:, : len(points)] = xp.asarray(points)

    def ask(self) -> Array:
        """A new array with a row for each particle, swarm after swarm."""
        return self._points.copy().reshape(-1, self.shape[1])

    def tell(self, values: Any) -> None:
        """One for each row of the last `ask`. NaN ranks last."""
        if getattr(values, "shape", None) != self._values.shape and np.shape(values) != self._values.shape:
            raise UsageError(
                f"The objective must give one value for each of {len(self._values)} rows, "
                f"but gave the shape {np.shape(values)}."
            )
        self._values[:] = namespace(self._values).asarray(values)
        self._one_generation()

    def run(self, objective: Kernel, data: Array, count: int) -> None:
        """So many generations, in compiled code."""
        self._prepared(evaluation(objective, self.shape[1]), data, count)()

    def best(self) -> tuple[np.ndarray, np.ndarray]:
        """Each swarm's best point so far, and its value."""
        return to_host(self._marks[:, rules.BEST].copy()), to_host(self._books[:, rules.BEST].copy())

    @cached_property
    def _one_generation(self) -> Callable[[], None]:
        self._no_data = namespace(self._box).zeros(1)
        return self._prepared(evaluation(None, 0), self._no_data, 1)

    def _prepared(self, evaluate: Kernel, data: Array, count: int) -> Callable[[], None]:
        swarms, dimensions, particles = self.shape
        sizes = self._method, particles, dimensions, count, self._generations, self._stride
        run = generations(evaluate, self._lanes, self._meet)
        return run.prepared(swarms * self._lanes, sizes, self._seed, self._box, data, *self._arrays)


def _aligned_zeros(xp: Any, length: int) -> Array:
    padded = xp.zeros(length + _LINE)
    skip = -padded.ctypes.data // padded.itemsize % _LINE if xp is np else 0
    return padded[skip : skip + length]


def check_method(method: str) -> None:
    if method not in METHODS:
        raise UsageError(f"Unknown method '{method}'. {suggest(method, METHODS)}")


def whole(name: str, value: Any, least: int) -> int:
    """2e5 will do."""
    try:
        if (
            number := int(value) if isinstance(value, float) and value.is_integer() else operator.index(value)
        ) >= least:
            return number
    except TypeError:
        pass
    raise UsageError(f"'{name}' is {value!r}, but must be a whole number from {least} up.")


def checked_bounds(bounds: Any) -> np.ndarray:
    try:
        box = to_host(bounds).astype(np.float64)
    except TypeError, ValueError:
        box = np.empty(0)
    if box.ndim != 2 or box.shape[1] != 2 or not len(box):
        raise UsageError("The bounds must be a (low, high) pair for each dimension.")
    if not (np.abs(box) < 1e300).all() or (box[:, 0] > box[:, 1]).any():
        raise UsageError("Each bound must be finite, with its low no higher than its high.")
    return box


def _checked_start(start: Any, box: np.ndarray, particles: int) -> np.ndarray:
    points = np.atleast_2d(to_host(start).astype(np.float64))
    if points.shape[1:] != (len(box),) or len(points) > particles:
        raise UsageError(f"'start' must be a point of {len(box)} coordinates, or up to {particles} of them.")
    if not ((box[:, 0] <= points) & (points <= box[:, 1])).all():
        raise UsageError("'start' must lie within the bounds.")
    return points
