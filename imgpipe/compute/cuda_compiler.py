"""Compile a kernel for CUDA with CuPy's transpiler and NVRTC. Needs no GPU.

This is the only module that uses CuPy's private names. Arrays are bare pointers, so the code needs
none of CuPy's headers, which would take NVRTC a second for each kernel.
"""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

import cupy
import numpy as np
from cupy_backends.cuda.libs import nvrtc
from cupyx import jit
from cupyx.jit import _builtin_funcs, _compile, _cuda_types, _interface
from cupyx.jit._internal_types import BuiltinFunc, Constant, Data

from imgpipe.compute import cuda, language
from imgpipe.compute.kernels import Kernel, Variant, function_from, shared_builtins

_SPECIAL_BITS = {"INF": 0x7FF << 52, "NAN": 0xFFF << 51}  # constants that a header would define
_MODE = "numpy"  # literals get the types that Numba gives them

_EACH_ITEM = """
def driver(count, {arguments}):
    {unpack}
    i = np.int64(jit.blockIdx.x) * BLOCK + np.int64(jit.threadIdx.x)
    if i < count:
        body(i, {passed})
"""
_EACH_VOXEL = """
def driver(depth, height, width, {arguments}):
    {unpack}
    x = np.int64(jit.blockIdx.x * jit.blockDim.x + jit.threadIdx.x)
    if x < width:
        for z in range(jit.blockIdx.z, depth, jit.gridDim.z):
            first = jit.blockIdx.y * jit.blockDim.y + jit.threadIdx.y
            for y in range(first, height, jit.gridDim.y * jit.blockDim.y):
                body(z, y, x, {passed})
"""
_SUM = """
def driver(partial_sums, count, {arguments}):
    {unpack}
    acc = scratch(np.float32, SUMS)
    for k in jit.range(SUMS, unroll=True):
        acc[k] = 0
    thread = np.int64(jit.threadIdx.x)
    lanes = np.int64(jit.gridDim.x) * SUM_BLOCK
    i = np.int64(jit.blockIdx.x) * SUM_BLOCK + thread
    while i + (SUM_UNROLL - 1) * lanes < count:
        for k in jit.range(SUM_UNROLL, unroll=True):
            body(i + k * lanes, acc, {passed})
        i += SUM_UNROLL * lanes
    while i < count:
        body(i, acc, {passed})
        i += lanes
    warps = jit.shared_memory(np.float32, SUMS * (SUM_BLOCK >> 5))
    for k in jit.range(SUMS, unroll=True):
        total = acc[k]
        for step in jit.range(5, unroll=True):
            total += shuffle_down(np.uint32(0xFFFFFFFF), total, np.uint32(16 >> step))
        if thread & 31 == 0:
            warps[(thread >> 5) * SUMS + k] = total
    jit.syncthreads()
    for k in range(thread, SUMS, SUM_BLOCK):
        total = np.float32(0)
        for warp in range(SUM_BLOCK >> 5):
            total += warps[warp * SUMS + k]
        partial_sums[k * np.int64(jit.gridDim.x) + np.int64(jit.blockIdx.x)] = total
"""


def cubin(variant: Variant, architecture: str) -> bytes:
    return _nvrtc(variant, architecture, nvrtc.getCUBIN)


def ptx(variant: Variant, architecture: str) -> str:
    return _nvrtc(variant, architecture, nvrtc.getPTX).decode()


def _nvrtc(variant: Variant, architecture: str, fetch: Callable[[Any], bytes]) -> bytes:
    # Sums are reordered anyway. All else rounds exactly as written, as it does on the CPU.
    rounding = ["--use_fast_math" if variant.kernel.sums else "--fmad=false"]
    options = [f"-arch=sm_{architecture}", "--std=c++17", "--device-as-default-execution-space", *rounding]
    options += ["--maxrregcount=128"] * bool(variant.kernel.sums or variant.kernel.slow)
    options += [f"-DCUDART_{name}=__longlong_as_double({bits}LL)" for name, bits in _SPECIAL_BITS.items()]
    program = nvrtc.createProgram(_transpile(variant), "kernel.cu", (), ())
    try:
        nvrtc.compileProgram(program, options)
        return fetch(program)
    except nvrtc.NVRTCError:
        name = variant.kernel.body.__qualname__
        raise TypeError(f"{name} does not compile for CUDA:\n{nvrtc.getProgramLog(program)}") from None
    finally:
        nvrtc.destroyProgram(program)


def _transpile(variant: Variant) -> str:
    sums = variant.kernel.sums
    source = variant.driver_source(_SUM if sums else {1: _EACH_ITEM, 3: _EACH_VOXEL}[variant.rank])
    scope = {
        "np": np,
        "jit": jit,
        "scratch": _INTRINSICS[language.scratch],
        "shuffle_down": _Native("__shfl_down_sync", np.float32),  # CuPy's own needs a GPU to compile
        "body": _translate(variant.kernel),
        "SUMS": sums,
        "BLOCK": cuda.block_of(variant.kernel),
        "SUM_BLOCK": cuda.SUM_BLOCK,
        "SUM_UNROLL": cuda.SUM_UNROLL,
    }
    driver = function_from(source, scope)
    types = [_Array(np.float32)] if sums else []
    types += [_cuda_types.Scalar(np.int64)] * variant.rank
    types += [(_Array if p.form == "array" else _cuda_types.Scalar)(p.dtype) for _, p in variant.flat_names()]
    result = _compile.transpile(driver, ['extern "C"', "__global__"], _MODE, types, _cuda_types.void)
    # The promise that nothing else writes an array would let the compiler keep values across a barrier.
    meets = variant.kernel.calls(language.barrier) or variant.kernel.calls(language.group_barrier)
    code = result.code.replace("__restrict__", "") if meets else result.code
    return "\n".join(line for line in code.splitlines() if not line.startswith("#include"))


@cache
def _compiled(function: Kernel) -> Any:
    builtins = {name: _compiled(value) for name, value in shared_builtins(function).items()}
    body = function.rebound(_translate, builtins | {"len": _Length(), "abs": cupy.abs})
    # Start at `def`: the transpiler warns about decorators.
    lines, first = inspect.getsourcelines(body)
    decorators = next(n for n, line in enumerate(lines) if line.lstrip().startswith("def "))
    body.__code__ = body.__code__.replace(co_firstlineno=first + decorators)
    return _interface._JitRawKernel(body, _MODE, device=True)


def _translate(value: Any) -> Any:
    if isinstance(value, Kernel):
        return _compiled(value)
    if isinstance(value, language.FromC):
        return _Overloaded(f"{value.name}(", ", ")
    return cupy if value is np else _INTRINSICS.get(value, value)


class _Array(_cuda_types.Ptr):
    """A pointer that overlaps no other. Scratch arrays and tuples also know their size."""

    def __init__(self, dtype: Any, size: int | None = None) -> None:
        super().__init__(_cuda_types.Scalar(dtype))
        self.size = size

    def declvar(self, name: str, initial: Any) -> str:
        return super().declvar(f"__restrict__ {name}", initial)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Array) and (str(self), self.size) == (str(other), other.size)

    def __hash__(self) -> int:
        return hash((str(self), self.size))


class _Storage(_Array):
    def declvar(self, name: str, initial: Any) -> str:
        return f"{self.child_type} {name}[{self.size}]"


class _SharedStorage(_Storage):
    def declvar(self, name: str, initial: Any) -> str:
        return f"__shared__ {super().declvar(name, initial)}"


class _Scratch(BuiltinFunc):
    def __init__(self, storage: type[_Storage]) -> None:
        self.storage = storage

    def call_const(self, env: Any, dtype: Any, size: int) -> Any:
        name = env.get_fresh_variable_name(prefix="_scratch")
        env.decls[name] = env.locals[name] = Data(name, self.storage(dtype, size))
        return Data(name, _Array(dtype, size))


class _Length(BuiltinFunc):
    def call(self, env: Any, array: Any) -> Any:
        if array.ctype.size is None:
            raise TypeError("Only a tuple or a scratch array has a length in a kernel.")
        return Constant(array.ctype.size)


class _Native(BuiltinFunc):
    def __init__(self, function: str, result: type | None) -> None:
        self.function = function
        self.result = _cuda_types.Scalar(result) if result else _cuda_types.void

    def call(self, env: Any, *arguments: Any) -> Any:
        passed = ", ".join(Data.init(argument, env).code for argument in arguments)
        return Data(f"{self.function}({passed})", self.result)


class _Overloaded(BuiltinFunc):
    """A function or an operator whose result has the type of its first argument."""

    def __init__(self, opening: str, separator: str) -> None:
        self.opening = opening
        self.separator = separator

    def call(self, env: Any, *arguments: Any) -> Any:
        passed = [Data.init(argument, env) for argument in arguments]
        return Data(f"{self.opening}{self.separator.join(each.code for each in passed)})", passed[0].ctype)


_fence = _Native("__threadfence", None)


def _barrier(gate: language.Ints) -> None:
    jit.syncthreads()
    if jit.threadIdx.x == 0:
        _fence()
        # The blocks are a power of two, so that bit of the count flips when the last one arrives.
        ticket = jit.atomic_add(gate, 0, 1)
        while (jit.atomic_add(gate, 0, 0) ^ ticket) & jit.gridDim.x == 0:
            pass
        _fence()
    jit.syncthreads()


_warp_fence = _Native("__syncwarp", None)


def _group_barrier(gate: language.Ints) -> None:
    _warp_fence()


def _nonzero_bits(array: language.Ints, start: int) -> Any:
    bits = cupy.uint32(0)
    for k in jit.range(32, unroll=True):
        bits |= cupy.uint32(array[start + k] != 0) << cupy.uint32(k)
    return cupy.int64(bits)


_INTRINSICS: dict[Callable[..., Any], Any] = {
    language.scratch: _Scratch(_Storage),
    language.group_scratch: _Scratch(_SharedStorage),
    language.atomic_add: jit.atomic_add,
    language.atomic_min: _builtin_funcs.AtomicOp("Min", ("int32", "int64")),
    language.compare_and_swap: jit.atomic_cas,
    language.barrier: _interface._JitRawKernel(_barrier, _MODE, device=True),
    language.group_barrier: _interface._JitRawKernel(_group_barrier, _MODE, device=True),
    language.side_by_side: _Native("void", None),
    language.fused: _Native("__fma_rn", np.float64),
    language.quotient: _Overloaded("(", " / "),
    language.pinned: _Overloaded("(", ""),
    language.count_ones: _Native("(long long) __popcll", np.int64),
    language.nonzero_bits: _interface._JitRawKernel(_nonzero_bits, _MODE, device=True),
    language.bits_of: _Native("__float_as_int", np.int32),
    language.float_from: _Native("__int_as_float", np.float32),
}
