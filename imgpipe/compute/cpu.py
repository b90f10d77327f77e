"""Load a kernel's machine code, and run it on a pool of threads."""

import ctypes
import math
import os
import threading
import time
from collections.abc import Callable
from functools import cache, partial
from queue import SimpleQueue
from typing import Any

import llvmlite.binding as llvm
import numpy as np

from imgpipe.compute.cache import machine_code
from imgpipe.compute.interrupts import on_interruption, stop_if_interrupted
from imgpipe.compute.kernels import Launcher, Variant
from imgpipe.compute.threads import process_threads, thread_count

ENTRY = "imgpipe_driver"
_SPINS = 30_000  # a fraction of a millisecond, for the others to end their last runs
_NAP_SECONDS = 1e-4
_AT_WORK = 7
_Job = ctypes.c_int64 * 10  # laid out as the drivers in cpu_compiler.py read it


def launcher(variant: Variant) -> Launcher:
    driver = _load(variant)
    sums, grain = variant.kernel.sums, variant.kernel.grain
    forms = [parameter.form for parameter in variant.parameters]

    def prepare(extent: tuple[int, ...], arguments: tuple[Any, ...]) -> Callable[[], Any]:
        if len(extent) == 1:
            items, per_run = extent[0], grain
        else:
            items, per_run = extent[0] * extent[1], max(1, grain // max(1, extent[2]))
        runs = -(-items // per_run)
        job = _Job(0, runs, per_run, items, *extent)
        partial_sums = np.empty((runs, sums), np.float32) if sums else None
        # Numba's calling convention starts with room for a result and for an exception.
        spare = ctypes.addressof(job) + 64
        flat = [spare, spare + 8, job, None if partial_sums is None else partial_sums.ctypes.data]
        for form, argument in zip(forms, arguments, strict=True):
            if form == "constants":
                flat.extend(argument)
            else:
                flat.append(argument.ctypes.data if form == "array" else argument)
        # Threads wake one after another, so the least total time is at a square root.
        threads = min(thread_count(), runs if variant.kernel.slow else math.isqrt(runs))
        return partial(launch, job, flat, threads, partial_sums)

    def launch(job: Any, flat: list[Any], threads: int, partial_sums: np.ndarray | None) -> Any:
        job[0] = 0
        on_interruption(lambda: job.__setitem__(0, job[1]))  # as if every run were claimed
        try:
            for _ in range(threads - 1):
                _pool().put((driver, (*flat, 0)))
            driver(*flat, _SPINS)
            _wait_for_others(job)
        except BaseException:  # such as Ctrl-C: the arrays must outlive every thread that uses them
            job[0] = job[1]
            _wait_for_others(job)
            raise
        stop_if_interrupted()
        return None if partial_sums is None else partial_sums.sum(0, dtype=np.float64)

    return prepare


def _wait_for_others(job: Any) -> None:
    while job[_AT_WORK]:
        time.sleep(_NAP_SECONDS)


def target_machine() -> Any:
    triple, cpu, features = _host()
    return llvm.Target.from_triple(triple).create_target_machine(cpu, features, opt=3, jit=True)


@cache
def _host() -> tuple[str, str, str]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


@cache
def _pool() -> SimpleQueue[tuple[Any, tuple[Any, ...]]]:
    """Nobody waits for a thread to wake: one that comes late finds no run left, and touches no array."""
    # Numba's own thread pool can abort the process when two Dask threads enter it together.
    calls: SimpleQueue[tuple[Any, tuple[Any, ...]]] = SimpleQueue()

    def serve() -> None:
        while True:
            driver, arguments = calls.get()
            driver(*arguments)

    for _ in range(process_threads()):
        threading.Thread(target=serve, name="imgpipe-kernel", daemon=True).start()
    return calls


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # a forked process inherits no threads


def _load(variant: Variant) -> Any:
    def compile_variant() -> bytes:
        from imgpipe.compute.cpu_compiler import object_code

        return object_code(variant, target_machine(), ENTRY)

    code = machine_code(variant, repr(_host()), compile_variant)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    address = engine.get_function_address(ENTRY)
    engine.detach()  # its code stays loaded for the life of the process
    types = [
        ctypes.c_void_p if parameter.form == "array" else np.ctypeslib.as_ctypes_type(parameter.dtype)
        for _, parameter in variant.flat_names()
    ]
    return ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 4, *types, ctypes.c_int64)(address)
