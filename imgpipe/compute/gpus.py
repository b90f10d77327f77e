"""The GPUs that this process sees, and sharing one among its threads."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, NamedTuple

from imgpipe.compute.devices import cuda_problem

VISIBLE_VARIABLE = "CUDA_VISIBLE_DEVICES"


class Gpu(NamedTuple):
    number: int  # in this process
    selector: str  # what to put in CUDA_VISIBLE_DEVICES for another process to see it alone
    identity: str  # the same in every process on this machine
    name: str
    memory: int


def visible_gpus() -> list[Gpu]:
    selectors = os.environ.get(VISIBLE_VARIABLE)
    if selectors == "" or cuda_problem():
        return []
    runtime = sys.modules["cupy"].cuda.runtime
    return [
        Gpu(
            number,
            selectors.split(",")[number] if selectors else str(number),
            f"{runtime.deviceGetPCIBusId(number)} {gpu['uuid'][:16].hex()}",
            gpu["name"].decode(),
            gpu["totalGlobalMem"],
        )
        for number, gpu in enumerate(map(runtime.getDeviceProperties, range(runtime.getDeviceCount())))
    ]


@contextmanager
def using_gpu(number: int) -> Iterator[None]:
    """With a stream for this thread alone, so that its transfers overlap other threads' kernels."""
    import cupy

    with cupy.cuda.Device(number), _stream(number, threading.get_ident()):
        yield


@cache
def _stream(number: int, thread: int) -> Any:
    """Kept, because CuPy reuses freed memory only on the stream that took it."""
    return sys.modules["cupy"].cuda.Stream(non_blocking=True)


def gpu_fault(error: Exception) -> str | None:
    """What went wrong, if the GPU is to blame and not the data."""
    cupy = sys.modules.get("cupy")
    if cupy is None:
        return None
    if isinstance(error, cupy.cuda.memory.OutOfMemoryError):
        return "It did not fit the GPU's memory"
    if isinstance(error, cupy.cuda.runtime.CUDARuntimeError | cupy.cuda.driver.CUDADriverError):
        return f"The GPU failed ({error})"
    return None


def release_gpu_memory() -> None:
    if cupy := sys.modules.get("cupy"):
        with suppress(RuntimeError):  # a GPU that has failed
            cupy.get_default_memory_pool().free_all_blocks()
