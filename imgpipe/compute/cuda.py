"""Load a kernel's machine code on the GPU, and launch it."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import cupy
import numpy as np

from imgpipe.compute.cache import machine_code
from imgpipe.compute.devices import WARP, wait_for
from imgpipe.compute.kernels import Kernel, Launcher, Variant
from imgpipe.compute.language import barrier, group_scratch

_BLOCK = 256
SUM_BLOCK = 512
SUM_UNROLL = 8  # loads in flight for each thread, to fill the memory bus
_SUM_BLOCKS = 264  # fixed, so that sums do not depend on the GPU
_TEAM_BLOCKS = 64  # more take longer to meet than they save
_TILE = (64, 4)
_GRID_LIMIT = 65_535


def block_of(kernel: Kernel) -> int:
    """CUDA shares memory within a block, so a group that shares any must be one."""
    return WARP if kernel.calls(group_scratch) else _BLOCK


def launcher(variant: Variant) -> Launcher:
    functions: dict[int, Any] = {}
    sums, as_team, block = variant.kernel.sums, variant.kernel.calls(barrier), block_of(variant.kernel)
    converters = [(parameter.form, parameter.dtype.type) for parameter in variant.parameters]

    def prepare(extent: tuple[int, ...], arguments: tuple[Any, ...]) -> Callable[[], Any]:
        if 0 in extent:
            return lambda: np.zeros(sums) if sums else None
        gpu = cupy.cuda.runtime.getDevice()
        function = functions.get(gpu) or functions.setdefault(gpu, _load(variant))
        flat = [*map(np.int64, extent)]
        for (form, convert), argument in zip(converters, arguments, strict=True):
            if form == "constants":
                flat.extend(map(convert, argument))
            else:
                flat.append(argument if form == "array" else convert(argument))
        return partial(launch, function, extent, flat)

    def launch(function: Any, extent: tuple[int, ...], flat: list[Any]) -> Any:
        if sums:
            blocks = min(_SUM_BLOCKS, -(-extent[0] // SUM_BLOCK))
            pinned = cupy.cuda.alloc_pinned_memory(4 * sums * blocks)  # the GPU writes here, saving a copy
            function((blocks,), (SUM_BLOCK,), (np.uint64(pinned.ptr), *flat))
            wait_for("cuda")
            return np.ndarray((sums, blocks), np.float32, pinned).sum(1, dtype=np.float64)
        if len(extent) == 1:
            function((-(-extent[0] // block),), (block,), tuple(flat), enable_cooperative_groups=as_team)
        else:
            depth, height, width = extent
            grid = -(-width // _TILE[0]), min(-(-height // _TILE[1]), _GRID_LIMIT), min(depth, _GRID_LIMIT)
            function(grid, _TILE, tuple(flat))
        return None

    return prepare


@cache
def resident_items(gpu: int, slow: bool) -> int:
    """Items that are sure to run at once, in a power of two of blocks."""
    multiprocessors = cupy.cuda.Device(gpu).attributes["MultiProcessorCount"]
    blocks = 1 << (multiprocessors.bit_length() - 1)
    # A slow kernel has at most 128 registers a thread, so two of its blocks fit a multiprocessor.
    return _BLOCK * (2 * blocks if slow else min(_TEAM_BLOCKS, blocks))


def _load(variant: Variant) -> Any:
    architecture = cupy.cuda.Device().compute_capability

    def compile_variant() -> bytes:
        from imgpipe.compute.cuda_compiler import cubin

        return cubin(variant, architecture)

    module = cupy.cuda.Module()
    module.load(machine_code(variant, f"sm_{architecture}", compile_variant))
    return module.get_function("driver")
