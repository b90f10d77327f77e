"""How fast this worker is, now, at work like a solver's."""

import time

import numpy as np

from imgpipe.compute import Device, kernel, namespace, to_device
from imgpipe.compute.devices import wait_for
from imgpipe.compute.language import Floats, f32

_EDGE = 160
_SECONDS = 0.05  # many of the turns that a system gives to processes that share a core
_TRIES = 6


def measure_speed(device: Device) -> float:
    """In voxels a second. It is the best of a few tries, so that a passing load does not count."""
    values, out = namespace(to_device(np.empty(0), device)).ones((2, _EDGE**3), np.float32)
    sweep = _sweep.prepared(_EDGE**3 - 2 * _EDGE**2, values, out)

    def attempt() -> float:
        start, sweeps = time.perf_counter(), 0
        while (seconds := time.perf_counter() - start) < _SECONDS:
            sweep()
            wait_for(device)
            sweeps += 1
        return sweeps * _EDGE**3 / seconds

    return max(attempt() for _ in range(_TRIES))


@kernel()
def _sweep(i: int, values: Floats, out: Floats) -> None:
    p = i + _EDGE * _EDGE
    total = f32(0)
    for axis in range(3):
        stride = 1 if axis == 0 else _EDGE if axis == 1 else _EDGE * _EDGE
        total += values[p - stride] / np.sqrt(values[p + stride] + total)
    out[p] = total
