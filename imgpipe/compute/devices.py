"""Which device to use, and moving arrays to and from it."""

import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, lru_cache
from importlib import import_module
from types import ModuleType
from typing import Any, Literal

import numpy as np

from imgpipe.errors import DeviceError, suggest

type Array = np.ndarray  # or a CuPy array, which has the same interface
type Device = Literal["cpu", "cuda"]

WARP = 32
_LARGEST_CONSTANT = 1 << 17  # bytes
_REQUESTS = ("auto", "cpu", "cuda")
# Starting CUDA takes half a second, which a GPU wins back over about three heads.
VOXELS_TO_REPAY_START = 20_000_000
# Below this, launch overhead outweighs even a GPU that is already running.
_VOXELS_TO_REPAY_LAUNCHES = 250_000


def is_cuda_array(value: object) -> bool:
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(value, cupy.ndarray)


def device_of(array: Array) -> Device:
    return "cuda" if is_cuda_array(array) else "cpu"


def namespace(array: Any) -> ModuleType:
    """`cupy` for a CuPy array, else `numpy`."""
    return sys.modules["cupy"] if is_cuda_array(array) else np


def ndimage(array: Any) -> ModuleType:
    """CuPy's or SciPy's `ndimage`. Importing either takes a fifth of a second."""
    return import_module("cupyx.scipy.ndimage" if is_cuda_array(array) else "scipy.ndimage")


def to_host(array: Any) -> np.ndarray:
    return (
        _in_memory_order(array, lambda ordered: ordered.get()) if is_cuda_array(array) else np.asarray(array)
    )


def passing_through_host(array: Any) -> np.ndarray:
    """For a copy that is soon dropped. Pinned memory takes it several times faster, but is scarce."""
    if not is_cuda_array(array):
        return np.asarray(array)
    from cupyx import empty_pinned

    return _in_memory_order(array, lambda each: each.get(out=empty_pinned(each.shape, each.dtype)))


def to_device(array: Any, device: Device) -> Array:
    """The array on that device, in its own dtype and memory order."""
    if device == "cpu":
        return to_host(array)
    import cupy

    return array if is_cuda_array(array) else _in_memory_order(np.asarray(array), cupy.asarray)


def constant(table: np.ndarray, like: Any) -> Array:
    """A table for kernels to read, on that array's device. A small one is sent to a GPU only once."""
    if not is_cuda_array(like):
        return table
    if table.nbytes > _LARGEST_CONSTANT:
        return to_device(table, "cuda")
    return _uploaded(table.tobytes(), table.dtype, like.device.id)


@lru_cache(512)
def _uploaded(values: bytes, dtype: np.dtype, gpu: int) -> Array:
    table = to_device(np.frombuffer(values, dtype), "cuda")
    wait_for("cuda")  # other threads' streams may read it
    return table


def memory_order(array: Array) -> list[int]:
    """The axes, from the slowest in memory to the fastest."""
    return sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))


def _in_memory_order(array: Array, copy: Callable[[Any], Array]) -> Array:
    """CuPy's transfers keep only C and Fortran order, and memberships are in neither."""
    if array.flags.c_contiguous:
        return copy(array)
    order = memory_order(array)
    return copy(array.transpose(order)).transpose([order.index(axis) for axis in range(array.ndim)])


def batch_size(array: Array) -> int:
    """How many queued items one call of a kernel body should take, on this array's device.

    CPU threads are few and must seldom meet at a shared counter; GPU threads are many and slow.
    """
    return 1 if is_cuda_array(array) else 1024


def group_size(array: Array) -> int:
    """How many neighbouring items of a kernel can meet at a `group_barrier`: on a GPU, a warp."""
    return WARP if is_cuda_array(array) else 1


def team_size(array: Array, slow: bool = False) -> int:
    """How many items of a kernel, `slow` or not, can meet at a `barrier`, on this array's device.

    CPU threads are shared between callers and may never all arrive, so there the team is one.
    """
    if not is_cuda_array(array):
        return 1
    from imgpipe.compute.cuda import resident_items

    return resident_items(sys.modules["cupy"].cuda.runtime.getDevice(), slow)


def wait_for(device: Device) -> None:
    """Block until queued work is done, so that it is timed and its errors surface here."""
    if device == "cuda":
        sys.modules["cupy"].cuda.get_current_stream().synchronize()


@cache
def cuda_problem() -> str | None:
    """Why CUDA cannot be used and what to do about it, or None if it can."""
    install = (
        "In imgpipe's folder, run `pip install '.[cuda13]'`, or `pip install '.[cuda12]'` "
        "if nvidia-smi shows CUDA 12."
    )
    try:
        import cupy
    except ModuleNotFoundError:
        return f"CuPy is not installed. {install}"
    except ImportError as error:
        return f"CuPy is installed but does not load ({' '.join(str(error).split())[:200]}). {install}"
    try:
        if cupy.cuda.runtime.driverGetVersion() == 0:
            return "no NVIDIA driver was found. On a machine with an NVIDIA GPU, install its driver."
        cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        return (
            f"CUDA found no usable GPU ({error}). Check nvidia-smi and CUDA_VISIBLE_DEVICES, and "
            "install the extra that matches the driver: cuda12 or cuda13."
        )
    return None


def start_cuda_in_background() -> None:
    """Create the context while the caller does other things. `cuda_problem` reports any failure."""
    with suppress(ImportError):
        import cupy

        ThreadPoolExecutor(1).submit(lambda: cupy.zeros(2, np.int64).sum())  # which loads its compiler too


def check_device_name(requested: str) -> None:
    if requested not in _REQUESTS:
        raise DeviceError(f"Unknown device '{requested}'. {suggest(requested, _REQUESTS)}")


def choose_device(requested: str, voxels: int) -> Device:
    """Resolve `auto`, `cpu` or `cuda` for a job of that many voxels in all."""
    check_device_name(requested)
    if requested == "cpu":
        return "cpu"
    if requested == "cuda":
        if problem := cuda_problem():
            raise DeviceError(f"Cannot run on CUDA: {problem}")
        return "cuda"
    cupy = sys.modules.get("cupy")
    started = cupy and not cuda_problem() and cupy.get_default_memory_pool().total_bytes() > 0
    worthwhile = _VOXELS_TO_REPAY_LAUNCHES if started else VOXELS_TO_REPAY_START
    return "cuda" if voxels >= worthwhile and cuda_problem() is None else "cpu"
