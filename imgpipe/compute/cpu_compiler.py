"""Compile a kernel with Numba into an object file that needs neither Numba nor Python to run."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import llvmlite.binding as llvm
import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from imgpipe.compute import language
from imgpipe.compute.kernels import Kernel, Variant, shared_builtins

# Threads claim fixed runs of items from job[0], so sums do not depend on the number of threads.
# job[7] counts those at work.
_DRIVER = """
def driver(job, partial_sums, {arguments}, spins):
    declare_arrays_distinct()
    {unpack}
    runs, per_run, items, height, width = job[1], job[2], job[3], job[5], job[6]
    acc = scratch(np.float32, SUMS)
    atomic_add(job, 7, 1)
    run = atomic_add(job, 0, 1)
    while run < runs:
        for k in range(SUMS):
            acc[k] = 0
        for item in range(run * per_run, min((run + 1) * per_run, items)):
            %s
        for k in range(SUMS):
            partial_sums[run * SUMS + k] = acc[k]
        run = atomic_add(job, 0, 1)
    atomic_add(job, 7, -1)
    while spins > 0 and atomic_add(job, 7, 0) > 0:
        spins -= 1
"""
_CALLS = {
    1: "body(item, %s{passed})",
    3: """z = item // height
            y = item - z * height
            for x in range(width):
                body(z, y, x, %s{passed})""",
}
_SWITCHES = {
    "-force-ordered-reductions": ("1", "0"),
    "-prefer-predicate-over-epilogue": ("predicate-else-scalar-epilogue", "scalar-epilogue"),
}
_CACHE_LINE = 64
_vectorising: list[None] = []


def object_code(variant: Variant, machine: Any, entry: str) -> bytes:
    summing = variant.kernel.sums > 0
    scope = {
        "__name__": __name__,
        "np": np,
        "SUMS": variant.kernel.sums,
        "body": _translate(variant.kernel, summing),
        "scratch": _scratch,
        "atomic_add": _ORDERED_ADD,
        "declare_arrays_distinct": _declare_arrays_distinct,
    }
    exec(variant.driver_source(_DRIVER % (_CALLS[variant.rank] % ("acc, " if summing else ""))), scope)
    signature = [types.CPointer(types.int64), types.CPointer(types.float32)]
    for _, parameter in variant.flat_names():
        element = numba.from_dtype(parameter.dtype)
        signature.append(types.CPointer(element) if parameter.form == "array" else element)
    signature.append(types.int64)
    driver = numba.njit(tuple(signature), **_options(summing))(scope["driver"])
    module = llvm.parse_assembly(driver.inspect_llvm(tuple(signature)))
    module.get_function(driver.overloads[tuple(signature)].fndesc.llvm_func_name).name = entry
    if variant.kernel.slow:  # Numba leaves out the pass that vectorises loops once they are unrolled
        tuning = llvm.create_pipeline_tuning_options(speed_level=3)
        tuning.slp_vectorization = True
        passes = llvm.create_pass_builder(machine, tuning)
        passes.getModulePassManager().run(module, passes)
    return machine.emit_object(module)


@contextmanager
def _vectorising_sums() -> Iterator[None]:
    """LLVM has only global switches for it. Compiling one function can compile another."""
    _vectorising.append(None)
    for option, (on, _) in _SWITCHES.items():
        llvm.set_option("imgpipe", f"{option}={on}")
    try:
        yield
    finally:
        _vectorising.pop()
        for option, (_, off) in () if _vectorising else _SWITCHES.items():
            llvm.set_option("imgpipe", f"{option}={off}")


def _options(summing: bool) -> dict[str, Any]:
    return {
        # Sums vectorise only if reordered. All else rounds exactly as written, as it does on CUDA.
        "fastmath": {"reassoc", "nsz", "contract"} if summing else False,
        "error_model": "numpy",
        "no_cpython_wrapper": True,
        "no_cfunc_wrapper": True,
        "_nrt": False,
    }


@cache
def _compiled(function: Kernel, summing: bool) -> Any:
    builtins = {name: _compiled(value, summing) for name, value in shared_builtins(function).items()}
    body = function.rebound(lambda value: _translate(value, summing), builtins)
    compiled = numba.njit(body, forceinline=True, **_options(summing))
    if function.vectorises_sums:
        compiled.compile = _vectorising_sums()(compiled.compile)
    return compiled


def _translate(value: Any, summing: bool) -> Any:
    if isinstance(value, Kernel):
        return _compiled(value, summing)
    if isinstance(value, language.FromC):
        return _from_c(value)
    return _INTRINSICS.get(value, value)


class _Sized(types.CPointer):
    """A pointer whose length is part of its type."""

    def __init__(self, dtype: Any, size: int) -> None:
        super().__init__(dtype)
        self.size = size
        self.name = f"{dtype}[{size}]"

    @property
    def key(self) -> Any:
        return self.dtype, self.size


register_model(_Sized)(models.PointerModel)


@type_callable(len)
def _type_length(typing_context: Any) -> Any:
    return lambda array: types.literal(array.size) if isinstance(array, _Sized) else None


@lower_builtin(len, _Sized)
def _lower_length(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return context.get_constant(types.intp, signature.args[0].size)


@intrinsic(prefer_literal=True)
def _scratch(typing_context: Any, dtype: Any, size: Any) -> Any:
    if not isinstance(size, types.IntegerLiteral):
        return None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        room = cgutils.alloca_once(builder, context.get_value_type(dtype.dtype), size=size.literal_value)
        room.align = _CACHE_LINE if size.literal_value >= _CACHE_LINE else None
        return room

    return _Sized(dtype.dtype, size.literal_value)(dtype, size), generate


@intrinsic
def _declare_arrays_distinct(typing_context: Any) -> Any:
    """Without this, LLVM does not vectorise loops that touch more than a few arrays."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        for argument in builder.function.args:
            if isinstance(argument.type, ir.PointerType):
                argument.add_attribute("noalias")
        return context.get_dummy_value()

    return types.none(), generate


def _atomic(name: str, ordering: str = "monotonic") -> Any:
    @intrinsic
    def atomic(typing_context: Any, array: Any, index: Any, value: Any) -> Any:
        operation = f"f{name}" if isinstance(array.dtype, types.Float) else name

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return builder.atomic_rmw(operation, builder.gep(values[0], [values[1]]), values[2], ordering)

        return array.dtype(array, types.intp, array.dtype), generate

    return atomic


@intrinsic
def _compare_and_swap(typing_context: Any, array: Any, index: Any, expected: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        outcome = builder.cmpxchg(builder.gep(values[0], [values[1]]), values[2], values[3], "monotonic")
        return builder.extract_value(outcome, 0)

    return array.dtype(array, types.intp, array.dtype, array.dtype), generate


def _bitcast(source: Any, target: Any) -> Any:
    @intrinsic
    def bitcast(typing_context: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return builder.bitcast(values[0], context.get_value_type(target))

        return target(source), generate

    return bitcast


@intrinsic
def _fused(typing_context: Any, first: Any, second: Any, addend: Any) -> Any:
    return types.float64(*[types.float64] * 3), lambda context, builder, _, values: builder.fma(*values)


@intrinsic
def _count_ones(typing_context: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, _, values: builder.ctpop(*values)


@intrinsic
def _nonzero_bits(typing_context: Any, array: Any, start: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = ir.VectorType(context.get_value_type(array.dtype), 32)
        address = builder.bitcast(builder.gep(values[0], [values[1]]), vector.as_pointer())
        flags = builder.icmp_unsigned("!=", builder.load(address, align=1), vector(None))
        return builder.zext(builder.bitcast(flags, ir.IntType(32)), ir.IntType(64))

    return types.int64(array, types.intp), generate


@intrinsic
def _quotient(typing_context: Any, dividend: Any, divisor: Any) -> Any:
    whole = types.unliteral(dividend)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return (builder.sdiv if whole.signed else builder.udiv)(*values)

    return whole(whole, whole), generate


@cache
def _from_c(wanted: language.FromC) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        real = values[0].type
        ending = "f" if signature.return_type == types.float32 else ""
        form = ir.FunctionType(real, [real] * len(values))
        function = cgutils.get_or_insert_function(builder.module, form, wanted.name + ending)
        function.attributes.add("readnone")  # nobody reads errno, so LLVM may use an instruction
        return builder.call(function, values)

    if wanted.takes_two:
        return intrinsic(lambda typing_context, first, second: (first(first, first), generate))
    return intrinsic(lambda typing_context, value: (value(value), generate))


@intrinsic
def _pinned(typing_context: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        frozen = ir.Instruction(builder.block, values[0].type, "freeze", values)
        builder._insert(frozen)  # llvmlite's builder has no method for it
        return frozen

    return value(value), generate


class _Distinct(ir.MDValue):
    def descr(self, buffer: list[str]) -> None:
        buffer.append("distinct ")
        super().descr(buffer)


def _loop_hint(is_parallel: bool) -> Any:
    """LLVM takes hints on the branch that closes a loop, which Numba has yet to make."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        module = builder.module
        hints = [module.add_metadata(["llvm.loop.unroll.disable"])]
        if is_parallel:
            group = _Distinct(module, [], str(len(module.metadata)))
            hints.append(module.add_metadata(["llvm.loop.parallel_accesses", group]))
            for access in (each for block in builder.function.blocks for each in block.instructions):
                is_element = access.opname in ("load", "store") and not isinstance(
                    access.operands[-1], ir.AllocaInstr
                )
                if is_element and "llvm.access.group" not in access.metadata:  # or it is an earlier loop's
                    access.set_metadata("llvm.access.group", group)
        loop = _Distinct(module, [], str(len(module.metadata)))
        loop.operands = loop, *hints

        def branch(target: Any) -> Any:
            del builder.branch
            closing = builder.branch(target)
            closing.set_metadata("llvm.loop", loop)
            return closing

        builder.branch = branch
        return context.get_dummy_value()

    return intrinsic(lambda typing_context: (types.none(), generate))


@intrinsic
def _barrier(typing_context: Any, gate: Any) -> Any:
    """A team of one waits for nobody."""
    return types.none(gate), lambda context, *_: context.get_dummy_value()


_ORDERED_ADD = _atomic("add", "acq_rel")
_INTRINSICS: dict[Callable[..., Any], Any] = {
    language.scratch: _scratch,
    language.group_scratch: _scratch,
    language.atomic_add: _atomic("add"),
    language.atomic_min: _atomic("min"),
    language.compare_and_swap: _compare_and_swap,
    language.barrier: _barrier,
    language.group_barrier: _barrier,
    language.stay_rolled: _loop_hint(is_parallel=False),
    language.side_by_side: _loop_hint(is_parallel=True),
    language.pinned: _pinned,
    language.fused: _fused,
    language.quotient: _quotient,
    language.count_ones: _count_ones,
    language.nonzero_bits: _nonzero_bits,
    language.bits_of: _bitcast(types.float32, types.int32),
    language.float_from: _bitcast(types.int32, types.float32),
}
