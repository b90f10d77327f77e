"""Load a kernel's machine code on the GPU, and launch it."""

from typing import Any

import cupy
import numpy as np

from imgpipe.compute.cache import machine_code
from imgpipe.compute.kernels import Launcher, Variant

BLOCK = 256
SUM_BLOCK = 512
SUM_UNROLL = 8  # loads in flight for each thread, to fill the memory bus
_SUM_BLOCKS = 528  # fixed, so that sums do not depend on the GPU
_TILE = (64, 4)
_GRID_LIMIT = 65_535


def launcher(variant: Variant) -> Launcher:
    functions: dict[int, Any] = {}
    sums = variant.kernel.sums
    converters = [(parameter.form, parameter.dtype.type) for parameter in variant.parameters]

    def launch(extent: tuple[int, ...], arguments: tuple[Any, ...]) -> Any:
        if 0 in extent:
            return np.zeros(sums) if sums else None
        gpu = cupy.cuda.runtime.getDevice()
        function = functions.get(gpu) or functions.setdefault(gpu, _load(variant))
        flat = [*map(np.int64, extent)]
        for (form, convert), argument in zip(converters, arguments, strict=True):
            if form == "constants":
                flat.extend(map(convert, argument))
            else:
                flat.append(argument if form == "array" else convert(argument))
        if sums:
            blocks = min(_SUM_BLOCKS, -(-extent[0] // SUM_BLOCK))
            partial_sums = cupy.empty((sums, blocks), np.float32)
            function((blocks,), (SUM_BLOCK,), (partial_sums, *flat))
            return partial_sums.get().sum(1, dtype=np.float64)
        if len(extent) == 1:
            function((-(-extent[0] // BLOCK),), (BLOCK,), tuple(flat))
        else:
            depth, height, width = extent
            grid = -(-width // _TILE[0]), min(-(-height // _TILE[1]), _GRID_LIMIT), min(depth, _GRID_LIMIT)
            function(grid, _TILE, tuple(flat))
        return None

    return launch


def _load(variant: Variant) -> Any:
    architecture = cupy.cuda.Device().compute_capability

    def compile_variant() -> bytes:
        from imgpipe.compute.cuda_compiler import cubin

        return cubin(variant, architecture)

    module = cupy.cuda.Module()
    module.load(machine_code(variant, f"sm_{architecture}", compile_variant))
    return module.get_function("driver")
